"""Living in someone else's process: forks, threads, memory limits and files that change."""

import os
import sys
import textwrap

import pytest

import umiak

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

PRELUDE = """
import os, signal, sys
import numpy as np
import umiak

signal.alarm(120)
folder, backend = sys.argv[1:]
model = umiak.load(folder)
image, expected = np.load(folder + "/image.npy"), np.load(folder + "/expected.npy")

def check(session):
    np.testing.assert_allclose(session.run(image)[0], expected, atol=1e-5)

def thread_ids():
    return set(os.listdir("/proc/self/task"))
"""


@pytest.fixture
def script(call, folder, backend):
    """Runs code in a new process, so that a hang or a crash fails only this test."""
    return lambda code: call(sys.executable, "-c", PRELUDE + textwrap.dedent(code), folder, backend)


@linux
def test_a_forked_child_uses_its_parents_session_and_one_of_its_own(script):
    script("""
        session = model.session(backend, threads=2)
        check(session), check(model.session(backend)), model.to_onnx(), model.inspect()
        for generation in range(2):
            if child := os.fork():
                check(session)
                sys.exit(os.waitpid(child, 0)[1] != 0)
            signal.alarm(60)
            check(session), check(model.session(backend)), model.to_onnx()
        del session
    """)


@linux
def test_exporting_again_changes_neither_a_session_nor_a_model(script):
    script("""
        session, weights = model.session(backend, optimize=False), folder + "/inference.pdiparams"
        for contents in (bytes(os.path.getsize(weights)), b""):
            with open(weights, "r+b") as file:
                file.write(contents), file.truncate()
            check(session), check(model.session(backend))
    """)


@linux
def test_running_out_of_memory_is_an_error_and_leaves_the_session_usable(script):
    script("""
        import resource
        session, large = model.session(backend), np.zeros((1, 1, 6000, 6000), "f4")
        check(session)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (100 << 20), -1))
        try:
            session.run(large)
        except umiak.BackendError as error:
            assert "memory" in str(error) or "alloc" in str(error), error
        else:
            sys.exit("the run fitted")
        check(session)
    """)


@linux
def test_threads_are_as_many_as_asked_for_and_none_starts_for_a_call(script):
    script("""
        model.session(backend, threads=1).run(image)
        large, counts = np.zeros((8, 1, 128, 128), "f4"), []
        for threads in (1, 5):
            before = thread_ids()
            session = model.session(backend, threads=threads)
            session.run(large)
            counts.append(len(thread_ids() - before))
        assert counts[0] <= 1 and 4 <= counts[1] <= 6, counts

        import threading
        seen, before, is_done = set(), thread_ids(), False
        def watch():
            while not is_done:
                seen.update(thread_ids())
        watcher = threading.Thread(target=watch)
        watcher.start()
        for _ in range(10):
            session.run(large, timeout=100)
        is_done = True
        assert seen - before == {str(watcher.native_id)}, seen - before
    """)


@pytest.mark.skipif(os.name != "posix", reason="the script needs alarm")
def test_a_run_ends_while_another_on_the_same_session_is_still_going(script, countdown):
    script(f"""
        import threading, time
        session, x = umiak.load({str(countdown)!r}).session(backend), np.array([3], "f4")
        threading.Thread(target=session.run, args=[[x, x * 0]], daemon=True).start()
        time.sleep(0.3)
        assert session.run([x, x])[0] == 0
        os._exit(0)
    """)


def test_a_count_of_threads_is_positive(model):
    with pytest.raises(umiak.InputError, match="1 or more"):
        model.session(threads=0)
    with pytest.raises(umiak.InputError, match="1 or more"):
        umiak.Predictor("absent", threads=-1)
