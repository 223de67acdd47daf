"""Paddle Inference's Python interface. Write `from umiak import inference` for `from paddle import inference`."""

from typing import Any, NoReturn

from umiak import _native
from umiak._errors import UnsupportedError
from umiak.inference._config import Config
from umiak.inference._enums import DataType, PlaceType, PrecisionType
from umiak.inference._predictor import Predictor, PredictorPool, Tensor, create_predictor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]


def get_version() -> str:
    return f"version: {_native.PADDLE_VERSION}\numiak: {_native.VERSION}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in a Paddle without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    sizes = {"FLOAT64": 8, "INT64": 8, "FLOAT32": 4, "INT32": 4, "FLOAT16": 2, "BFLOAT16": 2}
    return sizes.get(DataType(dtype).name, 1)


def convert_to_mixed_precision(*arguments: Any, **keywords: Any) -> NoReturn:
    raise UnsupportedError(
        "convert_to_mixed_precision is not supported; pass PrecisionType.Half to enable_use_gpu instead"
    )


class XpuConfig:
    def __init__(self) -> None:
        raise UnsupportedError("XpuConfig is not supported: Umiak runs on the CPU or an NVIDIA GPU")
