"""ONNX for TensorRT, in NVIDIA's own parser. Parsing needs no GPU."""

import pytest

import umiak


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_nvidias_parser_accepts_layers_and_loops(model, countdown, precision):
    pytest.importorskip("tensorrt_rtx_libs")
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    for source in (model, umiak.load(countdown)):
        network = builder.create_network(0)
        parser = trt.OnnxParser(network, logger)
        assert parser.parse(source.to_onnx(target="tensorrt", precision=precision)), parser.get_error(0)
