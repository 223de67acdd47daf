"""Times Umiak's CUDA back end beside PyTorch, on this GPU, and checks its outputs.

    python3 benchmarks/gpu/run.py [--detector DIR --recognizer DIR] [--only PATTERN]

The three standard graphs are exported first if they are missing, which needs Paddle. PP-OCRv4 comes
from the folders that you name. The exit status is 1 if an output is wrong or a target is missed.
"""

import argparse
import fnmatch
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_baseline
import torch_graph
from cases import (
    CASES,
    FP16_ERROR,
    FP32_ERROR,
    ROOT,
    SIZE_RANGES,
    Case,
    add_model_options,
    bench,
    model_words,
    sample,
    umiak,
)

FP32_SPEED_UP = 1.3
INT8_ERROR = 5e-2  # against the quantized model on the CPU
INT8_SPEED_UP = 1.3
INT8_BATCHES = (64, 256)
MLPERF_IMAGES_PER_SECOND = 88_714  # MLPerf Inference 4.0, offline, on one H100
COLD_START_MS, WARM_START_MS = 5_000, 1_500
NEW_SIZE_MEDIAN_MS, NEW_SIZE_WORST_MS = 0.3, 3


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.results: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
        self.bytes_per_ms, self.products_per_ms = self.results["ceilings"] = torch_baseline.ceilings()

    def model(self, name: str) -> list[object]:
        return model_words(name, self.options)

    def input_file(self, model: str, shape: tuple[int, ...]) -> Path:
        np.save(self.scratch / "x.npy", sample(model, shape))
        return self.scratch / "x.npy"

    def bench(
        self, model: list[object], x: Path, *flags: object, precision: str = "fp16", cache: Path | None = None
    ) -> Any:
        settings = ["--precision", precision, "--seconds", self.options.seconds]
        return bench(self.options.umiak, *model, "--input", x, *settings, *flags, cache=cache)

    def baseline(self, case: Case, x: Path) -> dict[str, float]:
        if case.model not in SIZE_RANGES:
            return torch_baseline.measure(case.model, case.shape[0], self.options.compile)
        shape = "x=" + "x".join(map(str, case.shape))
        umiak(
            self.options.umiak,
            "convert",
            *self.model(case.model),
            "--no-optimize",
            "--input-shape",
            shape,
            "-o",
            self.scratch / "model.onnx",
        )
        umiak(
            self.options.umiak,
            "run",
            *self.model(case.model),
            "--backend=cuda",
            "--input",
            x,
            "--output-dir",
            self.scratch,
        )
        network, image = torch_graph.Network(self.scratch / "model.onnx"), torch_graph.on_device(np.load(x))
        found, expected = network(image).float().cpu().numpy(), np.load(self.scratch / "output_0.npy")
        error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        return {"eager_ms": torch_baseline.median_ms(lambda: network(image)), "eager_error": error}

    def floors(self, report: Any, speed_up: int = 1) -> str:
        arithmetic = (
            sum(step["multiply_adds"] for step in report["profile"]) / self.products_per_ms / speed_up
        )
        traffic = sum(step["bytes"] for step in report["profile"]) / self.bytes_per_ms
        return f"floors {arithmetic:.3f} (arithmetic) and {traffic:.3f} (memory)"

    def speed(self, case: Case) -> tuple[bool, str]:
        x = self.input_file(case.model, case.shape)
        report = self.bench(self.model(case.model), x, "--check", "--profile")
        report.update(self.baseline(case, x))
        self.results[case.name] = report
        ours, error = report["device_latency"]["median_ms"], max(report["errors"])
        ratio = report["eager_ms"] / ours
        compiled = f", torch.compile {report['compiled_ms']:.3f}" if "compiled_ms" in report else ""
        return ratio >= case.target and error <= FP16_ERROR, (
            f"{case.name}: {ours:.3f} ms, eager {report['eager_ms']:.3f}{compiled}: {ratio:.2f}x "
            f"(target {case.target}x); error {error:.1e}; {self.floors(report)}"
        )

    def fp32(self, batch: int) -> tuple[bool, str]:
        x = self.input_file("resnet50", (batch, 3, 224, 224))
        report = self.results[f"fp32:{batch}"] = self.bench(
            self.model("resnet50"), x, "--check", precision="fp32"
        )
        ours, error = report["device_latency"]["median_ms"], max(report["errors"])
        eager = torch_baseline.default_resnet_ms(batch)
        return eager / ours >= FP32_SPEED_UP and error <= FP32_ERROR, (
            f"fp32:{batch}: {ours:.3f} ms, eager {eager:.3f}: {eager / ours:.2f}x (target {FP32_SPEED_UP}x); "
            f"error {error:.1e}"
        )

    def int8(self) -> Iterator[tuple[bool, str]]:
        for batch in INT8_BATCHES:
            x, is_target = self.input_file("resnet50", (batch, 3, 224, 224)), batch == INT8_BATCHES[0]
            report = self.results[f"int8:{batch}"] = self.bench(
                self.model("resnet50"), x, "--int8", "--profile", *["--check"] * is_target
            )
            ours = report["device_latency"]["median_ms"]
            line = f"int8:{batch}: {ours:.3f} ms, {report['items_per_second']:.0f} images/s; {self.floors(report, 2)}"
            if not is_target:
                yield (
                    report["items_per_second"] > MLPERF_IMAGES_PER_SECOND,
                    f"{line} (target {MLPERF_IMAGES_PER_SECOND})",
                )
                continue
            ratio = self.bench(self.model("resnet50"), x)["device_latency"]["median_ms"] / ours
            error = max(report["errors"])
            yield (
                ratio >= INT8_SPEED_UP and error <= INT8_ERROR,
                f"{line}; {ratio:.2f}x our FP16 (target {INT8_SPEED_UP}x); error {error:.1e}",
            )

    def start_up(self, case: Case) -> tuple[bool, str]:
        model, x, cache = (
            self.model(case.model),
            self.input_file(case.model, case.shape),
            self.scratch / case.model,
        )
        cold = self.bench(model, x, "--no-tune", cache=cache)["first_result_ms"]
        # The first pass compiles the kernels that other sizes want.
        vary = ["--no-tune", f"--vary=x={SIZE_RANGES[case.model]}", "--sizes=1000"]
        _, report = (self.bench(model, x, *vary, cache=cache) for _ in range(2))
        self.results[f"start:{case.model}"] = report | {"cold_ms": cold}
        warm, sizes = report["first_result_ms"], report["sizes"]
        memory = {
            where: [bytes_used >> 20 for bytes_used in sizes[f"{where}_bytes"]]
            for where in ("host", "device")
        }
        is_bounded = all(
            course[-1] <= 1.25 * course[len(course) // 2] for course in memory.values() if course
        )
        median, worst = sizes["extra"]["median_ms"], sizes["most_extra_ms"]
        starts_soon = cold <= COLD_START_MS and warm <= WARM_START_MS
        return starts_soon and median <= NEW_SIZE_MEDIAN_MS and worst <= NEW_SIZE_WORST_MS and is_bounded, (
            f"start:{case.model}: first result in {cold:.0f} ms cold and {warm:.0f} warm; a new size costs "
            f"{median:.2f} ms (at most {worst:.2f}; {sizes['extra_over_replay']['median_ms']:.2f} over a replay); "
            f"MiB in use {memory}"
        )

    def run(self) -> Iterator[tuple[bool, str]]:
        def is_wanted(name: str) -> bool:
            return any(fnmatch.fnmatch(name, pattern) for pattern in self.options.only or ["*"])

        cases = [case for case in CASES if self.model(case.model)[0]]
        yield from (self.speed(case) for case in cases if is_wanted(case.name))
        yield from (self.fp32(batch) for batch in (1, 64) if is_wanted(f"fp32:{batch}"))
        if is_wanted("int8"):
            yield from self.int8()
        first_cases = (case for case in cases if case.model in SIZE_RANGES and case.shape[0] == 1)
        yield from (self.start_up(case) for case in first_cases if is_wanted(f"start:{case.model}"))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--umiak", default=ROOT / "target/release/umiak")
    add_model_options(parser)
    parser.add_argument(
        "--only", action="append", metavar="PATTERN", help="such as 'resnet50:*', int8 or 'start:*'"
    )
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which takes minutes")
    parser.add_argument("--seconds", default="0.5", help="for each of Umiak's latencies")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write all figures and profiles")
    options = parser.parse_args()
    if not (options.graphs / "bert_base.json").exists():
        subprocess.run(
            [sys.executable, Path(__file__).with_name("export_models.py"), options.graphs], check=True
        )

    misses = 0
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options, Path(scratch))
        rates = f"{benchmark.bytes_per_ms / 1e9:.2f} TB/s, {2 * benchmark.products_per_ms / 1e9:.0f} TFLOP/s"
        print(f"{benchmark.results['gpu']}: {rates}; PyTorch {torch.__version__}")
        for is_met, line in benchmark.run():
            print("met   " if is_met else "MISSED", line, flush=True)
            misses += not is_met
            if options.json:
                options.json.write_text(json.dumps(benchmark.results))
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
