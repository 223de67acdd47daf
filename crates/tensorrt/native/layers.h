// One entry for each layer kind of the plan. src/plan/calls.rs names the attributes.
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
    std::unique_ptr<IHostMemory> engine;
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

#define K(name) {#name, E::k##name}

inline ActivationType activationType(std::string const& name) {
    using E = ActivationType;
    return named<E>(name, {K(RELU), K(SIGMOID), K(TANH), K(LEAKY_RELU), K(ELU), K(SOFTSIGN),
                           K(CLIP), K(HARD_SIGMOID), K(GELU_ERF), K(GELU_TANH)});
}
inline UnaryOperation unaryOperation(std::string const& name) {
    using E = UnaryOperation;
    return named<E>(name, {K(EXP), K(LOG), K(SQRT), K(RECIP), K(ABS), K(NEG), K(SIN), K(COS), K(TAN),
                           K(SINH), K(COSH), K(ASIN), K(ACOS), K(ATAN), K(ASINH), K(ACOSH), K(ATANH),
                           K(CEIL), K(FLOOR), K(ERF), K(NOT), K(SIGN), K(ROUND), K(ISINF), K(ISNAN)});
}
inline ElementWiseOperation elementWiseOperation(std::string const& name) {
    using E = ElementWiseOperation;
    return named<E>(name, {K(SUM), K(PROD), K(MAX), K(MIN), K(SUB), K(DIV), K(POW), K(FLOOR_DIV), K(AND),
                           K(OR), K(XOR), K(EQUAL), K(LESS)});
}
inline ReduceOperation reduceOperation(std::string const& name) {
    using E = ReduceOperation;
    return named<E>(name, {K(SUM), K(PROD), K(MAX), K(MIN), K(AVG)});
}
inline SampleMode sampleMode(std::string const& name) {
    using E = SampleMode;
    return named<E>(name, {K(STRICT_BOUNDS), K(WRAP), K(CLAMP), K(FILL), K(REFLECT)});
}
inline InterpolationMode interpolationMode(std::string const& name) {
    using E = InterpolationMode;
    return named<E>(name, {K(NEAREST), K(LINEAR), K(CUBIC)});
}

template <typename Layer>
Layer* withWindow(Layer* layer, Call const& c) {
    checked(layer)->setStrideNd(c.dims("stride"));
    layer->setPrePadding(c.dims("pre_padding"));
    layer->setPostPadding(c.dims("post_padding"));
    return layer;
}

template <typename Layer>
ILayer* withConvolution(Layer* layer, Call const& c) {
    withWindow(layer, c)->setDilationNd(c.dims("dilation"));
    layer->setNbGroups(c.integer("groups"));
    return c.connect(layer, 1);
}

inline ILayer* addPooling(Call const& c) {
    using E = PoolingType;
    auto type = named<E>(c.text("type"), {K(MAX), K(AVERAGE)});
    auto layer = withWindow(c.net.addPoolingNd(c.in(0), type, c.dims("window")), c);
    layer->setAverageCountExcludesPadding(c.integer("exclude_padding"));
    return layer;
}

inline ILayer* addShuffle(Call const& c) {
    auto layer = checked(c.net.addShuffle(c.in(0)));
    if (c.find("zero_is_placeholder")) layer->setZeroIsPlaceholder(c.integer("zero_is_placeholder"));
    if (c.find("transpose")) {
        Dims order = c.dims("transpose");
        Permutation permutation{};
        std::copy_n(order.d, order.nbDims, permutation.order);
        layer->setFirstTranspose(permutation);
    }
    return c.connect(layer, 1);
}

inline ILayer* addSlice(Call const& c) {
    auto layer = checked(c.net.addSlice(c.in(0), Dims{}, Dims{}, Dims{}));
    layer->setMode(sampleMode(c.text("mode")));
    return c.connect(layer, 1);
}

