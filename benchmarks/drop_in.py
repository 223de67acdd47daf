"""PaddleOCR 2.10 with PP-OCRv4 mobile on the CPU: on umiak-paddle, and on Paddle with oneDNN, in turns.

benchmarks/drop_in.py MODELS IMAGE... --python OURS --python PADDLE [--threads N]

MODELS holds ch_PP-OCRv4_det_infer and ch_PP-OCRv4_rec_infer. Each Python has paddleocr 2.10.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from typing import Any


def measure(models: str, images: list[str], threads: int) -> None:
    """The second pass is timed, so that neither side pays for a size that it has not seen."""
    from paddle import inference
    from paddleocr import PaddleOCR

    def without_attention_pass(config: Any, create: Any = inference.create_predictor) -> Any:
        """On some processors, Paddle 2.6 dies in that pass with an illegal instruction."""
        config.delete_pass("self_attention_fuse_pass")
        return create(config)

    inference.create_predictor = without_attention_pass

    folders = {f"{kind}_model_dir": f"{models}/ch_PP-OCRv4_{kind}_infer" for kind in ("det", "rec")}
    # It looks for a classifier's files even when it uses none.
    folders["cls_model_dir"] = folders["det_model_dir"]
    ocr = PaddleOCR(use_gpu=False, enable_mkldnn=True, cpu_threads=threads, show_log=False, **folders)
    for _ in range(2):
        started, cpu_started = time.perf_counter(), time.process_time()
        lines = sum(len(ocr.ocr(image, cls=False)[0] or []) for image in images)
    paddle = "umiak-paddle" if "umiak" in sys.modules else f"Paddle {sys.modules['paddle'].__version__}"
    report = {
        "paddle": paddle,
        "lines": lines,
        "seconds a page": round((time.perf_counter() - started) / len(images), 2),
        "CPU seconds a page": round((time.process_time() - cpu_started) / len(images), 2),
        "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }
    print(json.dumps(report))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models")
    parser.add_argument("images", nargs="+")
    parser.add_argument("--python", action="append", default=[], help="without any, this one is measured")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if not arguments.python:
        measure(arguments.models, arguments.images, arguments.threads)
    for python in arguments.python:
        words = [arguments.models, *arguments.images, f"--threads={arguments.threads}"]
        subprocess.run([python, __file__, *words], check=True)


if __name__ == "__main__":
    main()
