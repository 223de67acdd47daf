"""The interface of Paddle2ONNX 1.3.1 and 2.1.0, on top of Umiak."""

from paddle2onnx.convert import dygraph2onnx, export

# The release whose interface this has, so that requirements such as paddle2onnx>=1.0.0 are met.
__version__ = "2.1.0+umiak"
version = __version__

__all__ = ["dygraph2onnx", "export", "version"]
