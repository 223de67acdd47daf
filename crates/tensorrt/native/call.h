// One call of the layer plan, as src/plan/calls.rs describes it.
#pragma once

#include "common.h"

namespace umiak {

struct Attribute {
    char const* name;
    Integers integers;
    double number;
    char const* text;     // An enumerator or a type, which may be that of `weights`.
    void const* weights;  // Stays alive until the engine is built.
    int64_t weightCount;
};

struct LayerCall {
    char const* kind;
    char const* name;
    Integers inputs;  // Tensor numbers; -1 for an absent optional input.
    Integers outputs;
    Attribute const* attributes;
    size_t attributeCount;
};

struct Network {
    std::unique_ptr<IBuilder> builder;
    std::unique_ptr<INetworkDefinition> definition;
    std::unique_ptr<IBuilderConfig> config;
    IOptimizationProfile* profile = nullptr;
    std::map<int64_t, ITensor*> tensors;
    std::map<int64_t, ILoop*> loops;
    std::map<int64_t, IIfConditional*> conditionals;
    std::map<int64_t, IRecurrenceLayer*> recurrences;  // By the tensor that each one defines.
};

// Typed access to one call's operands.
struct Call {
    Network& network;
    LayerCall const& call;
    INetworkDefinition& net = *network.definition;

    Attribute const* find(std::string const& name) const {
        for (size_t i = 0; i < call.attributeCount; ++i)
            if (name == call.attributes[i].name) return &call.attributes[i];
        return nullptr;
    }
    Attribute const& at(std::string const& name) const {
        if (auto found = find(name)) return *found;
        throw std::runtime_error("missing attribute " + name);
    }
    int32_t integer(char const* name) const { return static_cast<int32_t>(at(name).integers.dims().d[0]); }
    float number(char const* name) const { return static_cast<float>(at(name).number); }
    char const* text(char const* name) const { return at(name).text; }
    Dims dims(char const* name) const { return at(name).integers.dims(); }
    DataType dtype(char const* name) const { return dataTypes.at(text(name)); }
    uint32_t mask(char const* name) const {
        Dims axes = dims(name);
        uint32_t result = 0;
        for (int32_t i = 0; i < axes.nbDims; ++i) result |= 1u << axes.d[i];
        return result;
    }
    Weights weights(char const* name) const {
        auto found = find(name);
        if (!found) return {in(0).getType(), nullptr, 0};
        return {dataTypes.at(found->text), found->weightCount ? found->weights : nullptr, found->weightCount};
    }

    bool has(size_t index) const { return index < call.inputs.count && call.inputs.data[index] >= 0; }
    ITensor& in(size_t index) const { return *network.tensors.at(has(index) ? call.inputs.data[index] : -1); }
    std::vector<ITensor*> all() const {
        std::vector<ITensor*> result;
        for (size_t i = 0; i < call.inputs.count; ++i) result.push_back(&in(i));
        return result;
    }
    // Connects the optional inputs from `first` on; their positions are TensorRT's own.
    ILayer* connect(ILayer* layer, size_t first) const {
        for (size_t i = first; i < call.inputs.count; ++i)
            if (has(i)) layer->setInput(static_cast<int32_t>(i), in(i));
        return layer;
    }

    ILoop& loop() const {
        auto& loop = network.loops[integer("loop")];
        return *(loop = loop ? loop : checked(net.addLoop()));
    }
    IIfConditional& conditional() const {
        auto& conditional = network.conditionals[integer("conditional")];
        return *(conditional = conditional ? conditional : checked(net.addIfConditional()));
    }
};

}  // namespace umiak
