"""A Paddle model, and everything that is made from one."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

from umiak import _images, _native, _plain
from umiak._session import Session
from umiak._types import (
    Backend,
    Feed,
    Inspection,
    LayerError,
    Options,
    Profile,
    StrPath,
    Target,
    Verification,
)

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    from typing_extensions import Unpack

Contents = bytes | bytearray | memoryview


def load(model: StrPath | Contents, weights: StrPath | Contents | None = None) -> Model:
    """Opens a graph file, a path prefix, a folder or an archive, or takes a graph file's bytes.

    `weights` is needed with bytes, and for a weights file that is not named like the graph file.
    """
    if not isinstance(model, Contents) and not isinstance(weights, Contents):
        return Model(_native.Model.open(model, weights))
    if isinstance(model, Contents) and (weights is None or isinstance(weights, Contents)):
        return Model(_native.Model.from_bytes(bytes(model), None if weights is None else bytes(weights)))
    raise TypeError("give the model and its weights both as paths or both as bytes")


class Model:
    """A Paddle inference model, from `load`. Its methods, but for `quantize`, take the keywords of `Options`."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native

    @property
    def files(self) -> list[Path]:
        """The files that the model was read from."""
        return self._native.files()

    @cached_property
    def _image_steps(self) -> _native.ImageSteps:
        return self._native.image_steps()

    def prepare(self, image: _images.ImageSource) -> dict[str, np.ndarray]:
        """The inputs that the steps in the model's YAML file make of an image, with a batch of one."""
        page = _images.only_page(image, _images.Limits(), "pass one from read_image")
        return dict(self._image_steps.feed(page.content, 0))

    def _options(self, options: Options) -> dict[str, Any]:
        return _plain.options(options, self._native.input_names())

    def inspect(self, **options: Unpack[Options]) -> Inspection:
        """The format, inputs, outputs and operators, and what each back end cannot handle."""
        return self._native.inspect(self._options(options))

    def convert(
        self,
        *,
        opset: int | None = None,
        raise_opset: bool = False,
        target: Target = "onnxruntime",
        external_data: bool = False,
        calibration_cache: bool = False,
        **options: Unpack[Options],
    ) -> _native.Onnx:
        """Converts the model to ONNX, for a caller who wants to look at the result before saving it.

        Without `opset` it is 17, raised if the model needs more. One that is too low is refused, unless
        `raise_opset` is set. `external_data` saves the weights apart, as is always done over 2 GB.
        `calibration_cache` converts a quantized model to floats and a cache of scales, for older TensorRT.
        """
        request = {
            "opset": opset,
            "raise_opset": raise_opset,
            "target": target,
            "external_data": external_data,
            "calibration_cache": calibration_cache,
        }
        return self._native.to_onnx(self._options(options), request)

    @overload
    def to_onnx(self, path: None = None, **keywords: Any) -> bytes: ...
    @overload
    def to_onnx(self, path: StrPath, **keywords: Any) -> None: ...
    def to_onnx(self, path: StrPath | None = None, **keywords: Any) -> bytes | None:
        """Writes the model as ONNX, or without a path returns the bytes. The keywords are those of `convert`."""
        converted = self.convert(**keywords)
        if path is None:
            return converted.to_bytes()
        converted.save(path)
        return None

    def session(self, backend: Backend = "cpu", **options: Unpack[Options]) -> Session:
        """Compiles the model for a back end."""
        return Session(self._native.session(self._options(options), backend))

    def schedule(self, backend: Backend = "cpu", **options: Unpack[Options]) -> str:
        """Describes which operators would share a kernel, and in which layout. This needs no GPU."""
        return self._native.schedule(self._options(options), backend)

    def build_engine(
        self,
        path: StrPath | None = None,
        *,
        shapes: Profile | Sequence[Profile] = (),
        values: Profile | Sequence[Profile] = (),
        ranges_file: StrPath | None = None,
        workspace: int | None = None,
        compute_capabilities: Sequence[int] = (),
        builder: Literal["built-in", "python", "trtexec"] | None = None,
        **options: Unpack[Options],
    ) -> bytes | None:
        """Writes a TensorRT engine, or without a path returns its bytes.

        `shapes` gives each dynamic input its least, usual and greatest shape, and `values` does the same
        for integer inputs that decide shapes. Other inputs take theirs from `ranges_file`, or from an
        `inference.yml` or `shape_range_info.pbtxt` beside the model. `workspace` is in bytes, and a compute
        capability of 8.9 is written 89. `builder="python"` uses this interpreter's `tensorrt` module.
        """
        request = {
            "path": path,
            "shapes": _plain.ranges(shapes),
            "values": _plain.ranges(values),
            "ranges_file": ranges_file,
            "workspace": workspace,
            "compute_capabilities": compute_capabilities,
            "builder": builder,
            "python": sys.executable or None,
        }
        return self._native.build_engine(self._options(options), request)

    def quantize(
        self,
        samples: Iterable[Feed],
        *,
        calibration: Literal["min-max", "percentile", "mse"] | None = None,
        percentile: float | None = None,
        max_error: float | None = None,
    ) -> Quantized:
        """Quantizes a float model to INT8, with ranges from the samples, which are all held in memory.

        `max_error` leaves the most sensitive layers in float, until the outputs' relative error is within it.
        It is 0.05 by default, and `math.inf` quantizes every layer.
        """
        names = self._native.input_names()
        request = {"calibration": calibration, "percentile": percentile, "max_error": max_error}
        feeds = [_plain.feed(sample, names) for sample in samples]
        return Quantized(self._native.quantize({"samples": feeds, **request}))

    def verify(
        self,
        feed: Feed | None = None,
        *,
        backend: Backend = "cpu",
        expected: Mapping[str, Any] | Literal["paddle"] | None = None,
        tolerance: float | None = None,
        **options: Unpack[Options],
    ) -> Verification:
        """Compares a back end's results with a reference. A mismatch is a result, not an exception.

        The reference is the graph without rewrites on the CPU evaluator, or `expected`: arrays by name, or
        `"paddle"` to have the installed Paddle compute them. Without `feed`, inputs are made up.
        """
        names, plain_options = self._native.input_names(), self._options(options)

        def compare(inputs: Feed, reference: Mapping[str, Any]) -> Verification:
            arrays = {"inputs": _plain.feed(inputs, names), "expected": _plain.feed(reference, ())}
            return self._native.verify(plain_options, {"backend": backend, "tolerance": tolerance, **arrays})

        if expected is None or isinstance(expected, Mapping):
            return compare({} if feed is None else feed, expected or {})
        if not isinstance(expected, str) or expected != "paddle":
            raise TypeError('expected must be "paddle", or arrays by output name')
        from umiak import _paddle

        feeds = self._made_up_feeds(plain_options) if feed is None else [feed]
        cuts = _plain.strings(options.get("outputs", ()))
        return _paddle.verify(self.files, [_plain.by_name(x, names) for x in feeds], cuts, compare)

    def _made_up_feeds(self, plain_options: dict[str, Any]) -> list[Feed]:
        made = self._native.sample_inputs(plain_options)
        # Paddle runs the whole model, so it also needs the inputs that a cut leaves out.
        if len(made[0]) < len(self._native.input_names()):
            made = self._native.sample_inputs({**plain_options, "outputs": []})
        return list(made)


class Quantized:
    """A quantized model and a report on its accuracy, from `Model.quantize`."""

    model: Model
    """It converts, builds and runs like any other."""
    layers: list[LayerError]
    """The convolutions and matmuls with constant weights, in execution order."""
    error: float
    """The relative error of the worst output on the samples."""

    def __init__(self, native: _native.Quantized) -> None:
        self._native = native
        self.model, self.layers, self.error = Model(native.model()), native.layers(), native.error()

    @property
    def is_fit(self) -> bool:
        """Whether it is worth shipping: some layer is quantized, and the outputs are off by at most 5%."""
        return self.error <= 0.05 and any(layer["quantized"] for layer in self.layers)

    def save(self, path: StrPath) -> Path:
        """Writes one file that `load` reads, and returns its path."""
        return self._native.save(path)
