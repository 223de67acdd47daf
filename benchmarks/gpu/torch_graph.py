"""Executes a PP-OCR graph with PyTorch's operators: FP16, channels-last, batch norm folded.

The graph is ONNX with fixed shapes and no rewrites, so that it has one node for each Paddle operator.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

Operator = Callable[..., torch.Tensor]


def resize(x: torch.Tensor, _roi: None, scales: Any, sizes: Any = None, **_: Any) -> torch.Tensor:
    if sizes is not None:
        return functional.interpolate(x, size=sizes[-2:])
    return functional.interpolate(x, scale_factor=[float(scale) for scale in scales[-2:]])


def hard_sigmoid(x: torch.Tensor, alpha: float, beta: float) -> torch.Tensor:
    if abs(alpha - 1 / 6) < 1e-6 and beta == 0.5:
        return functional.hardsigmoid(x)
    return (x * alpha + beta).clamp_(0, 1)


def conv(
    x: torch.Tensor, *weights: torch.Tensor, strides: Any = 1, pads: Any = (0, 0), group: int = 1, **_: Any
) -> torch.Tensor:
    return functional.conv2d(x, *weights, stride=strides, padding=pads[:2], groups=group)


def conv_transpose(x: torch.Tensor, *weights: torch.Tensor, strides: Any = 1, **_: Any) -> torch.Tensor:
    return functional.conv_transpose2d(x, *weights, stride=strides)


OPERATORS: dict[str, Operator] = {
    "Add": torch.add,
    "AveragePool": lambda x, kernel_shape, strides, **_: functional.avg_pool2d(x, kernel_shape, strides),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gather": lambda x, index, axis: x.select(axis, index),
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": functional.hardswish,
    "LayerNormalization": lambda x, scale, bias, axis, epsilon: functional.layer_norm(
        x, x.shape[axis:], scale, bias, epsilon
    ),
    "MatMul": torch.matmul,
    "Mul": torch.mul,
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Resize": resize,
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Sum": lambda first, *others: sum(others, first),
    "Transpose": lambda x, perm: x.permute(perm),
}


def fold_batch_norms(nodes: list[onnx.NodeProto], constants: dict[str, Any]) -> list[onnx.NodeProto]:
    """Moves each batch norm, and a bias just before it, into its convolution."""
    producers = {node.output[0]: node for node in nodes}
    folded = []
    for norm in (node for node in nodes if node.op_type == "BatchNormalization"):
        scale, bias, mean, variance = (constants[name] for name in norm.input[1:])
        epsilon = next((setting.f for setting in norm.attribute if setting.name == "epsilon"), 1e-5)
        layer = producers[norm.input[0]]
        if layer.op_type == "Add":
            mean = mean - constants[layer.input[1]].ravel()
            folded.append(layer)
            layer = producers[layer.input[0]]
        if len(layer.input) == 3:
            mean = mean - constants[layer.input.pop()]
        factor = scale / np.sqrt(variance + epsilon)
        per_filter = factor.reshape((-1, 1, 1, 1) if layer.op_type == "Conv" else (1, -1, 1, 1))
        constants[layer.input[1]] = constants[layer.input[1]] * per_filter
        constants[norm.output[0] + ".bias"] = bias - mean * factor
        layer.input.append(norm.output[0] + ".bias")
        layer.output[0] = norm.output[0]
        folded.append(norm)
    return [node for node in nodes if not any(node is gone for gone in folded)]


def on_device(array: Any) -> torch.Tensor:
    tensor = torch.tensor(array, dtype=torch.half, device="cuda")
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class Network:
    def __init__(self, path: Path) -> None:
        graph = onnx.load(path).graph
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.nodes = fold_batch_norms(list(graph.node), arrays)
        self.input, self.output = graph.input[0].name, graph.output[0].name
        scales = {node.input[2] for node in self.nodes if node.op_type == "Resize"}
        self.constants = {
            name: on_device(array) if array.dtype.kind == "f" and name not in scales else array.tolist()
            for name, array in arrays.items()
        }
        self.last_reader = {name: index for index, node in enumerate(self.nodes) for name in node.input}

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        values: dict[str, Any] = {self.input: x, **self.constants}
        for index, node in enumerate(self.nodes):
            settings = {setting.name: helper.get_attribute_value(setting) for setting in node.attribute}
            operands = [values[name] if name else None for name in node.input]
            values[node.output[0]] = OPERATORS[node.op_type](*operands, **settings)
            for name in node.input:  # frees memory when eager code would
                if self.last_reader[name] == index:
                    values.pop(name, None)
        return values[self.output]
