// Defines a network and builds its engine.
#pragma once

#include "layers.h"

namespace umiak {

// Returns false to cancel the build.
using ProgressCallback = bool (*)(void* state, char const* phase, int32_t step, int32_t steps);

struct BuildSettings {
    uint64_t workspaceBytes;  // 0 leaves the library's default.
    Integers computeCapabilities;
    ProgressCallback progress;
    void* progressState;
};

struct Monitor final : IProgressMonitor {
    BuildSettings const& settings;
    std::mutex mutex;  // The builder may report from several threads.
    std::map<std::string, int32_t> steps;

    explicit Monitor(BuildSettings const& settings) : settings(settings) {}
    void phaseStart(char const* phase, char const*, int32_t count) noexcept override {
        std::lock_guard lock(mutex);
        steps[phase] = count;
        settings.progress(settings.progressState, phase, 0, count);
    }
    bool stepComplete(char const* phase, int32_t step) noexcept override {
        std::lock_guard lock(mutex);
        return settings.progress(settings.progressState, phase, step + 1, steps[phase]);
    }
    void phaseFinish(char const*) noexcept override {}
};

inline void setComputeCapabilities(IBuilderConfig& config, Integers capabilities) {
    if (capabilities.count == 0) return;
#ifdef TRT_MAJOR_RTX
    checked(config.setNbComputeCapabilities(static_cast<int32_t>(capabilities.count)));
    for (size_t i = 0; i < capabilities.count; ++i)
        checked(config.setComputeCapability(static_cast<ComputeCapability>(capabilities.data[i]),
                                            static_cast<int32_t>(i)));
#else
    throw std::runtime_error(
        "TensorRT 11 builds for the GPU that is present; it takes no compute capability");
#endif
}

extern "C" {

Network* umiak_trt_network_new(Factory createBuilder) noexcept {
    return guarded([&] {
        auto network = std::make_unique<Network>();
        network->builder.reset(checked(static_cast<IBuilder*>(createBuilder(&logger, NV_TENSORRT_VERSION))));
        network->definition.reset(checked(network->builder->createNetworkV2(0)));  // Always strongly typed.
        network->config.reset(checked(network->builder->createBuilderConfig()));
        return network.release();
    });
}

void umiak_trt_network_free(Network* network) noexcept { delete network; }

bool umiak_trt_add_input(Network* network, int64_t tensor, char const* name, char const* dtype,
                         Integers shape) noexcept {
    return guarded([&] {
        network->tensors[tensor] =
            checked(network->definition->addInput(name, dataTypes.at(dtype), shape.dims()));
        return true;
    });
}

bool umiak_trt_add_layer(Network* network, LayerCall const* call) noexcept {
    return guarded([&] {
        if (ILayer* layer = layerKinds.at(call->kind)(Call{*network, *call})) {
            layer->setName(call->name);
            for (size_t i = 0; i < call->outputs.count; ++i)
                network->tensors[call->outputs.data[i]] = checked(layer->getOutput(static_cast<int32_t>(i)));
        }
        return true;
    });
}

bool umiak_trt_mark_output(Network* network, int64_t tensor, char const* name) noexcept {
    return guarded([&] {
        ITensor& output = *network->tensors.at(tensor);
        output.setName(name);
        network->definition->markOutput(output);
        return output.isNetworkOutput();
    });
}

bool umiak_trt_tensor_type(Network* network, int64_t tensor, TensorType* type) noexcept {
    return guarded([&] {
        ITensor const& found = *network->tensors.at(tensor);
        *type = {nameOf(found.getType()), found.getDimensions()};
        return type->dims.nbDims >= 0;
    });
}

// Whether the outputs' shapes depend on this input's values. The outputs must have been marked.
bool umiak_trt_is_shape_tensor(Network* network, int64_t tensor) noexcept {
    return guarded([&] { return network->tensors.at(tensor)->isShapeTensor(); });
}

// Sets one input's range in the profile that is being described: of its values, or else of its shape.
bool umiak_trt_set_range(Network* network, char const* input, bool values,
                         Integers const bounds[3]) noexcept {
    return guarded([&] {
        if (!network->profile) network->profile = checked(network->builder->createOptimizationProfile());
        for (auto selector : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
            Integers bound = bounds[static_cast<int32_t>(selector)];
            checked(values ? network->profile->setShapeValuesV2(input, selector, bound.data,
                                                                static_cast<int32_t>(bound.count))
                           : network->profile->setDimensions(input, selector, bound.dims()));
        }
        return true;
    });
}

bool umiak_trt_end_profile(Network* network) noexcept {
    auto profile = std::exchange(network->profile, nullptr);
    return !profile || network->config->addOptimizationProfile(profile) >= 0;
}

// The caller owns the serialized engine, which may outlive the network.
IHostMemory* umiak_trt_build(Network* network, BuildSettings const* settings) noexcept {
    return guarded([&] {
        IBuilderConfig& config = *network->config;
        config.clearFlag(BuilderFlag::kTF32);
        if (settings->workspaceBytes)
            config.setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, settings->workspaceBytes);
        setComputeCapabilities(config, settings->computeCapabilities);
        Monitor monitor(*settings);
        config.setProgressMonitor(&monitor);
        IHostMemory* engine = network->builder->buildSerializedNetwork(*network->definition, config);
        config.setProgressMonitor(nullptr);
        return checked(engine);
    });
}

void const* umiak_trt_memory_data(IHostMemory const* memory, size_t* size) noexcept {
    *size = memory->size();
    return memory->data();
}

void umiak_trt_memory_free(IHostMemory* memory) noexcept { delete memory; }

}  // extern "C"
}  // namespace umiak
