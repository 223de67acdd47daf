"""`Config`. Each switch is honoured, harmless or refused, and any other is absent: programs ask `hasattr`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

from umiak._errors import InputError, UnsupportedError
from umiak._types import StrPath
from umiak.inference._enums import PrecisionType


def _switch(key: str, state: bool | None = None) -> Callable[..., None]:
    """A setter that only its getter sees. Without `state`, its argument decides, and is true by default."""

    def set_switch(self: Config, *arguments: Any, **keywords: Any) -> None:
        given = next(iter([*arguments, *keywords.values()]), True)
        self._switches[key] = bool(given) if state is None else state

    return set_switch


def _getter(key: str, default: bool = False) -> Callable[[Config], bool]:
    return lambda self: self._switches.get(key, default)


def _harmless(self: Config, *arguments: Any, **keywords: Any) -> None:
    """It steers Paddle's own passes, caches or kernels, and changes nothing here."""


def _refused(name: str) -> Callable[..., NoReturn]:
    def refuse(self: Config, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"Config.{name} is not supported by Umiak")

    return refuse


class Config:
    """`Config(graph, weights)`, `Config(folder, prefix)`, `Config(folder)`, a copy of another, or an empty one."""

    Precision = PrecisionType

    def __init__(self, model: StrPath | Config = "", weights: StrPath | None = None) -> None:
        self._model_dir = self._prog_file = self._params_file = self._shape_range_path = ""
        self._contents: tuple[bytes, bytes] | None = None
        self._gpu: tuple[int, PrecisionType] | None = None
        self._tensorrt: PrecisionType | None = None
        self._pool_mb, self._threads = 100, 1
        self._switches: dict[str, bool] = {}
        if isinstance(model, Config):
            vars(self).update(vars(model), _switches=dict(model._switches))
        else:
            self.set_model(model, weights)

    def _request(self) -> dict[str, Any]:
        return {
            "files": (self._prog_file, self._params_file) if self._prog_file else (self._model_dir, ""),
            "contents": self._contents,
            "gpu": self._gpu,
            "tensorrt": self._tensorrt,
            "threads": self._threads,
            "shape_ranges": self._shape_range_path if self.shape_range_info_collected() else None,
        }

    def summary(self) -> str:
        model = "in memory" if self._contents else self._prog_file or self._model_dir
        device = f"gpu:{self._gpu[0]}" if self._gpu else "cpu"
        return f"model: {model}\ndevice: {device}\nthreads: {self._threads}\n"

    # The model

    def set_model(self, model: StrPath, weights: StrPath | None = None) -> None:
        self._contents = None
        if weights is None:
            self._model_dir, self._prog_file, self._params_file = os.fspath(model), "", ""
        else:
            self._prog_file, self._params_file = os.fspath(model), os.fspath(weights)

    def set_prog_file(self, path: StrPath) -> None:
        self._prog_file, self._contents = os.fspath(path), None

    def set_params_file(self, path: StrPath) -> None:
        self._params_file = os.fspath(path)

    def set_model_buffer(
        self, graph: bytes | str, graph_size: int, weights: bytes | str, weights_size: int
    ) -> None:
        graph, weights = (x.encode() if isinstance(x, str) else bytes(x) for x in (graph, weights))
        self._contents = graph[:graph_size], weights[:weights_size]

    def model_dir(self) -> str:
        return self._model_dir

    def prog_file(self) -> str:
        return self._prog_file

    def params_file(self) -> str:
        return self._params_file

    def model_from_memory(self) -> bool:
        return self._contents is not None

    # The device

    def disable_gpu(self) -> None:
        self._gpu = self._tensorrt = None

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        """The default is 1, as in Paddle. More than there are cores are not used."""
        self._threads = threads

    def cpu_math_library_num_threads(self) -> int:
        return self._threads

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        """Leads to the fastest GPU back end that works. Memory is taken as it is needed."""
        if device_id < 0:
            raise InputError(f"there is no GPU {device_id}")
        self._pool_mb, self._gpu = memory_pool_init_size_mb, (device_id, PrecisionType(precision_mode))

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """As `enable_use_gpu`. Only the precision matters."""
        self._tensorrt = PrecisionType(precision_mode)

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu[0] if self._gpu else 0

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_mb

    def tensorrt_engine_enabled(self) -> bool:
        return self._tensorrt is not None

    def tensorrt_precision_mode(self) -> PrecisionType:
        return self._tensorrt or PrecisionType.Float32

    # Shape ranges. Any size runs without them.

    def collect_shape_range_info(self, path: StrPath) -> None:
        """Each run records its inputs' shapes in that file."""
        self._shape_range_path, self._switches["collects"] = os.fspath(path), True

    def shape_range_info_path(self) -> str:
        return self._shape_range_path

    shape_range_info_collected = _getter("collects")
    enable_tuned_tensorrt_dynamic_shape = _switch("tuned", True)
    tuned_tensorrt_dynamic_shape = _getter("tuned")
    set_trt_dynamic_shape_info = _switch("dynamic", True)
    tensorrt_dynamic_shape_enabled = _getter("dynamic")

    # Harmless

    enable_mkldnn = enable_onednn = _switch("onednn", True)
    disable_mkldnn = disable_onednn = _switch("onednn", False)
    mkldnn_enabled = onednn_enabled = _getter("onednn")
    switch_ir_optim, ir_optim = _switch("ir_optim"), _getter("ir_optim", True)
    enable_new_ir, new_ir_enabled = _switch("new_ir"), _getter("new_ir")
    disable_glog_info, glog_info_disabled = _switch("quiet", True), _getter("quiet")
    enable_onnxruntime, disable_onnxruntime = _switch("onnxruntime", True), _switch("onnxruntime", False)
    onnxruntime_enabled = _getter("onnxruntime")
    lite_engine_enabled = use_xpu = tensorrt_dla_enabled = _getter("never")

    set_mkldnn_cache_capacity = set_onednn_cache_capacity = set_mkldnn_op = set_onednn_op = _harmless
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = set_bfloat16_op = _harmless
    enable_mkldnn_int8 = enable_onednn_int8 = disable_mkldnn_fc_passes = disable_onednn_fc_passes = _harmless
    enable_memory_optim = enable_new_executor = enable_cinn = enable_profile = enable_ort_optimization = (
        _harmless
    )
    switch_use_feed_fetch_ops = switch_specify_input_names = switch_ir_debug = delete_pass = _harmless
    set_optimization_level = set_optim_cache_dir = enable_save_optim_model = use_optimized_model = _harmless
    exp_disable_mixed_precision_ops = exp_enable_mixed_precision_ops = exp_enable_use_cutlass = _harmless
    exp_disable_tensorrt_ops = exp_disable_tensorrt_subgraph = enable_tensorrt_varseqlen = _harmless
    enable_tensorrt_memory_optim = set_tensorrt_optimization_level = enable_cudnn = _harmless

    # Refused

    enable_xpu = _refused("enable_xpu")
    set_xpu_config = _refused("set_xpu_config")
    set_xpu_device_id = _refused("set_xpu_device_id")
    enable_npu = _refused("enable_npu")
    enable_ipu = _refused("enable_ipu")
    enable_custom_device = _refused("enable_custom_device")
    enable_custom_passes = _refused("enable_custom_passes")
    enable_lite_engine = _refused("enable_lite_engine")
    enable_tensorrt_dla = _refused("enable_tensorrt_dla")
    enable_low_precision_io = _refused("enable_low_precision_io")
    pass_builder = _refused("pass_builder")
    set_exec_stream = _refused("set_exec_stream")
