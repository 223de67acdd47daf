"""Running models on NumPy arrays."""

import importlib.util
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import umiak

no_onnxruntime = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="needs onnxruntime")
backends = pytest.mark.parametrize("backend", ["cpu", pytest.param("onnxruntime", marks=no_onnxruntime)])


@backends
def test_every_form_of_feed_gives_paddles_numbers(model, image, expected, backend):
    session = model.session(backend)
    assert session.inputs == [{"name": "image", "dtype": "float32", "shape": [None, 1, None, None]}]
    strided = np.repeat(image, 2, axis=3)[..., ::2]
    for feed in ({"image": image}, [image], np.asfortranarray(image), strided, image.astype(">f4")):
        (scores,) = session.run(feed)
        np.testing.assert_allclose(scores, expected, atol=1e-5)
        assert scores.dtype == np.float32 and scores.flags.writeable


def test_empty_arrays_pass_both_ways(countdown):
    (result,) = umiak.load(countdown).session().run([np.zeros(0, "f4"), np.ones(1, "f4")])
    assert result.shape == (0,)


def test_wrong_inputs_name_their_fault(model, image):
    session = model.session()
    for feed, fault in [
        ({"x": image}, "no input `x`"),
        (image.astype("f8"), "float64"),
        (image.astype("c8"), "complex64"),
        (image[0], "rank"),
        (image.repeat(2, axis=1), "axis 1"),
        ([image, image], "1 inputs"),
    ]:
        with pytest.raises(umiak.InputError, match=fault):
            session.run(feed)


@backends
def test_threads_share_a_session(model, image, expected, backend):
    session = model.session(backend)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda row: session.run(image[row : row + 1])[0][0], [0, 1, 2] * 8)
    np.testing.assert_allclose(list(results), np.tile(expected, (8, 1)), atol=1e-5)


@pytest.fixture
def ctrl_c_raises():
    """A background job inherits SIGINT as ignored, and Python then installs no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@backends
@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_stops_an_endless_loop_and_leaves_the_session_usable(countdown, backend):
    session = umiak.load(countdown).session(backend)
    x = np.array([3], "f4")
    # The timer is a Python thread, so it fires only if the run has released the GIL.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run({"x": x, "step": np.zeros(1, "f4")})
    assert session.run({"x": x, "step": np.array([2], "f4")})[0] == -1


@backends
def test_a_timeout_bounds_an_endless_loop_and_leaves_the_session_usable(countdown, backend):
    session = umiak.load(countdown).session(backend)
    x = np.array([3], "f4")
    with pytest.raises(umiak.BackendError, match="timeout"):
        session.run([x, np.zeros(1, "f4")], timeout=0.1)
    assert session.run([x, np.array([2], "f4")], timeout=60)[0] == -1
    with pytest.raises(umiak.InputError, match="seconds"):
        session.run([x, x], timeout=-1)
