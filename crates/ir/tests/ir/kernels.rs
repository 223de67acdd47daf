//! Kernels against their definitions. The operator corpus compares them with Paddle.

use fastrand::Rng;
use umiak_ir::{Binary, DType, Nms, Op, Padding, Reduction, Tensor, Window, evaluate_op};

fn one(op: Op, operands: &[&Tensor]) -> Tensor {
    evaluate_op(&op, operands).unwrap().remove(0)
}

/// Small whole numbers, whose sums are exact in any order.
fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| f32::from(rng.i8(-4..5))).collect())
}

fn random_window(rng: &mut Rng) -> Window {
    let mut pair = |most| vec![rng.usize(1..=most), rng.usize(1..=most)];
    let (kernel, strides, dilations) = (pair(3), pair(3), pair(2));
    let pads = (0..2).map(|_| (rng.usize(..3), rng.usize(..3))).collect();
    Window { kernel, strides, dilations, padding: Padding::Explicit(pads) }
}

/// Each index of a shape of rank 4, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = [usize; 4]> {
    let (b, c, d) = (shape[1], shape[2], shape[3]);
    (0..shape.iter().product()).map(move |i: usize| [i / (b * c * d), i / (c * d) % b, i / d % c, i % d])
}

fn convolve_by_definition(
    x: &Tensor,
    weight: &Tensor,
    window: &Window,
    groups: usize,
    shape: &[usize],
) -> Vec<f32> {
    let (pixels, weights, extents) = (x.to_f32s(), weight.to_f32s(), x.shape());
    let sum = |[image, filter, row, column]: [usize; 4]| {
        let terms = indices(weight.shape()).zip(&weights).filter(|(index, _)| index[0] == filter);
        let term = |([_, channel, dy, dx], weight): ([usize; 4], &f32)| {
            let source = |axis: usize, position: usize, tap: usize| {
                let padded = position * window.strides[axis] + tap * window.dilations[axis];
                padded.checked_sub(window.pads(axis, 0).0).filter(|&at| at < extents[2 + axis])
            };
            let channel = image * extents[1] + filter / (shape[1] / groups) * (extents[1] / groups) + channel;
            Some(
                weight
                    * pixels
                        [(channel * extents[2] + source(0, row, dy)?) * extents[3] + source(1, column, dx)?],
            )
        };
        terms.filter_map(term).sum()
    };
    indices(shape).map(sum).collect()
}

#[test]
fn convolution_matches_its_definition_and_its_transpose_is_its_adjoint() {
    let dot = |a: &Tensor, b: &Tensor| a.to_f64s().iter().zip(b.to_f64s()).map(|(a, b)| a * b).sum::<f64>();
    let mut rng = Rng::with_seed(2);
    for _ in 0..100 {
        let (window, groups) = (random_window(&mut rng), rng.usize(1..3));
        let (channels, filters, extents) =
            (rng.usize(1..3), rng.usize(1..3), [rng.usize(5..8), rng.usize(5..8)]);
        let x = random(&mut rng, &[2, groups * channels, extents[0], extents[1]]);
        let weight = random(&mut rng, &[groups * filters, channels, window.kernel[0], window.kernel[1]]);
        let y = one(Op::Conv { window: window.clone(), groups }, &[&x, &weight]);
        assert_eq!(
            y.to_f32s(),
            convolve_by_definition(&x, &weight, &window, groups, y.shape()),
            "{window:?}"
        );

        let unused = |axis: usize| {
            let (before, after) = window.pads(axis, 0);
            (extents[axis] + before + after - window.span(axis)) % window.strides[axis]
        };
        let (output_padding, probe) = (vec![unused(0), unused(1)], random(&mut rng, y.shape()));
        let back = one(Op::ConvTranspose { window, groups, output_padding }, &[&probe, &weight]);
        assert_eq!((back.shape(), dot(&back, &x)), (x.shape(), dot(&probe, &y)));
    }
}

#[test]
fn float16_overflows_where_a_gpu_would() {
    let x = Tensor::vector(&[300.0f32, 2.0]).cast(DType::F16);
    assert_eq!(one(Op::Binary(Binary::Mul), &[&x, &x]).to_f32s(), [f32::INFINITY, 4.0]);
}

#[test]
fn integer_division_rounds_as_each_operator_says() {
    let (a, b) = (Tensor::vector(&[7, -7, 7, -7]), Tensor::vector(&[2, 2, -2, -2]));
    let apply = |kind| one(Op::Binary(kind), &[&a, &b]).to_i64s();
    assert_eq!(apply(Binary::Div), [3, -3, -3, 3]);
    assert_eq!(apply(Binary::FloorDiv), [3, -4, -4, 3]);
    assert_eq!(apply(Binary::Mod), [1, 1, -1, -1]);
    assert!(evaluate_op(&Op::Binary(Binary::Div), &[&a, &Tensor::scalar(0)]).is_err());
}

#[test]
fn empty_operands_give_the_identity() {
    let (wide, tall) = (Tensor::zeros(DType::F32, &[2, 0]), Tensor::zeros(DType::F32, &[0, 1]));
    assert_eq!(one(Op::MatMul, &[&wide, &tall]).to_f32s(), [0.0, 0.0]);
    let product = Op::Reduce { kind: Reduction::Prod, axes: vec![1], keep_axes: false };
    assert_eq!(one(product, &[&wide]).to_f32s(), [1.0, 1.0]);
}

#[test]
fn top_k_keeps_ties_in_order() {
    let operands = [&Tensor::vector(&[1.0f32, 3.0, 2.0, 3.0, 2.0]), &Tensor::scalar(3i64)];
    assert_eq!(evaluate_op(&Op::TopK { axis: 0, largest: true }, &operands).unwrap()[1].to_i64s(), [1, 3, 2]);
}

#[test]
fn a_suppressed_box_suppresses_nothing() {
    let boxes = Tensor::new(&[1, 3, 4], vec![0.0f32, 0.0, 4.0, 1.0, 1.0, 0.0, 5.0, 1.0, 2.0, 0.0, 6.0, 1.0]);
    let settings = Nms::above(0.5);
    assert_eq!(
        one(Op::Nms(settings), &[&boxes, &Tensor::from_bools(&[1, 3], [true; 3])]).to_i64s(),
        [1, 0, 1]
    );
}

/// The results are those of Paddle's `nms` and `multiclass_nms3`, which differ here.
#[test]
fn empty_boxes_that_touch_overlap_only_if_asked() {
    let corners = [[0, 0, 0, 5], [0, 2, 0, 9], [3, 3, 3, 3], [3, 3, 3, 3], [8, 8, 8, 8], [0, 0, 6, 6]];
    let boxes = Tensor::new::<i32>(&[1, 6, 4], corners.concat()).cast(DType::F32);
    for (empty_boxes_overlap, kept) in [(false, [1; 6]), (true, [1, 0, 1, 0, 1, 1])] {
        let op = Op::Nms(Nms { empty_boxes_overlap, ..Nms::above(0.5) });
        assert_eq!(one(op, &[&boxes, &Tensor::from_bools(&[1, 6], [true; 6])]).to_i64s(), kept);
    }
}

#[test]
fn unaligned_weights_read_correctly() {
    let bytes = umiak_ir::Bytes::from([&[0][..], &1.5f32.to_le_bytes(), &[0; 3]].concat());
    let x = Tensor::from_bytes(DType::F32, &[1], bytes.slice(1..5)).unwrap();
    assert_eq!(one(Op::Binary(Binary::Add), &[&x, &x]).to_f32s(), [3.0]);
}
