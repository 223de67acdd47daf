//! Convolutions, pooling and resizing, in one or two dimensions.

use umiak_ir::kernels::resize_taps;
use umiak_ir::{Border, DType, GridSample, Op, PoolKind, Result, Window};
use umiak_schedule::{Function, channels_last};

use super::products::Arithmetic;
use super::selector::{Selector, Task, or_decline};
use crate::bound::{Expression, Sink, Term};
use crate::kernels::{
    Depthwise, Filters, Grid, Layout, Panels, Plane, Product, Resample, Taps, Tiling, Transposed, Winograd,
    as_image,
};
use crate::pointwise::Fusion;
use crate::space::Space;
use crate::weights::Form;

/// A task's input and sink as images.
struct Layer {
    input: Expression,
    sink: Sink,
    space: Space,
}

impl Layer {
    fn new(task: &Task) -> Option<Self> {
        let sink = task.sink.map_views(as_image);
        let (input, space) =
            (task.operands[0].source.clone().map_views(as_image), Space::of_pixels(&sink.destination.shape));
        (sink.destination.rank() == 4).then_some(Self { input, sink, space })
    }

    /// Levels are converted as they are read, so their step is applied there for free instead of in the sink.
    fn with_step_in_input(mut self) -> Self {
        if let (DType::I8, [_, (Term::Scalar(step), _), (product @ Term::Apply(Function::Scale, _), _), ..]) =
            (self.input.dtype(), &mut self.sink.expression.terms[..])
        {
            self.input = self.input.scaled(step.to_f32s()[0]);
            *product = Term::Head;
            self.sink.expression.terms[0].0 = self.sink.expression.terms[1].0.clone();
        }
        self
    }
}

pub fn convolution(
    selector: &mut Selector,
    task: &Task,
    window: &Window,
    groups: usize,
) -> Result<Option<()>> {
    let (layer, weights, simd) = (or_decline!(Layer::new(task)), &task.operands[1], selector.simd);
    let plane = Plane::new(window, &task.operands[0].shape, &task.sink.destination.shape);
    let (filters, channels, taps) = (weights.shape[0], weights.shape[1], plane.taps());
    // Staging a window that is nearly all padding would take memory out of all proportion.
    let is_modest =
        |axis| plane.span(axis, plane.out[axis]) <= 4 * (plane.input[axis] + plane.out[axis]) + 256;
    if !selector.constants.hold(&weights.source) || !(0..2).all(is_modest) {
        return Ok(None);
    }

    if groups > 1 && channels == 1 && filters == groups {
        let packed = selector.packed(weights, Form::Depthwise, |weights, slabs| {
            let weights =
                Filters { values: &weights.values(), offsets: (0..taps).collect(), column_stride: taps };
            Panels::of_floats(Layout::of_vectors(simd, taps, filters), &weights, &[0], slabs)
        })?;
        let Layer { input, sink, space } = layer.with_step_in_input();
        let epilogue = or_decline!(selector.epilogue(&sink, &space, Fusion::Activation));
        selector.push(or_decline!(Depthwise::new(&input, plane, packed, epilogue)), &input, &[], &sink);
        return Ok(Some(()));
    }

    let (Layer { input, sink, space }, arithmetic) = (layer, Arithmetic::of(task, channels, taps));
    let is_dense_float = groups == 1 && input.dtype() == DType::F32;
    if let Some(tiling) = Tiling::best(simd, &plane, filters).filter(|_| is_dense_float) {
        let packed = selector.packed(weights, Form::Winograd { side: tiling.side }, |weights, slabs| {
            tiling.pack(simd, &weights.values(), channels, slabs)
        })?;
        let epilogue = or_decline!(selector.epilogue(&sink, &space, Fusion::Activation));
        selector.push(
            or_decline!(Winograd::new(&input, plane, tiling, packed, epilogue)),
            &input,
            &[],
            &sink,
        );
        return Ok(Some(()));
    }

    let form = Form::Filters { is_integer: arithmetic.is_integer, groups };
    let packed = selector.packed(weights, form, |weights, slabs| {
        let offsets = (0..taps).flat_map(|tap| (0..channels).map(move |channel| channel * taps + tap));
        arithmetic.pack(simd, weights, (offsets.collect(), channels * taps), groups, slabs)
    })?;
    let epilogue = or_decline!(selector.epilogue(&sink, &space, arithmetic.fusion));
    let kernel = or_decline!(Product::of_convolution(simd, &input, (plane, groups), packed, epilogue));
    selector.push(kernel, &input, &[], &sink);
    Ok(Some(()))
}

