"""The server under 32 clients, beside `umiak ocr` on the same pages, and beside `paddlex --serve`.

    benchmarks/serve/throughput.py PAGES --det DIR --rec DIR [--paddlex PROGRAM] [FLAG...]

Further flags go to both of Umiak's commands. Every figure leaves out the first fifth of its pages, which warm up.
Exits with 1 if the server has under 90% of the command's throughput, a p99 over three times its median, or a
reply that differs from the one that a lone client gets.
"""

import argparse
import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from harness import connect, ocr_request, post, serving

LEAST_SHARE, MOST_TAIL = 0.9, 3


class Load(NamedTuple):
    pages_per_second: float
    median: float
    p99: float
    answers: set[tuple[int, bytes]]
    """Each page's number, with the digest of each answer that it got."""

    def __str__(self) -> str:
        return f"{self.pages_per_second:8.2f} pages/s, median {1e3 * self.median:.1f} ms, p99 {1e3 * self.p99:.1f} ms"


def steady_rate(finishes: list[float]) -> float:
    steady = sorted(finishes)[len(finishes) // 5 :]
    return (len(steady) - 1) / (steady[-1] - steady[0])


def command_rate(command: list[str], pages: list[Path], count: int) -> float:
    files = [str(pages[index % len(pages)]) for index in range(count)]
    with subprocess.Popen([*command, "--json", *files], stdout=subprocess.PIPE) as program:
        finishes = [time.perf_counter() for _ in program.stdout or ()]
    if program.returncode or len(finishes) != count:
        raise SystemExit("umiak ocr failed")
    return steady_rate(finishes)


def load(port: int, bodies: list[bytes], clients: int, count: int) -> Load:
    """Each client sends its next request as soon as it has a reply."""
    numbers = iter(range(count))

    def client(_: int) -> list[tuple[float, float, int, bytes]]:
        records = []
        with closing(connect(port)) as connection:
            for number in numbers:
                start = time.perf_counter()
                reply, text = post(connection, bodies[number % len(bodies)])
                finish = time.perf_counter()
                if reply.status != 200:
                    raise SystemExit(f"status {reply.status}: {text[:200]!r}")
                digest = hashlib.sha256(text[text.index(b'"result"') :]).digest()
                records.append((finish, finish - start, number % len(bodies), digest))
        return records

    with ThreadPoolExecutor(clients) as pool:
        records = sorted(record for own in pool.map(client, range(clients)) for record in own)
    latencies = sorted(record[1] for record in records[count // 5 :])
    rate, p99 = steady_rate([record[0] for record in records]), latencies[len(latencies) * 99 // 100]
    return Load(rate, statistics.median(latencies), p99, {record[2:] for record in records})


def paddlex_pipeline(detector: Path, recogniser: Path) -> str:
    """The same two models and settings. Paddle 3.3's oneDNN fails on PP-OCRv4's files, so it is off."""
    finding = {"limit_side_len": 64, "limit_type": "min", "max_side_limit": 4000, "unclip_ratio": 1.5}
    modules = {
        "TextDetection": {"model_name": detector.name, "model_dir": str(detector), **finding},
        "TextRecognition": {"model_name": recogniser.name, "model_dir": str(recogniser), "batch_size": 6},
    }
    stages = {"use_doc_preprocessor": False, "use_textline_orientation": False}
    return json.dumps({"pipeline_name": "OCR", "text_type": "general", **stages, "SubModules": modules})


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pages", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--det", type=Path, required=True)
    parser.add_argument("--rec", type=Path, required=True)
    parser.add_argument("--umiak", default="target/release/umiak")
    parser.add_argument(
        "--paddlex", help="that program, with its serving plugin; the folders need PaddleX's names"
    )
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--count", type=int, default=2000, help="pages for each figure; default: %(default)s")
    options, flags = parser.parse_known_args()
    pages = sorted(path for path in options.pages.iterdir() if path.suffix in (".jpg", ".png"))
    bodies = [ocr_request(page.read_bytes()) for page in pages]
    flags += ["--quiet", "--det", str(options.det), "--rec", str(options.rec)]

    with serving([options.umiak, "serve", *flags]) as (_, port):
        alone = load(port, bodies, 1, max(len(bodies), 5))
        crowded = load(port, bodies, options.clients, options.count)
    rate = command_rate([options.umiak, "ocr", *flags], pages, options.count)
    share, tail = crowded.pages_per_second / rate, crowded.p99 / crowded.median
    are_equal = crowded.answers <= alone.answers
    print(f"umiak ocr               {rate:8.2f} pages/s")
    print(f"umiak serve,  1 client  {alone}")
    print(f"umiak serve, {options.clients:2} clients {crowded}")
    print(
        f"{share:.0%} of the command's throughput; p99 is {tail:.2f} medians; replies are equal: {are_equal}"
    )

    if options.paddlex:
        with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
            pipeline = Path(folder, "OCR.yaml")
            pipeline.write_text(paddlex_pipeline(options.det.resolve(), options.rec.resolve()))
            command = [options.paddlex, "--serve", "--pipeline", str(pipeline), "--device", "cpu"]
            without_onednn = [
                "env",
                "PADDLE_PDX_ENABLE_MKLDNN_BYDEFAULT=0",
                "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK=1",
            ]
            with serving([*without_onednn, *command], log) as (_, port):
                print(
                    f"paddlex,     {options.clients:2} clients {load(port, bodies, options.clients, options.count)}"
                )
    return int(share < LEAST_SHARE or tail > MOST_TAIL or not are_equal)


if __name__ == "__main__":
    sys.exit(main())
