"""The drop-in package under the programs that really call it."""

import importlib.util

import numpy as np
import pytest


def test_paddlex(folder, call, image, expected, run_onnx, tmp_path, monkeypatch):
    if not importlib.util.find_spec("paddlex"):
        pytest.skip("needs paddlex")
    # PaddleX would otherwise probe its model hosts as it starts, and keep a cache in the home folder.
    monkeypatch.setenv("PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK", "True")
    monkeypatch.setenv("PADDLE_PDX_CACHE_HOME", str(tmp_path / "cache"))
    (folder / "inference.yml").write_text("Global:\n  model_name: stripes\n")
    call("paddlex", "--paddle2onnx", "--paddle_model_dir", folder, "--onnx_model_dir", "out")
    np.testing.assert_allclose(run_onnx(tmp_path / "out/inference.onnx", image)[0], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_paddle_onnx_export(run_onnx, tmp_path):
    paddle = pytest.importorskip("paddle")
    paddle.seed(0)
    nn = paddle.nn
    layer = nn.Sequential(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.GELU(), nn.Flatten(), nn.Linear(144, 5))
    layer.eval()
    x = paddle.randn([2, 3, 8, 8])
    expected = layer(x).numpy()
    paddle.onnx.export(layer, str(tmp_path / "layer"), [paddle.static.InputSpec([None, 3, 8, 8])])
    np.testing.assert_allclose(run_onnx(tmp_path / "layer.onnx", x.numpy())[0], expected, atol=1e-5)
