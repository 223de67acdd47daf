// What the builder and runtime halves of the bridge share. src/native/ffi.rs mirrors these types.
#pragma once

#include <NvInfer.h>

#include <algorithm>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace umiak {
using namespace nvinfer1;

using LogCallback = void (*)(int32_t severity, char const* message);
using Factory = void* (*)(void* logger, int32_t version);

// TensorRT keeps the first logger that it is given for the life of the process.
struct Logger final : ILogger {
    LogCallback callback = nullptr;
    void log(Severity severity, char const* message) noexcept override {
        callback(static_cast<int32_t>(severity), message);
    }
};
inline Logger logger;

// Runs `body`, turning an exception into a logged error and a zero result.
template <typename Body>
auto guarded(Body body) noexcept -> decltype(body()) {
    try {
        return body();
    } catch (std::exception const& error) {
        logger.log(ILogger::Severity::kERROR, error.what());
        return {};
    }
}

// TensorRT signals failure by null or false, after logging the cause.
template <typename T>
T checked(T result) {
    if (!result) throw std::runtime_error("the call was rejected");
    return result;
}

// Enumerators cross the boundary by name, so that no number is copied out of the headers.
template <typename Enum>
Enum named(std::string const& name, std::initializer_list<std::pair<char const*, Enum>> choices) {
    for (auto const& [text, value] : choices)
        if (name == text) return value;
    throw std::runtime_error("unknown enumerator " + name);
}

inline std::map<std::string, DataType> const dataTypes = {
    {"bool", DataType::kBOOL},     {"int8", DataType::kINT8},   {"uint8", DataType::kUINT8},
    {"int32", DataType::kINT32},   {"int64", DataType::kINT64}, {"float16", DataType::kHALF},
    {"float32", DataType::kFLOAT}, {"bfloat16", DataType::kBF16},
};

inline char const* nameOf(DataType type) {
    for (auto const& [name, value] : dataTypes)
        if (value == type) return name.c_str();
    return "other";
}

struct Integers {
    int64_t const* data;
    size_t count;

    Dims dims() const {
        if (count > Dims::MAX_DIMS) throw std::runtime_error("the rank is too high");
        Dims result{};
        result.nbDims = static_cast<int32_t>(count);
        std::copy_n(data, count, result.d);
        return result;
    }
};

// A tensor's type as the library sees it. A negative rank means that inference failed.
struct TensorType {
    char const* dtype;
    Dims dims;
};
static_assert(sizeof(Dims) == 72 && sizeof(Dims::d[0]) == 8, "ffi.rs mirrors the layout of Dims");

}  // namespace umiak
