//! Convolutions of all kinds.

use umiak_ir::{Binary, DType, Op, Result, Window};
use umiak_schedule::{
    Expression, Function, Operand, Sink, Size, Task, Term, View, channels_last, is_empty, product,
};

use super::fragments::{SmallConv, is_uniform_along};
use super::gemm::{self, Factors};
use super::selector::Selector;
use super::separable;
use crate::step::{Kernel, Packing, Pixel, Plane, Staging, Target, alignment, lanes_along};

/// Up to this many channels, a whole row of a window is read as if it were one pixel.
const FEW_CHANNELS: usize = 4;

/// `[N, C, W]` as `[N, C, 1, W]`. Images stay as they are.
fn as_image(view: &View) -> View {
    if view.rank() == 3 { view.with_unit_axis(2) } else { view.clone() }
}

struct Image {
    source: Expression,
    shape: [Size; 4],
}

impl Image {
    fn new(operand: &Operand) -> Self {
        let shape = operand.shape();
        let height = if shape.len() == 3 { 1.into() } else { shape[2] };
        Self {
            source: operand.source().map_views(as_image),
            shape: [shape[0], shape[1], height, shape[shape.len() - 1]],
        }
    }

    fn channels(&self) -> usize {
        self.shape[1].pin() as usize
    }

    /// If it is stored images times a factor for each image and channel, leaves the former and gives the latter.
    fn take_gate(&mut self) -> Option<View> {
        let [
            (Term::Load(a), _),
            (Term::Load(b), _),
            (Term::Apply(Function::Binary(Binary::Mul), factors), dtype),
        ] = &self.source.terms[..]
        else {
            return None;
        };
        let is_suited = |view: &View| view.dtype == *dtype && view.has_vectors(1, 8);
        if !dtype.is_half() || factors[0] == factors[1] || !is_suited(a) || !is_suited(b) {
            return None;
        }
        let (images, gate) =
            [(a, b), (b, a)].into_iter().find(|(_, gate)| is_uniform_along(gate, &[2, 3]))?;
        let gate = gate.permuted(&[0, 1]);
        self.source = Expression::load(images.clone());
        Some(gate)
    }
}

pub fn conv(selector: &mut Selector, task: Task, op: &Op, window: &Window, groups: usize) -> Result<()> {
    let (x_shape, shape) = (task.operands[0].shape(), &task.sink.destination.shape);
    let [x_type, weight_type] = [0, 1].map(|operand| task.operands[operand].source().dtype());
    if window.rank() > 2 || weight_type == DType::F64 || is_empty(&x_shape) {
        return direct(selector, task, op.clone());
    }
    let plane = Plane::new(window, &x_shape[2..], &shape[2..]);
    if groups > 1 && x_shape[1] == groups && shape[1] == groups && suits_depthwise_kernel(&plane) {
        return depthwise(selector, task, plane);
    }
    if x_type != weight_type {
        return direct(selector, task, op.clone());
    }
    if let Some(conv) = SmallConv::find(&task).filter(SmallConv::is_best_direct) {
        return conv.select_direct(selector);
    }
    let weight = as_image(&selector.stored(&task.operands[1])?);
    let factors = factors(selector, Image::new(&task.operands[0]), &weight, plane, groups)?;
    factors.multiply(selector, task.sink, &task.order[..task.order.len() - 1], &[1])
}

/// That kernel is unrolled, which very large windows would make too long.
fn suits_depthwise_kernel(plane: &Plane) -> bool {
    (0..2).all(|axis| (plane.kernel[axis] - 1) * plane.dilations[axis] < 40 && plane.strides[axis] <= 4)
        && plane.taps() <= 81
}

/// `[image, y, x, channel]` in vectors of at least `lanes`, and the filters with their channels innermost.
pub fn depthwise_operands(selector: &mut Selector, task: &Task, lanes: usize) -> Result<[View; 2]> {
    let (image, weight) = (Image::new(&task.operands[0]), Image::new(&task.operands[1]));
    let x = match image.source.as_view().filter(|view| view.strides[1].is(1) && view.has_vectors(1, lanes)) {
        Some(view) => view.clone(),
        None => selector.materialize(image.source, &image.shape, &channels_last(4))?,
    };
    Ok([x.permuted(&channels_last(4)), selector.materialize(weight.source, &weight.shape, &[1, 2, 3, 0])?])
}

