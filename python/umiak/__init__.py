"""Converts PaddlePaddle inference models to ONNX and TensorRT, and runs them, without Paddle.

    print(umiak.Ocr().read("scan.jpg")["rec_texts"])

    model = umiak.load("ch_PP-OCRv4_rec_infer")
    model.to_onnx("rec.onnx")
    (scores,) = model.session().run({"x": image})

Work is done without the GIL, and Ctrl-C interrupts it. Warnings go to the logger `umiak`.
"""

from umiak import _libraries, _native
from umiak._errors import (
    BackendError,
    Error,
    FileError,
    InputError,
    ModelError,
    UnavailableError,
    UnsupportedError,
)
from umiak._images import read_image
from umiak._model import Model, Quantized, load
from umiak._native import GpuTensor, Onnx
from umiak._pipelines import Ocr, Predictor
from umiak._session import Session
from umiak._types import Difference, Inspection, LayerError, Options, Refusal, TensorInfo, Trial, Verification

__version__: str = _native.VERSION

__all__ = [
    "BackendError",
    "Difference",
    "Error",
    "FileError",
    "GpuTensor",
    "InputError",
    "Inspection",
    "LayerError",
    "Model",
    "ModelError",
    "Ocr",
    "Onnx",
    "Options",
    "Predictor",
    "Quantized",
    "Refusal",
    "Session",
    "TensorInfo",
    "Trial",
    "UnavailableError",
    "UnsupportedError",
    "Verification",
    "load",
    "read_image",
]

_libraries.search_import_path()
_libraries.turn_telemetry_off()
