"""Every name that the stand-in has: `paddle.inference`, and the few others that inference programs touch."""

import importlib
import importlib.util  # PaddleOCR 2 uses it without importing it, since Paddle has
from types import ModuleType
from typing import Any, NoReturn

from umiak import _native, inference
from umiak_paddle import _devices, _tensorrt


def _absence(name: str) -> str:
    return (
        f"`{name}` is not available: this `paddle` is umiak-paddle, a stand-in that only runs exported models "
        "through `paddle.inference`. For anything else, install paddlepaddle, which then takes its place."
    )


def _placeholders(module: str, *names: str) -> dict[str, type]:
    """Classes that programs import or subclass, but use only for training."""

    def placeholder(name: str) -> type:
        def refuse(cls: type, *arguments: Any, **keywords: Any) -> NoReturn:
            raise NotImplementedError(_absence(f"{module}.{name}"))

        return type(name, (), {"__new__": refuse, "__module__": module})

    return {name: placeholder(name) for name in names}


def _pick(module: ModuleType, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


_DEVICE = _pick(_devices, "get_device", "set_device", "is_compiled_with_cuda", "is_compiled_with_rocm")

MODULES: dict[str, dict[str, Any]] = {
    "paddle": {
        "__version__": _native.PADDLE_VERSION,
        "enable_static": lambda: None,
        **_DEVICE,
        **_placeholders("paddle", "Tensor"),
    },
    "paddle.inference": {
        **_pick(inference, *inference.__all__),
        "create_predictor": _tensorrt.create_predictor,
    },
    "paddle.device": _DEVICE,
    "paddle.device.cuda": _pick(_devices, "device_count", "get_device_capability"),
    "paddle.version": {"full_version": _native.PADDLE_VERSION, **_pick(_devices, "cuda", "cudnn")},
    "paddle.distributed": {"get_rank": lambda: 0},
    "paddle.utils": {"try_import": lambda module_name, err_msg=None: importlib.import_module(module_name)},
    "paddle.io": _placeholders(
        "paddle.io", "Dataset", "Sampler", "DataLoader", "BatchSampler", "DistributedBatchSampler"
    ),
    "paddle.nn": {},
    "paddle.nn.functional": {},
    "paddle.vision": {},
    "paddle.vision.transforms": _placeholders("paddle.vision.transforms", "Compose", "ColorJitter"),
    "paddle.tensorrt": {},
    "paddle.tensorrt.export": _pick(_tensorrt, "Input", "PrecisionMode", "TensorRTConfig", "convert"),
}


def ensure_module_exists(name: str) -> None:
    if name not in MODULES:
        # Without a `name`, or `from paddle import x` would replace the message with its own.
        raise ModuleNotFoundError(_absence(name))


def fill(module: ModuleType) -> None:
    def find(attribute: str) -> ModuleType:
        name = f"{module.__name__}.{attribute}"
        if name not in MODULES:
            raise AttributeError(_absence(name))
        return importlib.import_module(name)

    vars(module).update(MODULES[module.__name__], __getattr__=find)
