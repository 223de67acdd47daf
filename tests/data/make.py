"""Saves the models in this folder. Needs Paddle 3."""

from pathlib import Path

import paddle
from paddle.static import InputSpec


def countdown(x, step):
    """Subtracts `step` until the sum is no longer positive, which with a step of 0 is never."""
    while x.sum() > 0:
        x = x - step
    return x


specs = [InputSpec([None], name="x"), InputSpec([1], name="step")]
model = paddle.jit.to_static(countdown, specs, full_graph=True)
paddle.jit.save(model, str(Path(__file__).with_name("countdown")))
