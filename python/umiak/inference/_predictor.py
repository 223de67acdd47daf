"""Predictors, and the handles of their inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from umiak import _native
from umiak._errors import BackendError, Error, UnsupportedError
from umiak.inference._enums import DataType

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from umiak.inference._config import Config


class Tensor:
    """A view of an input or an output, which stays valid across runs."""

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle

    def name(self) -> str:
        return self._handle.name()

    def type(self) -> DataType:
        return DataType[self._handle.dtype().upper()]

    def shape(self) -> list[int]:
        return self._handle.shape()

    def reshape(self, shape: Sequence[int]) -> None:
        """Optional, since the shape of the array that is copied wins."""
        self._handle.reshape(list(shape))

    def copy_from_cpu(self, data: NDArray[Any]) -> None:
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu takes a NumPy array, not {data.__class__.__name__}")
        self._handle.set(data)

    def copy_to_cpu(self) -> NDArray[Any]:
        """A new array each time."""
        return self._handle.get()

    def lod(self) -> list[list[int]]:
        return self._handle.lod()

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._handle.set_lod([list(level) for level in lod])

    def share_external_data(self, data: Any) -> NoReturn:
        raise UnsupportedError("share_external_data is not supported; use copy_from_cpu")


class Predictor:
    """A model that is ready to run, with inputs and outputs that persist between runs."""

    def __init__(self, config: Config) -> None:
        try:
            self._native = _native.PaddlePredictor(config._request())
        except Error as error:
            # Paddle raises a RuntimeError, which is what programs catch.
            raise BackendError(str(error)) from error

    def get_input_names(self) -> list[str]:
        return self._native.input_names()

    def get_output_names(self) -> list[str]:
        return self._native.output_names()

    def get_input_handle(self, name: str) -> Tensor:
        return Tensor(self._native.input(name))

    def get_output_handle(self, name: str) -> Tensor:
        return Tensor(self._native.output(name))

    def run(self, inputs: None = None) -> None:
        if inputs is not None:
            raise UnsupportedError(
                "run(inputs) takes Paddle's own tensors, which Umiak lacks; use the handles"
            )
        self._native.run()

    def clone(self) -> Predictor:
        """Shares the weights and kernels, and has empty inputs of its own: one for each thread."""
        clone = object.__new__(Predictor)
        clone._native = self._native.sibling()
        return clone

    def try_shrink_memory(self) -> int:
        """Frees nothing: programs call it after every run, and the arena is what makes the next one fast."""
        return 0

    def clear_intermediate_tensor(self) -> None:
        """There are none to clear."""

    get_input_tensor, get_output_tensor, zero_copy_run = get_input_handle, get_output_handle, run


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    """A predictor and its clones."""

    def __init__(self, config: Config, size: int = 1) -> None:
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2 spells it
