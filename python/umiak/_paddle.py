"""Paddle itself as the reference for `Model.verify`."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from umiak._errors import BackendError, UnavailableError, UnsupportedError
from umiak._types import Verification

Arrays = Mapping[str, Any]


def verify(
    files: Sequence[Path],
    feeds: Sequence[Arrays],
    cuts: Sequence[str],
    compare: Callable[[Arrays, Arrays], Verification],
) -> Verification:
    """Compares the outputs, and after a mismatch the inner values too, which locates it."""
    reports = []
    for feed in feeds:
        report = compare(feed, _results(files, feed, cuts))
        if layers := [layer["name"] for trial in report["trials"] for layer in trial["layers"]]:
            report = compare(feed, _results(files, feed, [*cuts, *layers]))
        reports.append(report)
    return {
        "passed": all(report["passed"] for report in reports),
        "tolerance": reports[0]["tolerance"],
        "trials": [trial for report in reports for trial in report["trials"]],
    }


def _results(files: Sequence[Path], feed: Arrays, inner: Sequence[str]) -> dict[str, Any]:
    """The model's outputs by name, and those of the `inner` values that Paddle can hand out."""
    try:
        from paddle import inference
    except ImportError as error:
        raise UnavailableError("comparing with Paddle needs it: pip install paddlepaddle") from error
    if len(files) not in (1, 2) or files[0].suffix not in (".json", ".pdmodel"):
        raise UnsupportedError("Paddle needs the model as a .json or .pdmodel file and one weights file")

    graph = files[0].read_bytes()
    fetch = _fetch_pir if files[0].suffix == ".json" else _fetch_legacy
    with TemporaryDirectory() as folder:
        probed = Path(folder, "model" + files[0].suffix)
        probed.write_bytes(fetch(graph, set(inner)))
        config = inference.Config(str(probed), str(files[1]) if files[1:] else "")
        # Paddle's own optimisations would make it a less faithful reference.
        config.switch_ir_optim(False)
        config.disable_mkldnn()
        config.disable_gpu()
        config.disable_glog_info()
        try:
            return _predict(inference.create_predictor(config), feed)
        except (RuntimeError, ValueError, OSError) as error:
            raise BackendError(f"Paddle cannot run {files[0]}: {error}") from error


def _predict(predictor: Any, feed: Arrays) -> dict[str, Any]:
    for name, array in feed.items():
        predictor.get_input_handle(name).copy_from_cpu(np.array(array, order="C"))
    predictor.run()
    names = predictor.get_output_names()
    return {name: np.array(predictor.get_output_handle(name).copy_to_cpu()) for name in names}


def _fetch_pir(graph: bytes, names: set[str]) -> bytes:
    """PIR values have no names. Umiak calls them `<operator>.<value number>`."""
    model = json.loads(graph)
    operations = model["program"]["regions"][0]["blocks"][0]["ops"]
    fetches = [operation for operation in operations if operation["#"] == "1.fetch"]
    made = [(op["#"], result) for op in operations if op["#"] != "p" for result in op.get("O", [])]
    fetched = {fetch["I"][0]["%"] for fetch in fetches}
    unused_number = 1 << 30
    for kind, result in made:
        name = f"{kind.partition('.')[2]}.{result['%']}"
        # Paddle loses the first name of a value that is fetched twice.
        if name not in names or result["%"] in fetched:
            continue
        fetch = copy.deepcopy(fetches[0])
        fetch["I"] = [{"%": result["%"]}]
        fetch["O"] = [{**result, "%": unused_number + len(fetches)}]
        for attribute in fetch["A"]:
            attribute["AT"]["D"] = {"name": name, "col": len(fetches)}[attribute["N"]]
        fetches.append(fetch)
        operations.append(fetch)
    return json.dumps(model).encode()


def _fetch_legacy(graph: bytes, names: set[str]) -> bytes:
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc.FromString(graph)
    block = program.blocks[0]
    fetches = [operation for operation in block.ops if operation.type == "fetch"]
    declared = {variable.name for variable in block.vars}
    new_names = sorted(names & declared - {fetch.inputs[0].arguments[0] for fetch in fetches})
    for column, name in enumerate(new_names, len(fetches)):
        fetch = block.ops.add()
        fetch.CopyFrom(fetches[0])
        fetch.inputs[0].arguments[0] = name
        next(attribute for attribute in fetch.attrs if attribute.name == "col").i = column
    return bytes(program.SerializeToString())
