"""Writing the few files that Umiak itself does not write."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import umiak


def replace_file(path: Path, contents: bytes, inputs: Sequence[Path] = ()) -> None:
    """Writes the file, or leaves an older one whole."""
    if path.exists() and any(path.samefile(source) for source in inputs):
        raise umiak.InputError(f"the output {path} is one of the inputs; choose another path")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        staged = Path(folder, path.name)
        staged.write_bytes(contents)
        os.replace(staged, path)
