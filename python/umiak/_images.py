"""Images as callers give them: paths, the bytes of files, arrays and Pillow's images."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from umiak import _native
from umiak._errors import Error, InputError

if TYPE_CHECKING:
    import numpy as np

ImageSource = Any
"""A path, the bytes of a file, a Pillow image, or a uint8 array that is grey or BGR, as in OpenCV."""


@dataclass(frozen=True)
class Limits:
    pixels: int | None = None
    pages: int | None = None


@dataclass(frozen=True)
class Page:
    """One page of a source, not yet decoded."""

    content: _native.Document | np.ndarray
    pixels: int
    path: str | None = None
    index: int | None = None


def is_one_source(given: object) -> bool:
    is_file = isinstance(given, str | os.PathLike | bytes | bytearray | memoryview)
    return is_file or hasattr(given, "__array_interface__") or not isinstance(given, Iterable)


def _array_page(source: ImageSource, limits: Limits) -> Page:
    import numpy as np  # only now, so that importing Umiak stays quick

    array = np.asarray(source)
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] == 1):
        array = np.dstack([array] * 3)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
        given = f"{array.dtype}{list(array.shape)}"
        raise InputError(f"an image must be uint8, of [height, width] or [height, width, 3], not {given}")
    height, width, _ = array.shape
    if limits.pixels is not None and width * height > limits.pixels:
        raise InputError(f"it has {width} x {height} pixels, and the limit is {limits.pixels}")
    return Page(array, width * height)


def _as_file(image: Any) -> bytes:
    """As a file, a Pillow image is turned upright and given a background like any other."""
    is_stored_as_is = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
    storable, file = image if is_stored_as_is else image.convert("RGBA"), io.BytesIO()
    storable.save(file, "PNG", compress_level=0, exif=image.getexif(), icc_profile=None)
    return file.getvalue()


def pages(source: ImageSource, limits: Limits) -> list[Page]:
    """The pages of one file or array."""
    path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else None
    if path is not None:
        document = _native.Document.open(path, limits.pixels, limits.pages)
    elif isinstance(source, bytes | bytearray | memoryview):
        document = _native.Document.from_bytes(bytes(source), limits.pixels, limits.pages)
    elif hasattr(source, "getexif"):
        document = _native.Document.from_bytes(_as_file(source), limits.pixels, limits.pages)
    else:
        return [_array_page(source, limits)]
    return [
        Page(document, width * height, path, index if document.is_paged() else None)
        for index, (width, height) in enumerate(document.page_sizes())
    ]


def only_page(source: ImageSource, limits: Limits, remedy: str) -> Page:
    first, *others = pages(source, limits)
    if others:
        raise InputError(f"{first.path or 'the file'} has {len(others) + 1} pages; {remedy}")
    return first


def all_pages(sources: Iterable[ImageSource], limits: Limits) -> Iterator[Page | Error]:
    """Walks folders, and gives an error in the place of what cannot be opened."""
    for source in sources:
        try:
            if isinstance(source, str | os.PathLike) and os.path.isdir(source):
                yield from all_pages(_native.image_files(source), limits)
            else:
                yield from pages(source, limits)
        except Error as error:
            yield error


def read_image(source: ImageSource, page: int = 0) -> np.ndarray:
    """The pixels that the pipelines see in a file, as uint8 BGR of `[height, width, 3]`."""
    found = pages(source, Limits())
    if not 0 <= page < len(found):
        raise InputError(f"there is no page with the index {page} among {len(found)}")
    content = found[page].content
    return content.decode(page) if isinstance(content, _native.Document) else content
