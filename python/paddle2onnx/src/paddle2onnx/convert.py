"""`export` and `dygraph2onnx`."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

import umiak
from paddle2onnx import provenance
from paddle2onnx.files import refuse_to_overwrite, replace_file, staged_file

StrPath = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int | None]]

LOWEST_OPSET = 10
CUSTOM_DOMAIN = "Paddle"
TARGETS: dict[str, Literal["onnxruntime", "tensorrt", "rknn", "openvino"]] = {
    "onnxruntime": "onnxruntime",
    "tensorrt": "tensorrt",
    "rknn": "rknn",
    # Plain quantize and dequantize pairs, with nothing that is particular to one runtime.
    "others": "openvino",
}
OPTIMIZE_TOOLS = ("polygraphy", "onnxoptimizer", "None")

SAVE_OPTIONS = {
    "output_spec",
    "with_hook",
    "combine_params",
    "clip_extra",
    "skip_forward",
    "input_names_after_prune",
}
EXPORT_OPTIONS = {
    "enable_auto_update_opset": "auto_upgrade_opset",
    "enable_onnx_checker": "enable_onnx_checker",
    "enable_dist_prim_all": "dist_prim_all",
    "enable_verbose": "verbose",
    "enable_optimization": "enable_optimize",
}

log = logging.getLogger("umiak")


def export(*args: Any, **kwargs: Any) -> bytes | None:
    """Converts a Paddle model. Writes `save_file`, or without one returns the ONNX bytes.

    The arguments are those of `convert`, in the positional order of either release.
    """
    # 2.1.0 inserted `dist_prim_all` as the sixth argument. The orders first differ in a way that matters
    # at the tenth, which is a bool in 2.1.0 and the custom operators in 1.3.1.
    if len(args) >= 10 and not isinstance(args[9], int):
        args = (*args[:5], False, *args[5:])
    return convert(*args, **kwargs)


def convert(
    model_filename: StrPath,
    params_filename: StrPath | None = None,
    save_file: StrPath | None = None,
    opset_version: int = 7,
    auto_upgrade_opset: bool = True,
    dist_prim_all: bool = False,
    verbose: bool = False,
    enable_onnx_checker: bool = True,
    enable_experimental_op: bool = True,
    enable_optimize: bool = True,
    custom_op_info: Mapping[str, str] | None = None,
    deploy_backend: str = "onnxruntime",
    calibration_file: StrPath = "",
    external_file: StrPath = "",
    export_fp16_model: bool = False,
    optimize_tool: str | None = "polygraphy",
    *,
    input_shape_dict: Shapes | None = None,
) -> bytes | None:
    """`export`, with the arguments of 2.1.0.

    `dist_prim_all`, `enable_experimental_op` and `optimize_tool` change nothing here: Umiak converts
    composite operators directly, has no experimental ones, and optimises the graph itself.
    """
    if deploy_backend not in TARGETS:
        raise ValueError(f"deploy_backend must be one of {', '.join(TARGETS)}, not {deploy_backend!r}")
    if opset_version < LOWEST_OPSET and not auto_upgrade_opset:
        raise umiak.UnsupportedError(
            f"Umiak writes opset {LOWEST_OPSET} and up, not {opset_version}; "
            "ask for a higher one, or allow the automatic upgrade"
        )
    custom_ops = dict(custom_op_info or {})
    model = _load(model_filename, params_filename)
    # A model that was read without its weights is loaded from bytes, so it knows of no file.
    sources = model.files or [Path(model_filename)]
    if save_file:
        refuse_to_overwrite(Path(save_file), sources)
    wants_cache = deploy_backend == "tensorrt" and bool(calibration_file)
    options: dict[str, Any] = {
        "opset": opset_version,
        "raise_opset": bool(auto_upgrade_opset),
        "target": TARGETS[deploy_backend],
        "calibration_cache": wants_cache and model.inspect()["is_quantized"],
        "precision": "fp16" if export_fp16_model else "fp32",
        "optimize": bool(enable_optimize),
        "input_shapes": {name: list(shape) for name, shape in (input_shape_dict or {}).items()},
        "custom_ops": {paddle: f"{CUSTOM_DOMAIN}.{onnx}" for paddle, onnx in custom_ops.items()},
    }
    converted = model.convert(**options)
    if converted.opset != opset_version:
        log.warning("opset %d was raised to %d", opset_version, converted.opset)
    if verbose:
        print(f"converted to opset {converted.opset}, with {converted.node_count} nodes")

    cache: AbstractContextManager[None] = nullcontext()
    if converted.calibration_cache is not None:
        if save_file and Path(save_file).resolve() == Path(calibration_file).resolve():
            raise umiak.InputError("the calibration cache and the ONNX file need different paths")
        cache = staged_file(Path(calibration_file), converted.calibration_cache.encode(), sources)
    with cache:
        result = (
            _save(model, options, converted, Path(save_file), external_file)
            if save_file
            else _contents(model, options, converted)
        )
    if enable_onnx_checker:
        _check(result)
    return result if isinstance(result, bytes) else None


def write(model: umiak.Model, options: Mapping[str, Any], path: Path) -> None:
    """Converts with the keywords of `Model.convert`, to a file that the other tools here can convert again."""
    _save(model, options, model.convert(**options), path, "")


def _contents(model: umiak.Model, options: Mapping[str, Any], converted: umiak.Onnx) -> bytes:
    contents = converted.to_bytes()
    return provenance.with_note(contents, model, options) if provenance.can_note(model) else contents


def _save(
    model: umiak.Model,
    options: Mapping[str, Any],
    converted: umiak.Onnx,
    path: Path,
    wanted_data_file: StrPath,
) -> Path:
    if provenance.can_note(model):
        replace_file(path, _contents(model, options, converted), model.files)
        return path
    files = converted.save(path)
    if len(files) > 1 and wanted_data_file:
        log.warning(
            "the weights are in %s, not %s: a name of their own lets both files be replaced safely",
            files[1],
            Path(wanted_data_file).name,
        )
    return files[0]


def _load(graph: StrPath, weights: StrPath | None) -> umiak.Model:
    if weights and not Path(weights).is_file():
        log.warning("%s does not exist, so only a model without weights can be converted", weights)
        return umiak.load(Path(graph).read_bytes())
    return umiak.load(graph, weights or None)


def _check(model: bytes | Path) -> None:
    import onnx

    onnx.checker.check_model(model)


def dygraph2onnx(
    layer: Any,
    save_file: StrPath,
    input_spec: Sequence[Any] | None = None,
    opset_version: int = 9,
    **configs: Any,
) -> None:
    """Saves a `paddle.nn.Layer` with `paddle.jit.save`, and converts it. `paddle.onnx.export` calls this."""
    import paddle

    unknown = configs.keys() - SAVE_OPTIONS - EXPORT_OPTIONS.keys()
    if unknown:
        log.warning("dygraph2onnx has no use for %s", ", ".join(sorted(unknown)))
    for_saving = {key: value for key, value in configs.items() if key in SAVE_OPTIONS}
    for_export = {EXPORT_OPTIONS[key]: value for key, value in configs.items() if key in EXPORT_OPTIONS}
    with tempfile.TemporaryDirectory() as folder:
        prefix = os.path.join(folder, "model")
        paddle.jit.save(layer, prefix, input_spec, **for_saving)
        convert(prefix, None, save_file, opset_version, **for_export)
