"""What programs ask before they choose a device. "Compiled with CUDA" means that Umiak can use a GPU here."""

import umiak
from umiak import _native

_chosen: list[str] = []


def device_count() -> int:
    return len(_native.usable_gpus())


def is_compiled_with_cuda() -> bool:
    return device_count() > 0


def is_compiled_with_rocm() -> bool:
    return False


def get_device() -> str:
    if _chosen:
        return _chosen[0]
    return "gpu:0" if is_compiled_with_cuda() else "cpu"


def set_device(device: str) -> None:
    """Only `get_device` sees it: a predictor's device is that of its config."""
    if device != "cpu":
        device = f"gpu:{_ordinal(device)}"
    _chosen[:] = [device]


def _ordinal(device: int | str | None) -> int:
    name = f"gpu:{device or 0}" if not isinstance(device, str) else "gpu:0" if device == "gpu" else device
    names = [f"gpu:{ordinal}" for ordinal in range(device_count())]
    if name not in names:
        raise umiak.InputError(f"there is no device {name!r}; Umiak can use {', '.join(['cpu', *names])}")
    return names.index(name)


def get_device_capability(device: int | str | None = None) -> tuple[int, int]:
    capability, _ = _native.usable_gpus()[_ordinal(device)]
    return divmod(capability, 10)


def cuda() -> str:
    """The driver's version. Paddle spells its absence as the string "False"."""
    return next((f"{major}.{minor}" for _, (major, minor) in _native.usable_gpus()), "False")


def cudnn() -> str:
    return "False"
