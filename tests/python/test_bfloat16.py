"""BF16 as a precision, and bfloat16 where a model meets NumPy."""

import numpy as np
import pytest

import umiak
from umiak import inference


def widened(bits):
    return (bits.astype("uint32") << 16).view("float32")


def assert_within_a_step(found, expected):
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, expected, rtol=2**-7, atol=1e-4)


@pytest.fixture(params=["float32", "uint16", "ml_dtypes"])
def given(request, bfloat16_case):
    """The case's input in each form. The float32 numbers are a little off, and round to it."""
    bits = np.load(bfloat16_case / "data_0/input_0.npy")
    if request.param == "ml_dtypes":
        return bits.view(pytest.importorskip("ml_dtypes").bfloat16)
    return bits if request.param == "uint16" else widened(bits) * np.float32(1 - 2**-11)


@pytest.fixture
def wanted(bfloat16_case):
    return np.load(bfloat16_case / "data_0/output_0.npy")


def test_a_session_takes_each_form_and_gives_float32(bfloat16_case, backend, given, wanted):
    session = umiak.load(bfloat16_case / "model.json").session(backend)
    assert (session.inputs[0]["dtype"], session.outputs[0]["dtype"]) == ("bfloat16", "bfloat16")
    assert_within_a_step(session.run(given)[0], wanted)
    bits = np.zeros(wanted.shape, "uint16")
    session.run(given, out=[bits])
    assert_within_a_step(widened(bits), wanted)


def test_the_program_reads_each_form_and_writes_float32(call, tmp_path, bfloat16_case, given, wanted):
    np.save(tmp_path / "x.npy", given)
    call("umiak", "run", bfloat16_case / "model.json", "--input", "x.npy", "--output-dir", "out")
    assert_within_a_step(np.load(tmp_path / "out/output_0.npy"), wanted)
    call("umiak", "verify", bfloat16_case / "model.json", "--input", "x.npy", "--precision", "bf16")


def test_paddles_predictor_gives_the_bits(bfloat16_case, given, wanted):
    files = (str(bfloat16_case / f"model.{suffix}") for suffix in ("json", "pdiparams"))
    predictor = inference.create_predictor(inference.Config(*files))
    predictor.get_input_handle("x").copy_from_cpu(given)
    predictor.run()
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    assert output.type() == inference.DataType.BFLOAT16 and output.copy_to_cpu().dtype == "uint16"
    assert_within_a_step(widened(output.copy_to_cpu()), wanted)


def test_other_types_are_refused(bfloat16_case, model, image):
    with pytest.raises(umiak.InputError, match="to float32"):
        umiak.load(bfloat16_case / "model.json").session().run(np.zeros((2, 24), "float16"))
    with pytest.raises(umiak.InputError, match="uint16 counts as bfloat16"):
        model.session().run(image.astype("uint16"))


@pytest.mark.parametrize("backend", ["cpu", "reference", "tensorrt-plan"])
def test_the_precision_rounds_and_keeps_the_models_types(model, backend, image, expected):
    (scores,) = model.session(backend, precision="bf16").run(image)
    assert scores.dtype == "float32" and 1e-5 < np.abs(scores - expected).max() < 2**-5


def test_what_overflows_fp16_needs_no_second_run(call, tmp_path, folder, image):
    np.save(tmp_path / "x.npy", image * 1e9)
    run = ["umiak", "run", folder, "--input", "x.npy", "--output-dir"]
    assert "repeated in FP32" in call(*run, "fp16", "--precision", "fp16").stderr
    assert "repeated in FP32" not in call(*run, "bf16", "--precision", "bf16").stderr
    np.testing.assert_array_equal(*(np.load(tmp_path / name / "output_0.npy") for name in ("fp16", "bf16")))


def test_onnx_and_turing_refuse_the_precision(call, folder):
    refusal = call("umiak", "convert", folder, "-o", "a.onnx", "--precision", "bf16", status=1)
    assert "use --precision fp16" in refusal.stderr
    pytest.importorskip("tensorrt_rtx_libs")
    build = ["umiak", "build", folder, "-o", "a.engine", "--shape", "image=1x1x32x32", "--precision", "bf16"]
    assert "Turing has no BF16" in call(*build, "--compute-capability", "7.5", status=1).stderr
