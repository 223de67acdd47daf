"""Building TensorRT engines, which needs NVIDIA's library but no GPU."""

import importlib.util

import pytest

import umiak

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx_libs"), reason="needs TensorRT-RTX"
)

SHAPES = {"image": ([1, 1, 8, 8], [2, 1, 16, 16], [4, 1, 64, 64])}


def test_an_engine_is_returned_or_saved(model, tmp_path):
    assert model.build_engine(shapes=SHAPES)[1:4] == b"trt"
    model.build_engine(tmp_path / "model.engine", shapes=[SHAPES, SHAPES], precision="fp16")
    assert (tmp_path / "model.engine").read_bytes()[1:4] == b"trt"


def test_a_dynamic_input_needs_a_whole_range(model):
    with pytest.raises(umiak.InputError, match="image"):
        model.build_engine()
    with pytest.raises(umiak.InputError, match="three lists"):
        model.build_engine(shapes={"image": [1, 1, 8]})
