//! The random steps that graphs are made of. Each adds one operator with random settings, or nothing.

use umiak_ir::DType::{self, *};
use umiak_ir::*;

use crate::draft::{Draft, Sample};

type Step = fn(&mut Draft) -> Option<Sample>;

pub const STEPS: &[Step] = &[
    unary,
    activation,
    arithmetic,
    jump,
    cast,
    affine,
    reduce,
    order,
    normalise,
    rearrange,
    slice,
    pad,
    gather,
    scatter,
    positions,
    matmul,
    conv,
    conv_transpose,
    pool,
    resize,
    sample,
    suppress,
    recurrent,
    quantize,
    control,
    join,
];

/// What networks are mostly made of, the commonest several times.
pub const LAYER_STEPS: &[Step] = &[
    conv,
    conv,
    conv,
    conv_transpose,
    matmul,
    matmul,
    activation,
    activation,
    arithmetic,
    affine,
    join,
    join,
    normalise,
    reduce,
    pool,
    resize,
    rearrange,
    rearrange,
    slice,
    pad,
    gather,
];

const FLOATS: &[DType] = &[F32, F32, F32, F64];
const NUMBERS: &[DType] = &[F32, F32, F64, I32, I64, I8, U8];
const ALL: &[DType] = &[F32, F32, F64, F16, I32, I64, I8, U8, Bool];

fn unary(d: &mut Draft) -> Option<Sample> {
    use Unary::*;
    let kind = d.pick(&[Neg, Abs, Exp, Expm1, Erf, Sin, Cos, Atan, Sinh, Cosh, Asinh]);
    let x = d.operand(if matches!(kind, Neg | Abs) { NUMBERS } else { FLOATS }, 0..=4, false);
    d.apply(Op::Unary(kind), &[&x])
}

fn activation(d: &mut Draft) -> Option<Sample> {
    use Activation::*;
    let kind = d.pick(&[
        Relu,
        Clip { min: -1.0, max: f32::INFINITY },
        Clip { min: 0.0, max: 6.0 },
        LeakyRelu { slope: 0.1 },
        Sigmoid,
        Tanh,
        HardSigmoid { slope: 0.2, offset: 0.5 },
        HardSwish,
        Silu,
        Gelu,
        GeluTanh,
        Mish,
        Softplus,
        Softsign,
        Elu { alpha: 0.7 },
    ]);
    let x = d.operand(FLOATS, 0..=4, false);
    d.apply(Op::Activation(kind), &[&x])
}

/// A second operand that broadcasts against `x`, and is never zero.
fn partner(d: &mut Draft, x: &Sample) -> Sample {
    let skipped = d.rng.usize(0..=x.rank());
    let shape: Vec<_> = x.shape()[skipped..].iter().map(|&extent| d.pick(&[extent, 1])).collect();
    let values =
        d.random(x.dtype(), &shape).to_f64s().iter().map(|&x| if x == 0.0 { 2.0 } else { x }).collect();
    d.given(Tensor::new(&shape, values).cast(x.dtype()))
}

fn arithmetic(d: &mut Draft) -> Option<Sample> {
    use Binary::*;
    let (kind, x) = (d.pick(&[Add, Sub, Mul, Div, Min, Max, PRelu]), d.operand(NUMBERS, 0..=4, false));
    let y = partner(d, &x);
    if kind != Div && d.rng.bool() {
        d.apply(Op::Binary(kind), &[&y, &x])
    } else {
        d.apply(Op::Binary(kind), &[&x, &y])
    }
}

/// Where two branches meet.
fn join(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(FLOATS, 2..=4, false);
    let (y, axis) = (d.twin(&x), d.pick(&[1, 1, 0, x.rank() - 1]));
    let op = d.pick(&[Op::Binary(Binary::Add), Op::Binary(Binary::Mul), Op::Concat { axis }]);
    d.apply(op, &[&x, &y])
}

fn jump(d: &mut Draft) -> Option<Sample> {
    use {Binary::*, Unary::*};
    let x = d.operand(ALL, 0..=4, true);
    if d.rng.u8(..3) == 0 {
        let kind = d.pick(&[Sign, Floor, Ceil, Round, IsNan, IsInf, Not]);
        return d.apply(Op::Unary(kind), &[&x]);
    }
    let (kind, y) = (d.pick(&[FloorDiv, Mod, And, Or, Xor, Equal, Less, LessEqual]), partner(d, &x));
    let result = d.apply(Op::Binary(kind), &[&x, &y])?;
    d.apply(Op::Where, &[&result, &x, &y])
}

