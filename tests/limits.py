#!/usr/bin/env python3
"""Measures the time and memory that `umiak convert` takes on files past each limit. Linux only.

Fails if one is not refused for the right reason, or takes more than a second of processor time or 200 MB.
"""

from __future__ import annotations

import argparse
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_SECONDS = 1.0
MAX_MEGABYTES = 200

Content = bytes | tuple[bytes, int]
"""The bytes of a file, or its first bytes and the size that it is extended to with zeros."""
Files = dict[str, Content]


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content


def legacy_op(kind: bytes, slots: dict[int, tuple[bytes, bytes]], attribute: bytes = b"") -> bytes:
    """`slots` has the slot's name and its variable, for field 1 (an operand) and field 2 (a result)."""
    encoded = b"".join(field(side, field(1, slot) + field(2, name)) for side, (slot, name) in slots.items())
    return field(4, encoded + field(3, kind) + (attribute and field(4, attribute)))


def legacy(*blocks: bytes) -> Files:
    return {"m.pdmodel": b"".join(field(1, block) for block in blocks)}


def legacy_branch(inner: int) -> bytes:
    sub_block = field(1, b"sub_block") + b"\x10\x08\x60" + varint(inner)
    return legacy_op(b"conditional_block", {1: (b"Cond", b"x")}, sub_block)


def legacy_parameter(name: bytes) -> Files:
    variable = field(3, field(1, name) + field(2, b"\x08\x07") + b"\x18\x01")
    return {"__model__": field(1, variable + legacy_op(b"fetch", {1: (b"X", name)}))}


def compact(tree: Any) -> str:
    return json.dumps(tree, separators=(",", ":"))


def tensor_type(dims: list[int]) -> dict[str, Any]:
    return {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims]}


def pir_op(kind: str, reads: list[int], result: int, dims: list[int], **attributes: tuple[str, Any]) -> str:
    listed = [{"N": name, "AT": {"#": tag, "D": value}} for name, (tag, value) in attributes.items()]
    results = [{"%": result, "TT": tensor_type(dims)}]
    return compact({"#": kind, "A": listed, "I": [{"%": value} for value in reads], "O": results})


def pir(*ops: str) -> Files:
    """Fetches value 1."""
    fetch = pir_op("1.fetch", [1], 0, [], name=("0.a_str", "y"))
    program = {"regions": [{"blocks": [{"ops": ["OPS"]}]}]}
    frame = compact({"base_code": {"magic": "pir", "version": 4}, "program": program})
    return {"m.json": frame.replace('"OPS"', ",".join([*ops, fetch])).encode()}


def pir_input(value: int, dims: list[int]) -> str:
    return pir_op("1.data", [], value, dims, name=("0.a_str", f"x{value}"))


def pir_lists(count: int, length: int) -> Files:
    items = ",".join([compact(tensor_type([]))] * length)
    op = '{"#":"1.split","A":[],"O":[{"%":0,"TT":{"#":"0.t_vec","D":[ITEMS]}}]}'.replace("ITEMS", items)
    return pir(*[op] * count)


def pir_nested(levels: int) -> Files:
    opening = '{"#":"1.if","A":[],"I":[{"%":1}],"O":[],"regions":[{"blocks":[]},{"blocks":[{"ops":['
    return pir(pir_input(1, [1]), opening * levels + "]}]}]}" * levels)


def pir_expanding() -> Files:
    """Each `lrn` becomes thousands of steps."""
    chain = [pir_op("1.lrn", [value + 1], value, [], n=("0.a_i32", 1024)) for value in range(2000, 0, -1)]
    return pir(pir_input(2001, [1, 2048, 1, 1]), *chain)


def huge_parameter() -> Files:
    dims = [1 << 20, 1 << 19]
    description = b"\x08\x05" + b"".join(b"\x10" + varint(dim) for dim in dims)
    parameter = compact({"#": "p", "A": [0, 1, 1, "w"], "O": {"%": 1, "TT": tensor_type(dims)}})
    return pir(parameter) | {"m.pdiparams": bytes(16) + len(description).to_bytes(4, "little") + description}


def tar_header(name: str, size: int = 0, kind: bytes = tarfile.REGTYPE) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


def compressed_zeros() -> Files:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar, open("/dev/zero", "rb") as zeros:
        entry = tarfile.TarInfo("m.pdmodel")
        entry.size = 1 << 28
        tar.addfile(entry, zeros)
    return {"m.tar": archive.getvalue()}