inline ILayer* addResize(Call const& c) {
    auto layer = checked(c.net.addResize(c.in(0)));
    layer->setResizeMode(interpolationMode(c.text("mode")));
    {
        using E = ResizeCoordinateTransformation;
        layer->setCoordinateTransformation(
            named<E>(c.text("coordinates"), {K(ALIGN_CORNERS), K(ASYMMETRIC), K(HALF_PIXEL)}));
    }
    {
        using E = ResizeRoundMode;
        layer->setNearestRounding(named<E>(c.text("rounding"), {K(HALF_UP), K(FLOOR)}));
    }
    {
        using E = ResizeSelector;
        layer->setSelectorForSinglePixel(named<E>(c.text("single_pixel"), {K(FORMULA), K(UPPER)}));
    }
    layer->setCubicCoeff(-0.75f);
    return c.connect(layer, 1);
}

inline ILayer* addGather(Call const& c) {
    using E = GatherMode;
    auto mode = named<E>(c.text("mode"), {K(DEFAULT), K(ELEMENT), K(ND)});
    auto layer = checked(c.net.addGatherV2(c.in(0), c.in(1), mode));
    if (mode != E::kND) layer->setGatherAxis(c.integer("axis"));
    return layer;
}

inline ILayer* addScatter(Call const& c) {
    using E = ScatterMode;
    auto mode = named<E>(c.text("mode"), {K(ELEMENT), K(ND)});
    auto layer = checked(c.net.addScatter(c.in(0), c.in(1), c.in(2), mode));
    if (mode != E::kND) layer->setAxis(c.integer("axis"));
    return layer;
}

inline ILayer* addFill(Call const& c) {
    using E = FillOperation;
    auto operation = named<E>(c.text("operation"), {K(LINSPACE), K(RANDOM_UNIFORM), K(RANDOM_NORMAL)});
    return c.connect(checked(c.net.addFill(Dims{}, operation, c.dtype("to"))), 0);
}

inline ILayer* addAttention(Call const& c) {
    auto attention = checked(
        c.net.addAttentionV2(c.in(0), c.in(1), c.in(2), AttentionNormalizationOp::kSOFTMAX, CausalMaskKind::kNONE));
    checked(attention->setDecomposable(true));
    if (c.has(3)) checked(attention->setMask(c.in(3)));
    checked(attention->setName(c.call.name));
    c.network.tensors[c.call.outputs.data[0]] = checked(attention->getOutput(0));
    return nullptr;
}

// Applies `configure` to a layer that was just added.
template <typename Layer, typename Configure>
ILayer* with(Layer* layer, Configure configure) {
    configure(*checked(layer));
    return layer;
}

// Each returns the new layer, or null when the call makes none whose outputs need recording.
using AddLayer = ILayer* (*)(Call const&);
#define LAYER(kind, ...) {#kind, [](Call const& c) -> ILayer* { return checked(__VA_ARGS__); }}

