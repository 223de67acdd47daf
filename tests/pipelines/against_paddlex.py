"""Compares `umiak predict`, and the optional models of `umiak ocr`, with PaddleX and the suites' own steps.

    python against_paddlex.py UMIAK [--ocr DETECTOR RECOGNISER PAGES] [--model FOLDER IMAGES]...

It needs paddlex 3.7 with its `ocr` extra, and Paddle 3. For each task it exports a small model with seeded
weights, whose answers depend on every pixel that it is given. `--model` adds a trained detector.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ |= {
    "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
    "HF_HUB_OFFLINE": "1",
    "GLOG_minloglevel": "3",
}

import cv2
import numpy as np
import paddle
import yaml
from paddle import nn
from paddle.static import InputSpec
from paddlex import create_model

Fields = dict[str, Any]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
TABLE_TOKENS = ["<tr>", "</tr>", "<td>", "<td", ">", "</td>", ' colspan="2"']
FORMULA_TOKENS = ["Ġ\\frac", "Ġ{", "Ġ}", "Ġx", "Ġy", "Ġ2", "Ġ^", "Ġ\\alpha", "Ġ+", "Ġ\\", "ab"]


class Probe(nn.Layer):
    """Gives `count` numbers of about unit size."""

    def __init__(self, count: int, channels: int = 3) -> None:
        super().__init__()
        self.filters = nn.Conv2D(channels, 4, 3, stride=2)
        self.mix = nn.Linear(4 * 16, count)

    def forward(self, image: Any) -> Any:
        features = nn.functional.adaptive_avg_pool2d(paddle.sin(2 * self.filters(image)), 4)
        return 6 * self.mix(features.flatten(1))


class Classifier(Probe):
    def forward(self, image: Any) -> Any:
        return nn.functional.softmax(super().forward(image))


class Detector(Probe):
    def forward(self, im_shape: Any, image: Any, scale_factor: Any) -> Any:
        numbers = nn.functional.sigmoid(super().forward(image)).reshape([-1, 5])
        size = paddle.flip(im_shape / scale_factor, 1)
        corner = (numbers[:, 1:3] - 0.2) * size
        classes = paddle.arange(30, dtype="float32").reshape([30, 1]) % 3
        rows = paddle.concat([classes, numbers[:, :1], corner, corner + numbers[:, 3:] * size * 0.7], 1)
        return rows, paddle.full([1], 30, "int32")


class Segmenter(Probe):
    def forward(self, image: Any) -> Any:
        return paddle.argmax(nn.functional.interpolate(self.filters(image), scale_factor=2), 1, dtype="int32")


class TableReader(Probe):
    def forward(self, image: Any) -> Any:
        steps = super().forward(image).reshape([-1, 20, 17])
        rare_marks = paddle.to_tensor([-1.0, *[0.0] * 7, -1.0])
        return nn.functional.sigmoid(steps[..., :8]), nn.functional.softmax(steps[..., 8:] + rare_marks)


class FormulaReader(Probe):
    def forward(self, image: Any) -> Any:
        return paddle.argmax(super().forward(image).reshape([-1, 30, len(FORMULA_TOKENS)]), 2) + 3


class Unwarper(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.tint = self.create_parameter([3, 1, 1], default_initializer=nn.initializer.Uniform(0.8, 1.0))

    def forward(self, image: Any) -> Any:
        return paddle.roll(image, 9, 3) * self.tint


def export(folder: Path, network: nn.Layer, name: str | None, config: Fields, channels: int = 3) -> Path:
    inputs = [InputSpec([None, channels, None, None], "float32", "image")]
    if isinstance(network, Detector):
        inputs = [InputSpec([None, 2], name="im_shape"), *inputs, InputSpec([None, 2], name="scale_factor")]
    network.eval()
    paddle.jit.save(paddle.jit.to_static(network, inputs, full_graph=True), str(folder / "inference"))
    named = {"Global": {"model_name": name}} if name else {}
    (folder / "inference.yml").write_text(yaml.safe_dump(named | config, allow_unicode=True), "utf-8")
    return folder


def listed(*steps: Fields, **after: Any) -> Fields:
    return {"PreProcess": {"transform_ops": list(steps)}, "PostProcess": after}


def classifier_steps(labels: list[str], *sizing: Fields) -> Fields:
    normalize = {"NormalizeImage": IMAGENET | {"scale": 1 / 255, "order": ""}}
    return listed(*sizing, normalize, {"ToCHWImage": None}, Topk={"topk": len(labels), "label_list": labels})


def tokenizer(special: list[str], decoder: Fields | None) -> Fields:
    """Without a decoder, PaddleX garbles what is not ASCII, such as the two bytes of é."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {token: number for number, token in enumerate([*special, *FORMULA_TOKENS[:-1], "Ã©" if decoder else "ab"])}
    return {
        "added_tokens": [{"id": at, "content": x, "special": True} | flags for at, x in enumerate(special)],
        "decoder": decoder,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def seeded_models() -> Iterator[tuple[str, nn.Layer, Fields, int]]:
    """The name that PaddleX knows a model by, its network, its file, and its number of channels."""
    labels, crop = ["cat", "7", "猫", "dog", "ant"], {"CropImage": {"size": 56}}
    yield (
        "PP-LCNet_x1_0",
        Classifier(5),
        classifier_steps(labels, {"ResizeImage": {"resize_short": 64}}, crop),
        3,
    )
    pillow = {"ResizeImage": {"size": [70, 60], "backend": "pil", "interpolation": "bicubic"}}
    yield "ResNet50", Classifier(5), classifier_steps(labels, pillow, crop), 3

    boxes = {"label_list": ["image", "text", "formula"], "draw_threshold": 0.4}
    resize, permute = {"type": "Resize", "target_size": [64, 96], "interp": 1}, {"type": "Permute"}
    normalize = {"type": "NormalizeImage", "norm_type": "none", **IMAGENET}
    layout = {"layout_nms": True, "layout_merge_bboxes_mode": "large", "layout_unclip_ratio": 1.1}
    yield "PP-DocLayout-L", Detector(150), boxes | layout | {"Preprocess": [resize, normalize, permute]}, 3
    steps = [
        resize | {"keep_ratio": True, "interp": 2},
        normalize,
        permute,
        {"type": "PadStride", "stride": 32},
    ]
    yield "FasterRCNN-ResNet50", Detector(150), boxes | {"Preprocess": steps}, 3

    transforms = [{"type": "Resize", "target_size": [128, 64]}, {"type": "Normalize"}]
    yield "PP-LiteSeg-T", Segmenter(1), {"Deploy": {"transforms": transforms}}, 3

    decode = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
    table = listed(
        decode,
        {"TableLabelEncode": {"merge_no_span_structure": True}},
        {"ResizeTableImage": {"max_len": 96}},
        {"NormalizeImage": IMAGENET},
        {"PaddingTableImage": {"size": [96, 96]}},
        {"ToCHWImage": None},
        name="TableLabelDecode",
        character_dict=TABLE_TOKENS,
    )
    yield "SLANet", TableReader(340), table, 3
    yield "SLANet_plus", TableReader(340), table, 3

    count = 30 * len(FORMULA_TOKENS)
    byte_level = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
    files = {"fast_tokenizer_file": tokenizer(["<s>", "<pad>", "</s>"], byte_level)}
    steps = [{"UniMERNetImgDecode": {"input_size": [60, 100]}}, {"UniMERNetTestTransform": None}]
    for name, last in [("PP-FormulaNet-S", "LatexImageFormat"), ("UniMERNet", "UniMERNetImageFormat")]:
        yield (
            name,
            FormulaReader(count, 1),
            listed(*steps, {last: None}, name="UniMERNetDecode", character_dict=files),
            1,
        )
    latex = listed(
        {"DecodeImage": {"channel_first": False}},
        {"MinMaxResize": {"min_dimensions": [32, 32], "max_dimensions": [192, 96]}},
        {"LatexTestTransform": None},
        {"NormalizeImage": {"mean": [0.7931] * 3, "std": [0.1738] * 3, "order": "hwc"}},
        {"LatexImageFormat": None},
        name="LaTeXOCRDecode",
        character_dict=tokenizer(["[PAD]", "[BOS]", "[EOS]"], None),
    )
    yield "LaTeX_OCR_rec", FormulaReader(count, 1), latex, 1


def draw_images(folder: Path) -> list[Path]:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for index, (width, height) in enumerate([(150, 80), (90, 210), (401, 233), (640, 70)]):
        image = np.full((height, width, 3), 20 if index == 1 else 250, np.uint8)
        for _ in range(12):
            centre = rng.integers([25, 25], [width - 25, height - 25]).tolist()
            cv2.circle(image, centre, int(rng.integers(3, 20)), rng.integers(0, 256, 3).tolist(), -1)
        cv2.imwrite(str(folder / f"{index}.{'png' if index % 2 else 'jpg'}"), image)
    return sorted(folder.iterdir())


def differences(ours: Any, theirs: Any, place: str, tolerance: float) -> Iterator[str]:
    """Each field that PaddleX gives must be there. Numbers may differ by `tolerance`, or that share of them."""
    if isinstance(theirs, dict):
        for key in theirs.keys() - {"input_path", "page_index"}:
            yield from differences(ours.get(key), theirs[key], f"{place}.{key}", tolerance)
    elif isinstance(theirs, list) and isinstance(ours, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{place}[{index}]", tolerance)
    elif ours != theirs:
        are_numbers = isinstance(ours, int | float) and isinstance(theirs, int | float)
        if not are_numbers or abs(ours - theirs) > tolerance * max(1, abs(theirs)):
            yield f"{place}: {ours!r:.200}, not {theirs!r:.200}"


def paddlex_answers(model: Path, images: list[Path]) -> list[Fields]:
    name = yaml.safe_load((model / "inference.yml").read_text("utf-8"))["Global"]["model_name"]
    predictor = create_model(name, str(model), device="cpu", engine_config={"run_mode": "paddle"})
    answers = [next(iter(predictor.predict(str(image)))).json["res"] for image in images]
    # PaddleX 3.7 leaves the batch's axis on this field alone. Its documents show a flat list.
    return [x | {"class_ids": np.ravel(x["class_ids"]).tolist()} if "class_ids" in x else x for x in answers]


def paddle_outputs(model: Path, feed: Fields) -> list[np.ndarray]:
    weights = next(model.glob("*.pdiparams"))
    graph = next(path for path in model.glob(f"{weights.stem}.*") if path.suffix in (".json", ".pdmodel"))
    config = paddle.inference.Config(str(graph), str(weights))
    config.disable_mkldnn()
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(feed[name], np.float32)[None])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def paddleseg_answer(model: Path, image: Path) -> Fields:
    """PaddleSeg resizes floats to a width and a height."""
    pixels = cv2.imread(str(image))[..., ::-1].astype(np.float32)
    scaled = (cv2.resize(pixels, (128, 64)) / 255 - 0.5) / 0.5
    (classes,) = paddle_outputs(model, {"image": scaled.transpose(2, 0, 1)})
    return {"pred": [cv2.resize(classes[0], pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST).tolist()]}


def trained_detector_answer(model: Path, image: Path) -> Fields:
    """For the usual file of PaddleDetection: a cubic resize, and ImageNet's statistics."""
    config = yaml.safe_load((model / "infer_cfg.yml").read_text("utf-8"))
    size, labels = config["Preprocess"][0]["target_size"], config["label_list"]
    pixels = cv2.imread(str(image))[..., ::-1]
    scaled = cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_CUBIC) / 255
    normalized = ((scaled - IMAGENET["mean"]) / IMAGENET["std"]).transpose(2, 0, 1)
    feed = {"image": normalized, "im_shape": size, "scale_factor": np.divide(size, pixels.shape[:2])}
    rows = paddle_outputs(model, feed)[0]
    corners = np.clip(rows[:, 2:], 0, pixels.shape[1::-1] * 2).tolist()
    found = [
        {"label": labels[int(row[0])], "score": float(row[1]), "coordinate": box}
        for row, box in zip(rows, corners, strict=True)
    ]
    return {"boxes": [box for box in found if box["score"] > 0.05]}


