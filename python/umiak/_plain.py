"""Turns arguments into the plain data that the native module takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from umiak._errors import InputError
from umiak._types import Feed, Normalization, Options, Profile


def by_name(feed: Feed, names: Sequence[str]) -> Mapping[str, Any]:
    # The plain class first, because asking an abstract one is slow.
    if isinstance(feed, (dict, Mapping)):
        return feed
    tensors = feed if isinstance(feed, list | tuple) else [feed]
    if len(tensors) != len(names):
        raise InputError(f"the model has {len(names)} inputs, {list(names)}, but got {len(tensors)}")
    return dict(zip(names, tensors, strict=True))


def feed(given: Feed, names: Sequence[str]) -> list[tuple[str, Any]]:
    return list(by_name(given, names).items())


def strings(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _is_list_of_integers(given: Any) -> bool:
    return isinstance(given, Iterable) and all(hasattr(number, "__index__") for number in given)


def _shape(name: str, extents: Sequence[int | None]) -> list[int | None]:
    if not isinstance(extents, Iterable) or not _is_list_of_integers(x for x in extents if x is not None):
        raise InputError(f"the shape of {name!r} must be a list like [1, 3, -1, -1], not {extents!r}")
    if any(extent is not None and extent < -1 for extent in extents):
        raise InputError(f"the shape {list(extents)} of {name!r} has a negative extent; a free axis is -1")
    return [None if extent == -1 else extent for extent in extents]


def ranges(profiles: Profile | Sequence[Profile]) -> list[tuple[Any, ...]]:
    listed = [profiles] if isinstance(profiles, Mapping) else profiles
    rows = [(name, *bounds) for profile in listed for name, bounds in profile.items()]
    for name, *bounds in rows:
        if len(bounds) != 3 or not all(map(_is_list_of_integers, bounds)):
            raise InputError(f"the range of {name!r} must be three lists: the least, usual and greatest")
    return rows


def _uint8_input(name: str, given: Normalization) -> tuple[str, list[float], list[float], bool]:
    if not {"mean", "std"} <= given.keys() <= Normalization.__annotations__.keys():
        raise InputError(f"the uint8 input {name!r} needs a mean and a std, and may have channels_last")
    mean, std = (list(x) if isinstance(x, Iterable) else [x] for x in (given["mean"], given["std"]))
    return name, mean, std, given.get("channels_last", False)


def options(given: Options, names: Sequence[str]) -> dict[str, Any]:
    known = Options.__annotations__.keys()
    if unknown := given.keys() - known:
        raise TypeError(f"unknown option {', '.join(sorted(unknown))}; the options are {', '.join(known)}")
    return {
        "input_shapes": [(name, _shape(name, x)) for name, x in given.get("input_shapes", {}).items()],
        "outputs": strings(given.get("outputs", ())),
        "custom_ops": list(given.get("custom_ops", {}).items()),
        "precision": given.get("precision", "fp32"),
        "keep_fp32": strings(given.get("keep_fp32", ())),
        "samples": [feed(sample, names) for sample in given.get("samples", ())],
        "optimize": given.get("optimize", True),
        "device": given.get("device", 0),
        "tune": given.get("tune", False),
        "threads": given.get("threads"),
        "uint8_inputs": [_uint8_input(name, x) for name, x in given.get("uint8_inputs", {}).items()],
    }
