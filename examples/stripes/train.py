"""Trains and saves the example model, which tells horizontal, vertical and diagonal stripes apart.

The saved files are in the repository; running this again needs Paddle 3.
"""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn

HERE = Path(__file__).parent
SIDE = 16
DIRECTIONS = np.array([[1, 0], [0, 1], [1, 1]])


def stripes(rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """One noisy image of random period and phase for each label."""
    distance = np.tensordot(DIRECTIONS[labels], np.indices((SIDE, SIDE)), 1)
    frequency, phase = rng.uniform(0.8, 2, (2, len(labels), 1, 1))
    images = np.sin(frequency * distance + 5 * phase) + rng.normal(0, 0.3, distance.shape)
    return np.asarray(images[:, None], dtype="float32")


def main() -> None:
    paddle.seed(0)
    rng = np.random.default_rng(0)
    features = [nn.Conv2D(1, 8, 3), nn.BatchNorm2D(8), nn.ReLU(), nn.Conv2D(8, 8, 3), nn.Hardswish()]
    net = nn.Sequential(*features, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 3))
    optimizer = paddle.optimizer.Adam(0.01, parameters=net.parameters())
    for _ in range(100):
        labels = rng.integers(0, 3, 32)
        logits = net(paddle.to_tensor(stripes(rng, labels)))
        nn.functional.cross_entropy(logits, paddle.to_tensor(labels)).backward()
        optimizer.step()
        optimizer.clear_grad()

    classifier = nn.Sequential(net, nn.Softmax())
    classifier.eval()
    image = paddle.static.InputSpec([None, 1, None, None], "float32", "image")
    paddle.jit.save(classifier, str(HERE / "inference"), [image])
    (HERE / "inference.pdiparams.info").unlink(missing_ok=True)
    images = stripes(rng, np.arange(3))
    np.save(HERE / "image.npy", images)
    np.save(HERE / "expected.npy", classifier(paddle.to_tensor(images)).numpy())


if __name__ == "__main__":
    main()
