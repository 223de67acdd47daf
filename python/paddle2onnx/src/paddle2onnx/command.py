"""The `paddle2onnx` program."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import paddle2onnx
import umiak
from paddle2onnx.arguments import boolean, exit_status, names, shapes
from paddle2onnx.convert import OPTIMIZE_TOOLS, TARGETS, StrPath, convert

NO_EFFECT = "accepted, and has no effect on Umiak's result"


def arg_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("paddle2onnx", description="Converts a Paddle model to ONNX with Umiak.")
    add = parser.add_argument
    add("--model_dir", "-m", type=Path, help="the folder of the model")
    add("--model_filename", "-mf", help="the graph file in that folder; found if there is one model")
    add("--params_filename", "-pf", help="the weights file in that folder; found if named like the graph")
    add("--save_file", "-s", type=Path, help="the ONNX file to write")
    add("--opset_version", "-ov", type=int, default=9, help="10 to 23; lower ones are raised")
    add("--enable_auto_update_opset", type=boolean, default=True, help="raise the opset as needed")
    add("--enable_onnx_checker", type=boolean, default=True, help="run the ONNX checker on the result")
    add("--input_shape_dict", "-isd", type=shapes, help="fix or free axes, as in \"{'x': [-1, 3, 48, -1]}\"")
    add("--deploy_backend", "-d", choices=TARGETS, default="onnxruntime", help="the runtime to write for")
    add("--save_calibration_file", default="calibration.cache", help="for INT8 models with -d tensorrt")
    add("--external_filename", default="", help="over 2 GB, Umiak names the weights file itself and says so")
    add("--export_fp16_model", type=boolean, default=False, help="compute in FP16")
    add("--custom_ops", type=names, help='pass operators through, as in \'{"paddle_op": "OnnxOp"}\'')
    add("--enable_verbose", type=boolean, default=False, help="say which rewrite rules fired")
    add("--optimize_tool", choices=OPTIMIZE_TOOLS, help=NO_EFFECT)
    add("--enable_dist_prim_all", type=boolean, help=NO_EFFECT)
    add("--enable_paddle_fallback", type=boolean, help=NO_EFFECT)
    add("--enable_dev_version", type=boolean, help=NO_EFFECT)
    add("--version", "-v", action="store_true", help="print the version")
    return parser


def c_paddle_to_onnx(model_file: StrPath, params_file: StrPath = "", **options: Any) -> bytes | None:
    """`export` under the name and argument names that PaddleNLP's Taskflow uses."""
    return convert(model_file, params_file, **options)


def main(argv: Sequence[str] | None = None) -> int:
    parser = arg_parser()
    words = sys.argv[1:] if argv is None else argv
    if not words:
        print("Use `paddle2onnx -h` to see the options.")
        return 0
    args = parser.parse_args(words)
    if args.version:
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        print(f"{now} [INFO]\tpaddle2onnx-{paddle2onnx.__version__} with umiak {umiak.__version__}")
        return 0
    if args.model_dir is None or args.save_file is None:
        parser.error("--model_dir and --save_file are required")

    def work() -> None:
        convert(
            args.model_dir / (args.model_filename or ""),
            args.params_filename and args.model_dir / args.params_filename,
            args.save_file,
            args.opset_version,
            args.enable_auto_update_opset,
            verbose=args.enable_verbose,
            enable_onnx_checker=args.enable_onnx_checker,
            custom_op_info=args.custom_ops,
            deploy_backend=args.deploy_backend,
            calibration_file=args.save_calibration_file,
            external_file=args.external_filename,
            export_fp16_model=args.export_fp16_model,
            input_shape_dict=args.input_shape_dict,
        )
        print(f"ONNX model saved in {args.save_file}")

    return exit_status(work, args.enable_verbose)


if __name__ == "__main__":
    sys.exit(main())