fn cast(d: &mut Draft) -> Option<Sample> {
    let (x, dtype) = (d.operand(ALL, 0..=4, true), d.pick(&[F32, F64, I32, I64, Bool]));
    d.apply(Op::Cast(dtype), &[&x])
}

fn affine(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(FLOATS, 2..=4, false);
    let axis = d.pick(&[1, 1, x.rank() - 1]);
    let [scale, bias] = [(); 2].map(|()| d.weight(x.dtype(), &[x.shape()[axis]]));
    d.apply(Op::ChannelAffine { axis }, &[&x, &scale, &bias])
}

fn reduce(d: &mut Draft) -> Option<Sample> {
    use Reduction::*;
    let x = d.operand(&[F32, F32, F64, I32, I64, Bool], 1..=4, false);
    let (kind, keep_axes) = (d.pick(&[Sum, Mean, Max, Min]), d.rng.bool());
    let axes =
        if d.rng.bool() { (2..x.rank()).collect() } else { (0..x.rank()).filter(|_| d.rng.bool()).collect() };
    d.apply(Op::Reduce { kind, axes, keep_axes }, &[&x])
}

fn order(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(NUMBERS, 1..=4, true);
    let (axis, first, second) = (d.rng.usize(..x.rank()), d.rng.bool(), d.rng.bool());
    match d.rng.u8(..4) {
        0 => d.apply(Op::ArgExtreme { largest: first, axis, keep_axis: second }, &[&x]),
        1 => d.apply(Op::CumSum { axis, exclusive: first, reverse: second }, &[&x]),
        2 => d.apply(Op::Unique { axis }, &[&x]),
        _ => {
            let k = Tensor::scalar(d.rng.i64(1..=x.shape()[axis] as i64));
            let k = d.given(k);
            d.apply(Op::TopK { axis, largest: first }, &[&x, &k])
        }
    }
}

fn normalise(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(FLOATS, 2..=4, false);
    let (axis, groups, epsilon) = (d.rng.usize(..x.rank()), d.pick(&[1, 2, x.shape()[1]]), 0.1);
    let [scale, bias] = [(); 2].map(|()| d.weight(x.dtype(), &x.shape()[axis..]));
    let [channel_scale, channel_bias] = [(); 2].map(|()| d.weight(x.dtype(), &x.shape()[1..2]));
    match d.rng.u8(..6) {
        0 => d.apply(Op::Softmax { axis }, &[&x]),
        1 => d.apply(Op::LogSoftmax { axis }, &[&x]),
        2 => d.apply(Op::LayerNorm { axis, epsilon }, &[&x, &scale, &bias]),
        3 => d.apply(Op::RmsNorm { axis, epsilon }, &[&x, &scale]),
        4 => d.apply(Op::GroupNorm { groups, epsilon }, &[&x, &channel_scale, &channel_bias]),
        _ => d.apply(Op::Attention { scale: 0.1 }, &[&x, &x, &x]),
    }
}

fn rearrange(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(ALL, 1..=4, false);
    let (axis, mut perm) = (d.rng.usize(..x.rank()), Vec::from_iter(0..x.rank()));
    d.rng.shuffle(&mut perm);
    let extent = x.shape()[axis] as i64;
    let (op, list): (_, Vec<_>) = match d.rng.u8(..7) {
        0 => return d.apply(Op::Transpose { perm }, &[&x]),
        1 => return d.apply(Op::Unsqueeze { axes: vec![axis] }, &[&x]),
        2 => return d.apply(Op::Concat { axis }, &[&x, &x]),
        3 => (Op::Reshape { zero_copies: d.rng.bool() }, vec![extent, -1]),
        4 => (Op::Split { axis }, vec![extent / 2, extent - extent / 2]),
        5 => (Op::Tile, perm.iter().map(|&axis| 1 + axis as i64 % 2).collect()),
        _ => (Op::Expand, [2].into_iter().chain(perm.iter().map(|_| 1)).collect()),
    };
    let list = d.given(Tensor::vector(&list));
    d.apply(op, &[&x, &list])
}

