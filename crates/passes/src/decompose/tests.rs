//! Each decomposition against the evaluator's own kernel, with fixed and with dynamic shapes.

use fastrand::Rng;
use umiak_ir::*;

use super::decompose;

fn floats(rng: &mut Rng, shape: &[usize], low: f32, high: f32) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| low + rng.f32() * (high - low)).collect())
}

fn normal(rng: &mut Rng, shape: &[usize]) -> Tensor {
    floats(rng, shape, -2.0, 2.0)
}

fn integers(rng: &mut Rng, shape: &[usize], range: std::ops::Range<i64>) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| rng.i64(range.clone())).collect())
}

/// The first `data` operands are inputs, and the others constants.
fn agrees(op: Op, data: usize, operands: &[Tensor]) {
    let expected = evaluate_op(&op, &Vec::from_iter(operands)).unwrap();
    for is_dynamic in [false, true] {
        let mut b = Builder::new();
        let mut values = Vec::new();
        for (position, tensor) in operands.iter().enumerate() {
            let shape: Vec<_> =
                tensor.shape().iter().map(|&extent| (!is_dynamic).then_some(extent)).collect();
            let is_input = position < data;
            values.push(if is_input {
                b.input(&position.to_string(), tensor.dtype(), &shape).unwrap()
            } else {
                b.tensor(tensor.clone())
            });
        }
        let results = b.apply(op.clone(), &values).unwrap();
        results.iter().for_each(|&result| b.output("result", result));
        let keep =
            |graph: &Graph, node: &Node| node.op != op || graph.dtype(node.inputs[0]) != operands[0].dtype();
        let lowered = decompose(&b.finish(), &keep).unwrap();
        assert!(lowered.all_nodes().iter().all(|node| keep(&lowered, node)), "{op:?} is still there");
        let actual = Evaluator::new(lowered).run(&operands[..data]).unwrap();
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_close(actual, expected, &op);
        }
    }
}

fn assert_close(actual: &Tensor, expected: &Tensor, op: &Op) {
    assert_eq!(Type::of(actual), Type::of(expected), "{op:?}");
    if !expected.dtype().is_float() {
        return assert_eq!(actual.to_i64s(), expected.to_i64s(), "{op:?}");
    }
    for (a, e) in actual.to_f64s().into_iter().zip(expected.to_f64s()) {
        let is_same = a == e || (a.is_nan() && e.is_nan());
        assert!(is_same || (a - e).abs() <= 2e-5 * (1.0 + e.abs()), "{op:?} gives {a}, not {e}");
    }
}

#[test]
fn pointwise_functions() {
    let x = Tensor::vector(&[-200.0f32, -3.0, -0.9, -1e-9, 0.0, 1e-5, 0.7, 4.0, 200.0, 1e30, f32::INFINITY]);
    for kind in [Unary::Expm1, Unary::Log1p] {
        agrees(Op::Unary(kind), 1, std::slice::from_ref(&x));
    }
    for kind in [Activation::HardSwish, Activation::Silu, Activation::Mish, Activation::Softplus] {
        agrees(Op::Activation(kind), 1, std::slice::from_ref(&x));
    }
    agrees(
        Op::Binary(Binary::LessEqual),
        2,
        &[Tensor::vector(&[f32::NAN, 1.0, 2.0, 0.0]), Tensor::scalar(1.0f32)],
    );
    let rng = &mut Rng::with_seed(1);
    agrees(Op::Binary(Binary::Mod), 2, &[normal(rng, &[5, 1]), Tensor::vector(&[0.7f32, -0.3])]);
    agrees(
        Op::ChannelAffine { axis: 1 },
        1,
        &[normal(rng, &[2, 3, 4]), normal(rng, &[3]), normal(rng, &[3])],
    );
}

