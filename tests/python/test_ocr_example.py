"""The example, on the PP-OCR models in the folder that UMIAK_OCR_MODELS names."""

import os
import sys

import pytest

LINES = ["Umiak reads Paddle models", "Invoice 2048", "no Paddle needed"]


def test_it_reads_rendered_lines(root, tmp_path, call):
    models = os.environ.get("UMIAK_OCR_MODELS") or pytest.skip("needs UMIAK_OCR_MODELS")
    pytest.importorskip("PIL")
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (560, 240), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((30, 25 + 70 * row), line, "black", font_size=36)
    page.save(tmp_path / "page.png")
    read = call(sys.executable, root / "examples/ocr.py", os.path.abspath(models), "page.png").stdout
    assert read.replace(" ", "").splitlines() == [line.replace(" ", "") for line in LINES]