/// Only one whose windows tile its result. Most others have become ordinary convolutions.
pub fn transposed_convolution(selector: &mut Selector, task: &Task, window: &Window) -> Result<Option<()>> {
    let (Layer { input, sink, space }, weights, simd) =
        (or_decline!(Layer::new(task)), &task.operands[1], selector.simd);
    let plane = Plane::new(window, &task.operands[0].shape, &task.sink.destination.shape);
    let tiles = |axis: usize| {
        let stride = plane.strides[axis];
        plane.kernel[axis] == stride
            && plane.span(axis, 1) == stride
            && plane.out[axis] == plane.input[axis] * stride
    };
    if !selector.constants.hold(&weights.source) || !window.is_unpadded() || !(0..2).all(tiles) {
        return Ok(None);
    }
    let (channels, filters, [height, width]) = (weights.shape[0], weights.shape[1], plane.kernel);
    let packed = selector.packed(weights, Form::Transposed, |weights, slabs| {
        let weights = weights.reshaped(&[channels, filters, height, width])?;
        let weights = umiak_ir::kernels::transpose(&weights, &[2, 3, 1, 0]);
        let weights =
            Filters { values: &weights.values(), offsets: (0..channels).collect(), column_stride: channels };
        let groups = Transposed::groups(simd, &plane, filters);
        Panels::of_floats(
            Layout::of_floats(simd, channels, plane.taps() * filters, groups),
            &weights,
            &[0],
            slabs,
        )
    })?;
    let epilogue = or_decline!(selector.epilogue(&sink, &space, Fusion::Activation));
    let epilogue = or_decline!(epilogue.only_dense(&sink, &space));
    selector.push(or_decline!(Transposed::new(&input, plane, filters, packed, epilogue)), &input, &[], &sink);
    Ok(Some(()))
}

pub fn resample(selector: &mut Selector, task: &Task) -> Option<()> {
    let Layer { input, sink, space } = Layer::new(task)?.with_step_in_input();
    let (shape, out) = (&task.operands[0].shape, &task.sink.destination.shape);
    let mut taps = vec![Taps::new([[(0, 1.0)]])];
    for axis in 0..shape.len() - 2 {
        taps.push(taps_of(task, axis, shape[axis + 2], out[axis + 2]).filter(Taps::are_all_present)?);
    }
    let is_max = matches!(
        task.op,
        Op::Pool { kind: PoolKind::Max, .. } | Op::AdaptivePool { kind: PoolKind::Max, .. }
    );
    let taps = taps.split_off(taps.len() - 2).try_into().ok()?;
    let input_shape =
        [shape[0], shape[1], if shape.len() == 4 { shape[2] } else { 1 }, shape[shape.len() - 1]];
    let epilogue = selector.epilogue(&sink, &space, Fusion::None)?;
    selector.push(
        Resample::new(&input, input_shape, taps, is_max.then_some(f32::MIN), epilogue)?,
        &input,
        &[],
        &sink,
    );
    Some(())
}

pub fn grid_sample(selector: &mut Selector, task: &Task, settings: GridSample) -> Result<Option<()>> {
    let (mut image, grid) = (task.operands[0].clone(), or_decline!(task.operands[1].source.as_view()));
    if image.shape.len() != 4
        || settings.border == Border::Reflect
        || [image.source.dtype(), grid.dtype] != [DType::F32; 2]
    {
        return Ok(None);
    }
    let epilogue = or_decline!(selector.epilogue(
        &task.sink,
        &Space::of_pixels(&task.sink.destination.shape),
        Fusion::None
    ));
    if image.source.as_view().and_then(|view| Space::of_pixels(&view.shape).column_stride(view)) != Some(1) {
        image = selector.stored(&image, &channels_last(4))?;
    }
    let kernel = Grid::new(or_decline!(image.source.as_view()), grid, settings, epilogue);
    selector.push(kernel, &image.source, std::slice::from_ref(grid), &task.sink);
    Ok(Some(()))
}

/// Along one spatial axis.
fn taps_of(task: &Task, axis: usize, extent: usize, out: usize) -> Option<Taps> {
    Some(match task.op {
        Op::Resize { interpolation, coordinates } => {
            let target = task.operands[1].tensor()?;
            let scale = (target.dtype() == DType::F32).then(|| target.to_f32s()[axis]);
            let positions = resize_taps(extent, out, scale, *interpolation, *coordinates);
            Taps::new(positions.map(|taps| taps.into_iter().map(|(index, weight)| (index, weight as f32))))
        }
        Op::Pool { kind, window, .. } => {
            let (before, after) = window.pads(axis, extent);
            Taps::new((0..out).map(|position| {
                let padded = (0..window.kernel[axis])
                    .map(move |tap| position * window.strides[axis] + tap * window.dilations[axis]);
                let inside =
                    padded.clone().map(move |at| at.wrapping_sub(before)).filter(move |&at| at < extent);
                let count = match kind {
                    PoolKind::Average { count_padding: true } => {
                        padded.filter(|&at| at < before + extent + after).count()
                    }
                    _ => inside.clone().count(),
                };
                inside.map(move |at| (at, (count as f32).recip()))
            }))
        }
        _ => Taps::new((0..out).map(|position| {
            let inside = position * extent / out..((position + 1) * extent).div_ceil(out);
            inside.clone().map(move |at| (at, (inside.len() as f32).recip()))
        })),
    })
}
