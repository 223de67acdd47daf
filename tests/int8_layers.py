"""Cuts quantized whole-model cases into one case for each quantized layer. Needs Paddle 2.6.

A whole model's tolerance has to be wide, since one value that rounds the other way changes every later
layer. Each case made here feeds one layer the input that it gets in Paddle, quantizes its result, and
allows one step of difference. The cases lack the `int8` tag, so `check onnx` runs the fused kernels.

    python tests/int8_layers.py MODELS/*int8*.legacy -o layers
    tests/check onnx layers
    tests/check run layers
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import paddle
from paddle import static

# The slots of each layer that may hold activations.
LAYERS = {"conv2d": ["Input"], "depthwise_conv2d": ["Input"], "matmul_v2": "XY", "matmul": "XY", "mul": "XY"}
# What back ends fold into a layer or fuse with it.
FUSED = {"batch_norm", "elementwise_add", "relu", "relu6", "fake_channel_wise_dequantize_max_abs"}


def result_of(op):
    return op.output(next(slot for slot in ("Y", "Out", "Output") if slot in op.output_names))[0]


def is_observer(op):
    return op.has_attr("only_observer") and op.attr("only_observer")


def quantized_layers(block) -> Iterator[tuple[list[str], str]]:
    """The float inputs of each quantized layer, and the result of the last operator fused with it."""
    ops = list(block.ops)

    # Paddle's quantizer assigns some names twice, so each search starts from an operator's place.
    def before_quantization(name, place):
        for op in reversed(ops[:place]):
            if name in op.output_arg_names:
                if "quantize" not in op.type or is_observer(op):
                    break
                name = op.input("X")[0]
        return name

    def readers(name):
        return [op for op in ops if name in op.input_arg_names]

    def is_fused(op):
        has_constant_bias = op.type != "elementwise_add" or block.var(op.input("Y")[0]).persistable
        return is_observer(op) or (op.type in FUSED and has_constant_bias)

    for place, layer in enumerate(ops):
        if layer.type not in LAYERS:
            continue
        operands = [layer.input(slot)[0] for slot in LAYERS[layer.type]]
        sources = [before_quantization(name, place) for name in operands]
        end = result_of(layer)
        while len(readers(end)) == 1 and is_fused(readers(end)[0]):
            end = result_of(readers(end)[0])
        if sources[0] != operands[0]:
            yield [name for name in dict.fromkeys(sources) if not block.var(name).persistable], end


def with_quantized_result(program, name: str, scale: float):
    """A copy of the program, and its variable that holds `name` rounded to 8 bits."""
    program = program.clone()
    block = program.global_block()
    constants = {"Scale": np.array([scale], "float32"), "ZeroPoint": np.array([0], "int32")}
    for slot, value in constants.items():
        block.create_var(name=slot, shape=[1], dtype=value.dtype, persistable=True)
        static.global_scope().var(slot).get_tensor().set(value, paddle.CPUPlace())
    for kind in "quantize_linear", "dequantize_linear":
        result = block.create_var(name=f"{name}.{kind}", dtype="float32")
        inputs = {"X": [name], "Scale": ["Scale"], "ZeroPoint": ["ZeroPoint"]}
        block.append_op(type=kind, inputs=inputs, outputs={"Y": [result]}, attrs={"quant_axis": -1})
        name = result.name
    return program, result


def write_case(folder: Path, program, inputs: dict[str, np.ndarray], end: str, scale: float) -> None:
    executor, prefix = static.Executor(paddle.CPUPlace()), str(folder / "model")
    program, result = with_quantized_result(program, end, scale)
    feeds = [program.global_block().var(name) for name in inputs]
    static.save_inference_model(prefix, feeds, [result], executor, program=program)
    with static.scope_guard(static.Scope()):
        saved, _, fetches = static.load_inference_model(prefix, executor)
        (output,) = executor.run(saved, inputs, fetches)

    (folder / "data_0").mkdir(exist_ok=True)
    np.save(folder / "data_0/output_0.npy", output)
    for index, array in enumerate(inputs.values()):
        np.save(folder / f"data_0/input_{index}.npy", array)
    description = {
        "format": "legacy",
        "inputs": [{"name": x.name, "shape": list(x.shape)} for x in feeds],
        "outputs": [fetches[0].name],
        "rtol": 0,
        "atol": 1.001 * scale / 127,
        "tags": [],
    }
    (folder / "case.json").write_text(json.dumps(description))


def cut(case: Path, out: Path) -> None:
    executor = static.Executor(paddle.CPUPlace())
    program, input_names, _ = static.load_inference_model(str(case / "model"), executor)
    layers = list(quantized_layers(program.global_block()))
    names = sorted({name for sources, end in layers for name in [*sources, end]})
    feed = {name: np.load(case / f"data_0/input_{index}.npy") for index, name in enumerate(input_names)}
    values = dict(zip(names, executor.run(program, feed, names), strict=True))
    for index, (sources, end) in enumerate(layers):
        inputs, scale = {name: values[name] for name in sources}, float(np.abs(values[end]).max())
        write_case(out / f"{case.name}.{index:03}", program, inputs, end, scale or 1.0)
    print(f"{case.name}: {len(layers)} layers")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    options = parser.parse_args()
    paddle.enable_static()
    for case in options.cases:
        with static.scope_guard(static.Scope()):
            cut(case, options.out)


if __name__ == "__main__":
    main()
