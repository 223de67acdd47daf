"""The C library in the folder that UMIAK_C_LIBRARY names, from C and C++, under AddressSanitizer's leak checker."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def library():
    return Path(os.environ.get("UMIAK_C_LIBRARY") or pytest.skip("needs UMIAK_C_LIBRARY")).absolute()


@pytest.fixture
def build(library, root, call, tmp_path):
    def build(compiler, source):
        flags = [
            "-Wall",
            "-Wextra",
            "-Werror",
            "-fsanitize=address",
            "-pthread",
            f"-I{root}/crates/c/include",
        ]
        link = [f"-L{library}", "-lpaddle_inference_c", f"-Wl,-rpath,{library}", "-lm"]
        call(compiler, root / "tests/c" / source, "-o", "program", *flags, *link)
        return tmp_path / "program"

    return build


def test_the_headers_declare_exactly_what_is_exported(library, root, call):
    headers = "".join(path.read_text() for path in (root / "crates/c/include").iterdir())
    declared = re.findall(r"\b((?:PD_|Umiak)\w+)\(", re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL))
    symbols = call("nm", "--dynamic", "--defined-only", library / "libpaddle_inference_c.so").stdout
    assert sorted(declared) == sorted(re.findall(r" T (\w+)", symbols))


def test_the_predictor(build, call, folder, image, expected, tmp_path):
    image.tofile(tmp_path / "images"), expected.tofile(tmp_path / "scores")
    model = [folder / "inference.json", folder / "inference.pdiparams"]
    assert (
        "umiak: error: PD_PredictorRun" in call(build("cc", "predictor.c"), *model, "images", "scores").stderr
    )


def test_ocr(build, call, tmp_path):
    models = Path(os.environ.get("UMIAK_OCR_MODELS") or pytest.skip("needs UMIAK_OCR_MODELS")).absolute()
    image = pytest.importorskip("PIL.Image").new("RGB", (300, 64), "white")
    pytest.importorskip("PIL.ImageDraw").Draw(image).text((20, 14), "Invoice 2048", "black", font_size=32)
    image.save(tmp_path / "page.png")
    np.pad(np.asarray(image), [(0, 0), (0, 4), (0, 0)]).tofile(tmp_path / "pixels")

    options = json.dumps({"characters": str(models / "ppocr_keys_v1.txt"), "backend": "cpu"})
    networks = [models / f"ch_PP-OCRv4_{kind}_infer" for kind in ("det", "rec")]
    printed = call(build("c++", "ocr.cpp"), *networks, options, "page.png", "pixels", 300, 64, 304 * 3).stdout
    from_file, from_pixels = map(json.loads, printed.splitlines())
    assert from_file == from_pixels and from_file[0]["rec_texts"][0].replace(" ", "") == "Invoice2048"
