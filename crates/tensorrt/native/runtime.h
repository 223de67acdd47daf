// Loads an engine and runs it. The caller owns the CUDA context, the stream and all device memory.
#pragma once

#include "common.h"

namespace umiak {

// Returns device memory for output number `index`, or null.
using AllocateCallback = void* (*)(void* state, size_t index, uint64_t bytes);

// Some output shapes are known only once the engine has run.
struct Output final : IOutputAllocator {
    size_t index = 0;
    AllocateCallback allocate = nullptr;
    void* state = nullptr;
    Dims shape{-1, {}};

    void* reallocateOutputAsync(char const*, void*, uint64_t bytes, uint64_t,
                                cudaStream_t) noexcept override {
        return allocate(state, index, bytes);
    }
    void notifyShape(char const*, Dims const& dims) noexcept override { shape = dims; }
};

struct Engine {
    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
};

struct Execution {
    std::map<std::string, Output> outputs;
    std::unique_ptr<IExecutionContext> context;
};

extern "C" {

Engine* umiak_trt_engine_new(Factory createRuntime, void const* bytes, size_t size) noexcept {
    return guarded([&] {
        auto loaded = std::make_unique<Engine>();
        loaded->runtime.reset(checked(static_cast<IRuntime*>(createRuntime(&logger, NV_TENSORRT_VERSION))));
        loaded->engine.reset(checked(loaded->runtime->deserializeCudaEngine(bytes, size)));
        return loaded.release();
    });
}

void umiak_trt_engine_free(Engine* loaded) noexcept { delete loaded; }

// Whether the engine reads this input from host memory, as it does shape tensors.
bool umiak_trt_is_on_host(Engine* loaded, char const* name) noexcept {
    return loaded->engine->getTensorLocation(name) == TensorLocation::kHOST;
}

Execution* umiak_trt_execution_new(Engine* loaded) noexcept {
    return guarded([&] {
        auto execution = std::make_unique<Execution>();
        execution->context.reset(checked(loaded->engine->createExecutionContext()));
        return execution.release();
    });
}

void umiak_trt_execution_free(Execution* execution) noexcept { delete execution; }

bool umiak_trt_set_input(Execution* run, char const* name, Integers shape, void const* data) noexcept {
    return guarded([&] {
        return run->context->setInputShape(name, shape.dims()) &&
               run->context->setInputTensorAddress(name, data);
    });
}

bool umiak_trt_set_output(Execution* run, char const* name, size_t index, AllocateCallback allocate,
                          void* state) noexcept {
    return guarded([&] {
        Output& output = run->outputs[name];
        output.index = index;
        output.allocate = allocate;
        output.state = state;
        output.shape.nbDims = -1;
        return run->context->setOutputTensorAddress(name, nullptr) &&
               run->context->setOutputAllocator(name, &output);
    });
}

bool umiak_trt_enqueue(Execution* run, cudaStream_t stream) noexcept {
    return run->context->enqueueV3(stream);
}

bool umiak_trt_output_type(Execution* run, char const* name, TensorType* type) noexcept {
    return guarded([&] {
        Dims notified = run->outputs.at(name).shape;
        *type = {nameOf(run->context->getEngine().getTensorDataType(name)),
                 notified.nbDims >= 0 ? notified : run->context->getTensorShape(name)};
        return type->dims.nbDims >= 0;
    });
}

}  // extern "C"
}  // namespace umiak
