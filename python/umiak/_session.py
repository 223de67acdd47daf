"""Running a model."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from umiak import _native, _plain
from umiak._types import Feed, TensorInfo

# DLPack's numbers. A run starts after the work that is queued on that stream.
CUDA_DEVICE = 2
LEGACY_DEFAULT_STREAM = 1


class Session:
    """A model that is ready to run, from `Model.session`. Several threads can use it at once."""

    inputs: list[TensorInfo]
    """In Paddle's feed order."""
    outputs: list[TensorInfo]
    """In Paddle's fetch order."""

    def __init__(self, native: _native.Session) -> None:
        self._native = native
        self.inputs, self.outputs = native.signature()
        self._names = [info["name"] for info in self.inputs]

    def run(
        self,
        feed: Feed,
        *,
        timeout: float | None = None,
        on_gpu: bool | None = None,
        out: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Computes the outputs, in fetch order.

        `feed` holds tensors by input name or in feed order, or is the one tensor of a model with one input.
        A session on a GPU also takes tensors there that support DLPack. If it gets any, or `on_gpu` is true,
        the outputs are `GpuTensor`s, and else NumPy arrays. With `out`, they are written into those arrays or
        GPU tensors instead, one of the right type and shape for each.

        `timeout` bounds a model whose loop may never end: after that many seconds, `BackendError` is raised.
        """
        tensors = [(name, _borrowed(tensor)) for name, tensor in _plain.by_name(feed, self._names).items()]
        if out is None:
            return self._native.run(tensors, on_gpu, timeout)
        buffers = list(out) if isinstance(out, list | tuple) else [out]
        self._native.run_into(tensors, [_borrowed(buffer) for buffer in buffers], timeout)
        return buffers


def _borrowed(tensor: Any) -> Any:
    """A DLPack capsule for another library's GPU tensor, ready on the default stream, or else the tensor."""
    torch = sys.modules.get("torch")
    torch_tensor: Any = getattr(torch, "Tensor", ())
    if isinstance(tensor, torch_tensor) and tensor.is_cuda:
        return _torch_capsule(torch, tensor)
    if isinstance(tensor, _native.GpuTensor) or not hasattr(tensor, "__dlpack_device__"):
        return tensor
    is_on_gpu = tensor.__dlpack_device__()[0] == CUDA_DEVICE
    return tensor.__dlpack__(stream=LEGACY_DEFAULT_STREAM) if is_on_gpu else tensor


def _torch_capsule(torch: Any, tensor: Any) -> Any:
    """PyTorch's `__dlpack__` takes longer than a small model, and refuses a GPU that is not the current one."""
    device = tensor.get_device()
    stream = torch.cuda.current_stream(device)
    if stream.cuda_stream:
        torch.cuda.default_stream(device).wait_stream(stream)
    return torch.utils.dlpack.to_dlpack(tensor)
