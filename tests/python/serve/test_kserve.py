"""Tensors, through Triton's own client."""

import numpy as np
import pytest

triton = pytest.importorskip("tritonclient.http")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def given(name, array, is_binary=True):
    tensor = triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype))
    tensor.set_data_from_numpy(array, is_binary)
    return tensor


def client_of(server):
    return triton.InferenceServerClient(server.url.removeprefix("http://"))


def test_a_model_is_described_and_run(serve, folder, image, expected):
    client = client_of(serve(folder))
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(folder.name, "1")
    assert not client.is_model_ready("absent")
    assert client.get_server_metadata()["name"] == "umiak"
    described = client.get_model_metadata(folder.name)
    assert described["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [-1, 1, -1, -1]}]

    name = described["outputs"][0]["name"]
    binary = client.infer(folder.name, [given("image", image)], request_id="7")
    as_json = client.infer(
        folder.name, [given("image", image, False)], outputs=[triton.InferRequestedOutput(name, False)]
    )
    assert binary.get_response()["id"] == "7"
    np.testing.assert_allclose(binary.as_numpy(name), expected, atol=1e-5)
    np.testing.assert_array_equal(as_json.as_numpy(name), binary.as_numpy(name))


def test_bfloat16_is_described_and_comes_as_either_type(serve, bfloat16_case):
    server = serve(f"net={bfloat16_case / 'model.json'}")
    assert server.call("/v2/models/net")[1]["inputs"][0]["datatype"] == "BF16"
    bits, wanted = (np.load(bfloat16_case / f"data_0/{name}_0.npy") for name in ("input", "output"))
    numbers = (bits.astype("uint32") << 16).view("float32").tolist()
    for datatype in ("BF16", "FP32"):
        tensor = {"name": "x", "datatype": datatype, "shape": bits.shape, "data": numbers}
        (output,) = server.call("/v2/models/net/infer", {"inputs": [tensor]})[1]["outputs"]
        assert output["datatype"] == "BF16"
        np.testing.assert_allclose(output["data"], wanted.ravel(), rtol=2**-7, atol=1e-4)


def test_mistakes_and_endless_loops_are_errors(serve, folder, countdown, image):
    client = client_of(serve(f"net={folder}", f"loop={countdown}", "--timeout", 3))
    ones, zero = np.ones(2, "float32"), np.zeros(1, "float32")
    for model, inputs, status, cause in [
        ("net", [given("picture", image)], "400", "picture"),
        ("net", [given("image", image.astype("int32"))], "400", "int32"),
        ("other", [given("image", image)], "404", "net, loop"),
        ("loop", [given("x", ones), given("step", zero)], "504", "longer than the limit"),
    ]:
        with pytest.raises(triton.InferenceServerException, match=cause) as refusal:
            client.infer(model, inputs)
        assert refusal.value.status() == status
    assert client.infer("loop", [given("x", ones), given("step", zero + 1)]).as_numpy(
        "fetch_name_0"
    ).tolist() == [0, 0]


def test_what_cannot_be_served_ends_the_program(call, folder, monkeypatch):
    assert "is taken" in call("umiak", "serve", "--port", 0, folder, folder, status=1).stderr
    monkeypatch.setenv("UMIAK_TOKEN", "")
    assert "UMIAK_TOKEN" in call("umiak", "serve", "--port", 0, folder, status=1).stderr
