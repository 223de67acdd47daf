"""OCR with the trained PP-OCRv4 models, which have no YAML file, in the folder that UMIAK_OCR_MODELS names."""

import json
import multiprocessing
import os
from pathlib import Path

import pytest

import umiak

Image = pytest.importorskip("PIL.Image")
ImageDraw = pytest.importorskip("PIL.ImageDraw")

LINES = ["Umiak reads Paddle models", "Invoice 2048", "no Paddle needed"]
EXPECTED = [line.replace(" ", "") for line in LINES]


@pytest.fixture(scope="module")
def models():
    folder = Path(os.environ.get("UMIAK_OCR_MODELS") or pytest.skip("needs UMIAK_OCR_MODELS")).absolute()
    names = {
        "det": "ch_PP-OCRv4_det_infer",
        "rec": "ch_PP-OCRv4_rec_infer",
        "characters": "ppocr_keys_v1.txt",
        "line_orientation": "ch_ppocr_mobile_v2_cls_infer",
    }
    return {role: folder / name for role, name in names.items()}


@pytest.fixture(scope="module")
def ocr(models):
    return umiak.Ocr(**models, backend="cpu")


def page(paper="white", ink="black"):
    image = Image.new("RGBA", (380, 160), paper)
    for row, line in enumerate(LINES):
        ImageDraw.Draw(image).text((20, 15 + 48 * row), line, ink, font_size=24)
    return image


def texts(answer):
    return [text.replace(" ", "") for text in answer["rec_texts"]]


def test_the_command_reads_a_pdf_and_an_image(models, call, tmp_path):
    page().save(tmp_path / "page.png")
    page().convert("RGB").save(tmp_path / "page.pdf", resolution=144)
    characters = tmp_path / "from windows.txt"
    characters.write_text(models["characters"].read_text("utf-8"), "utf-8-sig", newline="\r\n")
    flags = ["--det", models["det"], "--rec", models["rec"], "--characters", characters]
    assert call("umiak", "ocr", "page.png", *flags).stdout.replace(" ", "").splitlines() == EXPECTED
    answer = json.loads(call("umiak", "ocr", "page.pdf", *flags, "--json", "--draw", ".").stdout)
    assert (answer["input_path"], answer["page_index"], texts(answer)) == ("page.pdf", 0, EXPECTED)
    assert Image.open(tmp_path / "page.pdf.ocr.png").size == (760, 160)
    assert "--characters" in call("umiak", "ocr", "page.png", *flags[:4], status=1).stderr


@pytest.mark.parametrize("ink", ["black", "white"])
def test_text_on_a_transparent_background_is_read(ocr, ink):
    assert texts(ocr.read(page((0, 0, 0, 0) if ink == "black" else (255, 255, 255, 0), ink))) == EXPECTED


def test_lines_that_are_upside_down_are_turned_and_their_words_found(ocr):
    answer = ocr.read(page().rotate(180), word_boxes=True)
    assert (texts(answer), answer["textline_orientation_angles"]) == (EXPECTED[::-1], [1, 1, 1])
    boxes = answer["text_word_boxes"][2]
    assert "".join(answer["text_word"][2]) == answer["rec_texts"][2]
    assert boxes[0][2] > 340 and boxes[-1][0] < 90


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_reads_too(ocr):
    expected = ocr.read(page())
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(ocr.read(page()) != expected))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