#[test]
fn tiny_arguments_keep_their_precision() {
    for kind in [Unary::Expm1, Unary::Log1p] {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[Some(2)]).unwrap();
        let y = b.unary(kind, x).unwrap();
        b.output("y", y);
        let lowered = Evaluator::new(decompose(&b.finish(), &|_, _| false).unwrap());
        let y = lowered.run(&[Tensor::vector(&[1e-9f32, 3e-7])]).unwrap()[0].to_f32s();
        assert!((y[0] / 1e-9 - 1.0).abs() < 1e-5 && (y[1] / 3e-7 - 1.0).abs() < 1e-5, "{kind:?}: {y:?}");
    }
}

#[test]
fn bitwise_operators_cover_the_sign_bit() {
    let rng = &mut Rng::with_seed(2);
    for dtype in [DType::U8, DType::I8, DType::I32, DType::I64] {
        let [x, y] = [[6, 1], [1, 5]].map(|shape| integers(rng, &shape, i64::MIN..i64::MAX).cast(dtype));
        agrees(Op::Unary(Unary::Not), 1, std::slice::from_ref(&x));
        for kind in [Binary::And, Binary::Or, Binary::Xor] {
            agrees(Op::Binary(kind), 2, &[x.clone(), y.clone()]);
        }
    }
}

#[test]
fn quantization() {
    let rng = &mut Rng::with_seed(3);
    let (steps, zeros) = (floats(rng, &[3], 0.01, 0.1), Tensor::vector(&[0u8, 128, 200]));
    agrees(Op::Quantize { axis: Some(1) }, 1, &[normal(rng, &[4, 3, 2]), steps.clone(), zeros.clone()]);
    agrees(
        Op::Quantize { axis: None },
        1,
        &[Tensor::vector(&[0.25f32, 0.75, -99.0, 99.0]), Tensor::scalar(0.5f32)],
    );
    agrees(
        Op::Dequantize { axis: Some(0) },
        1,
        &[integers(rng, &[3, 4], 0..256).cast(DType::U8), steps, zeros],
    );
}

#[test]
fn reductions_and_norms() {
    let rng = &mut Rng::with_seed(4);
    let tied = integers(rng, &[3, 6, 2], -2..2);
    for largest in [true, false] {
        agrees(Op::ArgExtreme { largest, axis: 1, keep_axis: largest }, 1, std::slice::from_ref(&tied));
        let kind = if largest { Reduction::Max } else { Reduction::Min };
        agrees(Op::Reduce { kind, axes: vec![2], keep_axes: false }, 1, &[tied.cast(DType::Bool)]);
    }
    agrees(
        Op::Reduce { kind: Reduction::Mean, axes: vec![0, 2], keep_axes: true },
        1,
        &[integers(rng, &[3, 4, 2], -9..9)],
    );
    agrees(Op::MatMul, 2, &[integers(rng, &[2, 3, 4], -9..9), integers(rng, &[4, 5], -9..9)]);
    agrees(Op::LogSoftmax { axis: 0 }, 1, &[floats(rng, &[5, 3], -300.0, 300.0)]);

    let (x, epsilon) = (normal(rng, &[2, 6, 3]), 1e-3);
    agrees(Op::LayerNorm { axis: 1, epsilon }, 1, &[x.clone(), normal(rng, &[6, 3]), normal(rng, &[6, 3])]);
    agrees(Op::RmsNorm { axis: 2, epsilon }, 1, &[x.clone(), normal(rng, &[3])]);
    agrees(Op::GroupNorm { groups: 2, epsilon }, 1, &[x, normal(rng, &[6]), normal(rng, &[6])]);
    let operands = [&[2, 3, 4, 5][..], &[2, 3, 6, 5], &[2, 3, 6, 2], &[4, 6]].map(|shape| normal(rng, shape));
    agrees(Op::Attention { scale: 0.4 }, 4, &operands);
}

