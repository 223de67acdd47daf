//! Pooling, and the operators that sample images.

use umiak_ir::{
    Border, Coordinates, DType, GridSample, Interpolation, Node, PoolKind, Result, RoiAlign, Tensor, Window,
    ensure,
};

use super::map::{Map, map_templates, over_channels};
use super::quantized::levels_or_value;
use crate::codegen::{Kernel, widened};
use crate::plan::Planner;
use crate::plan::expression::Expression;
use crate::plan::fusion::Group;
use crate::plan::view::View;

/// The image that a node samples, and the kernel so far.
struct Sampler {
    x: View,
    head: Expression,
    kernel: Kernel,
}

impl Sampler {
    fn new(planner: &mut Planner, node: &Node) -> Result<Self> {
        let (stored, head) =
            levels_or_value(planner.graph, node.inputs[0], planner.graph.dtype(node.output()));
        let x = planner.view(stored)?;
        ensure!(x.count() > 0, Input, "its image is empty");
        let mut kernel = Kernel::new();
        kernel.tensor("x", &x);
        Ok(Self { x, head, kernel })
    }

    fn push(
        self,
        planner: &mut Planner,
        group: &Group,
        name: &'static str,
        templates: &'static [&'static str],
    ) -> Result<()> {
        let (order, lanes) = over_channels(&self.x);
        let map = Map { name, templates, order: &order, lanes, result: widened(self.head.dtype()) };
        let sink = planner.sink(group, self.head, &order)?;
        planner.push(map.launch(self.kernel, &sink));
        Ok(())
    }
}

/// Declares a window's constants, and the padding `p.before` of images of these spatial extents.
pub fn declare_window(kernel: &mut Kernel, window: &Window, extents: &[usize]) {
    let before: Vec<_> =
        extents.iter().enumerate().map(|(axis, &extent)| window.pads(axis, extent).0).collect();
    kernel.constants("WINDOW", &window.kernel).constants("STRIDE", &window.strides);
    kernel.constants("DILATION", &window.dilations).ints("before", &before);
}

/// Without a window, the pooling is adaptive.
pub fn pool(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    kind: PoolKind,
    window: Option<&Window>,
) -> Result<()> {
    let mut sampler = Sampler::new(planner, node)?;
    if kind == PoolKind::MaxIndex {
        sampler.head = Expression::head(DType::I64);
    }
    let (dtype, extents) = (sampler.x.dtype, &sampler.x.shape[2..]);
    let is_average = matches!(kind, PoolKind::Average { .. });
    let number = widened(dtype.max(if is_average { DType::F32 } else { DType::I32 }));
    let single_pixel = Window::plain(&vec![1; extents.len()]);
    let kernel = &mut sampler.kernel;
    kernel.flag("IS_ADAPTIVE", window.is_none());
    let window = window.unwrap_or(&single_pixel);
    declare_window(kernel, window, extents);
    let after: Vec<_> =
        extents.iter().enumerate().map(|(axis, &extent)| window.pads(axis, extent).1).collect();
    kernel.ints("after", &after).ints("out_size", &planner.shape(node.output())[2..]);
    kernel.alias("Number", number).scalar("floor", &Tensor::scalar(dtype.range().0).cast(dtype));
    kernel.flag("IS_AVERAGE", is_average).flag("GIVES_POSITION", kind == PoolKind::MaxIndex);
    kernel.flag("COUNTS_PADDING", kind == PoolKind::Average { count_padding: true });
    sampler.push(planner, group, "pool", map_templates!("maps/pool.cuh"))
}

pub fn resize(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> Result<()> {
    let mut sampler = Sampler::new(planner, node)?;
    let target = planner.known(node.inputs[1])?;
    let scales = target.dtype().is_float().then(|| target.to_f32s());
    let shape = planner.shape(node.output());
    // Output `i` lies at `(i + shift) * step - shift`.
    let placement = |axis: usize| {
        let (input, output) = (sampler.x.shape[axis + 2] as f32, shape[axis + 2] as f32);
        let step = scales.as_ref().map_or(input / output, |scales| scales[axis].recip());
        match coordinates {
            Coordinates::HalfPixelOrZero | Coordinates::AlignCorners if shape[axis + 2] == 1 => (0.0, 0.0),
            Coordinates::HalfPixel | Coordinates::HalfPixelOrZero => (0.5, step),
            Coordinates::Asymmetric => (0.0, step),
            Coordinates::AlignCorners => (0.0, (input - 1.0) / (output - 1.0)),
        }
    };
    let (shifts, steps): (Vec<f32>, Vec<f32>) = (0..shape.len() - 2).map(placement).unzip();
    let taps = match interpolation {
        Interpolation::NearestFloor | Interpolation::NearestHalfUp => 1,
        Interpolation::Linear => 2,
        Interpolation::Cubic => 4,
    };
    sampler
        .kernel
        .constant("TAPS", taps)
        .flag("ROUNDS_HALF_UP", interpolation == Interpolation::NearestHalfUp);
    sampler.kernel.floats("shift", &shifts).floats("step", &steps);
    sampler.push(planner, group, "resize", map_templates!("maps/resize.cuh"))
}

pub fn grid_sample(planner: &mut Planner, group: &Group, node: &Node, settings: GridSample) -> Result<()> {
    let mut sampler = Sampler::new(planner, node)?;
    sampler.kernel.tensor("grid", &planner.view(node.inputs[1])?);
    sampler.kernel.flag("IS_NEAREST", settings.nearest).flag("ALIGNS_CORNERS", settings.align_corners);
    sampler
        .kernel
        .flag("CLAMPS", settings.border != Border::Zeros)
        .flag("REFLECTS", settings.border == Border::Reflect);
    sampler.push(planner, group, "grid_sample", map_templates!("maps/grid_sample.cuh"))
}

pub fn roi_align(planner: &mut Planner, group: &Group, node: &Node, settings: RoiAlign) -> Result<()> {
    let mut sampler = Sampler::new(planner, node)?;
    sampler
        .kernel
        .tensor("boxes", &planner.view(node.inputs[1])?)
        .tensor("images", &planner.view(node.inputs[2])?);
    sampler.kernel.index_check().flag("IS_ALIGNED", settings.aligned).float("scale", settings.spatial_scale);
    sampler.kernel.ints("bins", &settings.size).int("samples", settings.samples);
    sampler.push(planner, group, "roi_align", map_templates!("maps/bilinear.cuh", "maps/roi_align.cuh"))
}
