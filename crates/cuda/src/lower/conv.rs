//! Convolutions of all kinds.

use umiak_ir::{DType, Node, Op, Result, Value, Window};

use super::depthwise;
use super::gemm::{self, Gemm, Pixel, Plane, Staging};
use super::map::{Map, lanes_along, map_templates};
use super::pointwise::aligned;
use super::quantized::Factors;
use super::sampling::declare_window;
use crate::codegen::{Kernel, Layout, widened};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Sink};
use crate::plan::fusion::Group;
use crate::plan::view::{View, channels_last};

/// Up to this many channels, a whole row of a window is read as if it were one pixel.
const FEW_CHANNELS: usize = 4;

/// The sink of a layer: `head`, plus the bias, then the group's members.
pub fn biased_sink(
    planner: &mut Planner,
    group: &Group,
    mut head: Expression,
    bias: Option<&Value>,
) -> Result<Sink> {
    let shape = planner.shape(group.result());
    if let Some(&bias) = bias {
        head = head.plus(aligned(planner, bias, 1, &shape)?);
    }
    planner.sink(group, head, &channels_last(shape.len()))
}

/// `[N, C, W]` as `[N, C, 1, W]`. Images stay as they are.
pub fn as_image(view: &View) -> View {
    if view.rank() == 3 { view.split_axis(2, view.shape[2]) } else { view.clone() }
}

/// An image whose channels are read in vectors.
pub struct Image {
    pub source: Expression,
    pub shape: [usize; 4],
}

impl Image {
    pub fn new(planner: &mut Planner, value: Value) -> Result<Self> {
        let shape = planner.shape(value);
        let height = if shape.len() == 3 { 1 } else { shape[2] };
        Ok(Self {
            source: planner.source(value)?.map_views(as_image),
            shape: [shape[0], shape[1], height, shape[shape.len() - 1]],
        })
    }
}

pub fn conv(planner: &mut Planner, group: &Group, node: &Node, window: &Window, groups: usize) -> Result<()> {
    let graph = planner.graph;
    let (x_shape, shape, dtype) =
        (planner.shape(node.inputs[0]), planner.shape(node.output()), graph.dtype(node.output()));
    if window.rank() > 2 || dtype == DType::F64 || x_shape.contains(&0) {
        return direct(planner, group, node, window, groups);
    }
    let plane = Plane::new(window, &x_shape[2..], &shape[2..]);
    if groups > 1 && groups == x_shape[1] && groups == shape[1] && depthwise::fits(&plane) {
        return depthwise::lower(planner, group, node, plane);
    }
    let factors = Factors::new(graph, node.inputs[0], node.inputs[1], 0);
    let (image, weight) = (Image::new(planner, factors.input)?, as_image(&planner.view(factors.weight)?));
    let head = factors.head(planner, dtype, 1, &shape)?;
    let sink = biased_sink(planner, group, head, node.inputs.get(2))?;
    push_gemm(planner, image, &weight, plane, groups, by_pixel(&sink))
}

/// How many batches a GEMM makes of a convolution's groups. Each must be made of whole vectors, and should fill a tile.
fn batches_of_groups(dtype: DType, groups: usize, channels: usize, filters: usize) -> usize {
    let suits = |&batches: &usize| {
        let are_aligned = (channels / batches).is_multiple_of(gemm::alignment(dtype))
            && (filters / batches).is_multiple_of(8);
        groups.is_multiple_of(batches) && are_aligned && filters / batches >= 16
    };
    (2..=groups.min(gemm::MOST_BATCHES)).rev().find(suits).unwrap_or(1)
}

/// With a row for each pixel.
pub fn by_pixel(sink: &Sink) -> Layout {
    let order = channels_last(sink.destination.rank());
    Layout::output(sink, &order[..order.len() - 1], &[1])
}

