"""The routes of PaddleX and PaddleHub, and those for plain files."""

import base64
import io
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

VALIDATE = """
import importlib, json, sys
from paddlex.inference.serving.infra.models import AIStudioNoResultResponse, AIStudioResultResponse
for schema, reply in json.load(sys.stdin):
    result = schema and importlib.import_module(f"paddlex.inference.serving.schemas.{schema}").InferResult
    parsed = (AIStudioResultResponse[result] if schema else AIStudioNoResultResponse).model_validate(reply)
    assert parsed.model_dump(mode="json", exclude_none=True) == reply, schema
"""


def texts(reply):
    return [page["prunedResult"]["rec_texts"] for page in reply["result"]["ocrResults"]]


@pytest.fixture
def classifier(data, tmp_path):
    folder = tmp_path / "pooled"
    folder.mkdir()
    for extension in ("json", "pdiparams"):
        shutil.copy(data / f"pooled.{extension}", folder / f"inference.{extension}")
    steps = [{"ResizeImage": {"size": 8}}, {"NormalizeImage": {}}, {"ToCHWImage": None}]
    config = {
        "PreProcess": {"transform_ops": steps},
        "PostProcess": {"Topk": {"topk": 2, "label_list": ["a", "b"]}},
    }
    (folder / "inference.yml").write_text(json.dumps(config))
    return folder


def test_an_image_gives_what_the_command_gives(ocr_server, ocr_flags, drawn, call, tmp_path):
    page = drawn("Invoice\n2048")
    status, reply = ocr_server.call("/ocr", {"file": page, "fileType": 1, "logId": "mine"})
    assert (status, reply["logId"], reply["errorCode"], texts(reply)) == (
        200,
        "mine",
        0,
        [["Invoice", "2048"]],
    )
    assert reply["result"]["dataInfo"] == {"width": 384, "height": 128, "type": "image"}
    (result,) = reply["result"]["ocrResults"]
    assert Image.open(io.BytesIO(base64.b64decode(result["inputImage"]))).size == (384, 128)
    assert Image.open(io.BytesIO(base64.b64decode(result["ocrImage"]))).format == "JPEG"

    (tmp_path / "page.png").write_bytes(page)
    printed = json.loads(call("umiak", "ocr", "page.png", "--json", *ocr_flags).stdout)
    assert printed == {"input_path": "page.png", "page_index": None, **result["prunedResult"]}


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_pages_come_in_order(ocr_server, drawn, kind):
    _, reply = ocr_server.call(
        "/ocr", {"file": drawn("First", "Second", "Third", kind=kind), "visualize": False}
    )
    assert texts(reply) == [["First"], ["Second"], ["Third"]]
    assert (reply["result"]["dataInfo"]["type"], reply["result"]["dataInfo"]["numPages"]) == (kind.lower(), 3)
    assert list(reply["result"]["ocrResults"][0]) == ["prunedResult"]


def test_a_reply_depends_on_no_other_request(ocr_server, drawn):
    good = [
        {"file": drawn(f"Item{number}"), "logId": "-", "textDetUnclipRatio": 1.5 + number / 4}
        for number in range(3)
    ]
    requests = [*good, {"file": drawn("Cut")[:-200], "logId": "-"}]
    alone = [ocr_server.call("/ocr", request) for request in good]
    with ThreadPoolExecutor(8) as clients:
        crowded = list(clients.map(partial(ocr_server.call, "/ocr"), 2 * requests))
    assert crowded[:3] == crowded[4:7] == alone
    assert crowded[3][0] == crowded[7][0] == 422


def test_mistakes_are_named(ocr_server, drawn):
    page, huge = drawn("Text"), io.BytesIO()
    Image.new("1", (3000, 3000)).save(huge, "PNG")
    for request, cause in [
        ({}, "missing field `file`"),
        ({"file": page, "textDetThresh": "high"}, "textDetThresh"),
        ({"file": page, "textDetThresh": 7}, "must be from 0 to 1"),
        ({"file": page, "useDocUnwarping": True}, "no model for it"),
        ({"file": b"plain text"}, "not a JPEG"),
        ({"file": "scans/page.png"}, "reads no paths"),
        ({"file": f"{ocr_server.url}/page.css"}, "may not fetch"),
        ({"file": huge.getvalue()}, "3000 x 3000 pixels"),
        ({"file": drawn(*"abcd", kind="PDF")}, "limit of 3"),
    ]:
        status, reply = ocr_server.call("/ocr", request)
        assert (status, reply["errorCode"]) == (422, 422) and cause in reply["errorMsg"], reply


