"""`umiak package`, against Triton's own schema."""

import numpy as np
import pytest

schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
text_format = pytest.importorskip("google.protobuf.text_format")


def read_config(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())


def described(tensors):
    return [(x.name, schema.DataType.Name(x.data_type), list(x.dims)) for x in tensors]


def test_a_model_with_independent_rows_is_batched(call, tmp_path, folder, image, expected, run_onnx):
    call("umiak", "package", folder, "-o", "models", "--max-batch-size", 16)
    served = tmp_path / "models" / folder.name
    config = read_config(served)
    assert (config.name, config.platform, config.max_batch_size) == (folder.name, "onnxruntime_onnx", 16)
    assert config.HasField("dynamic_batching")
    assert described(config.input) == [("image", "TYPE_FP32", [1, -1, -1])]
    assert described(config.output) == [("fetch_name_0", "TYPE_FP32", [3])]
    np.testing.assert_allclose(run_onnx(served / "1/model.onnx", image)[0], expected, atol=1e-5)


def test_the_tensorrt_accelerator_gets_the_precision_and_ranges(
    call, tmp_path, folder, image, expected, run_onnx
):
    flags = ["--backend", "onnxruntime-tensorrt", "--shape", "image=1x1x8x8:2x1x16x16:4x1x64x64"]
    call("umiak", "package", folder, "-o", ".", "--name", "net", "--precision", "fp16", *flags)
    config = read_config(tmp_path / "net")
    (accelerator,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (config.platform, config.max_batch_size, accelerator.name) == ("onnxruntime_onnx", 4, "tensorrt")
    assert dict(accelerator.parameters) == {
        "precision_mode": "FP16",
        "trt_profile_min_shapes": "image:1x1x8x8",
        "trt_profile_opt_shapes": "image:2x1x16x16",
        "trt_profile_max_shapes": "image:4x1x64x64",
    }
    np.testing.assert_allclose(run_onnx(tmp_path / "net/1/model.onnx", image)[0], expected, atol=1e-2)


def test_a_fixed_first_axis_turns_batching_off(call, tmp_path, folder):
    done = call("umiak", "package", folder, "-o", ".", "--name", "net", "--input-shape", "image=2x1x16x16")
    assert "the first axis of image is not dynamic" in done.stderr
    config = read_config(tmp_path / "net")
    assert config.max_batch_size == 0
    assert not config.HasField("dynamic_batching")
    assert described(config.input) == [("image", "TYPE_FP32", [2, 1, 16, 16])]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--name", "../outside"], "cannot name a folder"), (["--backend", "tensorrt"], "tensorrt-enterprise")],
)
def test_a_refusal_writes_nothing(call, tmp_path, folder, flags, message):
    assert message in call("umiak", "package", folder, "-o", "models", *flags, status=1).stderr
    assert list(tmp_path.iterdir()) == [folder]