inline std::map<std::string, AddLayer> const layerKinds = {
    LAYER(Activation, with(c.net.addActivation(c.in(0), activationType(c.text("type"))),
                           [&](auto& l) { l.setAlpha(c.number("alpha")), l.setBeta(c.number("beta")); })),
    {"Attention", addAttention},
    LAYER(Cast, c.net.addCast(c.in(0), c.dtype("to"))),
    LAYER(Concatenation, with(c.net.addConcatenation(c.all().data(), static_cast<int32_t>(c.call.inputs.count)),
                              [&](auto& l) { l.setAxis(c.integer("axis")); })),
    LAYER(Constant, c.net.addConstant(c.dims("shape"), c.weights("weights"))),
    LAYER(Convolution, withConvolution(c.net.addConvolutionNd(c.in(0), c.integer("maps"), c.dims("window"),
                                                              c.weights("kernel"), c.weights("bias")), c)),
    LAYER(Cumulative, c.net.addCumulative(c.in(0), c.in(1), CumulativeOperation::kSUM, c.integer("exclusive"),
                                          c.integer("reverse"))),
    LAYER(Deconvolution, withConvolution(c.net.addDeconvolutionNd(c.in(0), c.integer("maps"), c.dims("window"),
                                                                  c.weights("kernel"), c.weights("bias")), c)),
    LAYER(Dequantize, with(c.net.addDequantize(c.in(0), c.in(1), c.dtype("to")),
                           [&](auto& l) { if (c.find("axis")) l.setAxis(c.integer("axis")); })),
    LAYER(ElementWise, c.net.addElementWise(c.in(0), c.in(1), elementWiseOperation(c.text("operation")))),
    {"Fill", addFill},
    {"Gather", addGather},
    LAYER(GridSample, with(c.net.addGridSample(c.in(0), c.in(1)), [&](auto& l) {
              l.setInterpolationMode(interpolationMode(c.text("interpolation")));
              l.setAlignCorners(c.integer("align_corners"));
              checked(l.setSampleMode(sampleMode(c.text("mode"))));
          })),
    LAYER(Identity, c.net.addIdentity(c.in(0))),
    LAYER(MatrixMultiply, c.net.addMatrixMultiply(c.in(0), MatrixOperation::kNONE, c.in(1), MatrixOperation::kNONE)),
    LAYER(Normalization, with(c.net.addNormalizationV2(c.in(0), c.in(1), c.in(2), c.mask("axes")),
                              [&](auto& l) { l.setEpsilon(c.number("epsilon")), l.setNbGroups(c.integer("groups")); })),
    LAYER(OneHot, c.net.addOneHot(c.in(0), c.in(1), c.in(2), -1)),
    LAYER(ParametricReLU, c.net.addParametricReLU(c.in(0), c.in(1))),
    {"Pooling", addPooling},
    LAYER(Quantize, with(c.net.addQuantize(c.in(0), c.in(1), DataType::kINT8),
                         [&](auto& l) { if (c.find("axis")) l.setAxis(c.integer("axis")); })),
    LAYER(Reduce, c.net.addReduce(c.in(0), reduceOperation(c.text("operation")), c.mask("axes"), c.integer("keep"))),
    {"Resize", addResize},
    LAYER(Scale, c.net.addScaleNd(c.in(0), ScaleMode::kCHANNEL, c.weights("shift"), c.weights("scale"),
                                  c.weights("power"), c.integer("axis"))),
    {"Scatter", addScatter},
    LAYER(Select, c.net.addSelect(c.in(0), c.in(1), c.in(2))),
    LAYER(Shape, c.net.addShape(c.in(0))),
    {"Shuffle", addShuffle},
    {"Slice", addSlice},
    LAYER(SoftMax, with(c.net.addSoftMax(c.in(0)), [&](auto& l) { l.setAxes(c.mask("axis")); })),
    LAYER(Squeeze, c.net.addSqueeze(c.in(0), c.in(1))),
    LAYER(TopK, c.connect(checked(c.net.addTopK(c.in(0), c.integer("largest") ? TopKOperation::kMAX : TopKOperation::kMIN,
                                                1, c.mask("axis"), DataType::kINT64)), 1)),
    LAYER(Unary, c.net.addUnary(c.in(0), unaryOperation(c.text("operation")))),
    LAYER(Unsqueeze, c.net.addUnsqueeze(c.in(0), c.in(1))),

    LAYER(Condition, c.conditional().setCondition(c.in(0))),
    LAYER(ConditionalInput, c.conditional().addInput(c.in(0))),
    LAYER(ConditionalOutput, c.conditional().addOutput(c.in(0), c.in(1))),
    LAYER(Recurrence, c.network.recurrences[c.call.outputs.data[0]] = c.loop().addRecurrence(c.in(0))),
    LAYER(TripLimit, c.loop().addTripLimit(c.in(0), c.integer("counted") ? TripLimit::kCOUNT : TripLimit::kWHILE)),
    {"NextValue", [](Call const& c) -> ILayer* {
         c.network.recurrences.at(c.call.inputs.data[0])->setInput(1, c.in(1));
         return nullptr;
     }},
    LAYER(LoopOutput, c.connect(checked(c.loop().addLoopOutput(
                          c.in(0), c.has(1) ? LoopOutput::kCONCATENATE : LoopOutput::kLAST_VALUE)), 1)),
};

#undef LAYER
#undef K

}  // namespace umiak