class Judge:
    def __init__(self, umiak: Path, flags: list[str]) -> None:
        self.umiak, self.flags, self.failures = umiak, flags, 0

    def compare(self, title: str, words: list[Any], theirs: list[Fields], tolerance: float = 1e-3) -> None:
        command = [self.umiak, *words, "--json", *self.flags]
        lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
        found = list(differences([json.loads(line) for line in lines], theirs, "", tolerance))
        print(
            f"{'FAIL' if found else 'ok  '} {title}: {len(json.dumps(theirs))} bytes of answers", flush=True
        )
        for difference in found[:5]:
            print(f"     {difference}")
        self.failures += bool(found)

    def predict(
        self, title: str, model: Path, images: list[Path], answer: Callable[[Path, Path], Fields]
    ) -> None:
        self.compare(title, ["predict", model, *images], [answer(model, image) for image in images])


def compare_ocr(judge: Judge, scratch: Path, detector: Path, recognizer: Path, pages: Path) -> None:
    from paddleocr import PaddleOCR

    page = cv2.imread(str(sorted(pages.glob("*.jpg"))[0]))[:260, :480]
    # The classifier below gives 90 degrees for every page.
    cv2.imwrite(str(turned := scratch / "turned.png"), np.rot90(page, -1))
    cv2.imwrite(str(line := scratch / "line.png"), page[40:90])
    judge.compare("text detection", ["predict", detector, turned], paddlex_answers(detector, [turned]))
    judge.compare("text recognition", ["predict", recognizer, line], paddlex_answers(recognizer, [line]))

    sure = Classifier(4)
    sure.mix.bias.set_value(np.float32([0, 5, 0, 0]))
    sizing = {"ResizeImage": {"size": [160, 80]}}
    angles = classifier_steps(["0", "90", "180", "270"], sizing)
    page_model = export(scratch / "pages", sure, "PP-LCNet_x1_0_doc_ori", angles)
    angles = classifier_steps(["0_degree", "180_degree"], sizing)
    line_model = export(scratch / "lines", Classifier(2), "PP-LCNet_x1_0_textline_ori", angles)
    unwarper = export(scratch / "unwarper", Unwarper(), "UVDoc", {})
    models = {
        "text_detection": detector,
        "text_recognition": recognizer,
        "doc_orientation_classify": page_model,
        "doc_unwarping": unwarper,
        "textline_orientation": line_model,
    }
    names = {
        f"{role}_model_name": yaml.safe_load((model / "inference.yml").read_text("utf-8"))["Global"][
            "model_name"
        ]
        for role, model in models.items()
    }
    folders = {f"{role}_model_dir": str(model) for role, model in models.items()}
    # In a larger batch, PaddleX 3.7 gives every line the orientation of the batch's first.
    reader = PaddleOCR(**names, **folders, textline_orientation_batch_size=1, enable_mkldnn=False)
    words = ["ocr", turned, "--det", detector, "--rec", recognizer, "--page-orientation", page_model]
    theirs = reader.predict(str(turned))[0].json["res"]
    # Scores move with the padding, and what is read of a line that was turned wrongly moves with them.
    del theirs["rec_scores"], theirs["rec_texts"]
    judge.compare(
        "OCR with all five models", [*words, "--unwarp", unwarper, "--line-orientation", line_model], [theirs]
    )
    only_pages = {
        "use_doc_orientation_classify": True,
        "use_doc_unwarping": False,
        "use_textline_orientation": False,
    }
    theirs = reader.predict(str(turned), return_word_box=True, **only_pages)[0].json["res"]
    judge.compare("OCR with word boxes", [*words, "--word-boxes"], [theirs], tolerance=0.03)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("umiak", type=Path)
    parser.add_argument("--ocr", nargs=3, type=Path, metavar=("DETECTOR", "RECOGNISER", "PAGES"))
    parser.add_argument(
        "--model", nargs=2, type=Path, action="append", default=[], metavar=("FOLDER", "IMAGES")
    )
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    judge = Judge(options.umiak, ["--backend", options.backend, "--precision", "fp32"])
    paddle.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        images = draw_images(scratch / "images")
        for name, network, config, channels in seeded_models():
            model = export(scratch / name, network, name, config, channels)
            judge.compare(name, ["predict", model, *images], paddlex_answers(model, images))
        model = Path(shutil.copytree(scratch / "PP-LiteSeg-T", scratch / "PaddleSeg"))
        config = yaml.safe_load((model / "inference.yml").read_text("utf-8"))
        (model / "inference.yml").unlink()
        (model / "deploy.yaml").write_text(yaml.safe_dump({"Deploy": config["Deploy"]}))
        judge.predict("PaddleSeg", model, images, paddleseg_answer)
        for model, photos in options.model:
            answers = [trained_detector_answer(model, photo) for photo in sorted(photos.glob("*.jpg"))]
            judge.compare(
                model.name, ["predict", model, photos, "--threshold", "0.05"], answers, tolerance=0.01
            )
        if options.ocr:
            compare_ocr(judge, scratch, *options.ocr)
    return int(judge.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
