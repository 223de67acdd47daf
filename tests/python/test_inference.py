"""`umiak.inference`, and the `paddle` that umiak-paddle makes of it."""

import importlib.util
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import umiak
from umiak import _native, inference


@pytest.fixture
def config(folder):
    return inference.Config(str(folder / "inference.json"), str(folder / "inference.pdiparams"))


def predict(predictor, array):
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(array)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def test_every_way_of_naming_a_model(config, folder, image, expected):
    in_memory, by_parts = inference.Config(), inference.Config()
    graph, weights = ((folder / f"inference.{ending}").read_bytes() for ending in ("json", "pdiparams"))
    in_memory.set_model_buffer(graph, len(graph), weights, len(weights))
    by_parts.set_prog_file(config.prog_file()), by_parts.set_params_file(config.params_file())
    others = [inference.Config(config), inference.Config(folder), inference.Config(str(folder), "inference")]
    for named in (config, in_memory, by_parts, *others):
        np.testing.assert_allclose(predict(inference.create_predictor(named), image), expected, atol=1e-5)
    for unfit in (inference.Config(), inference.Config("absent.pdmodel", "absent.pdiparams")):
        with pytest.raises(RuntimeError):
            inference.create_predictor(unfit)


def test_handles_are_views_that_last_across_runs(config, image, expected):
    predictor = inference.create_predictor(config)
    x, scores = (
        predictor.get_input_handle("image"),
        predictor.get_output_handle(*predictor.get_output_names()),
    )
    assert (x.shape(), x.type(), x.lod()) == ([0], inference.DataType.FLOAT32, [])
    for mistake in (scores.copy_to_cpu, predictor.run, lambda: predictor.get_input_handle("x")):
        with pytest.raises(RuntimeError):
            mistake()
    with pytest.raises(TypeError):
        x.copy_from_cpu([1.0])

    given = np.asfortranarray(image)
    x.reshape([1, 1, 4, 4]), x.copy_from_cpu(given)
    given[:] = 0
    for _ in range(2):
        assert predictor.run() is None and predictor.try_shrink_memory() == 0
        scores.copy_to_cpu()[:] = 0
        np.testing.assert_allclose(scores.copy_to_cpu(), expected, atol=1e-5)
    assert (x.shape(), scores.shape()) == (list(image.shape), [3, 3])

    with pytest.raises(ValueError, match="float64"):
        predict(predictor, image.astype("f8"))
    with pytest.raises(RuntimeError, match="holds no data"):
        scores.copy_to_cpu()


def test_clones_have_inputs_of_their_own(config, image, expected):
    pool = inference.PredictorPool(config, 3)
    with ThreadPoolExecutor(3) as threads:
        rows = threads.map(lambda row: predict(pool.retrieve(row), image[row : row + 1])[0], range(3))
    np.testing.assert_allclose(list(rows), expected, atol=1e-5)
    assert pool.retrieve(0).clone().get_input_handle("image").shape() == [0]


def test_switches_are_harmless_refused_or_absent(config, image, expected):
    config.enable_mkldnn(), config.switch_ir_optim(False), config.delete_pass("any_pass")
    config.set_cpu_math_library_num_threads(1000), config.enable_new_ir(True)
    assert config.mkldnn_enabled() and not config.ir_optim() and not config.use_gpu()
    np.testing.assert_allclose(predict(inference.create_predictor(config), image), expected, atol=1e-5)
    assert hasattr(inference.Config, "set_mkldnn_cache_capacity") and not hasattr(config, "enable_magic")
    with pytest.raises(umiak.UnsupportedError, match="enable_xpu"):
        config.enable_xpu()
    config.enable_tensorrt_engine(precision_mode=inference.Config.Precision.Int8)
    with pytest.raises(RuntimeError, match="Int8"):
        inference.create_predictor(config)


@pytest.mark.parametrize("precision", ["Float32", "Half", "Bfloat16"])
def test_asking_for_a_gpu_gives_one_or_an_error(config, image, expected, precision):
    config.enable_use_gpu(100, 0, inference.PrecisionType[precision])
    if _native.usable_gpus():
        atol = 8e-2 if precision == "Bfloat16" else 1e-2
        np.testing.assert_allclose(predict(inference.create_predictor(config), image), expected, atol=atol)
    else:
        with pytest.raises(RuntimeError, match="no GPU back end"):
            inference.create_predictor(config)


def test_shape_ranges_are_collected(config, tmp_path):
    config.collect_shape_range_info(str(tmp_path / "ranges.pbtxt"))
    predictor = inference.create_predictor(config)
    for batch, width in [(1, 32), (2, 16), (2, 16), (4, 8)]:
        predict(predictor, np.zeros((batch, 1, 8, width), "f4"))
    words = (tmp_path / "ranges.pbtxt").read_text().split()
    bounds = [
        [b for a, b in zip(words, words[1:]) if a == f"{kind}_shape:"] for kind in ("min", "opt", "max")
    ]
    assert list(map("x".join, bounds)) == ["1x1x8x8", "2x1x8x16", "4x1x8x32"]


@pytest.fixture
def with_stand_in(call, root, folder):
    """Runs code in a process that starts as one does where umiak-paddle is installed."""
    if importlib.util.find_spec("paddle"):
        pytest.skip("needs an environment without Paddle")
    start = f"import site, sys, pytest; site.addsitedir({str(root / 'python/umiak-paddle')!r})\n"
    return lambda code: call(sys.executable, "-c", start + textwrap.dedent(code), folder)


def test_the_stand_in_has_its_names_and_explains_all_others(with_stand_in):
    with_stand_in("""
        import importlib.util
        assert importlib.util.find_spec("paddle") and not {"paddle", "umiak"} & sys.modules.keys()
        import paddle, paddle.nn.functional
        from paddle.inference import Config, create_predictor
        from paddle.io import Dataset
        assert create_predictor(Config(sys.argv[1])).get_input_names() == ["image"]
        assert paddle.__version__ == "3.3.1" and paddle.distributed.get_rank() == 0
        assert (paddle.device.get_device() == "cpu") != paddle.is_compiled_with_cuda()
        class Mine(Dataset): ...
        for code in ["paddle.to_tensor", "import paddle.fluid", "from paddle import jit", "paddle.nn.Layer", "Mine()"]:
            with pytest.raises(Exception, match="umiak-paddle, a stand-in"):
                exec(code)
    """)


def test_the_stand_in_yields_to_paddle_but_not_to_what_it_leaves_behind(with_stand_in, tmp_path):
    (tmp_path / "later/paddle").mkdir(parents=True)
    with_stand_in("sys.path.append('later'); import paddle; assert paddle.inference.Config")
    (tmp_path / "later/paddle/__init__.py").write_text("is_real = True")
    (tmp_path / "later/paddle/fluid.py").touch()
    with_stand_in("sys.path.append('later'); import paddle.fluid; assert paddle.is_real")


def test_a_converted_tensorrt_model_is_the_model_at_that_precision(with_stand_in, tmp_path):
    with_stand_in("""
        from paddle import inference
        from paddle.tensorrt.export import Input, PrecisionMode, TensorRTConfig, convert
        settings = TensorRTConfig([Input((1, 2, 3))], save_model_dir="trt/inference")
        settings.precision_mode = PrecisionMode.INT8
        convert(sys.argv[1] + "/inference", settings)
        with pytest.raises(RuntimeError, match="Int8 needs a quantized model"):
            inference.create_predictor(inference.Config("trt/inference.json", "trt/inference.pdiparams"))
    """)
    assert not (tmp_path / "trt").exists()
