"""PaddleOCR on the same pages, for measure.py.

    python paddleocr_peer.py onnxruntime|mkldnn|paddle UMIAK DETECTOR RECOGNISER IMAGE...

ONNX Runtime gets the folder's `inference.onnx`, or else Umiak's own conversion, which runs faster than Paddle2ONNX's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ |= {"PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True", "HF_HUB_OFFLINE": "1"}

from paddleocr import PaddleOCR


def main(engine: str, umiak: str, detector: str, recognizer: str, *images: str) -> None:
    threads = len(os.sched_getaffinity(0))
    options: dict[str, Any] = {"enable_mkldnn": engine == "mkldnn", "cpu_threads": threads}
    with tempfile.TemporaryDirectory() as scratch:
        for role, model in [("detection", detector), ("recognition", recognizer)]:
            folder = shutil.copytree(model, Path(scratch, role))
            options |= {f"text_{role}_model_name": Path(model).name, f"text_{role}_model_dir": str(folder)}
            if engine == "onnxruntime" and not (folder / "inference.onnx").exists():
                subprocess.run([umiak, "convert", "-q", model, "-o", folder / "inference.onnx"], check=True)
        if engine == "onnxruntime":
            options |= {"engine": engine, "engine_config": {"intra_op_num_threads": threads}}
        unused = {
            "use_doc_orientation_classify": False,
            "use_doc_unwarping": False,
            "use_textline_orientation": False,
        }
        reader = PaddleOCR(**options, **unused)
        reader.predict(images[0])
        start = time.perf_counter()
        for page in reader.predict_iter(list(images)):
            print(json.dumps(page.json["res"]), flush=True)
        print(json.dumps({"seconds": time.perf_counter() - start}), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