fn depthwise(selector: &mut Selector, task: Task, plane: Plane) -> Result<()> {
    let [x, filters] = depthwise_operands(selector, &task, 1)?;
    let lanes = lanes_along(&x, 3).min(alignment(x.dtype));
    let on_tensor_cores = separable::alone(&task).filter(|_| lanes == 8);
    let kernel = Kernel::Depthwise {
        plane,
        lanes,
        on_tensor_cores,
        has_one_order: selector.target.is_batch_invariant,
    };
    selector.add(kernel, vec![Operand::Stored(x), Operand::Stored(filters)], task.sink, &task.order)
}

/// How many batches a GEMM makes of a convolution's groups. Each must be made of whole vectors, and should fill a tile.
fn batches_of_groups(target: Target, dtype: DType, groups: usize, channels: usize, filters: usize) -> usize {
    let with_at_least = |least_filters: usize| {
        let suits = |&batches: &usize| {
            let are_aligned = (channels / batches).is_multiple_of(alignment(dtype))
                && (filters / batches).is_multiple_of(8);
            groups.is_multiple_of(batches) && are_aligned && filters / batches >= least_filters
        };
        (2..=groups.min(gemm::MOST_BATCHES)).rev().find(suits)
    };
    let batches = with_at_least(32).or_else(|| with_at_least(16)).unwrap_or(1);
    // Hopper's kernels need pairs of vectors, and are faster even at twice the work.
    let has_odd_vectors = !(channels / batches).is_multiple_of(2 * alignment(dtype));
    if target.uses_hopper() && dtype != DType::F32 && has_odd_vectors && batches.is_multiple_of(2) {
        batches / 2
    } else {
        batches
    }
}

fn factors(
    selector: &mut Selector,
    mut image: Image,
    weight: &View,
    mut plane: Plane,
    groups: usize,
) -> Result<Factors> {
    let products_per_result = product(&weight.shape[1..]);
    let filters = weight.shape[0].pin() as usize;
    let batches = batches_of_groups(selector.target, weight.dtype, groups, image.channels(), filters);
    let weight = weight.split_axis(0, filters / batches);
    let is_pointwise = batches == 1 && plane == Plane::pointwise([image.shape[2], image.shape[3]]);
    let gate = is_pointwise.then(|| image.take_gate()).flatten();
    let reads_rows =
        image.channels() <= FEW_CHANNELS && batches == 1 && plane.kernel[1] > 1 && plane.dilations[1] == 1;
    let (input, pixel, row_length) = if reads_rows {
        let (input, pixel) = window_rows(selector, image, &mut plane)?;
        let row_length = input.shape[3];
        (input, pixel, row_length)
    } else {
        let input = gemm::aligned_input(selector, image.source, &image.shape, &channels_last(4))?;
        let channels = input.shape[1] / batches;
        (
            input.sliced(1, 0, channels).permuted(&channels_last(4)),
            Pixel::plain(channels),
            channels * plane.kernel[1],
        )
    };
    let filters = gemm::pack_filters(
        selector,
        &weight,
        Packing { groups_per_batch: groups / batches, pixel, row_length },
    )?;
    let input_batch_stride = input.shape[3];
    Ok(Factors {
        input,
        plane,
        gate,
        filters,
        input_batch_stride,
        batches_are_columns: true,
        products_per_result,
    })
}

