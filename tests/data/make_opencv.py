"""Writes opencv.json: what OpenCV, Pillow and Clipper give on seeded inputs, for the tests of `crates/pipelines`.

It needs opencv-contrib-python 4.10, Pillow and pyclipper.
"""

import json
import zlib
from pathlib import Path

import cv2
import numpy as np
import pyclipper
from PIL import Image

rng = np.random.default_rng(0)


def noise(width: int, height: int) -> np.ndarray:
    """The tests make the same pixels."""
    index = np.arange(height * width * 3, dtype=np.uint64)
    return ((index * index * 2654435761 % 2**32) >> 13).astype(np.uint8).reshape(height, width, 3)


def checksum(pixels: object) -> int:
    return zlib.crc32(np.ascontiguousarray(pixels).tobytes())


def sizes(count: int, most: int) -> list[list[list[int]]]:
    return rng.integers(1, most, (count, 2, 2)).tolist()


def least_rectangle(points: np.ndarray) -> np.ndarray:
    corners = sorted(cv2.boxPoints(cv2.minAreaRect(points)), key=lambda corner: corner[0])
    left, right = (sorted(pair, key=lambda corner: corner[1]) for pair in (corners[:2], corners[2:]))
    return np.array([left[0], right[0], right[1], left[1]])


def tilted_box() -> np.ndarray:
    centre, size, angle = rng.uniform(30, 70, 2), rng.uniform([10, 5], [90, 25]), rng.uniform(-25, 25)
    return cv2.boxPoints((centre, size, angle * rng.integers(2))).round().astype(np.int32)


def box_case() -> dict[str, object]:
    points = tilted_box()
    corners = least_rectangle(points)
    offset = pyclipper.PyclipperOffset()
    offset.AddPath(corners, pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    grown = np.array(
        offset.Execute(cv2.contourArea(corners) * 1.5 / cv2.arcLength(corners, True))[0], np.int32
    )
    width, height = rng.integers(4, 60, 2).tolist()
    target = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    transform = cv2.getPerspectiveTransform(corners, target)
    warped = cv2.warpPerspective(
        noise(100, 90), transform, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.fillPoly(np.zeros((70, 90), np.uint8), points[None], 1)
    return {
        "points": points.tolist(),
        "rectangle": corners.tolist(),
        "grown": least_rectangle(grown).tolist(),
        "size": [width, height],
        "warped": checksum(warped),
        "covered": checksum(covered),
    }


def border_case(threshold: int, dilates: bool) -> list[object]:
    mask = (noise(31, 23)[..., 0] > threshold).astype(np.uint8)
    mask = cv2.dilate(mask, np.ones((2, 2))) if dilates else mask
    borders, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [threshold, dilates, len(borders), checksum(np.concatenate(borders))]


def pillow_case(source: list[int], target: list[int]) -> list[object]:
    image = Image.fromarray(noise(*source))
    filters = (Image.BILINEAR, Image.BICUBIC, Image.BOX, Image.LANCZOS)
    resized = [checksum(image.resize(target, kind)) for kind in filters]
    image.thumbnail(target)
    return [source, target, resized, checksum(image)]


def filter_case(source: list[int], target: list[int], kind: int) -> list[object]:
    resized = cv2.resize(noise(*source).astype(np.float32), target, interpolation=kind)
    return [source, target, kind, resized.ravel()[::7].astype(float).round(2).tolist()]


bilinear = [*sizes(30, 150), [[64, 40], [32, 20]], [[1, 1], [9, 5]], [[200, 27], [356, 48]]]
cases = {
    "bilinear": [
        [source, target, checksum(cv2.resize(noise(*source), target))] for source, target in bilinear
    ],
    "filters": [
        filter_case(source, [7, 6], kind) for source in ([23, 19], [3, 4], [20, 4]) for kind in range(5)
    ],
    "pillow": [pillow_case(*pair) for pair in [*sizes(12, 90), [[300, 41], [24, 24]], [[50, 333], [30, 30]]]],
    "boxes": [box_case() for _ in range(40)],
    "borders": [border_case(threshold, dilates) for threshold in (40, 128, 200) for dilates in (False, True)],
}
Path(__file__).with_name("opencv.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
