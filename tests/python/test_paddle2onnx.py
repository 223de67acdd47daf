"""The drop-in package."""

import shutil
import sys

import numpy as np
import onnx
import pytest

import paddle2onnx
import paddle2onnx.command
import umiak


@pytest.fixture
def files(folder):
    return str(folder / "inference.json"), str(folder / "inference.pdiparams")


@pytest.fixture
def convert(call, folder):
    def run(*flags, status=0):
        paths = ["-m", folder, "-mf", "inference.json", "-pf", "inference.pdiparams", "-s", "out/model.onnx"]
        return call("paddle2onnx", *paths, *flags, status=status)

    return run


def input_shape(path):
    dims = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    return [dim.dim_param or dim.dim_value for dim in dims]


def is_half(model):
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)


def test_every_flag_of_both_releases_is_accepted(convert, tmp_path, image, expected, run_onnx):
    done = convert(
        *("--opset_version=11", "--enable_auto_update_opset", "0", "--enable_onnx_checker=True"),
        *("-d", "others", "--save_calibration_file", "c.cache", "--external_filename", "data"),
        *("--export_fp16_model", "False", "--custom_ops", "{}", "--enable_paddle_fallback", "False"),
        *("--enable_dist_prim_all", "True", "--optimize_tool", "None", "--enable_verbose", "1"),
        *("--enable_dev_version", "True", "--model_file", "inference.json"),
    )
    assert onnx.load(tmp_path / "out/model.onnx").opset_import[0].version == 11
    np.testing.assert_allclose(run_onnx(tmp_path / "out/model.onnx", image)[0], expected, atol=1e-5)
    # paddleocr-convert takes these words for a failure.
    for word in ("Failed to", "parsing failed", "convert failed", "Oops"):
        assert word not in done.stdout + done.stderr


def test_a_low_opset_is_raised_or_refused(convert):
    assert "raised to 10" in convert("-ov", "7").stderr
    assert "opset 10 and up" in convert("-ov", "7", "--enable_auto_update_opset", "False", status=1).stderr


def test_shapes_and_fp16_are_honoured(convert, tmp_path):
    convert("--input_shape_dict", "{'image': [None, 1, 16, 16]}", "--export_fp16_model", "True")
    assert input_shape(tmp_path / "out/model.onnx") == ["DynamicDimension.0", 1, 16, 16]
    assert is_half(onnx.load(tmp_path / "out/model.onnx"))


def test_custom_operators_pass_through(convert, folder, tmp_path):
    graph = folder / "inference.json"
    graph.write_text(graph.read_text().replace("1.relu", "1.mystery"))
    assert "mystery" in convert(status=1).stderr
    convert("--custom_ops", '{"mystery": "Mystery"}')
    nodes = onnx.load(tmp_path / "out/model.onnx").graph.node
    assert ("Paddle", "Mystery") in [(node.domain, node.op_type) for node in nodes]


def test_the_hint_and_the_version(call):
    assert "-h" in call("paddle2onnx").stdout
    assert "[INFO]\tpaddle2onnx-2.1.0" in call("paddle2onnx", "-v").stdout


def test_export_takes_both_positional_orders(files):
    common = (*files, None, 13, True)
    rest = (False, True, True, True, None, "onnxruntime", "", "", True)
    old, new = paddle2onnx.export(*common, *rest), paddle2onnx.export(*common, False, *rest, "None")
    assert old == new == paddle2onnx.export(*files, opset_version=13, export_fp16_model=True)
    assert is_half(onnx.load_from_string(old))


def test_export_writes_a_file_and_serves_paddlenlp(files, tmp_path):
    assert paddle2onnx.export(*files, tmp_path / "model.onnx", 13) is None
    returned = paddle2onnx.command.c_paddle_to_onnx(
        model_file=files[0], params_file=files[1], opset_version=13, enable_onnx_checker=True
    )
    assert returned == (tmp_path / "model.onnx").read_bytes()


def test_a_missing_weights_file_is_not_replaced_by_another(files):
    with pytest.raises(umiak.Error, match="weights"):
        paddle2onnx.export(files[0], files[1] + ".absent")


def test_an_input_is_never_overwritten(files, countdown, tmp_path):
    with pytest.raises(umiak.InputError, match="one of the inputs"):
        paddle2onnx.export(*files, files[1])
    graph = shutil.copy(countdown, tmp_path)
    with pytest.raises(umiak.InputError, match="one of the inputs"):
        paddle2onnx.export(graph, "absent.pdiparams", graph)


def test_a_calibration_cache_is_written_only_with_its_model(root, tmp_path):
    def export(save_file, cache):
        quantized = root / "tests/data/stripes-v1.umiak"
        paddle2onnx.export(quantized, None, save_file, 13, deploy_backend="tensorrt", calibration_file=cache)

    cache = tmp_path / "steps.cache"
    cache.write_text("old")
    with pytest.raises(umiak.FileError):
        export(cache / "model.onnx", cache)
    with pytest.raises(umiak.InputError, match="different paths"):
        export(cache, cache)
    assert list(tmp_path.iterdir()) == [cache] and cache.read_text() == "old"
    export(tmp_path / "model.onnx", cache)
    assert cache.read_text().startswith("TRT-8XXX")


def test_optimize_fixes_the_free_axes_of_a_converted_file(convert, call, tmp_path, image, expected, run_onnx):
    convert()
    optimize = [sys.executable, "-m", "paddle2onnx.optimize", "--input_model", "out/model.onnx"]
    optimize += ["--output_model", "fixed.onnx", "--input_shape_dict"]
    call(*optimize, "{'image': [3, 1, 16, 16]}")
    assert input_shape(tmp_path / "fixed.onnx") == [3, 1, 16, 16]
    np.testing.assert_allclose(run_onnx(tmp_path / "fixed.onnx", image)[0], expected, atol=1e-5)
    assert "was fixed at 1" in call(*optimize, "{'image': [3, 2, 16, 16]}", status=1).stderr


def test_fp16_needs_the_paddle_model_beside_the_file(convert, call, folder, tmp_path):
    convert()
    halve = [sys.executable, "-m", "paddle2onnx.convert_to_fp16", "--output_model_path", "half.onnx"]
    assert "--export_fp16_model" in call(*halve, "--input_model_path", "out/model.onnx", status=1).stderr
    call(*halve, "--input_model_path", (tmp_path / "out/model.onnx").rename(folder / "inference.onnx"))
    assert is_half(onnx.load(tmp_path / "half.onnx"))


def test_a_file_is_recognised_by_its_note_not_by_converting_again(convert, call, folder, tmp_path):
    convert("--input_shape_dict", "{'image': [2, 1, 16, 16]}")
    beside = (tmp_path / "out/model.onnx").rename(folder / "inference.onnx")
    halve = [sys.executable, "-m", "paddle2onnx.convert_to_fp16", "--output_model_path", "half.onnx"]
    call(*halve, "--input_model_path", beside)
    assert is_half(onnx.load(tmp_path / "half.onnx"))
    assert input_shape(tmp_path / "half.onnx") == [2, 1, 16, 16]

    weights = folder / "inference.pdiparams"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "is not what paddle2onnx made" in call(*halve, "--input_model_path", beside, status=1).stderr


def test_a_replaced_file_keeps_its_mode(files, tmp_path):
    path = tmp_path / "model.onnx"
    path.touch(0o600)
    paddle2onnx.export(*files, path, 13)
    assert path.stat().st_mode & 0o777 == 0o600
