"""Counts the quantized convolutions that ONNX Runtime runs as integer kernels.

Exits with 1 if that is less than 95% for a model that Umiak quantized. For one that Paddle quantized, the share is
whatever the model's own pairs allow.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime

LEAST_SHARE = 0.95
INTEGER_KERNELS = {"QLinearConv", "ConvInteger"}


def count_kernels(umiak: str, model: Path, scratch: Path) -> tuple[int, int]:
    """The integer kernels in the optimised graph, and the quantized convolutions in the written one."""
    written, optimised = scratch / "written.onnx", scratch / "optimised.onnx"
    subprocess.run([umiak, "convert", "--quiet", model, "-o", written], check=True)
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(optimised)
    settings.log_severity_level = 3
    onnxruntime.InferenceSession(written, settings, providers=["CPUExecutionProvider"])

    nodes = onnx.load(written).graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    quantized = sum(node.op_type == "Conv" and node.input[1] in dequantized for node in nodes)
    return sum(node.op_type in INTEGER_KERNELS for node in onnx.load(optimised).graph.node), quantized


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--umiak", default="target/release/umiak")
    options = parser.parse_args()
    passes = True
    for model in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            integer, quantized = count_kernels(options.umiak, model, Path(scratch))
        print(f"{model.name:40} {integer} of {quantized}")
        passes &= model.suffix != ".umiak" or integer >= LEAST_SHARE * quantized
    return int(not passes)


if __name__ == "__main__":
    sys.exit(main())
