"""A note in each ONNX file of how it was made, so that it can be made again with one option changed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import umiak

if TYPE_CHECKING:
    import onnx

KEY = "paddle2onnx.source"
# Larger models may need external data, which the tools that read the note refuse.
MAX_SOURCE_BYTES = 1 << 29


def can_note(model: umiak.Model) -> bool:
    return 0 < sum(Path(file).stat().st_size for file in model.files) <= MAX_SOURCE_BYTES


def with_note(contents: bytes, model: umiak.Model, options: Mapping[str, Any]) -> bytes:
    """The ONNX file that `model.convert(**options)` gave, with the note as its last field."""
    return contents + _field(
        json.dumps({"options": options, "sha256": _digest(model, contents)}, default=int)
    )


def source_beside(path: Path, converted: onnx.ModelProto) -> tuple[umiak.Model, dict[str, Any]] | None:
    """The Paddle model in the file's folder and the options, unless it or the file has changed since."""
    text = next((entry.value for entry in converted.metadata_props if entry.key == KEY), "")
    try:
        note = json.loads(text)
        options, digest = dict(note["options"]), note["sha256"]
    except (ValueError, KeyError, TypeError):
        return None
    contents = path.read_bytes().removesuffix(_field(text))
    for candidate in (path.with_suffix(""), path.parent):
        try:
            model = umiak.load(candidate)
        except umiak.Error:
            continue
        if _digest(model, contents) == digest:
            return model, options
    return None


def _field(note: str) -> bytes:
    """Protobuf messages merge when they are joined, so this can be appended to a model."""
    import onnx

    entry = onnx.StringStringEntryProto(key=KEY, value=note)
    return bytes(onnx.ModelProto(metadata_props=[entry]).SerializeToString())


def _digest(model: umiak.Model, contents: bytes) -> str:
    digest = hashlib.sha256(contents)
    for file in model.files:
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()
