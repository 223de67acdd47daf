"""What a Python call with PyTorch's GPU tensors costs over the device latency, both measured in this run.

benchmarks/gpu/call_overhead.py MODEL x=1x3x48x320 [--precision fp16] [--target 40]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

import umiak


def median_microseconds(call: Callable[[], object], seconds: float) -> float:
    """The first fifth of the time only warms up."""
    times: list[int] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < 100:
        started = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - started)
    return statistics.median(times[len(times) // 5 :]) / 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("shapes", nargs="+", metavar="NAME=SHAPE", help="one for each input")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp16")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--target", type=float, default=40.0, help="the most microseconds for a plain call")
    arguments = parser.parse_args()
    pairs = (text.rsplit("=", 1) for text in arguments.shapes)
    shapes = {name: [int(extent) for extent in shape.split("x")] for name, shape in pairs}

    # Without tuning, as the session below has it, so that both run the same kernels.
    command = [
        sys.executable,
        "-m",
        "umiak",
        "bench",
        arguments.model,
        "--backend=cuda",
        "--no-tune",
        "--json",
    ]
    command += [f"--precision={arguments.precision}", f"--seconds={arguments.seconds}"]
    command += [f"--input-shape={text}" for text in arguments.shapes]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    device = report["device_latency"]["median_ms"] * 1e3

    session = umiak.load(arguments.model).session("cuda", precision=arguments.precision, input_shapes=shapes)
    feed = {
        x["name"]: torch.rand(shapes[x["name"]], device="cuda").to(getattr(torch, x["dtype"]))
        for x in session.inputs
    }
    out = [torch.from_dlpack(result).clone() for result in session.run(feed)]
    calls: dict[str, Callable[[], object]] = {
        "run(feed)": lambda: session.run(feed),
        "run(feed, out=out)": lambda: session.run(feed, out=out),
        "run(feed), then torch.from_dlpack": lambda: [torch.from_dlpack(x) for x in session.run(feed)],
    }
    extras = {name: median_microseconds(call, arguments.seconds) - device for name, call in calls.items()}

    print(f"{report['device']}\n{'device latency':36}{device:8.1f} us")
    for name, extra in extras.items():
        print(f"{name:36}{extra:+8.1f} us")
    is_met = extras["run(feed)"] <= arguments.target
    print(f"the target of {arguments.target:g} us is {'met' if is_met else 'missed'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
