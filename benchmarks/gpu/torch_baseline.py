"""GPU baseline: PyTorch's FP16 latency on the benchmark architectures.

Times eager PyTorch (batch norm folded, channels-last) under CUDA-graph replay, with inputs
already on the device. `--compile` also times torch.compile (max-autotune, frozen weights),
which takes about six minutes per configuration to compile.

    python3 torch_baseline.py [--compile] [resnet50:1 bert_base:32 ...]
"""

import argparse
import copy
import json
import statistics
from collections.abc import Callable

import torch

DEFAULT = "resnet50:1 resnet50:64 mobilenet_v2:1 mobilenet_v2:64 bert_base:1 bert_base:32".split()


def build(name: str, batch: int) -> tuple[torch.nn.Module, torch.Tensor]:
    if name == "bert_base":
        from transformers import BertConfig, BertModel

        bert = BertModel(BertConfig()).eval().half().cuda()
        return bert, torch.randint(0, 30000, (batch, 128), device="cuda")

    import torchvision
    from torch.fx.experimental.optimization import fuse

    net = getattr(torchvision.models, name)().cuda().train()
    with torch.no_grad():
        for _ in range(20):  # settles batch-norm statistics, so activations keep a realistic range
            net(torch.randn(8, 3, 224, 224, device="cuda"))
    net = fuse(net.eval()).half().to(memory_format=torch.channels_last)
    image = torch.randn(batch, 3, 224, 224, device="cuda", dtype=torch.half)
    return net, image.contiguous(memory_format=torch.channels_last)


def capture(step: Callable[[], object]) -> torch.cuda.CUDAGraph:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    stream.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph


def median_ms(step: Callable[[], object]) -> float:
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        return replay_ms(capture(step))


def replay_ms(graph: torch.cuda.CUDAGraph, runs: int = 200) -> float:
    warm_up = runs // 10
    times: list[float] = []
    for _ in range(warm_up + runs):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return round(statistics.median(times[warm_up:]), 4)


def measure(name: str, batch: int, with_compile: bool) -> dict[str, float]:
    net, x = build(name, batch)
    row = {"eager_ms": median_ms(lambda: net(x))}
    if with_compile:
        torch.compiler.reset()
        options = {"max_autotune": True, "freezing": True}
        compiled = torch.compile(copy.deepcopy(net), dynamic=False, options=options)
        row["compiled_ms"] = median_ms(lambda: compiled(x))
    return row


def default_resnet_ms(batch: int) -> float:
    """ResNet-50 in PyTorch's default precision, which lets convolutions round their operands to TF32."""
    import torchvision

    net, x = torchvision.models.resnet50().eval().cuda(), torch.randn(batch, 3, 224, 224, device="cuda")
    return median_ms(lambda: net(x))


def ceilings() -> tuple[float, float]:
    """This GPU's bytes moved, and FP16 multiply-adds, in a millisecond."""
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    a, b = torch.randn(2, 4096, 4096, device="cuda", dtype=torch.half)
    return 2 * source.nbytes / median_ms(lambda: torch.neg(source, out=target)), 4096**3 / median_ms(
        lambda: a @ b
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=DEFAULT, metavar="MODEL:BATCH")
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    for config in arguments.configs:
        model, batch_size = config.split(":")
        times = measure(model, int(batch_size), arguments.compile)
        print(json.dumps({"config": config, "gpu": torch.cuda.get_device_name(), **times}), flush=True)
