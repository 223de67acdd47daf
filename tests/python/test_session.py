"""Running models on NumPy arrays."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import umiak


def test_every_form_of_feed_gives_paddles_numbers(model, image, expected, backend):
    session = model.session(backend)
    assert session.inputs == [{"name": "image", "dtype": "float32", "shape": [None, 1, None, None]}]
    strided = np.repeat(image, 2, axis=3)[..., ::2]
    for feed in ({"image": image}, [image], np.asfortranarray(image), strided, image.astype(">f4")):
        (scores,) = session.run(feed)
        np.testing.assert_allclose(scores, expected, atol=1e-5)
        assert scores.dtype == np.float32 and scores.flags.writeable


def test_empty_arrays_pass_both_ways(countdown):
    (result,) = umiak.load(countdown).session().run([np.zeros(0, "f4"), np.ones(1, "f4")])
    assert result.shape == (0,)


def test_wrong_inputs_name_their_fault(model, image):
    session = model.session()
    for feed, fault in [
        ({"x": image}, "no input `x`"),
        (image.astype("f8"), "float64"),
        (image.astype("c8"), "complex64"),
        (image[0], "rank"),
        (image.repeat(2, axis=1), "axis 1"),
        ([image, image], "1 inputs"),
    ]:
        with pytest.raises(umiak.InputError, match=fault):
            session.run(feed)


def test_threads_share_a_session(model, image, expected, backend):
    session = model.session(backend)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda row: session.run(image[row : row + 1])[0][0], [0, 1, 2] * 8)
    np.testing.assert_allclose(list(results), np.tile(expected, (8, 1)), atol=1e-5)


@pytest.fixture
def ctrl_c_raises():
    """A background job inherits SIGINT as ignored, and Python then installs no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_stops_an_endless_loop_and_leaves_the_session_usable(countdown, backend):
    session = umiak.load(countdown).session(backend)
    x = np.array([3], "f4")
    # The timer is a Python thread, so it fires only if the run has released the GIL.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run({"x": x, "step": np.zeros(1, "f4")})
    assert session.run({"x": x, "step": np.array([2], "f4")})[0] == -1


def test_a_timeout_bounds_an_endless_loop_and_leaves_the_session_usable(countdown, backend):
    session = umiak.load(countdown).session(backend)
    x = np.array([3], "f4")
    with pytest.raises(umiak.BackendError, match="timeout"):
        session.run([x, np.zeros(1, "f4")], timeout=0.1)
    assert session.run([x, np.array([2], "f4")], timeout=60)[0] == -1
    with pytest.raises(umiak.InputError, match="seconds"):
        session.run([x, x], timeout=-1)


def test_errors_carry_their_input_and_operator(model, data, image):
    with pytest.raises(umiak.InputError) as wrong_type:
        model.session().run(image.astype("f8"))
    assert (wrong_type.value.input, wrong_type.value.operator) == ("image", None)
    with pytest.raises(umiak.InputError) as too_long:
        umiak.load(data / "recurrent").session("reference").run([np.ones((1, 2, 2), "f4"), np.array([3])])
    assert too_long.value.operator == "rnn" and too_long.value.operator_output in str(too_long.value)


def test_other_sizes_than_declared_give_paddles_numbers(data, backend):
    model, saved = umiak.load(data / "pooled"), np.load(data / "pooled.npz")
    session = model.session(backend)
    assert session.inputs[0]["shape"] == [1, 3, 8, 8]
    for rows in (2, 1, 2):
        np.testing.assert_allclose(session.run(saved["x"][:rows])[0], saved["scores"][:rows], atol=1e-5)
    with pytest.raises(umiak.InputError, match="axis 1 differs.*cannot run at this size.*conv2d"):
        session.run(np.zeros((1, 4, 8, 8), "f4"))
    with pytest.raises(umiak.InputError, match="the options fix it"):
        model.session(backend, input_shapes={"x": [1, 3, 8, 8]}).run(saved["x"])


def test_uint8_inputs_are_normalised_by_the_model(data, backend):
    model = umiak.load(data / "pooled")
    pixels = np.random.default_rng(0).integers(0, 256, (1, 9, 12, 3), "u1")
    mean, std = np.array([124, 116, 104], "f4"), np.array([58, 57, 56], "f4")
    expected = model.session().run(((pixels - mean) / std).transpose(0, 3, 1, 2))[0]

    session = model.session(backend, uint8_inputs={"x": {"mean": mean, "std": std, "channels_last": True}})
    assert session.inputs == [{"name": "x", "dtype": "uint8", "shape": [1, 8, 8, 3]}]
    np.testing.assert_allclose(session.run(pixels)[0], expected, atol=1e-5)
    for settings, fault in [({"mean": [1, 2], "std": 1}, "each channel"), ({"mean": 0, "std": 0}, "not 0")]:
        with pytest.raises(umiak.InputError, match=fault):
            model.session(backend, uint8_inputs={"x": settings})
    with pytest.raises(umiak.InputError, match="normalise it"):
        model.session(backend).run(pixels.transpose(0, 3, 1, 2))


def test_results_share_no_memory_with_inputs_or_later_runs(data, backend):
    session = umiak.load(data / "pooled").session(backend, input_shapes={"x": [1, 3, -1, -1]})
    x = np.ones((1, 3, 64, 64), "f4")
    first = session.run(x)[1]
    first[:] = 7
    assert (x == 1).all() and (session.run(x)[1] == 1).all() and (first == 7).all()


def test_outputs_go_into_the_callers_arrays(model, image, expected, backend):
    session, scores = model.session(backend), np.zeros((3, 3), "f4")
    assert session.run(image, out=[scores])[0] is scores
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    for out, fault in [
        ([scores[:2]], "its buffer has 24"),
        ([np.zeros((4, 3), "f4")], "has shape"),
        ([scores.astype("f8")], "float64"),
        ([scores.T], "row-major"),
        ([np.frombuffer(bytes(36), "f4")], "writable"),
        ([scores, scores.copy()], "1 outputs"),
    ]:
        with pytest.raises(umiak.InputError, match=fault):
            session.run(image, out=out)


@pytest.mark.parametrize("backend", ["cpu", "reference", "tensorrt-plan"])
def test_fp16_overflow_gives_fp32s_result(data, backend, caplog):
    model = umiak.load(data / "gain")
    half, single = model.session(backend, precision="fp16"), model.session(backend)
    small, large = np.full((1, 8), 0.5, "f4"), np.ones((1, 8), "f4")
    np.testing.assert_allclose(half.run(small)[0], single.run(small)[0], rtol=0.02)
    assert not np.array_equal(half.run(small)[0], single.run(small)[0]) and not caplog.text

    np.testing.assert_array_equal(half.run(large)[0], single.run(large)[0])
    np.testing.assert_array_equal(half.run(large, out=np.zeros((1, 2), "f4"))[0], single.run(large)[0])
    assert caplog.text.count("repeated in FP32") == 1


@pytest.mark.parametrize(("batch", "steps"), [(0, 4), (2, 0), (0, 0), (2, 4)])
def test_empty_work_for_recurrent_layers(data, run_onnx, batch, steps):
    model = umiak.load(data / "recurrent")
    feed = [np.full((batch, steps, 2), 0.5, "f4"), np.array([0, steps][:batch], "i8")]
    expected = model.session("reference").run(feed)
    files = [run_onnx(model.to_onnx(opset=opset), *feed) for opset in (11, 17)]
    for results in (model.session("onnxruntime").run(feed), model.session().run(feed), *files):
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)
