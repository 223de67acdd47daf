"""The shapes of options and reports."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]
Backend = Literal["cpu", "cuda", "onnxruntime", "tensorrt", "tensorrt-plan", "reference"]
Target = Literal["onnxruntime", "tensorrt", "openvino", "rknn"]

# Arrays by input name, or in feed order, or the one array of a model with one input.
Feed = Mapping[str, Any] | Sequence[Any] | Any

# For each input, its least, usual and greatest shape. A sequence of these gives several profiles.
Profile = Mapping[str, Sequence[Sequence[int]]]


class Normalization(TypedDict, total=False):
    """How a uint8 input becomes what the model takes: `(byte - mean) / std`."""

    mean: float | Sequence[float]
    """On the scale of the bytes: one number, or one for each channel."""
    std: float | Sequence[float]
    channels_last: bool
    """Whether the caller has the channels last, as image decoders do."""


class Options(TypedDict, total=False):
    """The keywords that every way of compiling a model takes."""

    input_shapes: Mapping[str, Sequence[int | None]]
    """Replaces the shapes of the named inputs. `None` or -1 is a free axis."""
    uint8_inputs: Mapping[str, Normalization]
    """Float inputs that take uint8 instead."""
    outputs: Sequence[str]
    """Cuts the graph at these values."""
    custom_ops: Mapping[str, str]
    """Passes Paddle operators through to ONNX, as in `{"my_op": "com.example.MyOp"}`."""
    precision: Literal["fp32", "fp16", "bf16"]
    """The type to compute in. Inputs and outputs keep theirs."""
    keep_fp32: Sequence[str]
    """With FP16 or BF16, patterns for the operator types or output names that stay in FP32."""
    samples: Iterable[Feed]
    """With FP16, inputs on which layers that overflow are found and left in FP32."""
    optimize: bool
    """Whether to apply the rewrite rules. On by default."""
    device: int
    """For the CUDA back end, which GPU to use."""
    tune: bool
    """For the CUDA back end, whether to choose kernels by timing them. The choices are cached."""
    threads: int | None
    """How many CPU threads one run may keep busy. By default, all that this process is allowed."""


class TensorInfo(TypedDict):
    """An input or output. `None` in its shape is an axis whose extent is known only at run time."""

    name: str
    dtype: str
    shape: list[int | None]


class Refusal(TypedDict):
    """An operator that a back end cannot handle."""

    operator: str
    output: str
    place: str
    reason: str


class Inspection(TypedDict):
    """What `umiak inspect --json` prints."""

    format: str
    has_weights: bool
    is_quantized: bool
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    lowest_opset: int | None
    unsupported: dict[str, list[Refusal]]


class LayerError(TypedDict):
    """How quantization affects a layer. Errors are norms of differences over the float result's norm."""

    name: str
    operator: str
    error: float
    """That of the layer's own result, on exact inputs."""
    sensitivity: float | None
    """That of the model's outputs when only this layer is quantized, if it was measured."""
    quantized: bool


class Difference(TypedDict):
    """How one output or layer compares with its reference."""

    name: str
    operator: str
    error: float | None
    """The norm of the difference over that of the reference, or the share of integers that differ."""
    largest: float | None
    passed: bool
    fault: str | None
    """Why the two cannot be compared as numbers, in which case `error` is `None`."""


class Trial(TypedDict):
    """The comparison on one set of inputs."""

    inputs: list[TensorInfo]
    outputs: list[Difference]
    layers: list[Difference]
    """If an output failed, the inner values in Paddle's order. The first that failed is the culprit."""


class Verification(TypedDict):
    """What `umiak verify --json` prints."""

    passed: bool
    tolerance: float
    trials: list[Trial]