fn slice(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(ALL, 1..=4, false);
    let axes = vec![d.rng.usize(..x.rank())];
    let bounds = [0, 1, 2, -1, -2, -7, 7, i64::MAX, i64::MIN];
    let [start, end, step] =
        [&bounds[..], &bounds, &[1, 1, 2, -1, -2]].map(|choices| Tensor::vector(&[d.pick(choices)]));
    let (start, end, step) = (d.given(start), d.given(end), d.constant(step));
    d.apply(Op::Slice { axes }, &[&x, &start, &end, &step])
}

fn pad(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(ALL, 1..=4, false);
    let mode = d.pick(&[PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap]);
    let lowest = if mode == PadMode::Constant { -1 } else { 0 };
    let pads: Vec<_> =
        x.shape().repeat(2).iter().map(|&extent| d.rng.i64(lowest..extent.min(3) as i64)).collect();
    let (pads, value) = (d.given(Tensor::vector(&pads)), d.weight(x.dtype(), &[]));
    d.apply(Op::Pad(mode), &[&x, &pads, &value])
}

/// Indices into an axis of this extent, negative ones included.
fn indices(d: &mut Draft, shape: &[usize], extent: usize) -> Sample {
    let values = (0..shape.iter().product()).map(|_| d.rng.i64(-(extent as i64)..extent as i64)).collect();
    let dtype = d.pick(&[I32, I64]);
    d.given(Tensor::new(shape, values).cast(dtype))
}

fn gather(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(ALL, 1..=4, false);
    let axis = d.rng.usize(..x.rank());
    let (op, shape, axis) = match d.rng.u8(..3) {
        0 => (Op::Gather { axis }, d.extents(axis % 3, 1..=3), axis),
        1 => (Op::GatherElements { axis }, x.shape().to_vec(), axis),
        _ => (Op::GatherNd, vec![3, 1], 0),
    };
    let indices = indices(d, &shape, x.shape()[axis]);
    d.apply(op, &[&x, &indices])
}

fn scatter(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(&[F32, F64, I32, I64], 1..=3, false);
    let combine = d.pick(&[Combine::Assign, Combine::Add, Combine::Mul, Combine::Max, Combine::Min]);
    // The order of repeated assignments is not defined.
    let count = if combine == Combine::Assign { 1 } else { 3 };
    let shape = [&[count], &x.shape()[1..]].concat();
    let (op, index_shape) = d.pick(&[
        (Op::ScatterElements { axis: 0, combine }, shape.clone()),
        (Op::ScatterNd { combine }, vec![count, 1]),
    ]);
    let (indices, updates) = (indices(d, &index_shape, x.shape()[0]), d.weight(x.dtype(), &shape));
    d.apply(op, &[&x, &indices, &updates])
}

fn positions(d: &mut Draft) -> Option<Sample> {
    let (x, depth) = (d.operand(&[I32, I64], 0..=3, true), d.given(Tensor::scalar(5i64)));
    if d.rng.bool() {
        return d.apply(Op::NonZero, &[&x]);
    }
    let dtype = d.pick(&[F32, F64, I32, I64]);
    d.apply(Op::OneHot(dtype), &[&x, &depth])
}

fn matmul(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(&[F32, F32, F64, I32], 2..=4, false);
    let (batch_axes, depth) = (d.pick(&[0, 0, x.rank() - 2]), x.shape()[x.rank() - 1]);
    let shape = [&x.shape()[..batch_axes], &[depth, d.extent()]].concat();
    let weight = d.layer_weight(x.dtype(), &shape, depth);
    d.apply(Op::MatMul, &[&x, &weight])
}

fn window(d: &mut Draft, rank: usize, may_dilate: bool) -> Window {
    let (kernel, strides) = (d.extents(rank, 1..=3), d.extents(rank, 1..=3));
    if d.rng.u8(..4) == 0 {
        return Window { strides, padding: Padding::Same, ..Window::plain(&kernel) };
    }
    let padding =
        Padding::Explicit(kernel.iter().map(|&size| (d.rng.usize(..size), d.rng.usize(..size))).collect());
    Window { kernel, strides, dilations: d.extents(rank, 1..=1 + usize::from(may_dilate)), padding }
}

