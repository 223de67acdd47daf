use umiak_ir::{Activation, DType, Graph, Op, PoolKind, Result, Tensor, Value, Window};

use super::{PlaceOptions, Target, place};
use crate::layer::round_trip;
use crate::testing::*;
use crate::weight::Weight;

const TARGETS: [Target; 4] = [Target::Exact, Target::TensorRt, Target::OnnxRuntime, Target::Rknn];

fn placed(graph: &Graph, target: Target) -> Graph {
    place(graph.clone(), target.into()).unwrap()
}

/// The stored operands at one position of all convolutions.
fn stored(graph: &Graph, position: usize) -> Vec<Tensor> {
    let convs = graph.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Conv { .. }));
    let operands = convs.map(|conv| conv.inputs[position]);
    let constants =
        operands.map(|value| graph.producer(value).map_or(value, |dequantize| dequantize.inputs[0]));
    constants.map(|value| graph.constant(value).unwrap().clone()).collect()
}

fn stored_types(graph: &Graph, position: usize) -> Vec<DType> {
    stored(graph, position).iter().map(Tensor::dtype).collect()
}

#[test]
fn batch_norm_changes_only_the_steps_and_signs() {
    let graph = graph_of(|net, x| {
        let y = net.quantized_conv(x, 0.02, 1)?;
        net.channel_affine(y, [1.5, -0.3, 0.0, 2.0])
    });
    let folded = placed(&graph, Target::Exact);
    assert_eq!(operators(&folded), "Q DQ Conv");
    assert!(difference(&graph, &folded) < 1e-5);
    let signs = [1, -1, 0, 1].into_iter().flat_map(|sign| [sign; CHANNELS * 9]);
    let expected: Vec<_> =
        stored(&graph, 1)[0].to_i64s().into_iter().zip(signs).map(|(level, sign)| level * sign).collect();
    assert_eq!(stored(&folded, 1)[0].to_i64s(), expected);
}

fn per_tensor_conv(net: &mut Net, x: Value, level: i8, scale: [f32; CHANNELS]) -> Result<Value> {
    let levels = Tensor::new(&[CHANNELS, CHANNELS, 3, 3], vec![level; CHANNELS * CHANNELS * 9]);
    let (weight, x) = (
        Weight { levels, steps: vec![0.001], axis: None }.build(&mut net.b)?,
        round_trip(&mut net.b, x, 0.02)?,
    );
    let y = net.conv(x, weight, 1)?;
    net.channel_affine(y, scale)
}

#[test]
fn the_lowest_level_is_never_negated() {
    let graph = graph_of(|net, x| per_tensor_conv(net, x, -128, [1.0, -1.0, 1.0, 1.0]));
    assert_eq!(operators(&placed(&graph, Target::Exact)), "Q DQ Conv ChannelAffine");
}

#[test]
fn one_step_becomes_several_only_where_the_opset_allows() {
    let graph = graph_of(|net, x| per_tensor_conv(net, x, 5, [1.0, 2.0, 3.0, 4.0]));
    assert_eq!(operators(&placed(&graph, Target::Exact)), "Q DQ Conv");
    let old = place(graph, PlaceOptions { target: Target::OnnxRuntime, before_opset_13: true }).unwrap();
    assert_eq!(operators(&old), "Q DQ Conv ChannelAffine");
}

#[test]
fn a_transposed_weight_and_a_scaled_bias_fold_into_a_matmul() {
    let graph = graph_of(|net, x| {
        let weight = Weight::rounded(&net.weight(&[5, 6]), 0)?.build(&mut net.b)?;
        let (bias, scale) = (net.weight(&[5]), net.weight(&[5]));
        let b = &mut net.b;
        let (x, weight, bias, scale) =
            (round_trip(b, x, 0.02)?, b.transpose_matrix(weight)?, b.tensor(bias), b.tensor(scale));
        let product = b.matmul(x, weight)?;
        let sum = b.add(product, bias)?;
        b.mul(sum, scale)
    });
    let folded = placed(&graph, Target::Exact);
    assert_eq!(operators(&folded), "Q DQ MatMul Add");
    assert!(difference(&graph, &folded) < 1e-5);
}

#[test]
fn a_layer_with_two_readers_is_not_computed_twice() {
    let graph = graph_of(|net, x| {
        let y = net.quantized_conv(x, 0.02, 1)?;
        let scaled = net.channel_affine(y, [2.0; CHANNELS])?;
        net.b.max(scaled, y)
    });
    assert_eq!(operators(&placed(&graph, Target::Exact)), operators(&graph));
}

#[test]
fn an_affine_after_an_activation_stays() {
    let graph = graph_of(|net, x| {
        let y = net.quantized_conv(x, 0.02, 1)?;
        let y = net.b.relu(y)?;
        net.channel_affine(y, [2.0; CHANNELS])
    });
    assert_eq!(operators(&placed(&graph, Target::Exact)), operators(&graph));
}

#[test]
fn every_target_gives_a_layers_result_to_within_one_step() {
    const STEP: f32 = 0.03;
    let activations = [
        None,
        Some(Activation::Relu),
        Some(Activation::Clip { min: 0.0, max: 1.0 }),
        Some(Activation::HardSwish),
    ];
    for (activation, groups) in
        activations.into_iter().flat_map(|activation| [(activation, 1), (activation, CHANNELS)])
    {
        let graph = graph_of(|net, x| {
            let y = net.quantized_conv(x, 0.012, groups)?;
            // The second channel is all bias, which must not overflow int32.
            let y = net.channel_affine(y, [3.0, 1e-9, 0.0, -2.0])?;
            let y = activation.map_or(Ok(y), |activation| net.b.activation(activation, y))?;
            round_trip(&mut net.b, y, STEP)
        });
        for target in TARGETS {
            let worst = difference(&graph, &placed(&graph, target));
            assert!(worst < 1.001 * STEP, "{target:?} with {activation:?} is off by {worst}");
        }
    }
}

