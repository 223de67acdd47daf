#!/usr/bin/env python3
"""Measures how the cost of `umiak convert` grows, on models that this script writes. Linux only.

  scaling.py operators      10,000 against 100,000 operators
  scaling.py weights        a model of 3 GB, which needs 6 GB of free disk
  scaling.py copy MODEL     converting the graph file MODEL against `cp` of its weights

The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_GROWTH = 13  # for ten times the operators; caches make the larger graph a little slower per node
MAX_HEAP_MIB = 500e6 / 2**20
MAX_COPY_RATIO = 3


class Program:
    """A float32 PIR program whose operators all keep the shape of its input."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.operators: list[dict[str, Any]] = []
        self.parameters: dict[str, list[int]] = {}

    def result(self, shape: list[int]) -> dict[str, Any]:
        tensor = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape, "NCHW", [], 0]}
        return {"%": len(self.operators) + 1, "TT": tensor}

    def parameter(self, *shape: int) -> int:
        name = f"parameter_{len(self.parameters):07}"
        self.parameters[name] = list(shape)
        self.operators.append({"#": "p", "A": [0, 1, 1, name], "O": self.result(list(shape))})
        return len(self.operators)

    def apply(self, kind: str, *operands: int, **attributes: str | int | bool) -> int:
        types = {str: "0.a_str", int: "0.a_i32", bool: "0.a_bool"}
        settings = [{"N": name, "AT": {"#": types[type(x)], "D": x}} for name, x in attributes.items()]
        inputs, outputs = [{"%": operand} for operand in operands], [self.result([-1, self.width])]
        self.operators.append({"#": f"1.{kind}", "A": settings, "I": inputs, "O": outputs})
        return len(self.operators)

    def linear(self, x: int) -> int:
        weight = self.parameter(self.width, self.width)
        product = self.apply("matmul", x, weight, transpose_x=False, transpose_y=False)
        return self.apply("add", product, self.parameter(self.width))

    def save(self, output: int, folder: Path) -> Path:
        self.apply("fetch", output, name="y", col=0)
        block = {"#": "block_0", "args": [], "ops": self.operators}
        program = {"regions": [{"#": "region_0", "blocks": [block]}]}
        model = {"base_code": {"magic": "pir", "trainable": True, "version": 4}, "program": program}
        (folder / "model.json").write_text(json.dumps(model, separators=(",", ":")))
        with (folder / "model.pdiparams").open("wb") as file:
            for index, shape in enumerate(self.parameters.values()):
                # A protobuf message: element type 5, which is float32, then the extents.
                description = b"\x08\x05" + b"".join(b"\x10" + varint(extent) for extent in shape)
                file.write(struct.pack("<IQIi", 0, 0, 0, len(description)) + description)
                row = array("f", ((index + column + 1) * 1e-6 for column in range(self.width)))
                file.write(row.tobytes() * (shape[0] if len(shape) == 2 else 1))
        return folder / "model.json"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def residual_blocks(operators: int, folder: Path) -> Path:
    """Six operators to a block, in which one rule folds the scale and another finds the swish."""
    program = Program(width=16)
    x = program.apply("data", name="x")
    for _ in range(operators // 6):
        y = program.apply("multiply", program.linear(x), program.parameter(program.width))
        x = program.apply("add", x, program.apply("multiply", y, program.apply("sigmoid", y)))
    return program.save(x, folder)


def wide_layers(gigabytes: float, folder: Path) -> Path:
    """No rule changes these weights."""
    program = Program(width=4096)
    x = program.apply("data", name="x")
    for _ in range(round(gigabytes * 1e9 / (4 * program.width**2))):
        x = program.apply("relu", program.linear(x))
    return program.save(x, folder)


@dataclass(frozen=True)
class Cost:
    seconds: float
    heap_mib: float


def seconds(command: list[Any]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def peak_heap_mib(command: list[Any]) -> float:
    """Anonymous resident memory, sampled each millisecond. Mapped weights are page cache, not heap."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon:"):
                    peak = max(peak, int(line.split()[1]))
            time.sleep(0.001)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1024


def conversion(model: Path, scratch: Path, options: argparse.Namespace) -> list[Any]:
    return [options.umiak, "convert", "--quiet", model, "-o", scratch / "model.onnx"]


def cost(command: list[Any], runs: int) -> Cost:
    return Cost(statistics.median(seconds(command) for _ in range(runs)), peak_heap_mib(command))


def grows_linearly(scratch: Path, options: argparse.Namespace) -> bool:
    costs = []
    for count in (10_000, 100_000):
        costs.append(cost(conversion(residual_blocks(count, scratch), scratch, options), options.runs))
        print(f"{count:>7,} operators: {costs[-1].seconds:.3f} s, {costs[-1].heap_mib:.0f} MiB of heap")
    time_ratio, heap_ratio = costs[1].seconds / costs[0].seconds, costs[1].heap_mib / costs[0].heap_mib
    print(f"time grows {time_ratio:.1f}x and heap {heap_ratio:.1f}x")
    return max(time_ratio, heap_ratio) <= MAX_GROWTH


def streams_weights(scratch: Path, options: argparse.Namespace) -> bool:
    model = wide_layers(3, scratch)
    started = time.perf_counter()
    heap_mib = peak_heap_mib(conversion(model, scratch, options))
    elapsed, size = time.perf_counter() - started, model.with_suffix(".pdiparams").stat().st_size
    print(f"{size / 1e9:.2f} GB of weights: {elapsed:.1f} s, {heap_mib:.1f} MiB of heap")
    return heap_mib < MAX_HEAP_MIB


def keeps_up_with_copying(scratch: Path, options: argparse.Namespace) -> bool:
    copying = ["cp", "--reflink=never", options.model.with_suffix(".pdiparams"), scratch / "copy"]
    commands = [copying, conversion(options.model, scratch, options)]
    times: list[list[float]] = [[], []]
    for _ in range(options.runs):
        for command, samples in zip(commands, times):
            samples.append(seconds(command))
            os.remove(command[-1])
    copied, converted = map(statistics.median, times)
    print(f"cp {copied:.3f} s, convert {converted:.3f} s: {converted / copied:.2f}x")
    return converted <= MAX_COPY_RATIO * copied


def main() -> int:
    measures = {"operators": grows_linearly, "weights": streams_weights, "copy": keeps_up_with_copying}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model", nargs="?", type=Path, help="for `copy`")
    parser.add_argument("--umiak", default="target/release/umiak", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=7, help="the median counts; default: %(default)s")
    options = parser.parse_args()
    if (options.measure == "copy") != bool(options.model):
        parser.error("`copy` takes a model, and the others take none")
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if measures[options.measure](Path(scratch), options) else 1


if __name__ == "__main__":
    sys.exit(main())
