"""Builds an engine from ONNX with whichever TensorRT module is installed.

Without an argument, it prints the module's name and version. With one, that is a request in JSON.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any


def import_tensorrt() -> Any:
    names = [name for name in ("tensorrt", "tensorrt_rtx") if importlib.util.find_spec(name)]
    if not names:
        sys.exit("it has neither the module tensorrt nor tensorrt_rtx")
    return importlib.import_module(names[0])


def parse(trt: Any, builder: Any, logger: Any, request: dict[str, Any]) -> tuple[Any, Any]:
    flag = "STRONGLY_TYPED" if request["strongly_typed"] else "EXPLICIT_BATCH"
    # Where networks are always strongly typed, the flag may be gone.
    value = getattr(trt.NetworkDefinitionCreationFlag, flag, None)
    network = builder.create_network(0 if value is None else 1 << int(value))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(request["onnx"]):
        sys.exit("\n".join(f"[E] {parser.get_error(index)}" for index in range(parser.num_errors)))
    return network, parser


def follow_types(trt: Any, network: Any, config: Any, request: dict[str, Any]) -> None:
    """A weakly typed network uses lower precisions only if allowed, and then wherever it likes."""
    if request["int8"]:
        config.set_flag(trt.BuilderFlag.INT8)
    if not request["fp16"]:
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    exempt = (trt.LayerType.CONSTANT, trt.LayerType.DEQUANTIZE)
    for layer in network:
        inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
        is_quantized = request["int8"] and layer.type in (
            trt.LayerType.CONVOLUTION,
            trt.LayerType.DECONVOLUTION,
            trt.LayerType.MATRIX_MULTIPLY,
        )
        reads_floats = any(tensor is not None and tensor.dtype == trt.float32 for tensor in inputs)
        gives_floats = layer.num_outputs and layer.get_output(0).dtype == trt.float32
        if reads_floats and gives_floats and layer.type not in exempt and not is_quantized:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


def add_profile(builder: Any, network: Any, config: Any, ranges: dict[str, Any]) -> None:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            if tensor.name not in ranges["values"]:
                sys.exit(f"[E] the values of `{tensor.name}` decide shapes; give their range with --values")
            profile.set_shape_input(tensor.name, *ranges["values"][tensor.name])
        elif tensor.name in ranges["shapes"]:
            profile.set_shape(tensor.name, *ranges["shapes"][tensor.name])
    config.add_optimization_profile(profile)


def build(trt: Any, request: dict[str, Any]) -> None:
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    # The parser owns the weights, so it must outlive the build.
    network, _parser = parse(trt, builder, logger, request)
    config = builder.create_builder_config()
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    if not request["strongly_typed"]:
        follow_types(trt, network, config, request)
    if request["workspace"]:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request["workspace"])
    if capabilities := request["compute_capabilities"]:
        config.num_compute_capabilities = len(capabilities)
        for index, capability in enumerate(capabilities):
            config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{capability}"), index)
    for ranges in request["profiles"]:
        add_profile(builder, network, config, ranges)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        sys.exit(1)
    Path(request["engine"]).write_bytes(bytes(engine))


if __name__ == "__main__":
    module = import_tensorrt()
    if len(sys.argv) > 1:
        build(module, json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
    else:
        print(f"\n{module.__name__} {module.__version__}")