def test_paddlehub_and_plain_files(ocr_server, drawn):
    _, reply = ocr_server.call("/predict/ocr_system", {"images": [drawn("Left"), drawn("")]})
    ((line,), blank) = reply.pop("results")
    assert (reply, blank, line["text"], len(line["text_region"])) == (
        {"msg": "", "status": "000"},
        [],
        "Left",
        4,
    )
    assert 0.5 < line["confidence"] <= 1
    status, reply = ocr_server.call("/predict/ocr_system", {"images": [drawn("Left"), b"junk"]})
    assert (status, reply["status"]) == (422, "101") and reply["msg"].startswith("images[1]")

    assert ocr_server.call("/read", drawn("One", "Two", kind="PDF"), Accept="text/plain") == (
        200,
        "One\n\fTwo\n",
    )
    (page,) = ocr_server.call("/read?word_boxes=true", drawn("One"))[1]["pages"]
    assert (page["width"], page["rec_texts"], page["text_word"]) == (384, ["One"], [["One"]])
    assert "unknown field `tresh`" in ocr_server.call("/read?tresh=0.5", drawn("One"))[1]["errorMsg"]


def test_a_model_with_steps_has_the_route_of_its_task(serve, classifier, drawn):
    server, image = serve(classifier, "--no-visualize"), drawn("Text")
    (page,) = server.call("/predict/pooled", image)[1]["pages"]
    best = {
        "id": page["class_ids"][0],
        "name": page["label_names"][0],
        "score": pytest.approx(page["scores"][0]),
    }
    assert server.call("/image-classification", {"image": image, "topk": 1})[1]["result"] == {
        "categories": [best]
    }
    assert "no detection model" in server.call("/object-detection", {"image": image})[1]["errorMsg"]
    assert "reads no text" in server.call("/ocr", {"file": image})[1]["errorMsg"]


def test_a_url_is_fetched_only_from_a_listed_host_and_without_redirects(serve, classifier, drawn, tmp_path):
    (tmp_path / "page.png").write_bytes(drawn("Text"))
    (tmp_path / "large.png").write_bytes(bytes(2 << 20))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{files.server_port}"
        server = serve(classifier, "--fetch-from", host, "--max-body", 1)
        for url, message in [
            (f"http://{host}/page.png", "Success"),
            (f"http://{host}/large.png", "larger than the limit"),
            (f"http://{host}/absent.png", "404"),
            # A folder's name without a slash is redirected.
            (f"http://{host}/pooled", "301"),
            (f"http://localhost:{files.server_port}/page.png", "may not fetch"),
        ]:
            assert message in server.call("/image-classification", {"image": url})[1]["errorMsg"]
        files.shutdown()


def test_sigterm_finishes_a_request_and_the_log_holds_no_text(serve, ocr_flags, drawn):
    server = serve(*ocr_flags, "--verbose")
    with ThreadPoolExecutor() as client:
        reading = client.submit(server.call, "/ocr", {"file": drawn(*["Secret"] * 8, kind="TIFF")})
        while "umiak_accepted_requests 1" not in server.call("/metrics")[1]:
            assert not reading.done()
        server.process.terminate()
        log = server.process.stderr.read()
        assert texts(reading.result()[1]) == [["Secret"]] * 8
    assert server.process.wait() == 0
    assert "POST /ocr 200" in log and "Secret" not in log


def test_replies_are_what_paddlex_s_own_schemas_give(serve, ocr_server, classifier, drawn):
    python = os.environ.get("UMIAK_PADDLEX_PYTHON") or pytest.skip("needs UMIAK_PADDLEX_PYTHON")
    files = [drawn("One"), drawn("One", "Two", kind="PDF"), drawn("One", "Two", kind="TIFF")]
    replies = [("ocr", ocr_server.call("/ocr", {"file": file})[1]) for file in files]
    replies += [(None, ocr_server.call("/health")[1]), (None, ocr_server.call("/ocr", {})[1])]
    replies += [
        ("image_classification", serve(classifier).call("/image-classification", {"image": files[0]})[1])
    ]
    subprocess.run([python, "-c", VALIDATE], input=json.dumps(replies), text=True, check=True)
