"""Running a model."""

from __future__ import annotations

from typing import Any

from umiak import _native, _plain
from umiak._errors import InputError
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

    def run(self, feed: Feed, *, timeout: float | None = None) -> list[Any]:
        """Computes the outputs, in fetch order.

        `feed` holds tensors by input name or in feed order, or is the one tensor of a model with one input.
        NumPy arrays give NumPy arrays. With the CUDA back end, tensors on the GPU that support DLPack give
        `GpuTensor`s, and nothing passes through the host.

        `timeout` bounds a model whose loop may never end: after that many seconds, `BackendError` is raised.
        """
        tensors = _plain.by_name(feed, self._names)
        on_host = [name for name, tensor in tensors.items() if not _is_on_gpu(tensor)]
        if len(on_host) == len(tensors):
            outputs = self._native.run(_plain.feed(tensors, self._names), timeout)
            return [_plain.to_numpy(output) for output in outputs]
        if on_host:
            raise InputError(f"some inputs are on a GPU, but not {', '.join(on_host)}; put all in one place")
        capsules = [
            (name, tensor.__dlpack__(stream=LEGACY_DEFAULT_STREAM)) for name, tensor in tensors.items()
        ]
        return self._native.run_on_gpu(capsules, timeout)


def _is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == CUDA_DEVICE