/// Stages an image with its padding, and views it so that each "pixel" is one row of one window. Those overlap
/// in memory. A first layer with three channels then multiplies few zeros. In a tall window, the rows of one
/// vertical stride are folded together, which makes for fewer and longer copies.
fn window_rows(selector: &mut Selector, image: Image, plane: &mut Plane) -> Result<(View, Pixel)> {
    let alignment = alignment(image.source.dtype());
    let fold =
        if plane.dilations[0] == 1 && 2 * plane.strides[0] <= plane.kernel[0] { plane.strides[0] } else { 1 };
    let mut channels = image.channels().next_power_of_two();
    while !(fold * channels * plane.strides[1]).is_multiple_of(alignment) {
        channels *= 2;
    }
    let (pixel, step) = (Pixel { fold, channels: channels.into() }, fold * channels * plane.strides[1]);
    let window_row = (fold * channels * plane.kernel[1]).next_multiple_of(2 * alignment);
    let before = plane.before;
    (plane.kernel, plane.strides) = ([plane.kernel[0].div_ceil(fold), 1], [plane.strides[0] / fold, 1]);
    plane.before = [0.into(); 2];

    let height = (plane.out[0] - 1) * plane.strides[0] + ((plane.kernel[0] - 1) * plane.dilations[0] + 1);
    let width =
        ((plane.out[1] - 1) * step + window_row).div_ceil(pixel.elements()).next_multiple_of(alignment);
    let [images, _, real_height, real_width] = image.shape;
    let staging = Staging { axes: channels_last(4), extents: [real_height, real_width], before, pixel };
    let source = Operand::new(image.source, image.shape.to_vec());
    let staged = gemm::stage(selector, source, staging, [images, height, width])?;
    let strides = vec![staged.strides[0], staged.strides[1], step.into(), 1.into()];
    Ok((staged.with_axes(vec![images, height, plane.out[1], window_row.into()], strides), pixel))
}

pub fn transposed(
    selector: &mut Selector,
    task: Task,
    op: &Op,
    window: &Window,
    groups: usize,
) -> Result<()> {
    let (x_shape, shape, weight) =
        (task.operands[0].shape(), &task.sink.destination.shape, task.operands[1].view());
    let tiles_exactly = |axis: usize| {
        let stride = window.strides[axis];
        window.kernel[axis] == stride
            && window.span(axis) == stride
            && shape[axis + 2] == x_shape[axis + 2] * stride
    };
    let is_product = window.rank() == 2 && groups == 1 && window.is_unpadded() && (0..2).all(tiles_exactly);
    if !is_product || !gemm::multiplies(weight.dtype) || is_empty(&x_shape) {
        return direct(selector, task, op.clone());
    }

    // Windows do not overlap, so each input pixel makes its own patch of the result, with a column for each element.
    let as_filters = [product(&weight.shape[1..]), weight.shape[0], 1.into(), 1.into()];
    let weight = selector.reshape(&weight.permuted(&[2, 3, 1, 0]), &as_filters)?;
    let plane = Plane::pointwise([x_shape[2], x_shape[3]]);
    let factors = factors(selector, Image::new(&task.operands[0]), &weight, plane, 1)?;
    let patches = task.sink.split_axis(3, window.kernel[1]).split_axis(2, window.kernel[0]);
    factors.multiply(selector, patches, &[0, 2, 4], &[3, 5, 1])
}

/// Samples every tap of every window, and then convolves the samples with a window of one row.
pub fn deformable(
    selector: &mut Selector,
    mut task: Task,
    window: &Window,
    groups: usize,
    offset_groups: usize,
) -> Result<()> {
    let weight = task.operands.remove(1).view().clone();
    let (x, shape) = (task.operands[0].view().clone(), task.sink.destination.shape.clone());
    let (taps, order) = (window.kernel[0] * window.kernel[1], channels_last(5));
    let samples =
        selector.storage.allocate(x.dtype, &[shape[0], x.shape[1], shape[2], shape[3], taps.into()], &order);
    let kernel = Kernel::SampleTaps { window: window.clone(), offset_groups };
    selector.add(kernel, task.operands, Sink::plain(samples.clone()), &order)?;

    let samples = selector.reshape(&samples, &[shape[0], x.shape[1], shape[2], shape[3] * taps])?;
    let weight = selector.reshape(&weight, &[shape[1], weight.shape[1], 1.into(), taps.into()])?;
    let window = Window { strides: vec![1, taps], ..Window::plain(&[1, taps]) };
    let task = Task { operands: vec![Operand::Stored(samples), Operand::Stored(weight)], ..task };
    conv(selector, task, &Op::Conv { window: window.clone(), groups }, &window, groups)
}

fn direct(selector: &mut Selector, task: Task, op: Op) -> Result<()> {
    let operands = [selector.stored(&task.operands[0])?, selector.stored(&task.operands[1])?];
    selector.add(Kernel::Operator(op), operands.map(Operand::Stored).into(), task.sink, &task.order)
}
