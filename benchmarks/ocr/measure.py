"""Times `umiak ocr` from JPEG files to JSON, and checks what it reads against the pages' known text.

    python measure.py DETECTOR RECOGNISER [--backend cpu --pages 20 --paddleocr PYTHON]

It needs Pillow and the DejaVu fonts. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
Page = dict[str, Any]
PEER_ENGINES = ("onnxruntime", "mkldnn", "paddle")


@dataclass
class Run:
    pages: list[Page]
    seconds: float
    """From starting the program until it has ended."""
    first_page_seconds: float
    peak_memory: int
    timings: dict[str, Any]


def timed(command: list[Any], environment: dict[str, str]) -> Run:
    """The command prints a line of JSON for each page, and one with its timings last on standard error."""
    with tempfile.TemporaryFile() as messages:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=messages, env=os.environ | environment
        )
        assert process.stdout
        first = process.stdout.readline()
        first_page_seconds = time.perf_counter() - start
        output = first + process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        messages.seek(0)
        said = messages.read().decode().splitlines()
    if status:
        raise RuntimeError(" ".join(said)[-300:])
    pages = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    return Run(pages, seconds, first_page_seconds, usage.ru_maxrss * 1024, json.loads(said[-1]))


def squeezed(texts: list[str]) -> list[str]:
    """The Chinese models often leave out spaces, so they do not count."""
    return [text.replace(" ", "") for text in texts]


def accuracy(pages: list[Page]) -> float:
    """The share of the known lines that were read without a mistake."""
    right = total = 0
    for page in pages:
        known = Counter(squeezed(Path(page["input_path"]).with_suffix(".txt").read_text().splitlines()))
        right, total = right + (known & Counter(squeezed(page["rec_texts"]))).total(), total + known.total()
    return 100 * right / total


def agreement(ours: list[Page], theirs: list[Page]) -> float:
    """The share of lines with the same text, and corners within two pixels."""

    def lines(page: Page) -> list[tuple[str, list[int]]]:
        return list(
            zip(squeezed(page["rec_texts"]), [sum(poly, []) for poly in page["rec_polys"]], strict=True)
        )

    def is_near(first: list[int], second: list[int]) -> bool:
        return all(abs(a - b) <= 2 for a, b in zip(first, second, strict=True))

    same = total = 0
    for own, other in zip(map(lines, ours), map(lines, theirs), strict=False):
        same += sum(
            any(text == line[0] and is_near(corners, line[1]) for line in other) for text, corners in own
        )
        total += max(len(own), len(other))
    return 100 * same / total


class Benchmark:
    def __init__(self, options: argparse.Namespace, files: list[Path], cache: str) -> None:
        self.options, self.files, self.cache, self.misses = options, files, cache, 0

    def umiak(self, files: list[Path], *flags: str) -> Run:
        options = self.options
        models = ["--det", options.detector, "--rec", options.recognizer, "--backend", options.backend]
        return timed(
            [options.umiak, "ocr", *files, *models, "--json", "--timings", *flags],
            {"UMIAK_CACHE": self.cache},
        )

    def report(self, title: str, value: float, least: float | None = None, most: float | None = None) -> None:
        is_missed = (least is not None and value < least) or (most is not None and value > most)
        target = f"at least {least}" if least is not None else f"at most {most}" if most is not None else ""
        print(f"{title:58} {value:9.2f}  {target}{'  MISSED' * is_missed}", flush=True)
        self.misses += is_missed

    def run(self) -> None:
        on_gpu = self.options.backend == "cuda"

        def gpu_target(value: float) -> float | None:
            return value if on_gpu else None

        cold = self.umiak(self.files[:1]).first_page_seconds
        self.report("Seconds to the first page, empty cache", cold, most=gpu_target(5))
        if on_gpu:
            self.report(
                "Pages a second, while the other kernels are compiled", self.rate(self.umiak(self.files))
            )
        warm = statistics.median(self.umiak(self.files[:1]).first_page_seconds for _ in range(3))
        self.report("Seconds to the first page, warm cache", warm, most=gpu_target(0.7))

        many = self.umiak(self.files)
        self.report(
            f"Pages a second, over {len(many.pages)}, start and exit included",
            self.rate(many),
            gpu_target(600),
        )
        self.report("Peak host memory, MiB", many.peak_memory / 2**20)
        self.report("Lines on a page", statistics.mean(len(page["rec_texts"]) for page in many.pages))
        self.report("Known lines read without a mistake, %", accuracy(many.pages))

        some = self.files[: 300 if on_gpu else 5]
        single = self.umiak(some, "--jobs", "1")
        self.report("One page at a time, median ms", single.timings["median_ms"]["page"], most=gpu_target(8))
        identical = statistics.mean(a == b for a, b in zip(single.pages, many.pages, strict=False))
        self.report("Pages with the same JSON alone and among others, %", 100 * identical, least=100)
        if on_gpu:
            exact = self.umiak(some, "--precision", "fp32").pages
            self.report("Lines that FP16 reads as FP32 does, %", agreement(single.pages, exact), least=99)
            self.report(f"Known lines of {len(some)} pages in FP32, %", accuracy(exact))
            self.report(f"Known lines of {len(some)} pages in FP16, %", accuracy(single.pages))
        if self.options.paddleocr:
            self.race(many)

        print(f"\n{'Median ms in each stage':26} {'alone':>8} {'among others':>14}")
        for stage in ("decoding", "resizing", "detection", "boxes", "cropping", "recognition", "page"):
            alone, among = (run.timings["median_ms"][stage] for run in (single, many))
            print(f"{stage:26} {alone:8.2f} {among:14.2f}")

    @staticmethod
    def rate(run: Run) -> float:
        return len(run.pages) / run.seconds

    def race(self, ours: Run) -> None:
        """PaddleOCR's start and first page are not counted, although Umiak's are."""
        options, best = self.options, 0.0
        for engine in options.engines:
            words = [options.paddleocr, HERE / "paddleocr_peer.py", engine, options.umiak]
            try:
                theirs = timed([*words, options.detector, options.recognizer, *self.files], {})
            except RuntimeError as failure:
                print(f"PaddleOCR with {engine} fails: {failure}")
                continue
            rate = len(theirs.pages) / theirs.timings["seconds"]
            best = max(best, rate)
            self.report(f"PaddleOCR with {engine}, pages a second", rate)
            self.report("  its known lines, %", accuracy(theirs.pages))
            self.report("  lines that Umiak reads alike, %", agreement(ours.pages, theirs.pages), least=99)
        self.report("Umiak over PaddleOCR's fastest engine", self.rate(ours) / best if best else 0, least=1.6)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("detector", type=Path, help="a folder with an inference.yml")
    parser.add_argument("recognizer", type=Path)
    parser.add_argument("--umiak", type=Path, default=HERE / "../../target/release/umiak")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--pages", type=int, default=2000)
    parser.add_argument(
        "--folder", type=Path, default=HERE / "../../target/ocr-pages", help="keeps the pages"
    )
    parser.add_argument("--paddleocr", metavar="PYTHON", help="has paddleocr 3.7, Paddle and onnxruntime")
    parser.add_argument("--engines", nargs="+", choices=PEER_ENGINES, default=PEER_ENGINES)
    options = parser.parse_args()
    subprocess.run([sys.executable, HERE / "pages.py", options.folder, str(options.pages)], check=True)
    files = [options.folder / f"page_{index:04}.jpg" for index in range(options.pages)]
    with tempfile.TemporaryDirectory() as cache:
        benchmark = Benchmark(options, files, cache)
        benchmark.run()
    return int(benchmark.misses > 0)


if __name__ == "__main__":
    sys.exit(main())
