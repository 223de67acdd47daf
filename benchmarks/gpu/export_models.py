"""Exports the graphs of ResNet-50, MobileNetV2 and BERT-base. It needs Paddle 3.

    python export_models.py FOLDER

The weights are not kept: the benchmark makes up its own with `--seeded-weights`.
"""

import sys
import tempfile
from pathlib import Path

import paddle
from paddle import nn
from paddle.static import InputSpec


class Bert(nn.Layer):  # type: ignore[misc]
    """The layers and outputs of `transformers.BertModel(BertConfig())`."""

    def __init__(self) -> None:
        super().__init__()
        width = 768
        self.words = nn.Embedding(30522, width)
        self.positions = nn.Embedding(512, width)
        self.segments = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, epsilon=1e-12)
        layer = nn.TransformerEncoderLayer(width, 12, 4 * width, dropout=0.0, activation="gelu")
        self.encoder = nn.TransformerEncoder(layer, 12)
        self.pooler = nn.Linear(width, width)

    def forward(self, x: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
        positions = paddle.arange(paddle.shape(x)[1], dtype="int64")
        embedded = self.words(x) + self.segments(paddle.zeros_like(x)) + self.positions(positions)
        tokens = self.encoder(self.norm(embedded))
        return tokens, paddle.tanh(self.pooler(tokens[:, 0]))


def export(network: nn.Layer, spec: InputSpec, path: Path) -> None:
    network.eval()
    with tempfile.TemporaryDirectory() as scratch:
        traced = paddle.jit.to_static(network, input_spec=[spec], full_graph=True)
        paddle.jit.save(traced, f"{scratch}/model")
        path.write_bytes(Path(scratch, "model.json").read_bytes())


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    image = InputSpec([None, 3, 224, 224], "float32", "x")
    export(paddle.vision.models.resnet50(), image, folder / "resnet50.json")
    export(paddle.vision.models.mobilenet_v2(), image, folder / "mobilenet_v2.json")
    export(Bert(), InputSpec([None, None], "int64", "x"), folder / "bert_base.json")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
