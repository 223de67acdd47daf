"""`python -m paddle2onnx.convert_to_fp16`. It converts the Paddle model again, in FP16."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import umiak
from paddle2onnx import converted, provenance
from paddle2onnx.arguments import exit_status
from paddle2onnx.convert import write


def convert_to_fp16(source: Path, destination: Path) -> None:
    if not converted.is_onnx(source):
        write(umiak.load(source), {"precision": "fp16"}, destination)
    elif found := provenance.source_beside(source, converted.read(source)):
        model, options = found
        write(model, {**options, "precision": "fp16"}, destination)
    else:
        raise umiak.UnsupportedError(
            f"{source} is not what paddle2onnx made of a Paddle model beside it; give that model as "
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