#[test]
fn indexing() {
    let rng = &mut Rng::with_seed(5);
    agrees(Op::Split { axis: 1 }, 1, &[normal(rng, &[2, 6]), Tensor::vector(&[1i64, 0, 5])]);
    agrees(Op::OneHot(DType::F32), 2, &[integers(rng, &[3, 4], -2..6), Tensor::scalar(4i64)]);
    for shape in [&[][..], &[7], &[3, 2, 4]] {
        agrees(Op::NonZero, 1, &[integers(rng, shape, -1..2)]);
    }
    agrees(Op::Unique { axis: 0 }, 1, &[integers(rng, &[12], -3..3)]);
    agrees(Op::Unique { axis: 1 }, 1, &[integers(rng, &[2, 12], 0..3)]);
    for combine in [Combine::Add, Combine::Mul, Combine::Max, Combine::Min] {
        let operands = [normal(rng, &[2, 3, 2]), integers(rng, &[2, 5, 2], -3..3), normal(rng, &[2, 5, 2])];
        agrees(Op::ScatterElements { axis: 1, combine }, 3, &operands);
        let operands = [normal(rng, &[2, 2, 3]), integers(rng, &[2, 3, 2], -2..2), normal(rng, &[2, 3, 3])];
        agrees(Op::ScatterNd { combine }, 1, &operands);
    }
}

fn random_window(rng: &mut Rng, rank: usize) -> Window {
    let mut list = |highest: usize| (0..rank).map(|_| rng.usize(1..=highest)).collect::<Vec<_>>();
    let (kernel, strides) = (list(3), list(3));
    let pads = kernel.iter().map(|&extent| (rng.usize(..extent), rng.usize(..extent))).collect();
    let padding = if rng.u8(..4) == 0 { Padding::Same } else { Padding::Explicit(pads) };
    Window { strides, padding, ..Window::plain(&kernel) }
}

#[test]
fn pooling() {
    let rng = &mut Rng::with_seed(6);
    let averages = [true, false].map(|count_padding| PoolKind::Average { count_padding });
    for round in 0..80 {
        let rank = rng.usize(1..=3);
        let shape: Vec<_> = [2, 2].into_iter().chain((0..rank).map(|_| rng.usize(3..8))).collect();
        let x = integers(rng, &shape, -4..4).cast(DType::F32);
        let kind = [PoolKind::Max, PoolKind::MaxIndex, averages[0], averages[1]][round % 4];
        let window = random_window(rng, rank);
        // Paddle defines no average for a window that lies wholly in padding.
        let stays_inside = |axis: usize| window.pads(axis, 1).1 + window.strides[axis] <= window.kernel[axis];
        let is_defined = !averages.contains(&kind) || (0..rank).all(stays_inside);
        let ceil = rng.bool() && is_defined && window.padding != Padding::Same;
        agrees(Op::Pool { kind, window, ceil }, 1, std::slice::from_ref(&x));
        agrees(Op::AdaptivePool { kind, size: (0..rank).map(|_| rng.usize(1..10)).collect() }, 1, &[x]);
    }
}

#[test]
fn same_padding() {
    let rng = &mut Rng::with_seed(7);
    for extent in 3..8 {
        let window = Window { strides: vec![2, 3], padding: Padding::Same, ..Window::plain(&[3, 2]) };
        let operands = [normal(rng, &[1, 4, extent, extent]), normal(rng, &[2, 2, 3, 2]), normal(rng, &[2])];
        agrees(Op::Conv { window, groups: 2 }, 1, &operands);
    }
}

#[test]
fn resizing() {
    use {Coordinates::*, Interpolation::*};
    let x = normal(&mut Rng::with_seed(8), &[2, 2, 5, 4]);
    for interpolation in [NearestFloor, NearestHalfUp, Linear, Cubic] {
        for coordinates in [Asymmetric, HalfPixel, HalfPixelOrZero, AlignCorners] {
            for target in
                [Tensor::vector(&[8i64, 3]), Tensor::vector(&[1i64, 9]), Tensor::vector(&[1.7f32, 0.6])]
            {
                agrees(Op::Resize { interpolation, coordinates }, 1, &[x.clone(), target]);
            }
        }
    }
}

