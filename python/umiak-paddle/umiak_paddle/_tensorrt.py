"""`paddle.tensorrt.export`, as PaddleX's `trt` modes use it: convert, then load the result in the same process.

Umiak needs no conversion, so `convert` only remembers the model and the precision. It writes no file, which a real
Paddle would later take for its own engine.
"""

import os
from dataclasses import dataclass
from enum import Enum
from typing import Any

from umiak import inference


class PrecisionMode(Enum):
    FP32 = inference.PrecisionType.Float32
    FP16 = inference.PrecisionType.Half
    BF16 = inference.PrecisionType.Bfloat16
    INT8 = inference.PrecisionType.Int8


class Input:
    """Shapes to tune for, which Umiak does not need."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass


@dataclass
class TensorRTConfig:
    """Only the place and the precision matter."""

    inputs: list[Input]
    min_subgraph_size: int = 3
    save_model_dir: str | None = None
    disable_ops: Any = None
    precision_mode: PrecisionMode = PrecisionMode.FP32
    ops_run_float: Any = None
    optimization_level: int = 3
    disable_passes: Any = None
    workspace_size: int = 1 << 30
    use_cuda_graph: bool = False


# By the path of the graph that Paddle would have written: the model's own prefix, and the precision.
_converted: dict[str, tuple[str, PrecisionMode]] = {}


def convert(model_path: str, config: TensorRTConfig) -> None:
    if config.save_model_dir is None:
        raise NotImplementedError("umiak-paddle cannot return a converted program; set save_model_dir")
    graph = os.path.abspath(f"{config.save_model_dir}.json")
    _converted[graph] = os.path.abspath(model_path), config.precision_mode


def create_predictor(config: inference.Config) -> inference.Predictor:
    if converted := _converted.get(os.path.abspath(config.prog_file())):
        prefix, precision = converted
        config = inference.Config(config)
        config.set_model(prefix)
        config.enable_tensorrt_engine(precision_mode=precision.value)
    return inference.create_predictor(config)
