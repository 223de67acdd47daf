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

struct Session {
    std::map<std::string, Output> outputs;
    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
    std::unique_ptr<IExecutionContext> context;
};

extern "C" {

Session* umiak_trt_session_new(Factory createRuntime, void const* engine, size_t size) noexcept {
    return guarded([&] {
        auto session = std::make_unique<Session>();
        session->runtime.reset(checked(static_cast<IRuntime*>(createRuntime(&logger, NV_TENSORRT_VERSION))));
        session->engine.reset(checked(session->runtime->deserializeCudaEngine(engine, size)));
        session->context.reset(checked(session->engine->createExecutionContext()));
        return session.release();
    });
}

void umiak_trt_session_free(Session* session) noexcept { delete session; }

// Whether the engine reads this input from host memory, as it does shape tensors.
bool umiak_trt_is_on_host(Session* session, char const* name) noexcept {
    return session->engine->getTensorLocation(name) == TensorLocation::kHOST;
}

bool umiak_trt_set_input(Session* session, char const* name, Integers shape, void const* data) noexcept {
    return guarded([&] {
        return session->context->setInputShape(name, shape.dims()) &&
               session->context->setInputTensorAddress(name, data);
    });
}

bool umiak_trt_set_output(Session* session, char const* name, size_t index, AllocateCallback allocate,
                          void* state) noexcept {
    return guarded([&] {
        Output& output = session->outputs[name];
        output.index = index;
        output.allocate = allocate;
        output.state = state;
        output.shape.nbDims = -1;
        return session->context->setOutputTensorAddress(name, nullptr) &&
               session->context->setOutputAllocator(name, &output);
    });
}

bool umiak_trt_enqueue(Session* session, cudaStream_t stream) noexcept {
    return session->context->enqueueV3(stream);
}

bool umiak_trt_output_type(Session* session, char const* name, TensorType* type) noexcept {
    return guarded([&] {
        Dims notified = session->outputs.at(name).shape;
        *type = {nameOf(session->engine->getTensorDataType(name)),
                 notified.nbDims >= 0 ? notified : session->context->getTensorShape(name)};
        return type->dims.nbDims >= 0;
    });
}

}  // extern "C"
}  // namespace umiak
