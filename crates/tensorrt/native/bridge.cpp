// A C interface to TensorRT's C++ API, the same for TensorRT-RTX and TensorRT 11. It is one
// translation unit, because NVIDIA's headers take most of the time to compile.
#include "builder.h"
#include "runtime.h"

extern "C" void umiak_trt_set_logger(umiak::LogCallback callback) noexcept {
    umiak::logger.callback = callback;
}

extern "C" int32_t umiak_trt_header_version() noexcept { return NV_TENSORRT_VERSION; }