#[test]
fn grid_sampling() {
    let rng = &mut Rng::with_seed(9);
    for border in [Border::Zeros, Border::Edge, Border::Reflect] {
        for (nearest, align_corners) in [(false, false), (false, true), (true, false), (true, true)] {
            let op = Op::GridSample(GridSample { nearest, border, align_corners });
            agrees(op.clone(), 2, &[normal(rng, &[2, 3, 4, 5]), floats(rng, &[2, 3, 6, 2], -4.0, 4.0)]);
            agrees(op, 2, &[normal(rng, &[1, 2, 3, 1, 4]), normal(rng, &[1, 2, 3, 2, 3])]);
        }
    }
}

#[test]
fn deformable_convolution() {
    let rng = &mut Rng::with_seed(10);
    let padding = Padding::Explicit(vec![(1, 1), (2, 2)]);
    let window = Window { kernel: vec![3, 2], strides: vec![2, 1], dilations: vec![1, 2], padding };
    let operands =
        [&[2, 4, 5, 4][..], &[6, 2, 3, 2], &[2, 24, 3, 6], &[2, 12, 3, 6]].map(|shape| normal(rng, shape));
    for count in [3, 4] {
        agrees(
            Op::DeformConv { window: window.clone(), groups: 2, offset_groups: 2 },
            count,
            &operands[..count],
        );
    }
}

#[test]
fn roi_align_with_boxes_of_any_size() {
    let rng = &mut Rng::with_seed(11);
    for (samples, aligned) in [(0, true), (0, false), (2, true), (3, false)] {
        let operands =
            [normal(rng, &[2, 3, 9, 14]), floats(rng, &[40, 4], -10.0, 40.0), integers(rng, &[40], 0..2)];
        agrees(Op::RoiAlign(RoiAlign { size: [2, 3], spatial_scale: 0.5, samples, aligned }), 3, &operands);
    }
}

#[test]
fn suppression() {
    let rng = &mut Rng::with_seed(12);
    for round in 0..24 {
        let corners =
            (0..3 * 30).flat_map(|_| [0.0, 0.0, 3.0, 3.0].map(|low| low + 4.0 * rng.f32())).collect();
        let candidates = Tensor::from_bools(&[3, 30], (0..90).map(|_| round > 0 && rng.u8(..5) > 0));
        let (eta, limit) = (if rng.bool() { 1.0 } else { 0.9 }, rng.bool().then_some(4));
        let (threshold, pixel_offset) = (0.2 + 0.7 * rng.f32(), rng.bool());
        let settings = Nms { threshold, eta, pixel_offset, empty_boxes_overlap: rng.bool(), limit };
        // Whole numbers make many boxes empty, and many of those touch.
        let boxes = Tensor::new::<f32>(&[3, 30, 4], corners);
        let boxes = if round % 2 == 0 { boxes } else { boxes.cast(DType::I32).cast(DType::F32) };
        agrees(Op::Nms(settings), 2, &[boxes, candidates]);
    }
}

#[test]
fn recurrent_layers() {
    let rng = &mut Rng::with_seed(13);
    for cell in [Cell::Tanh, Cell::Relu, Cell::Gru, Cell::Lstm] {
        for direction in [Direction::Forward, Direction::Reverse, Direction::Both] {
            let (count, width) = (direction.count(), 3 * cell.gates());
            let mut shapes =
                vec![vec![5, 2, 4], vec![count, width, 4], vec![count, width, 3], vec![count, 2 * width]];
            shapes.extend(vec![vec![count, 2, 3]; cell.states()]);
            let mut operands: Vec<_> = shapes.iter().map(|shape| floats(rng, shape, -1.0, 1.0)).collect();
            agrees(Op::Rnn { cell, direction }, 1, &operands);
            operands.push(Tensor::vector(&[3i32, 5]));
            agrees(Op::Rnn { cell, direction }, 1, &operands);
        }
    }
}
