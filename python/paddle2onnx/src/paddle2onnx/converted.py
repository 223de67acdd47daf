"""ONNX files that this package wrote. Umiak does not read ONNX, so what can be done with them is limited."""

from __future__ import annotations

from pathlib import Path

import onnx

import umiak
from paddle2onnx.convert import Shapes


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read(path: Path) -> onnx.ModelProto:
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        raise umiak.ModelError(f"{path} is not an ONNX file") from None
    if model.producer_name != "umiak":
        raise umiak.UnsupportedError(
            f"{path} was not written by Umiak, which does not read ONNX; give the Paddle model instead"
        )
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise umiak.UnsupportedError(f"{path} has external data; give the Paddle model instead")
    return model


def fix_axes(model: onnx.ModelProto, shapes: Shapes) -> None:
    """Gives free axes of the inputs an extent. A fixed one cannot change, as the graph may rely on it."""
    inputs = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    extents: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise umiak.InputError(f"the model has no input {name!r}; its inputs are {', '.join(inputs)}")
        if len(shape) != len(inputs[name]):
            raise umiak.InputError(f"input {name!r} has rank {len(inputs[name])}, not {len(shape)}")
        for axis, (dim, extent) in enumerate(zip(inputs[name], shape, strict=True)):
            if dim.dim_param and extent is not None and extent >= 0:
                extents[dim.dim_param] = extent
            elif not dim.dim_param and dim.dim_value != extent:
                raise umiak.UnsupportedError(
                    f"axis {axis} of {name!r} was fixed at {dim.dim_value} during conversion; "
                    "pass --input_shape_dict to paddle2onnx itself"
                )
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in extents:
                dim.dim_value = extents[dim.dim_param]