/// A stem with pooling, a residual block, and a last layer.
fn residual_network(is_calibrated: bool) -> Graph {
    graph_of(|net, x| {
        let stem = net.quantized_conv(x, 0.016, 1)?;
        let stem = net.b.relu(stem)?;
        let pooled = net
            .b
            .op(Op::Pool { kind: PoolKind::Max, window: Window::plain(&[2, 2]), ceil: false }, &[stem])?;
        let branch = net.quantized_conv(pooled, 0.04, 1)?;
        if is_calibrated {
            for (value, range) in [(stem, 5.08), (pooled, 5.08), (branch, 12.0)] {
                net.b.set_range(value, range);
            }
        }
        let sum = net.b.add(branch, pooled)?;
        let sum = net.b.relu(sum)?;
        net.quantized_conv(sum, 0.1, 1)
    })
}

#[test]
fn the_exact_target_adds_nothing() {
    let graph = residual_network(true);
    assert_eq!(operators(&placed(&graph, Target::Exact)), operators(&graph));
}

#[test]
fn without_calibration_no_target_rounds_what_the_model_leaves_in_float() {
    // The residual is far larger than the range with which its other reader rounds it.
    let clipped_residual = graph_of(|net, x| {
        let stem = net.quantized_conv(x, 0.016, 1)?;
        let stem = net.b.activation(Activation::Clip { min: 0.0, max: 6.0 }, stem)?;
        let branch = net.quantized_conv(stem, 0.001, 1)?;
        net.b.add(branch, stem)
    });
    let gate = graph_of(|net, x| {
        let y = net.quantized_conv(x, 0.016, 1)?;
        net.b.activation(Activation::HardSigmoid { slope: 0.2, offset: 0.5 }, y)
    });
    for graph in [residual_network(false), clipped_residual, gate] {
        for target in TARGETS {
            let worst = difference(&graph, &placed(&graph, target));
            assert!(worst < 1e-5, "{target:?} is off by {worst}: {}", operators(&placed(&graph, target)));
        }
    }
}

#[test]
fn tensorrt_gets_quantized_residuals_and_float_biases() {
    let graph = placed(&residual_network(true), Target::TensorRt);
    assert_eq!(operators(&graph), "Q DQ Conv Relu Q DQ Pool Q DQ Conv Add Relu Q DQ Conv");
    assert_eq!((stored_types(&graph, 1), stored_types(&graph, 2)), (vec![DType::I8; 3], vec![DType::F32; 3]));
    assert!(difference(&graph, &residual_network(true)) < 0.2);
}

#[test]
fn onnx_runtime_gets_signed_weights_only_after_levels_below_128() {
    let graph = placed(&residual_network(true), Target::OnnxRuntime);
    assert_eq!(operators(&graph), "Q DQ Conv Q Min DQ Pool Q DQ Conv Q DQ Add Q Min DQ Conv");
    assert_eq!(stored_types(&graph, 1), [DType::U8, DType::I8, DType::I8]);
    assert_eq!(stored_types(&graph, 2), [DType::I32, DType::I32, DType::F32]);
    assert!(difference(&graph, &residual_network(true)) < 0.3);
}

#[test]
fn steps_pass_through_concat_and_reshape_without_changing_results() {
    let graph = graph_of(|net, x| {
        let parts = [net.quantized_conv(x, 0.02, 1)?, net.quantized_conv(x, 0.02, 1)?];
        let joined = net.b.concat(&parts, 1)?;
        let rows = net.b.reshape(joined, &[-1, 12])?;
        round_trip(&mut net.b, rows, 0.02)
    });
    let spread = placed(&graph, Target::TensorRt);
    assert_eq!(operators(&spread), "Q DQ Conv Q DQ Conv Q DQ Concat Q DQ Reshape Q DQ");
    assert_eq!(difference(&graph, &spread), 0.0);
}

#[test]
fn a_linear_layers_bias_is_rounded_only_where_the_model_is_calibrated() {
    for (range, expected) in [(None, DType::F32), (Some(9.0), DType::I32)] {
        let graph = graph_of(|net, x| {
            let (weight, bias) =
                (Weight::rounded(&net.weight(&[6, 5]), 1)?.build(&mut net.b)?, net.weight(&[5]));
            let b = &mut net.b;
            let (rows, bias) = (b.reshape(x, &[-1, 6])?, b.tensor(bias));
            let rows = round_trip(b, rows, 0.02)?;
            let product = b.matmul(rows, weight)?;
            let sum = b.add(product, bias)?;
            range.into_iter().for_each(|range| b.set_range(sum, range));
            Ok(sum)
        });
        let shaped = placed(&graph, Target::OnnxRuntime);
        let bias = shaped.producer(shaped.outputs()[0].value).unwrap().inputs[1];
        assert_eq!(shaped.dtype(shaped.producer(bias).map_or(bias, |node| node.inputs[0])), expected);
        assert!(difference(&graph, &shaped) < 1e-4);
    }
}
