"""Saves the models in this folder. Needs Paddle 3."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec


def countdown(x, step):
    """Subtracts `step` until the sum is no longer positive, which with a step of 0 is never."""
    while x.sum() > 0:
        x = x - step
    return x


class Gain(paddle.nn.Layer):
    """With inputs near 1, the first product passes 65,504, and the sigmoid would hide the infinity."""

    def __init__(self):
        super().__init__()
        self.up, self.down = paddle.nn.Linear(8, 8), paddle.nn.Linear(8, 2)
        self.up.weight.set_value(paddle.full([8, 8], 10_000.0))
        self.down.weight.set_value(paddle.to_tensor([[1e-4, 0]] + [[0, 1e-5]] * 7))

    def forward(self, x):
        return paddle.nn.functional.sigmoid(self.down(paddle.nn.functional.relu(self.up(x))) - 6)


class Recurrent(paddle.nn.Layer):
    """Each kind of recurrent layer, with and without lengths."""

    def __init__(self):
        super().__init__()
        self.lstm = paddle.nn.LSTM(2, 3, direction="bidirect")
        self.gru, self.simple = paddle.nn.GRU(2, 3), paddle.nn.SimpleRNN(2, 3)

    def forward(self, x, lengths):
        initial = paddle.ones([1, paddle.shape(x)[0], 3])
        return self.lstm(x)[0], *self.gru(x, initial), *self.simple(x, initial, lengths)


class Pooled(paddle.nn.Layer):
    """A classifier that takes any size, and a second output that passes the input through."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = paddle.nn.Conv2D(3, 4, 3, stride=2), paddle.nn.Linear(4, 2)

    def forward(self, x):
        features = paddle.nn.functional.adaptive_avg_pool2d(self.conv(x).tanh(), 1)
        return self.head(features.flatten(1)), x.flatten(1)


class Blocks(nn.Layer):
    """A layer for most of the rewrite rules that run before quantizing."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(1, 8, 3, stride=2), nn.BatchNorm2D(8), nn.ReLU())
        self.depthwise = nn.Sequential(nn.Conv2D(8, 8, 3, padding=1, groups=8), nn.Hardswish())
        self.wide, self.narrow = nn.Conv2D(8, 8, 3, padding=1), nn.Conv2D(8, 8, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(8, 8, 1), nn.Hardsigmoid())
        self.up = nn.Sequential(nn.Pad2D(1), nn.Conv2D(8, 8, 3), nn.Silu(), nn.Conv2DTranspose(8, 8, 2, 2))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu")
        self.head = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 20))

    def forward(self, image):
        x = self.depthwise(self.stem(image)) * 1.5 + 0.1
        x = self.wide(x) + self.narrow(x)
        x = self.up(x + x * self.gate(x))
        return self.head(self.encoder(x.flatten(2).transpose([0, 2, 1])).mean(1))


class Segmenter(paddle.nn.Layer):
    """Gives a class for each pixel, as PaddleSeg's exports do."""

    def __init__(self):
        super().__init__()
        self.conv = paddle.nn.Conv2D(3, 4, 3, stride=2, padding=1)

    def forward(self, x):
        scores = paddle.nn.functional.interpolate(self.conv(x).sin(), scale_factor=2, mode="bilinear")
        return paddle.argmax(scores, 1, dtype="int32")


def save(name, model, *specs):
    model = paddle.jit.to_static(model, list(specs), full_graph=True)
    paddle.jit.save(model, str(Path(__file__).with_name(name)))
    Path(__file__).with_name(name + ".pdiparams.info").unlink(missing_ok=True)
    return model


paddle.seed(0)
save("countdown", countdown, InputSpec([None], name="x"), InputSpec([1], name="step"))
save("gain", Gain(), InputSpec([None, 8], name="x"))
recurrent = Recurrent()
recurrent.eval()
save("recurrent", recurrent, InputSpec([None, None, 2], name="x"), InputSpec([None], "int64", "lengths"))
save("pooled", Pooled(), InputSpec([1, 3, 8, 8], name="x"))

# What Paddle's predictor gives at another size than the declared one.
stem = str(Path(__file__).with_name("pooled"))
config = paddle.inference.Config(stem + ".json", stem + ".pdiparams")
config.disable_mkldnn()
x = paddle.randn([2, 3, 13, 10])
np.savez(stem + ".npz", x=x.numpy(), scores=paddle.inference.create_predictor(config).run([x])[0].numpy())

# `blocks-v1.umiak` is this model, as release 0.1.0 quantized it, and is never made again. `blocks-v1.npy` is
# what that release then computed from `examples/stripes/image.npy`.
paddle.seed(0)
blocks = Blocks()
blocks.eval()
save("blocks", blocks, InputSpec([None, 1, None, None], name="image"))

save("segmenter", Segmenter(), InputSpec([None, 3, None, None], name="x"))