fn push_gemm(
    planner: &mut Planner,
    image: Image,
    weight: &View,
    mut plane: Plane,
    groups: usize,
    output: Layout,
) -> Result<()> {
    let products = output.row_count() * weight.count();
    let batches = batches_of_groups(weight.dtype, groups, image.shape[1], weight.shape[0]);
    let weight = weight.split_axis(0, weight.shape[0] / batches);
    let reads_rows =
        image.shape[1] <= FEW_CHANNELS && batches == 1 && plane.kernel[1] > 1 && plane.dilations[1] == 1;
    let (input, filters) = if reads_rows {
        let (input, pixel) = window_rows(planner, image, &mut plane)?;
        let filters = gemm::pack_filters(planner, &weight, groups, pixel, input.shape[3])?;
        (input, filters)
    } else {
        let input = gemm::aligned_input(planner, image.source, &image.shape, &channels_last(4))?
            .permuted(&channels_last(4));
        let channels = input.shape[3] / batches;
        (
            input.sliced(3, 0, channels, 1),
            gemm::pack_filters(
                planner,
                &weight,
                groups / batches,
                Pixel::plain(channels),
                channels * plane.kernel[1],
            )?,
        )
    };
    let input_batch_stride = input.shape[3] as isize;
    Gemm { input, plane, filters, input_batch_stride, batches_are_columns: true, output }
        .push(planner, products);
    Ok(())
}

/// Stages an image with its padding, and views it so that each "pixel" is one row of one window. Those overlap
/// in memory. A first layer with three channels then multiplies few zeros. In a tall window, the rows of one
/// vertical stride are folded together, which makes for fewer and longer copies.
fn window_rows(planner: &mut Planner, image: Image, plane: &mut Plane) -> Result<(View, Pixel)> {
    let alignment = gemm::alignment(image.source.dtype());
    let fold =
        if plane.dilations[0] == 1 && 2 * plane.strides[0] <= plane.kernel[0] { plane.strides[0] } else { 1 };
    let mut pixel = Pixel { fold, channels: image.shape[1].next_power_of_two() };
    while !(pixel.elements() * plane.strides[1]).is_multiple_of(alignment) {
        pixel.channels *= 2;
    }
    let step = pixel.elements() * plane.strides[1];
    let window_row = (pixel.elements() * plane.kernel[1]).next_multiple_of(2 * alignment);
    let before = plane.before;
    (plane.kernel, plane.strides) = ([plane.kernel[0].div_ceil(fold), 1], [plane.strides[0] / fold, 1]);
    plane.before = [0, 0];

    let height = (plane.out[0] - 1) * plane.strides[0] + (plane.kernel[0] - 1) * plane.dilations[0] + 1;
    let width =
        ((plane.out[1] - 1) * step + window_row).div_ceil(pixel.elements()).next_multiple_of(alignment);
    let [images, _, real_height, real_width] = image.shape;
    let staging =
        Staging { images, extents: [real_height, real_width], before, padded: [height, width], pixel };
    let staged = staging.push(planner, Layout::input(image.source, &image.shape, &[0, 2, 3], &[1]))?;
    let strides = vec![staged.strides[0], staged.strides[1], step as isize, 1];
    Ok((staged.with_axes(vec![images, height, plane.out[1], window_row], strides), pixel))
}

pub fn conv_transpose(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    window: &Window,
    groups: usize,
) -> Result<()> {
    let graph = planner.graph;
    let (x_shape, shape) = (planner.shape(node.inputs[0]), planner.shape(node.output()));
    let factors = Factors::new(graph, node.inputs[0], node.inputs[1], 1);
    let tiles_exactly = |axis: usize| {
        let stride = window.strides[axis];
        window.kernel[axis] == stride
            && window.span(axis) == stride
            && shape[axis + 2] == x_shape[axis + 2] * stride
    };
    let is_product = window.rank() == 2 && groups == 1 && window.is_unpadded() && (0..2).all(tiles_exactly);
    if !is_product || !gemm::multiplies(graph.dtype(factors.input)) || x_shape.contains(&0) {
        return direct(planner, group, node, window, groups);
    }

    // Windows do not overlap, so each input pixel makes its own patch of the result, with a column for each element.
    let (image, weight) = (Image::new(planner, factors.input)?, planner.view(factors.weight)?);
    let weight =
        planner.reshape(&weight.permuted(&[2, 3, 1, 0]), &[weight.count() / x_shape[1], x_shape[1], 1, 1])?;
    let head = factors.head(planner, graph.dtype(node.output()), 1, &shape)?;
    let sink = biased_sink(planner, group, head, node.inputs.get(2))?;
    let patches = sink.split_axis(3, window.kernel[1]).split_axis(2, window.kernel[0]);
    let plane = Plane::pointwise([x_shape[2], x_shape[3]]);
    push_gemm(planner, image, &weight, plane, 1, Layout::output(&patches, &[0, 2, 4], &[3, 5, 1]))
}

