"""Writing the few files that Umiak itself does not write."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
    with ExitStack() as stack:
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(prefix=".umiak-", suffix=".partial", dir=path.parent)
            staged = Path(stack.enter_context(folder), path.name)
            with staged.open("wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                _copy_access(path, staged)
        yield
        with _writing(path):
            os.replace(staged, path)


def replace_file(path: Path, contents: bytes, inputs: Sequence[Path] = ()) -> None:
    """Writes the file, or leaves an older one whole."""
    with staged_file(path, contents, inputs):
        pass


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise umiak.FileError(f"cannot write {path}: {error.strerror}") from error


def _copy_access(old: Path, new: Path) -> None:
    """Gives `new` the mode and group of `old`. If it cannot have that group, its own gets no more than others."""
    status = old.stat()
    mode = status.st_mode & 0o777
    if status.st_gid != new.stat().st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except PermissionError:
            mode &= 0o707 | (mode & 0o7) << 3
    new.chmod(mode)
