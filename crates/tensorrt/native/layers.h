// Adds each layer kind of the plan to the network.
#pragma once

#include "call.h"

namespace umiak {

#define K(name) {#name, E::k##name}

inline ActivationType activationType(std::string const& name) {
    using E = ActivationType;
    return named<E>(name, {K(RELU), K(SIGMOID), K(TANH), K(LEAKY_RELU), K(ELU), K(SOFTSIGN), K(CLIP),
                           K(HARD_SIGMOID), K(GELU_ERF), K(GELU_TANH)});
}
inline UnaryOperation unaryOperation(std::string const& name) {
    using E = UnaryOperation;
    return named<E>(name,
                    {K(EXP),   K(LOG),  K(SQRT), K(RECIP), K(ABS),   K(NEG),   K(SIN),   K(COS),   K(TAN),
                     K(SINH),  K(COSH), K(ASIN), K(ACOS),  K(ATAN),  K(ASINH), K(ACOSH), K(ATANH), K(CEIL),
                     K(FLOOR), K(ERF),  K(NOT),  K(SIGN),  K(ROUND), K(ISINF), K(ISNAN)});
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
ILayer* withAxis(Layer* layer, Call const& c) {
    if (c.find("axis")) checked(layer)->setAxis(c.integer("axis"));
    return checked(layer);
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
    auto attention = checked(c.net.addAttentionV2(c.in(0), c.in(1), c.in(2),
                                                  AttentionNormalizationOp::kSOFTMAX, CausalMaskKind::kNONE));
    checked(attention->setDecomposable(true));
    if (c.has(3)) checked(attention->setMask(c.in(3)));
    checked(attention->setName(c.call.name));
    c.network.tensors[c.call.outputs.data[0]] = checked(attention->getOutput(0));
    return nullptr;
}

inline ILayer* addActivation(Call const& c) {
    auto layer = checked(c.net.addActivation(c.in(0), activationType(c.text("type"))));
    layer->setAlpha(c.number("alpha"));
    layer->setBeta(c.number("beta"));
    return layer;
}

inline ILayer* addConcatenation(Call const& c) {
    std::vector<ITensor*> parts = c.all();
    return withAxis(c.net.addConcatenation(parts.data(), static_cast<int32_t>(parts.size())), c);
}

inline ILayer* addConvolution(Call const& c) {
    Weights kernel = c.weights("kernel"), bias = c.weights("bias");
    return withConvolution(c.net.addConvolutionNd(c.in(0), c.integer("maps"), c.dims("window"), kernel, bias),
                           c);
}

inline ILayer* addDeconvolution(Call const& c) {
    Weights kernel = c.weights("kernel"), bias = c.weights("bias");
    return withConvolution(
        c.net.addDeconvolutionNd(c.in(0), c.integer("maps"), c.dims("window"), kernel, bias), c);
}

inline ILayer* addCumulative(Call const& c) {
    bool exclusive = c.integer("exclusive"), reverse = c.integer("reverse");
    return checked(c.net.addCumulative(c.in(0), c.in(1), CumulativeOperation::kSUM, exclusive, reverse));
}

inline ILayer* addGridSample(Call const& c) {
    auto layer = checked(c.net.addGridSample(c.in(0), c.in(1)));
    layer->setInterpolationMode(interpolationMode(c.text("interpolation")));
    layer->setAlignCorners(c.integer("align_corners"));
    checked(layer->setSampleMode(sampleMode(c.text("mode"))));
    return layer;
}

inline ILayer* addMatrixMultiply(Call const& c) {
    return checked(c.net.addMatrixMultiply(c.in(0), MatrixOperation::kNONE, c.in(1), MatrixOperation::kNONE));
}

inline ILayer* addNormalization(Call const& c) {
    auto layer = checked(c.net.addNormalizationV2(c.in(0), c.in(1), c.in(2), c.mask("axes")));
    layer->setEpsilon(c.number("epsilon"));
    layer->setNbGroups(c.integer("groups"));
    return layer;
}

inline ILayer* addReduce(Call const& c) {
    auto operation = reduceOperation(c.text("operation"));
    return checked(c.net.addReduce(c.in(0), operation, c.mask("axes"), c.integer("keep")));
}

inline ILayer* addScale(Call const& c) {
    Weights shift = c.weights("shift"), scale = c.weights("scale"), power = c.weights("power");
    return checked(c.net.addScaleNd(c.in(0), ScaleMode::kCHANNEL, shift, scale, power, c.integer("axis")));
}

inline ILayer* addSoftMax(Call const& c) {
    auto layer = checked(c.net.addSoftMax(c.in(0)));
    layer->setAxes(c.mask("axis"));
    return layer;
}

inline ILayer* addTopK(Call const& c) {
    auto operation = c.integer("largest") ? TopKOperation::kMAX : TopKOperation::kMIN;
    // The second input overrides this k.
    return c.connect(checked(c.net.addTopK(c.in(0), operation, 1, c.mask("axis"), DataType::kINT64)), 1);
}

inline ILayer* addRecurrence(Call const& c) {
    auto layer = checked(c.loop().addRecurrence(c.in(0)));
    c.network.recurrences[c.call.outputs.data[0]] = layer;
    return layer;
}

inline ILayer* setNextValue(Call const& c) {
    c.network.recurrences.at(c.call.inputs.data[0])->setInput(1, c.in(1));
    return nullptr;
}

inline ILayer* addTripLimit(Call const& c) {
    auto kind = c.integer("counted") ? TripLimit::kCOUNT : TripLimit::kWHILE;
    return checked(c.loop().addTripLimit(c.in(0), kind));
}

inline ILayer* addLoopOutput(Call const& c) {
    auto kind = c.has(1) ? LoopOutput::kCONCATENATE : LoopOutput::kLAST_VALUE;
    return c.connect(checked(c.loop().addLoopOutput(c.in(0), kind)), 1);
}

// Each returns the new layer, or null when the call makes none whose outputs need recording.
using AddLayer = ILayer* (*)(Call const&);
#define ONE_CALL(expression) [](Call const& c) -> ILayer* { return checked(expression); }

inline std::map<std::string, AddLayer> const layerKinds = {
    {"Activation", addActivation},
    {"Attention", addAttention},
    {"Cast", ONE_CALL(c.net.addCast(c.in(0), c.dtype("to")))},
    {"Concatenation", addConcatenation},
    {"Condition", ONE_CALL(c.conditional().setCondition(c.in(0)))},
    {"ConditionalInput", ONE_CALL(c.conditional().addInput(c.in(0)))},
    {"ConditionalOutput", ONE_CALL(c.conditional().addOutput(c.in(0), c.in(1)))},
    {"Constant", ONE_CALL(c.net.addConstant(c.dims("shape"), c.weights("weights")))},
    {"Convolution", addConvolution},
    {"Cumulative", addCumulative},
    {"Deconvolution", addDeconvolution},
    {"Dequantize", ONE_CALL(withAxis(c.net.addDequantize(c.in(0), c.in(1), c.dtype("to")), c))},
    {"ElementWise",
     ONE_CALL(c.net.addElementWise(c.in(0), c.in(1), elementWiseOperation(c.text("operation"))))},
    {"Fill", addFill},
    {"Gather", addGather},
    {"GridSample", addGridSample},
    {"Identity", ONE_CALL(c.net.addIdentity(c.in(0)))},
    {"LoopOutput", addLoopOutput},
    {"MatrixMultiply", addMatrixMultiply},
    {"NextValue", setNextValue},
    {"Normalization", addNormalization},
    {"OneHot", ONE_CALL(c.net.addOneHot(c.in(0), c.in(1), c.in(2), -1))},
    {"ParametricReLU", ONE_CALL(c.net.addParametricReLU(c.in(0), c.in(1)))},
    {"Pooling", addPooling},
    {"Quantize", ONE_CALL(withAxis(c.net.addQuantize(c.in(0), c.in(1), DataType::kINT8), c))},
    {"Recurrence", addRecurrence},
    {"Reduce", addReduce},
    {"Resize", addResize},
    {"Scale", addScale},
    {"Scatter", addScatter},
    {"Select", ONE_CALL(c.net.addSelect(c.in(0), c.in(1), c.in(2)))},
    {"Shape", ONE_CALL(c.net.addShape(c.in(0)))},
    {"Shuffle", addShuffle},
    {"Slice", addSlice},
    {"SoftMax", addSoftMax},
    {"Squeeze", ONE_CALL(c.net.addSqueeze(c.in(0), c.in(1)))},
    {"TopK", addTopK},
    {"TripLimit", addTripLimit},
    {"Unary", ONE_CALL(c.net.addUnary(c.in(0), unaryOperation(c.text("operation"))))},
    {"Unsqueeze", ONE_CALL(c.net.addUnsqueeze(c.in(0), c.in(1)))},
};

#undef ONE_CALL
#undef K

}  // namespace umiak