/// Samples every tap of every window, and then convolves the samples with a window of one row.
pub fn deform_conv(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    window: &Window,
    groups: usize,
    offset_groups: usize,
) -> Result<()> {
    let shape = planner.shape(node.output());
    let (x, offsets) = (planner.view(node.inputs[0])?, planner.view(node.inputs[2])?);
    let mask = node.inputs.get(3).map(|&mask| planner.view(mask)).transpose()?;
    let (taps, group_channels) = (window.kernel[0] * window.kernel[1], x.shape[1] / offset_groups);
    let mut kernel = Kernel::new();
    declare_window(&mut kernel, window, &x.shape[2..]);
    kernel.flag("HAS_MASK", mask.is_some()).int("group_channels", group_channels);
    kernel.tensor("x", &x).tensor("offsets", &offsets).tensor("mask", mask.as_ref().unwrap_or(&offsets));
    let (order, lanes) = (channels_last(5), lanes_along(&x.sliced(1, 0, group_channels, 1), 1));
    let templates = map_templates!("maps/bilinear.cuh", "maps/deform.cuh");
    let map = Map { name: "deform", templates, order: &order, lanes, result: widened(x.dtype) };
    let fill = |samples: &View| map.launch(kernel, &Sink::plain(samples.clone()));
    let samples =
        planner.produce(x.dtype, &[shape[0], x.shape[1], shape[2], shape[3], taps], &order, false, fill)?;

    let image_shape = [shape[0], x.shape[1], shape[2], shape[3] * taps];
    let samples = planner.reshape(&samples, &image_shape)?;
    let weight = planner.view(node.inputs[1])?;
    let weight = planner.reshape(&weight, &[shape[1], weight.shape[1], 1, taps])?;
    let row = Window { strides: vec![1, taps], ..Window::plain(&[1, taps]) };
    let sink = biased_sink(planner, group, Expression::head(x.dtype), None)?;
    if !gemm::multiplies(x.dtype) {
        push_direct(planner, [&samples, &weight], &row, groups, false, &sink);
        return Ok(());
    }
    let image = Image { source: Expression::load(samples), shape: image_shape };
    push_gemm(
        planner,
        image,
        &weight,
        Plane::new(&row, &image_shape[2..], &shape[2..]),
        groups,
        by_pixel(&sink),
    )
}

fn direct(planner: &mut Planner, group: &Group, node: &Node, window: &Window, groups: usize) -> Result<()> {
    let (x, weight) = (planner.view(node.inputs[0])?, planner.view(node.inputs[1])?);
    let sink = biased_sink(planner, group, Expression::head(x.dtype), node.inputs.get(2))?;
    push_direct(planner, [&x, &weight], window, groups, matches!(node.op, Op::ConvTranspose { .. }), &sink);
    Ok(())
}

fn push_direct(
    planner: &mut Planner,
    [x, weight]: [&View; 2],
    window: &Window,
    groups: usize,
    is_transposed: bool,
    sink: &Sink,
) {
    let mut kernel = Kernel::new();
    declare_window(&mut kernel, window, &x.shape[2..]);
    kernel.flag("IS_TRANSPOSED", is_transposed).tensor("x", x).tensor("weight", weight);
    kernel
        .int("group_channels", x.shape[1] / groups)
        .int("group_filters", sink.destination.shape[1] / groups);
    let (order, templates) = (channels_last(x.rank()), map_templates!("maps/direct_conv.cuh"));
    planner.push(
        Map { name: "direct_conv", templates, order: &order, lanes: 1, result: widened(x.dtype) }
            .launch(kernel, sink),
    );
}
