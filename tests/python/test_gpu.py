"""GPU tensors through DLPack, with PyTorch as the other side."""

import gc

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


def test_unfit_tensors_on_gpu_are_refused(torch, model, countdown, image):
    tensor = torch.from_numpy(image).cuda()
    for session, feed, fault in [
        (model.session("cuda"), tensor.transpose(2, 3), "not contiguous"),
        (model.session("cuda"), tensor.double(), "float64"),
        (model.session("cuda"), tensor.bfloat16(), "type that Umiak lacks"),
        (model.session("cpu"), tensor, "only the cuda back end"),
        (umiak.load(countdown).session("cuda"), [tensor.flatten(), np.ones(1, "f4")], "not step"),
    ]:
        with pytest.raises(umiak.InputError, match=fault):
            session.run(feed)
