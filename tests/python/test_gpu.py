"""GPU tensors through DLPack, with PyTorch as the other side."""

import gc
import os
import signal

import numpy as np
import pytest

import umiak


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch


def test_tensors_stay_on_gpu_and_outlive_the_session(torch, model, image, expected):
    session = model.session("cuda")
    np.testing.assert_allclose(session.run(image)[0], expected, atol=1e-5)
    with torch.cuda.stream(torch.cuda.Stream()):
        (result,) = session.run(torch.from_numpy(image / 2).cuda() * 2)
    assert (result.dtype, result.shape) == ("float32", expected.shape)

    first, second = torch.from_dlpack(result), torch.from_dlpack(result)
    assert first.is_cuda and first.data_ptr() == second.data_ptr()
    result.__dlpack__()  # a capsule that nobody consumes
    del session, result, second
    gc.collect()
    np.testing.assert_allclose(first.cpu().numpy(), expected, atol=1e-5)


def test_a_result_on_gpu_feeds_the_next_run(torch, countdown):
    session = umiak.load(countdown).session("cuda")
    step = torch.ones(1, device="cuda")
    (first,) = session.run([torch.tensor([9.0, 2.5, -1.0], device="cuda")[1:], step])
    (second,) = session.run([first, step])
    assert torch.from_dlpack(second).tolist() == [1.5, -2.0]


def test_unfit_tensors_on_gpu_are_refused(torch, model, image):
    tensor = torch.from_numpy(image).cuda()
    for session, feed, fault in [
        (model.session("cuda"), tensor.transpose(2, 3), "not contiguous"),
        (model.session("cuda"), tensor.double(), "float64"),
        (model.session("cuda"), tensor.bfloat16(), "bfloat16"),
        (model.session("cuda"), tensor.short(), "type that Umiak lacks"),
        (model.session("cpu"), tensor, "only the cuda back end"),
    ]:
        with pytest.raises(umiak.InputError, match=fault):
            session.run(feed)


def test_inputs_and_outputs_are_where_the_caller_wants_them(torch, model, countdown, image, expected):
    session = model.session("cuda")
    (stayed,) = session.run(image, on_gpu=True)
    (fetched,) = session.run(torch.from_numpy(image).cuda(), on_gpu=False)
    (written,) = session.run(image, out=[torch.zeros(3, 3, device="cuda")])
    for scores in (torch.from_dlpack(stayed).cpu().numpy(), fetched, written.cpu().numpy()):
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    (mixed,) = umiak.load(countdown).session("cuda").run([torch.tensor([2.5]).cuda(), np.ones(1, "f4")])
    assert torch.from_dlpack(mixed).tolist() == [-0.5]


def test_a_dropped_result_is_not_reused_while_its_consumer_reads_it(torch, model, image, expected):
    session, other = model.session("cuda"), image[::-1].copy()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        (result,) = session.run(image, on_gpu=True)
        with torch.cuda.stream(stream):
            scores = torch.from_dlpack(result)
            torch.cuda._sleep(200_000_000)
            late_copy = scores.clone()
        del result, scores
        kept = [session.run(other, on_gpu=True) for _ in range(4)]
        torch.cuda.synchronize()
        np.testing.assert_allclose(late_copy.cpu().numpy(), expected, atol=1e-5)
        del kept


def test_a_tensor_on_a_gpu_that_is_not_current(torch, model, image, expected):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    (scores,) = model.session("cuda", device=1).run(torch.from_numpy(image).to("cuda:1"), on_gpu=False)
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_fp16_overflow_on_gpu_gives_fp32s_result(torch, data):
    model, large = umiak.load(data / "gain"), np.ones((1, 8), "f4")
    (scores,) = model.session("cuda", precision="fp16").run(large)
    np.testing.assert_allclose(scores, model.session("reference").run(large)[0], rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_the_gpu(torch, model, image):
    session = model.session("cuda")
    session.run(image)
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            session.run(image)
        except umiak.Error as error:
            os._exit(0 if "fork" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