fn conv(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(FLOATS, 3..=5, false);
    let (window, groups) = (window(d, x.rank() - 2, true), d.pick(&[1, 1, 2, x.shape()[1]]));
    let filters = groups * if groups > 2 { d.pick(&[1, 1, 2]) } else { d.extent() };
    let shape = [&[filters, x.shape()[1] / groups], &window.kernel[..]].concat();
    let weight = d.layer_weight(x.dtype(), &shape, shape[1..].iter().product());
    let bias = d.weight(x.dtype(), &[filters]);
    let count = d.rng.usize(2..=3);
    d.apply(Op::Conv { window, groups }, &[&x, &weight, &bias][..count])
}

fn conv_transpose(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(FLOATS, 3..=4, false);
    let (window, groups) = (window(d, x.rank() - 2, true), d.pick(&[1, x.shape()[1]]));
    let shape = [&[x.shape()[1], if groups == 1 { d.extent() } else { 2 }], &window.kernel[..]].concat();
    let weight = d.layer_weight(x.dtype(), &shape, shape[0] / groups);
    let output_padding = window.strides.iter().map(|&stride| d.rng.usize(..stride)).collect();
    d.apply(Op::ConvTranspose { window, groups, output_padding }, &[&x, &weight])
}

fn pool(d: &mut Draft) -> Option<Sample> {
    let count_padding = d.rng.bool();
    let kind = d.pick(&[PoolKind::Max, PoolKind::MaxIndex, PoolKind::Average { count_padding }]);
    let x = d.operand(FLOATS, 3..=5, kind == PoolKind::MaxIndex);
    let (window, ceil, size) = (window(d, x.rank() - 2, false), d.rng.bool(), d.extents(x.rank() - 2, 1..=4));
    let op =
        if d.rng.u8(..4) == 0 { Op::AdaptivePool { kind, size } } else { Op::Pool { kind, window, ceil } };
    d.apply(op, &[&x])
}

fn resize(d: &mut Draft) -> Option<Sample> {
    use {Coordinates::*, Interpolation::*};
    let x = d.operand(FLOATS, 3..=5, false);
    let (interpolation, coordinates) = d.pick(&[
        (NearestFloor, Asymmetric),
        (NearestHalfUp, AlignCorners),
        (Linear, Asymmetric),
        (Linear, HalfPixel),
        (Linear, HalfPixelOrZero),
        (Linear, AlignCorners),
        (Cubic, HalfPixel),
        (Cubic, AlignCorners),
    ]);
    let axes = 2..x.rank();
    let target = match d.rng.bool() {
        true => Tensor::vector(&Vec::from_iter(axes.map(|_| d.rng.i64(1..=14)))),
        false => Tensor::vector(&Vec::from_iter(axes.map(|_| d.pick(&[0.5f32, 0.7, 1.0, 1.5, 2.0, 3.0])))),
    };
    let target = d.given(target);
    d.apply(Op::Resize { interpolation, coordinates }, &[&x, &target])
}

fn sample(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(&[F32], 4..=4, false);
    let (&[batch, channels, height, width], flag) = (x.shape().try_into().ok()?, d.rng.bool());
    match d.rng.u8(..3) {
        0 => {
            let (border, grid) =
                (d.pick(&[Border::Zeros, Border::Edge, Border::Reflect]), d.weight(F32, &[batch, 2, 3, 2]));
            d.apply(Op::GridSample(GridSample { nearest: false, border, align_corners: flag }), &[&x, &grid])
        }
        1 => {
            let boxes = d.given(Tensor::new(&[2, 4], vec![0.1f32, 0.3, 2.2, 3.1, 1.1, 0.2, 1.4, 9.3]));
            let (images, samples) = (d.ints([0, batch as i64 - 1]), d.rng.usize(0..=2));
            let settings = RoiAlign { size: [2, 3], spatial_scale: 0.9, samples, aligned: flag };
            d.apply(Op::RoiAlign(settings), &[&x, &boxes, &images])
        }
        _ => {
            let window = Window { padding: Padding::Explicit(vec![(1, 1); 2]), ..Window::plain(&[3, 3]) };
            let weight = d.weight(F32, &[2, channels, 3, 3]);
            let [offsets, mask] = [18, 9].map(|planes| d.weight(F32, &[batch, planes, height, width]));
            let operands = [&x, &weight, &offsets, &mask];
            d.apply(
                Op::DeformConv { window, groups: 1, offset_groups: 1 },
                &operands[..3 + usize::from(flag)],
            )
        }
    }
}

