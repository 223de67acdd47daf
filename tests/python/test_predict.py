"""`predict` on the example model, and the ways in which models and files arrive."""

import json
import shutil
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import umiak

Image = pytest.importorskip("PIL.Image")

LABELS = ["horizontal", "vertical", "diagonal"]
STEPS = f"""
PreProcess:
  transform_ops:
  - ResizeImage: {{size: 16}}
  - NormalizeImage: {{scale: 1./255., mean: 0.5, std: 0.25}}
PostProcess:
  Topk: {{topk: 1, label_list: {LABELS}}}
"""


@pytest.fixture
def classifier(folder):
    (folder / "inference.yml").write_text(STEPS, "utf-8-sig")
    return folder


@pytest.fixture
def photos(tmp_path, image):
    """One for each label, in their order."""
    (tmp_path / "photos").mkdir()
    for index, stripes in enumerate(image):
        levels = np.clip((stripes[0] * 0.25 + 0.5) * 255, 0, 255).astype(np.uint8)
        Image.fromarray(levels).save(tmp_path / f"photos/{index}.png")
    return tmp_path / "photos"


def labels(output):
    return [json.loads(line)["label_names"][0] for line in output.splitlines()]


def test_paths_bytes_and_arrays_give_one_answer(classifier, photos, backend):
    predictor, path = umiak.Predictor(classifier, backend=backend), photos / "1.png"
    sources = [
        path,
        path.read_bytes(),
        umiak.read_image(path),
        np.asarray(Image.open(path)),
        Image.open(path),
    ]
    answers = list(predictor.predict_all(sources, top_k=2))
    assert answers[0] == predictor.predict(path, top_k=2)
    assert [answer["input_path"] for answer in answers] == [str(path), None, None, None, None]
    assert all(answer["scores"] == answers[0]["scores"] for answer in answers)
    assert (predictor.task, answers[0]["label_names"][0]) == ("classification", "vertical")
    assert predictor.predict(path, draw=True)["drawing"].shape == (16, 16, 3)


def test_mistakes_are_named(classifier, photos):
    predictor = umiak.Predictor(classifier, max_pixels=300)
    with pytest.raises(umiak.InputError, match="unknown field `topk`"):
        predictor.predict_all(photos, topk=2)
    with pytest.raises(umiak.InputError, match=r"not float32\[4, 4, 3\]"):
        predictor.predict(np.zeros((4, 4, 3), np.float32))
    answers = list(predictor.predict_all([b"text", photos, np.zeros((20, 20), np.uint8)], keep_going=True))
    assert [type(answer.get("error")) for answer in answers] == [
        umiak.InputError,
        *[type(None)] * 3,
        umiak.InputError,
    ]


