//! Writes the source and the arguments of a step's kernel. Sizes stay symbolic, so this runs inside a trace.

mod attention;
mod chain;
mod chained;
mod emitter;
mod expectation;
mod fragments;
mod functions;
mod gemm;
mod hopper;
mod indexing;
mod layers;
mod map;
mod matrix;
mod moves;
mod reductions;
mod resident;
mod sampling;
mod selection;
mod separable;
mod shortcuts;
mod wgmma;

use umiak_ir::{Op, Result};

use crate::launch::Launch;
use crate::step::{Kernel, Step, Target};
use crate::variants::Variant;
use emitter::Emitter;

pub fn emit(step: &Step, variant: Variant, target: Target) -> Result<Launch> {
    let e = Emitter::new(target.checks_overflow);
    Ok(match (&step.work, variant) {
        (Kernel::Gemm(gemm), Variant::Hopper(tiling)) => hopper::gemm(e, step, gemm, tiling, target.gpu)?,
        (Kernel::Gemm(gemm), Variant::Warps(tiling)) => gemm::warps(e, step, gemm, tiling, target.gpu),
        (Kernel::Gemm(gemm), Variant::Patches(tiling)) => hopper::patches(e, step, gemm, tiling, target.gpu),
        (Kernel::BackToBack(layers), Variant::BackToBack(tiling)) => {
            chained::back_to_back(e, step, layers, tiling, target.gpu)
        }
        (Kernel::Bottleneck(layers), Variant::Bottleneck(tiling)) => {
            chained::bottleneck(e, step, layers, tiling, target.gpu)
        }
        (Kernel::Depthwise { plane, .. }, Variant::Depthwise(tile)) => {
            layers::depthwise(e, step, plane, tile)
        }
        (
            Kernel::Depthwise { on_tensor_cores: Some(layer), .. } | Kernel::Separable(layer),
            Variant::Separable(tiling),
        ) => separable::emit(e, step, layer, tiling, target.gpu)?,
        (Kernel::Attention(layer), Variant::Attention(tiling)) if tiling.uses_hopper => {
            attention::hopper(e, step, layer, tiling, target.gpu)
        }
        (Kernel::Attention(layer), Variant::Attention(tiling)) => attention::warps(e, step, layer, tiling),
        (Kernel::Attention(layer), _) => attention::single(e, step, layer),
        (
            Kernel::Gemm(_)
            | Kernel::BackToBack(_)
            | Kernel::Bottleneck(_)
            | Kernel::Depthwise { .. }
            | Kernel::Separable(_),
            _,
        ) => {
            unreachable!("{variant:?} is no variant of {}", step.work)
        }
        (Kernel::Pointwise, _) => moves::pointwise(e, step),
        (Kernel::Literal, _) => moves::literal(e, step),
        (Kernel::Stage(staging), _) => gemm::stage(e, step, staging),
        (Kernel::PackFilters(packing), _) => gemm::pack_filters(e, step, packing),
        (Kernel::LowParts, _) => gemm::low_parts(e, step),
        (Kernel::FirstLayer(layer), _) => fragments::first_layer(e, step, layer, target.gpu),
        (Kernel::Stem(stem), _) => fragments::stem(e, step, stem, target.gpu),
        (&Kernel::Direct { channels, run }, _) => fragments::direct(e, step, channels, run),
        (Kernel::PackFragments(order), _) => fragments::pack(e, step, *order),
        (Kernel::SampleTaps { window, offset_groups }, _) => sampling::taps(e, step, window, *offset_groups),
        (Kernel::Scatter { op, claims }, _) => indexing::scatter(e, step, op, *claims)?,
        (Kernel::Loop(resident), _) => resident::resident(e, step, resident)?,
        (Kernel::Operator(op), _) => operator(e, step, op, target)?,
    })
}

fn operator(e: Emitter, step: &Step, op: &Op, target: Target) -> Result<Launch> {
    Ok(match op {
        Op::Concat { axis } => moves::concat(e, step, *axis),
        Op::Pad(mode) => moves::pad(e, step, *mode),
        Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd => indexing::gather(e, step, op)?,
        Op::OneHot(_) => indexing::one_hot(e, step),
        Op::Range => indexing::range(e, step),
        Op::TopK { axis, largest } => selection::top_k(e, step, *axis, *largest),
        Op::Nms(settings) => selection::nms(e, step, settings),

        Op::Reduce { kind, axes, .. } => reductions::reduce(e, step, *kind, axes, target),
        Op::ArgExtreme { largest, axis, .. } => reductions::arg_extreme(e, step, *largest, *axis, target),
        Op::CumSum { axis, exclusive, reverse } => reductions::cumsum(e, step, *axis, *exclusive, *reverse),
        Op::Softmax { axis } if step.operands.len() > 1 => expectation::expectation(e, step, *axis),
        Op::Softmax { axis } | Op::LogSoftmax { axis } => reductions::softmax(e, step, op, *axis),
        Op::LayerNorm { axis, epsilon } | Op::RmsNorm { axis, epsilon } => {
            reductions::layer_norm(e, step, op, *axis, *epsilon)
        }
        Op::GroupNorm { groups, epsilon } => reductions::group_norm(e, step, op, *groups, *epsilon),

        Op::MatMul => layers::direct_product(e, step),
        Op::Conv { window, groups } => layers::direct_convolution(e, step, window, *groups, false),
        Op::ConvTranspose { window, groups, .. } => {
            layers::direct_convolution(e, step, window, *groups, true)
        }
        Op::Rnn { cell, direction } => layers::recurrent(e, step, *cell, *direction),
        Op::Pool { kind, window, .. } => sampling::pool(e, step, *kind, Some(window)),
        Op::AdaptivePool { kind, .. } => sampling::pool(e, step, *kind, None),
        Op::Resize { interpolation, coordinates } => sampling::resize(e, step, *interpolation, *coordinates)?,
        Op::GridSample(settings) => sampling::grid_sample(e, step, settings),
        Op::RoiAlign(settings) => sampling::roi_align(e, step, settings),
        _ => unreachable!("{} was selected, but has no kernel", op.name()),
    })
}