def cases() -> Iterator[tuple[str, str, Callable[[], Files]]]:
    """A name, a phrase of the message, and the files, of which the first is converted."""
    relu = legacy_op(b"relu", {1: (b"X", b"x"), 2: (b"Out", b"x")})
    numbers = field(1, b"values") + b"\x10\x03" + b"\x30\x01" * (2**22 + 1)
    listed = ("0.a_array", [{"#": "0.a_i32", "D": 1}] * (2**22 + 1))
    many = {f"a{index}": ("0.a_i32", 0) for index in range(100_000)}
    huge = dict(shape=("1.a_intarray", [1 << 30, 1 << 30]), value=("0.a_f64", 1.0))
    yield "graph size", "bytes of graph", lambda: {"m.pdmodel": (b"\n", 8 << 30)}
    yield "operators, legacy", "operators", lambda: legacy(relu * 1_000_001)
    yield "operators, PIR", "operators", lambda: pir(*[pir_op("1.relu", [1], 0, [1])] * 1_000_001)
    yield "variables, legacy", "variables", lambda: legacy(*[field(3, field(1, b"v")) * 1_000_001] * 4)
    yield "variables, PIR", "variables", lambda: pir_lists(5, 800_001)
    yield "numbers, legacy", "in one list", lambda: legacy(legacy_op(b"assign_value", {}, numbers))
    yield "numbers, PIR", "in one list", lambda: pir(pir_op("1.assign_value_", [], 1, [], values=listed))
    yield "attributes", "in one list", lambda: pir(pir_op("1.relu", [], 1, [], **many))
    yield "inputs", "inputs or outputs", lambda: pir(*(pir_input(1 + index, [1]) for index in range(4097)))
    yield "name", "bytes in a", lambda: legacy_parameter(b"w" * 10**7)
    yield "nesting, legacy", "levels", lambda: legacy(*(legacy_branch(1 + index) for index in range(10**5)))
    yield "nesting, PIR", "levels", lambda: pir_nested(10**5)
    yield "brackets", "levels", lambda: pir("[" * 10**7 + "]" * 10**7)
    yield "rank", "16 axes", lambda: pir(pir_input(1, [1] * 17))
    yield "declared tensor", "2^40", lambda: pir(pir_input(1, [1 << 31, 1 << 31]))
    yield "stored tensor", "truncated", huge_parameter
    yield "computed constant", "2^48", lambda: pir(pir_op("1.full", [], 1, [], **huge))
    yield "steps", "steps", pir_expanding
    yield "parameter outside", "outside", lambda: legacy_parameter(b"../w")
    yield "entry outside", "outside", lambda: {"m.tar": tar_header("../m.json")}
    yield "entries", "entries", lambda: {"m.tar": b"".join(tar_header(f"m/{n}") for n in range(100_001))}
    yield "entry size", "cut short", lambda: {"m.tar": tar_header("m.json", 1 << 50)}
    yield "entry name", "headers", lambda: {"m.tar": (tar_header("L", 4 << 30, b"L"), 5 << 30)}
    yield "compressed archive", "unpack it", compressed_zeros


def write(folder: Path, files: Files) -> Path:
    for name, content in files.items():
        start, size = content if isinstance(content, tuple) else (content, len(content))
        with (folder / name).open("wb") as file:
            file.write(start)
            file.truncate(size)
    return folder / next(iter(files))


# Started from a new interpreter, since a child's peak memory begins at its parent's.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--umiak", default="target/release/umiak", help="default: %(default)s")
    umiak, failures = parser.parse_args().umiak, 0
    for name, phrase, make in cases():
        with tempfile.TemporaryDirectory() as folder:
            command = [umiak, "convert", write(Path(folder), make()), "-o", Path(folder, "m.onnx")]
            done = subprocess.run([sys.executable, "-c", MEASURE, *command], capture_output=True, text=True)
        status, seconds, megabytes = map(float, done.stdout.split())
        passes = status == 1 and phrase in done.stderr and seconds < MAX_SECONDS and megabytes < MAX_MEGABYTES
        verdict = "" if passes else f"  FAILED with status {status:.0f}: {done.stderr.strip()[:200]}"
        print(f"{name:20}{seconds:6.2f} s{megabytes:6.0f} MB{verdict}", flush=True)
        failures += not passes
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
