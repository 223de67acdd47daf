"""What the three programs share: argument types, and how they end."""

from __future__ import annotations

import argparse
import ast
import logging
import sys
from collections.abc import Callable
from typing import Any

import umiak


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Python literal") from None


def boolean(text: str) -> bool:
    spellings = {"true": True, "1": True, "false": False, "0": False}
    if text.lower() not in spellings:
        raise argparse.ArgumentTypeError(f"expected True or False, not {text!r}")
    return spellings[text.lower()]


def names(text: str) -> dict[str, str]:
    value = _literal(text)
    if not isinstance(value, dict) or not all(isinstance(x, str) for x in (*value, *value.values())):
        raise argparse.ArgumentTypeError("""expected a dictionary like {"paddle_op": "OnnxOp"}""")
    return value


def shapes(text: str) -> dict[str, list[int | None]]:
    def is_extent(extent: Any) -> bool:
        return extent is None or (isinstance(extent, int) and extent >= -1)

    def is_shape(shape: Any) -> bool:
        return isinstance(shape, list | tuple) and all(map(is_extent, shape))

    value = None if text == "" else _literal(text)
    if value is None:
        return {}
    if not isinstance(value, dict) or not all(isinstance(k, str) and is_shape(v) for k, v in value.items()):
        raise argparse.ArgumentTypeError("expected a dictionary like {'x': [-1, 3, 224, 224]}")
    return value


def _printable(text: object) -> str:
    """Names come from the model, so their control characters must not reach the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"[{record.levelname}] {_printable(record.getMessage())}"


def exit_status(work: Callable[[], object], verbose: bool = False) -> int:
    """Runs `work` with Umiak's messages on standard error, and reports a refusal there too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], level=logging.INFO if verbose else logging.WARNING)
    try:
        work()
    except (umiak.Error, OSError) as error:
        print(f"[ERROR] {_printable(error)}", file=sys.stderr)
        return 1
    return 0
