//! Pooling, and the operators that sample images.

use umiak_ir::{
    Border, Coordinates, DType, GridSample, Interpolation, PoolKind, Result, RoiAlign, Tensor, Window,
};
use umiak_schedule::{Known, Size, pads};

use super::emitter::{Emitter, at_least_32_bits, float_bits};
use super::map::{Map, declare_window, map_templates};
use crate::launch::Launch;
use crate::step::{Step, lanes_along};

/// Adds the image as `p.x`. A thread takes several channels if those are innermost.
fn sample(mut e: Emitter, step: &Step, name: &'static str, templates: &'static [&'static str]) -> Launch {
    // A batch of two axes leaves its outer one to the operator.
    let (x, outer_axes) = (step.operands[0].view(), step.operands[0].view().rank() - step.order.len());
    e.tensor("x", &x.permuted(&Vec::from_iter(outer_axes..x.rank())));
    let lanes = if step.order.last() == Some(&1) { lanes_along(x, outer_axes + 1) } else { 1 };
    Map { name, templates, lanes }.launch(e, step)
}

/// Without a window, the pooling is adaptive.
pub fn pool(mut e: Emitter, step: &Step, kind: PoolKind, window: Option<&Window>) -> Launch {
    let x = step.operands[0].view();
    let (extents, is_average) = (&x.shape[2..], matches!(kind, PoolKind::Average { .. }));
    let number = if is_average && !x.dtype.is_float() { DType::F32 } else { at_least_32_bits(x.dtype) };
    let single_pixel = Window::plain(&vec![1; extents.len()]);
    e.flag("IS_ADAPTIVE", window.is_none());
    let window = window.unwrap_or(&single_pixel);
    declare_window(&mut e, window, extents);
    e.ints("after", &pads(window, extents).1).ints("out_size", &step.sink.destination.shape[2..]);
    let floor = Known::of(&Tensor::scalar(x.dtype.range().0).cast(x.dtype));
    e.alias("Number", number).element("floor", x.dtype, floor.elements[0]);
    e.flag("IS_AVERAGE", is_average).flag("GIVES_POSITION", kind == PoolKind::MaxIndex);
    e.flag("COUNTS_PADDING", kind == PoolKind::Average { count_padding: true });
    sample(e, step, "pool", map_templates!("maps/pool.cuh"))
}

/// The shift and the step with which output `i` lies at `(i + shift) * step - shift`.
fn placement(coordinates: Coordinates, input: f32, output: f32, scale: Option<f32>) -> [f32; 2] {
    let step = scale.map_or(input / output, f32::recip);
    match coordinates {
        Coordinates::HalfPixelOrZero | Coordinates::AlignCorners if output == 1.0 => [0.0, 0.0],
        Coordinates::HalfPixel | Coordinates::HalfPixelOrZero => [0.5, step],
        Coordinates::Asymmetric => [0.0, step],
        Coordinates::AlignCorners => [0.0, (input - 1.0) / (output - 1.0)],
    }
}

pub fn resize(
    mut e: Emitter,
    step: &Step,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> Result<Launch> {
    let (x, target) = (step.operands[0].view(), step.operands[1].known());
    let has_scales = target.dtype.is_float();
    let (mut shifts, mut steps) = (Vec::new(), Vec::new());
    for (axis, &entry) in (2..).zip(&target.elements) {
        let placed = Size::call(&[x.shape[axis], step.sink.destination.shape[axis], entry], move |sizes| {
            let scale = has_scales.then(|| f64::from_bits(sizes[2] as u64) as f32);
            Ok(placement(coordinates, sizes[0] as f32, sizes[1] as f32, scale).map(float_bits).into())
        })?;
        shifts.push(placed[0]);
        steps.push(placed[1]);
    }
    let taps = match interpolation {
        Interpolation::NearestFloor | Interpolation::NearestHalfUp => 1,
        Interpolation::Linear => 2,
        Interpolation::Cubic => 4,
    };
    e.constant("TAPS", taps).flag("ROUNDS_HALF_UP", interpolation == Interpolation::NearestHalfUp);
    e.elements("shift", DType::F32, &shifts).elements("step", DType::F32, &steps);
    Ok(sample(e, step, "resize", map_templates!("maps/resize.cuh")))
}

pub fn grid_sample(mut e: Emitter, step: &Step, settings: &GridSample) -> Launch {
    e.flag("IS_NEAREST", settings.nearest).flag("ALIGNS_CORNERS", settings.align_corners);
    e.flag("CLAMPS", settings.border != Border::Zeros).flag("REFLECTS", settings.border == Border::Reflect);
    if step.operands.len() > 2 {
        return sampled_sum(e, step);
    }
    let x = step.operands[0].view();
    let has_split_batch = x.rank() > step.order.len();
    e.flag("HAS_SPLIT_BATCH", has_split_batch).int("outer_stride", x.strides[0]);
    e.divisor("inner_batch", x.shape[usize::from(has_split_batch)]).tensor("grid", step.operands[1].view());
    sample(e, step, "grid_sample", map_templates!("maps/grid_places.cuh", "maps/grid_sample.cuh"))
}

fn sampled_sum(mut e: Emitter, step: &Step) -> Launch {
    let (levels, weights) = step.operands.as_chunks();
    let (mut names, mut lanes) = (String::new(), usize::MAX);
    for (index, [x, grid]) in levels.iter().enumerate() {
        lanes = lanes.min(lanes_along(x.view(), 2));
        e.tensor(&format!("x{index}"), x.view()).tensor(&format!("grid{index}"), grid.view());
        names += &format!(" X(x{index}, grid{index}, {})", grid.view().shape[3].pin());
    }
    e.declare(format_args!("#define FOR_EACH_LEVEL(X){names}")).tensor("weights", weights[0].view());
    let templates = map_templates!("maps/grid_places.cuh", "maps/sampled_sum.cuh");
    Map { name: "sampled_sum", templates, lanes }.launch(e, step)
}

pub fn roi_align(mut e: Emitter, step: &Step, settings: &RoiAlign) -> Launch {
    e.tensor("boxes", step.operands[1].view()).tensor("images", step.operands[2].view());
    e.flag("IS_ALIGNED", settings.aligned).float("scale", settings.spatial_scale);
    e.ints("bins", &settings.size).int("samples", settings.samples);
    sample(e, step, "roi_align", map_templates!("maps/bilinear.cuh", "maps/roi_align.cuh"))
}

/// The samples of a deformable convolution.
pub fn taps(mut e: Emitter, step: &Step, window: &Window, offset_groups: usize) -> Launch {
    let (x, offsets, mask) = (step.operands[0].view(), step.operands[1].view(), step.operands.get(2));
    let group_channels = x.shape[1] / offset_groups;
    declare_window(&mut e, window, &x.shape[2..]);
    e.flag("HAS_MASK", mask.is_some()).int("group_channels", group_channels);
    e.tensor("x", x).tensor("offsets", offsets).tensor("mask", mask.map_or(offsets, |mask| mask.view()));
    let lanes = lanes_along(&x.sliced(1, 0, group_channels), 1);
    Map { name: "deform", templates: map_templates!("maps/bilinear.cuh", "maps/deform.cuh"), lanes }
        .launch(e, step)
}
