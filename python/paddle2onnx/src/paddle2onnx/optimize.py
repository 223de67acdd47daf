"""`python -m paddle2onnx.optimize`. Umiak's files are already optimised, so this mostly fixes shapes."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import onnx

import umiak
from paddle2onnx import converted, provenance
from paddle2onnx.arguments import exit_status, shapes
from paddle2onnx.convert import Shapes, write
from paddle2onnx.files import replace_file


def optimize(source: Path, destination: Path, input_shapes: Shapes) -> None:
    if not converted.is_onnx(source):
        write(umiak.load(source), {"input_shapes": input_shapes}, destination)
        return
    graph = converted.read(source)
    if found := provenance.source_beside(source, graph):
        model, options = found
        write(
            model,
            {**options, "input_shapes": {**options.get("input_shapes", {}), **input_shapes}},
            destination,
        )
    else:
        converted.fix_axes(graph, input_shapes)
        inferred = onnx.shape_inference.infer_shapes(graph, data_prop=True)
        replace_file(destination, inferred.SerializeToString())


def main() -> int:
    parser = argparse.ArgumentParser("python -m paddle2onnx.optimize", description=__doc__)
    parser.add_argument("--input_model", type=Path, required=True, help="a Paddle model, or Umiak's ONNX")
    parser.add_argument("--output_model", type=Path, required=True)
    parser.add_argument("--input_shape_dict", type=shapes, default={})
    args = parser.parse_args()
    return exit_status(lambda: optimize(args.input_model, args.output_model, args.input_shape_dict))


if __name__ == "__main__":
    sys.exit(main())
