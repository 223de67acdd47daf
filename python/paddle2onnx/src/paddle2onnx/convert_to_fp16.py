"""`python -m paddle2onnx.convert_to_fp16`. It converts the Paddle model again, in FP16."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import umiak
from paddle2onnx import converted
from paddle2onnx.arguments import exit_status


def convert_to_fp16(source: Path, destination: Path) -> None:
    if not converted.is_onnx(source):
        umiak.load(source).to_onnx(destination, precision="fp16")
    elif found := converted.source_beside(source):
        model, opset = found
        model.to_onnx(destination, opset=opset, raise_opset=True, precision="fp16")
    else:
        raise umiak.UnsupportedError(
            f"the Paddle model that {source} came from is not beside it; give that model as "
            "--input_model_path, or pass --export_fp16_model True to paddle2onnx itself"
        )


def main() -> int:
    parser = argparse.ArgumentParser("python -m paddle2onnx.convert_to_fp16", description=__doc__)
    parser.add_argument(
        "--input_model_path", type=Path, required=True, help="a Paddle model, or ONNX beside it"
    )
    parser.add_argument("--output_model_path", type=Path, required=True)
    args = parser.parse_args()
    return exit_status(lambda: convert_to_fp16(args.input_model_path, args.output_model_path))


if __name__ == "__main__":
    sys.exit(main())