def test_a_bad_file_is_reported_and_the_rest_are_answered(classifier, photos, call):
    (photos / "1 cut.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    done = call("umiak", "predict", classifier, photos, "missing.png", "--json", status=1)
    assert labels(done.stdout) == LABELS
    assert "1 cut.jpg: the JPEG is damaged" in done.stderr and "missing.png: " in done.stderr


def test_pages_are_numbered_limited_and_drawn(classifier, photos, call, tmp_path):
    first, *others = [Image.open(path) for path in sorted(photos.iterdir())]
    first.save(tmp_path / "all.tif", save_all=True, append_images=others)
    printed = call("umiak", "predict", classifier, "all.tif", "--draw", "out").stdout
    assert printed.startswith("==> all.tif, page 1 <==\n") and printed.split()[6::7] == LABELS
    assert sorted(path.name for path in (tmp_path / "out").iterdir())[2] == "all.tif.page-3.predict.png"
    lines = call("umiak", "predict", classifier, "all.tif", photos / "0.png", "--json").stdout.splitlines()
    assert [json.loads(line)["page_index"] for line in lines] == [0, 1, 2, None]
    assert "limit of 2" in call("umiak", "predict", classifier, "all.tif", "--max-pages", 2, status=1).stderr


def test_a_reader_that_leaves_ends_the_job_quietly(classifier, photos):
    words = ["umiak", "predict", classifier, *[photos] * 2000]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("packing", ["tar", "gztar", "zip", "folders"])
def test_a_model_is_found_in_archives_and_deep_folders(classifier, photos, call, tmp_path, packing):
    model = tmp_path / "download"
    shutil.copytree(classifier, model / "output/inference_model/best")
    shutil.copytree(classifier, model / "__MACOSX/output")
    if packing != "folders":
        model = shutil.make_archive(str(model), packing, model)
    assert labels(call("umiak", "predict", model, photos, "--json").stdout) == LABELS
    if packing in ("gztar", "zip"):
        assert [str(file) for file in umiak.load(model).files] == [model]
        assert umiak.load(model).prepare(photos / "0.png")["image"].shape == (1, 1, 16, 16)


def test_an_archive_cannot_write_outside_its_folder(photos, call, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("../escaped.txt", "text")
    assert "points outside" in call("umiak", "predict", "model.zip", photos, status=1).stderr


def test_other_commands_take_images_through_the_models_steps(classifier, photos, call, tmp_path):
    prepared = umiak.load(classifier).prepare(photos / "2.png")["image"]
    np.testing.assert_allclose(
        prepared[0, 0], (np.asarray(Image.open(photos / "2.png")) / 255 - 0.5) / 0.25, atol=1e-6
    )
    call("umiak", "run", classifier, "--input", photos / "2.png", "--output-dir", "out")
    assert np.load(tmp_path / "out/output_0.npy").argmax() == 2
    call("umiak", "verify", classifier, "--backend", "cpu", "--input", photos / "2.png")
    call("umiak", "bench", classifier, "--seconds", 0.01, "--input", photos / "2.png")
    call("umiak", "quantize", classifier, "--data", photos, "-o", classifier / "small.umiak")
    assert labels(call("umiak", "predict", classifier / "small.umiak", photos, "--json").stdout) == LABELS


@pytest.fixture
def hub(classifier, tmp_path, monkeypatch):
    """A stand-in for the Hugging Face hub, which has the model as `Stripes`. It notes what it is asked for."""
    files = {path.name: path.read_bytes() for path in classifier.glob("inference.*")}
    listing = {"sha": "0a1b", "siblings": [{"rfilename": name} for name in [*files, "README.md", "../x.yml"]]}
    replies = {f"/blobs/{name}": contents for name, contents in files.items()}
    replies["/api/models/PaddlePaddle/Stripes"] = json.dumps(listing).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            start, _, name = self.path.rpartition("/")
            moved = start == "/PaddlePaddle/Stripes/resolve/0a1b"
            body = replies.get(self.path, b"")
            self.send_response(307 if moved else 200 if body else 401)
            self.send_header("Location", f"/blobs/{name}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:10] if name == server.cut_short else body)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.cut_short = [], None
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_name_is_fetched_once_into_the_standard_cache(hub, photos, call, tmp_path):
    done = call("umiak", "predict", "Stripes", photos, "--json")
    assert labels(done.stdout) == LABELS and "fetching Stripes/inference.pdiparams" in done.stderr
    repository = tmp_path / "hf/hub/models--PaddlePaddle--Stripes"
    assert (repository / "refs/main").read_text() == "0a1b"
    assert len(list(repository.rglob("*.*"))) == len(list(repository.glob("snapshots/0a1b/inference.*"))) == 3
    hub.asked.clear()
    for model in ("PaddlePaddle/Stripes", repository):
        assert labels(call("umiak", "predict", model, photos, "--json").stdout) == LABELS
    assert umiak.load(repository).files[0].parent.name == "0a1b"
    assert hub.asked == []


def test_a_broken_download_is_not_kept(hub, photos, call):
    hub.cut_short = "inference.pdiparams"
    assert "broke off" in call("umiak", "predict", "Stripes", photos, status=1).stderr
    hub.cut_short = None
    assert labels(call("umiak", "predict", "Stripes", photos, "--json").stdout) == LABELS


def test_offline_mode_and_unknown_names(hub, photos, call, monkeypatch):
    assert "PP-OCRv5_mobile_det: there is no such file" in call("umiak", "ocr", photos, status=1).stderr
    assert hub.asked == ["/api/models/PaddlePaddle/PP-OCRv5_mobile_det"]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in call("umiak", "predict", "Stripes", photos, status=1).stderr
    assert len(hub.asked) == 1
