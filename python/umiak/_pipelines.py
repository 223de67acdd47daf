"""Images in, answers out."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from umiak import _images, _native
from umiak._errors import Error
from umiak._images import ImageSource, Limits, Page
from umiak._types import StrPath

if TYPE_CHECKING:
    from concurrent.futures import Future

Answer = dict[str, Any]
"""PaddleX's fields, with `input_path` and `page_index`, and `drawing` if that was asked for."""

_PIXELS_IN_HAND = 256_000_000


def _running(
    backend: str | None, precision: str | None, devices: int | Sequence[int], threads: int | None
) -> dict[str, Any]:
    listed = [devices] if isinstance(devices, int) else list(devices)
    return {"backend": backend, "precision": precision, "devices": listed, "threads": threads}


class _Pipeline:
    def __init__(self, native: _native.Ocr | _native.Predictor, limits: Limits) -> None:
        self._native = native
        self._limits = limits

    @property
    def backend(self) -> str:
        """What runs the models."""
        return self._native.backend()

    def _checked(self, settings: Mapping[str, Any]) -> str:
        import numpy as np  # only now, so that importing Umiak stays quick

        text = json.dumps(settings, default=lambda value: np.asarray(value).tolist())
        self._native.check(text)
        return text

    def _answer(self, page: Page, settings: str, draw: bool) -> Answer:
        try:
            fields = self._native.answer(page.content, page.index or 0, settings, draw)
        except Error as error:
            if page.path is not None:
                error.args = (f"{page.path!r}: {error}",)
            raise
        return {"input_path": page.path, "page_index": page.index, **fields}

    def _one(self, source: ImageSource, settings: Mapping[str, Any], draw: bool, remedy: str) -> Answer:
        return self._answer(_images.only_page(source, self._limits, remedy), self._checked(settings), draw)

    def _all(self, sources: Any, settings: str, draw: bool, keep_going: bool) -> Iterator[Answer]:
        listed = [sources] if _images.is_one_source(sources) else sources
        for outcome in self._outcomes(_images.all_pages(listed, self._limits), settings, draw):
            try:
                yield outcome.result()
            except Error as error:
                if not keep_going:
                    raise
                yield {"error": error}

    def _outcomes(self, pages: Iterable[Page | Error], settings: str, draw: bool) -> Iterator[Future[Answer]]:
        """Starts pages ahead of their reader, as far as keeps the machine busy."""
        from concurrent.futures import ThreadPoolExecutor  # only now, as it imports `logging`

        def answer(page: Page | Error) -> Answer:
            if isinstance(page, Error):
                raise page
            return self._answer(page, settings, draw)

        concurrency = self._native.concurrency()
        in_hand: deque[tuple[int, Future[Answer]]] = deque()
        threads = ThreadPoolExecutor(concurrency, "umiak")
        try:
            for page in pages:
                if isinstance(page, Page) and not isinstance(page.content, _native.Document):
                    # A video reader may fill the same array with its next frame.
                    page = Page(page.content.copy(), page.pixels)
                in_hand.append((page.pixels if isinstance(page, Page) else 0, threads.submit(answer, page)))
                while in_hand and (
                    in_hand[0][1].done()
                    or len(in_hand) >= 2 * concurrency
                    or sum(pixels for pixels, _ in in_hand) > _PIXELS_IN_HAND
                ):
                    yield in_hand.popleft()[1]
            while in_hand:
                yield in_hand.popleft()[1]
        finally:
            threads.shutdown(cancel_futures=True)


class Ocr(_Pipeline):
    """Reads the text of images and PDFs, as PaddleOCR does. Threads that share one also share its batches.

    Each model is a folder, an archive or a published name. By default they are PP-OCRv5 mobile, and run on
    the GPU if one is usable. `characters` is a file for a recogniser that has no `inference.yml`.
    """

    def __init__(
        self,
        det: StrPath | None = None,
        rec: StrPath | None = None,
        *,
        characters: StrPath | None = None,
        page_orientation: StrPath | None = None,
        unwarping: StrPath | None = None,
        line_orientation: StrPath | None = None,
        backend: str | None = None,
        precision: str | None = None,
        devices: int | Sequence[int] = (),
        threads: int | None = None,
        max_pixels: int | None = None,
        max_pages: int | None = None,
    ) -> None:
        models = {
            "det": det,
            "rec": rec,
            "characters": characters,
            "page_orientation": page_orientation,
            "unwarping": unwarping,
            "line_orientation": line_orientation,
        }
        self._ocr = _native.Ocr(models, _running(backend, precision, devices, threads))
        super().__init__(self._ocr, Limits(max_pixels, max_pages))

    def read(self, image: ImageSource, *, draw: bool = False, **settings: Any) -> Answer:
        """Reads one page: a path, the bytes of a file, a Pillow image, or a grey or BGR array."""
        return self._one(image, settings, draw, "use read_all")

    def read_all(
        self, sources: Any, *, draw: bool = False, keep_going: bool = False, **settings: Any
    ) -> Iterator[Answer]:
        """Reads every page of a file, a folder or an iterable of sources, side by side and in order.

        With `keep_going`, what cannot be read gives `{"error": exception}` and does not end the rest.
        """
        return self._all(sources, self._checked(settings), draw, keep_going)


class Predictor(_Pipeline):
    """A model with the steps that its YAML file lists. With `ocr`, a table's cells get their text."""

    def __init__(
        self,
        model: StrPath,
        *,
        ocr: Ocr | None = None,
        backend: str | None = None,
        precision: str | None = None,
        devices: int | Sequence[int] = (),
        threads: int | None = None,
        max_pixels: int | None = None,
        max_pages: int | None = None,
    ) -> None:
        running = _running(backend, precision, devices, threads)
        self._predictor = _native.Predictor(model, None if ocr is None else ocr._ocr, running)
        super().__init__(self._predictor, Limits(max_pixels, max_pages))

    @property
    def task(self) -> str:
        """What the model does, such as `classification` or `detection`."""
        return self._predictor.task()

    def predict(self, image: ImageSource, *, draw: bool = False, **settings: Any) -> Answer:
        """Answers one image: a path, the bytes of a file, a Pillow image, or a grey or BGR array."""
        return self._one(image, settings, draw, "use predict_all")

    def predict_all(
        self, sources: Any, *, draw: bool = False, keep_going: bool = False, **settings: Any
    ) -> Iterator[Answer]:
        """As `Ocr.read_all`."""
        return self._all(sources, self._checked(settings), draw, keep_going)
