"""Writing the few files that Umiak itself does not write."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import umiak


def refuse_to_overwrite(output: Path, inputs: Sequence[Path]) -> None:
    # Resolving also sees through folders that do not exist yet, as in `new/../model.json`.
    target = output.resolve()
    if target.exists() and not target.is_file():
        raise umiak.InputError(f"the output {output} is a folder, a device or a pipe; give a file name")
    if target.exists() and any(target.samefile(source) for source in inputs):
        raise umiak.InputError(f"the output {output} is one of the inputs; choose another path")


@contextmanager
def staged_file(path: Path, contents: bytes, inputs: Sequence[Path] = ()) -> Iterator[None]:
    """Writes `contents` beside `path` at once, but replaces `path` only if the block succeeds."""
    refuse_to_overwrite(path, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".umiak-", suffix=".partial", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        staged.write_bytes(contents)
        yield
        os.replace(staged, path)


def replace_file(path: Path, contents: bytes) -> None:
    """Writes the file, or leaves an older one whole."""
    with staged_file(path, contents):
        pass
