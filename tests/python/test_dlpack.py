"""How PyTorch's GPU tensors are borrowed, with a stand-in for PyTorch that needs no GPU."""

import sys
from types import SimpleNamespace

import pytest

import umiak


@pytest.mark.parametrize("stream", [0, 77])
def test_a_tensor_on_a_gpu_that_is_not_current_is_borrowed_after_its_stream(
    model, image, monkeypatch, stream
):
    class Tensor:
        is_cuda = True

        def get_device(self):
            return 1

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, **_):
            raise BufferError("the tensor's GPU is not the current one")

    waits = []
    cuda = SimpleNamespace(
        current_stream=lambda device: SimpleNamespace(cuda_stream=stream, device=device),
        default_stream=lambda device: SimpleNamespace(wait_stream=lambda x: waits.append((device, x.device))),
    )
    utils = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=lambda _: image.__dlpack__()))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=cuda, utils=utils))
    # The capsule arrives, and is then found to be the host's.
    with pytest.raises(umiak.InputError, match="not on an NVIDIA GPU"):
        model.session().run(Tensor())
    assert waits == ([(1, 1)] if stream else [])