fn suppress(d: &mut Draft) -> Option<Sample> {
    let (pixel_offset, mut corners) = (d.rng.bool(), Vec::new());
    // Some boxes are inside out. With the offset, ONNX has no exact form for those or for slivers.
    let least = if pixel_offset { [2.0, 2.0] } else { [-1.0, 0.0] };
    for _ in 0..24 {
        let [x, y] = [(); 2].map(|()| d.rng.f32() * 4.0);
        corners.extend([x, y, x + least[0] + d.rng.f32() * 9.0, y + least[1] + d.rng.f32() * 9.0]);
    }
    let (boxes, candidates) =
        (d.input(Tensor::new(&[2, 12, 4], corners), |axis| axis < 2), d.weight(Bool, &[2, 12]));
    let (threshold, eta) = d.pick(&[(0.3, 1.0), (0.5, 1.0), (0.7, 0.9)]);
    let settings = Nms { eta, pixel_offset, limit: d.pick(&[None, Some(3)]), ..Nms::above(threshold) };
    d.apply(Op::Nms(settings), &[&boxes, &candidates])
}

fn recurrent(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(FLOATS, 3..=3, false);
    let &[steps, batch, features] = x.shape().try_into().ok()?;
    let cell = d.pick(&[Cell::Tanh, Cell::Relu, Cell::Gru, Cell::Lstm]);
    let direction = d.pick(&[Direction::Forward, Direction::Reverse, Direction::Both]);
    let (directions, rows) = (direction.count(), 2 * cell.gates());
    let mut shapes =
        vec![vec![directions, rows, features], vec![directions, rows, 2], vec![directions, 2 * rows]];
    shapes.extend(vec![vec![directions, batch, 2]; cell.states()]);
    let mut operands = vec![x.clone()];
    operands.extend(shapes.iter().map(|shape| d.weight(x.dtype(), shape)));
    if d.rng.bool() {
        let lengths = Vec::from_iter((0..batch).map(|_| d.rng.i64(1..=steps as i64)));
        operands.push(d.given(Tensor::vector(&lengths)));
    }
    d.apply(Op::Rnn { cell, direction }, &Vec::from_iter(&operands))
}

fn quantize(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(&[F32], 1..=4, true);
    let axis = d.rng.bool().then(|| d.rng.usize(..x.rank()));
    let shape = Vec::from_iter(axis.map(|axis| x.shape()[axis]));
    let steps = (0..shape.iter().product()).map(|_| d.pick(&[0.5f32, 0.125, 0.015625])).collect();
    let step = d.constant(Tensor::new(&shape, steps));
    // These are the levels that ONNX Runtime is given; from opset 21 it mishandles signed ones.
    let zero = d.constant(Tensor::new(&shape, vec![128u8; step.tensor.len()]));
    let levels = d.apply(Op::Quantize { axis }, &[&x, &step, &zero])?;
    d.apply(Op::Dequantize { axis }, &[&levels, &step, &zero])
}

/// A loop around a branch, whose results include an outer value, a parameter and one value twice.
fn control(d: &mut Draft) -> Option<Sample> {
    let x = d.operand(&[F32], 1..=3, false);
    let (trips, counted) = (d.rng.i64(1..=3), d.rng.bool());
    let limit = d.given(Tensor::scalar(trips)).value;
    let start = d.builder.scalar(Bool, 1);
    let results =
        d.builder.repeat(counted.then_some(limit), start, &[x.value, x.value], |b, iteration, carried| {
            let is_first = b.equal(iteration, 0)?;
            let part =
                b.branch(is_first, |b, taken| Ok(vec![if taken { x.value } else { b.abs(carried[1])? }]))?[0];
            let grown = b.concat(&[carried[0], part], 0)?;
            let next = b.add(iteration, 1)?;
            let condition = if counted { start } else { b.less(next, limit)? };
            Ok(LoopStep { condition, carried: vec![grown, carried[1]], scanned: vec![part, part] })
        });
    let (values, magnitude) =
        (results.ok()?, evaluate_op(&Op::Unary(Unary::Abs), &[&x.tensor]).ok()?.remove(0));
    let parts: Vec<_> = (0..=trips).map(|part| if part < 2 { &x.tensor } else { &magnitude }).collect();
    d.builder.output(&format!("stack{}", values[3].index()), values[3]);
    d.record(values[0], evaluate_op(&Op::Concat { axis: 0 }, &parts).ok()?.remove(0));
    None
}
