"""Loading, inspecting and converting."""

import json
import logging
import sys

import numpy as np
import pytest

import umiak


def test_paths_and_bytes_give_the_same_onnx(model, folder, tmp_path):
    graph, weights = folder / "inference.json", folder / "inference.pdiparams"
    model.to_onnx(tmp_path / "model.onnx")
    for other in (
        umiak.load(str(folder)),
        umiak.load(graph.read_bytes(), memoryview(weights.read_bytes())),
        umiak.load(graph, weights.rename(folder / "other.bin")),
    ):
        assert other.to_onnx() == (tmp_path / "model.onnx").read_bytes()


def test_onnx_gives_paddles_numbers(model, image, expected, run_onnx, tmp_path):
    converted = model.convert(opset=11, external_data=True)
    files = converted.save(tmp_path / "model.onnx")
    assert (converted.opset, len(files)) == (11, 2)
    np.testing.assert_allclose(run_onnx(files[0], image)[0], expected, atol=1e-5)
    np.testing.assert_allclose(run_onnx(model.to_onnx(precision="fp16"), image)[0], expected, atol=1e-2)


def test_inspect_agrees_with_the_command(model, folder, call):
    printed = call("umiak", "inspect", folder, "--json", "--input-shape", "image=2x1x?x?").stdout
    assert model.inspect(input_shapes={"image": [2, 1, -1, None]}) == json.loads(printed)


def test_the_command_keeps_its_exit_statuses(call):
    assert "error:" in call("umiak", "inspect", "absent", status=1).stderr
    assert "Usage: umiak" in call(sys.executable, "-m", "umiak", "convert", status=2).stderr


def test_errors_are_typed(model, folder):
    graph = (folder / "inference.json").read_bytes()
    with pytest.raises(umiak.ModelError):
        umiak.load(graph[:100])
    with pytest.raises(umiak.UnsupportedError, match="mystery"):
        umiak.load(
            graph.replace(b"1.relu", b"1.mystery"), (folder / "inference.pdiparams").read_bytes()
        ).to_onnx()
    with pytest.raises(umiak.InputError, match="fp32, fp16"):
        model.to_onnx(precision="int4")
    with pytest.raises(umiak.FileError):
        model.to_onnx(folder / "image.npy" / "model.onnx")
    with pytest.raises(TypeError, match="input_shape"):
        model.to_onnx(input_shape={})


@pytest.mark.parametrize("shape", ["1x1x8x8", [1, 1, "?", 8], [1, 1, 8.5, 8], 8, [1, 1, -2, 8]])
def test_a_shape_that_is_no_list_of_extents_is_named(model, shape):
    with pytest.raises(umiak.InputError, match="'image'"):
        model.inspect(input_shapes={"image": shape})


def test_names_are_escaped_in_exceptions_and_the_log(folder, image, expected, caplog):
    graph = folder / "inference.json"
    graph.write_text(graph.read_text().replace('"image"', r'"\u001b[2J"').replace("fetch_name_0", r"\u009b"))
    model = umiak.load(folder)
    with pytest.raises(umiak.InputError) as raised:
        model.session().run({})
    assert r"`\u{1b}[2J` is missing" in str(raised.value)
    model.verify(image, outputs=["\x9b", "softmax.33"], expected={"softmax.33": expected})
    assert r"not checked: \u{9b}" in caplog.text


def test_an_input_is_never_overwritten(folder, image):
    model = umiak.load(folder)
    weights = folder / "absent/../inference.pdiparams"
    for save in (model.to_onnx, model.quantize([image]).save):
        with pytest.raises(umiak.InputError, match="one of the inputs"):
            save(weights)


def test_details_go_to_the_log(model, caplog):
    with caplog.at_level(logging.INFO, "umiak"):
        model.to_onnx()
    assert "fired" in caplog.text


def test_importing_loads_no_heavy_module(call):
    call(sys.executable, "-c", "import sys, umiak; assert not {'numpy', 'logging'} & sys.modules.keys()")


def test_quantizing_takes_any_iterable_and_survives_saving(model, image, expected, tmp_path):
    quantized = model.quantize((row[None] for row in image), calibration="min-max")
    assert any(layer["quantized"] for layer in quantized.layers) and 0 < quantized.error < 0.1
    assert quantized.is_fit and not model.quantize([image], max_error=0).is_fit
    (scores,) = umiak.load(quantized.save(tmp_path / "model.umiak")).session().run(image)
    np.testing.assert_array_equal(scores, quantized.model.session().run(image)[0])
    np.testing.assert_array_equal(scores.argmax(1), expected.argmax(1))
