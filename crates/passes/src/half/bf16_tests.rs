use umiak_ir::{Border, Builder, GridSample, Reduction, Unary};

use super::*;
use crate::testing::*;

fn in_bf16(graph: &Graph) -> Graph {
    to_half(graph, &HalfOptions { format: HalfFormat::Bf16, ..Default::default() }).unwrap()
}

/// Asserts which operators give bfloat16, casts aside, and that the numbers hold to a few of its steps.
#[track_caller]
fn assert_lowers(graph: &Graph, expected: &[&str]) {
    let half = in_bf16(graph);
    let mut nodes = half.all_nodes();
    nodes.retain(|node| half.dtype(node.output()) == DType::BF16 && !matches!(node.op, Op::Cast(_)));
    assert_eq!(Vec::from_iter(nodes.iter().map(|node| node.op.name())), expected, "\n{half}");
    let error = relative_error(graph, &half, &feed(graph, 5));
    assert!(error < 8.0 / 256.0, "off by {error}:\n{half}");
}

fn product(b: &mut Builder, x: Value, columns: usize) -> Result<Value> {
    let weight = weights(b, &[b.known_extent(x, b.rank(x) - 1).unwrap(), columns]);
    b.matmul(x, weight)
}

#[test]
fn a_classifier_is_lowered_up_to_its_last_layer() {
    let graph = graph_of(&[ANY, 8, ANY, ANY], |b, x| {
        let y = conv(b, x, 8, 3, 1)?;
        let y = b.add(x, y)?;
        let y = b.relu(y)?;
        let y = b.reduce(Reduction::Mean, y, &[2, 3], false)?;
        let y = linear(b, y, 3)?;
        b.op(Op::Softmax { axis: 1 }, &[y])
    });
    assert_lowers(&graph, &["Conv", "Add", "Relu", "ReduceMean", "MatMul", "Add"]);
    assert!(first_in_bf16(&graph).is_none());
    assert!(matches!(first_in_bf16(&in_bf16(&graph)).unwrap().op, Op::Conv { .. }));
}

#[test]
fn numbers_outside_the_range_of_fp16_need_no_care() {
    let graph = graph_of(&[ANY, 8], |b, x| {
        let y = product(b, x, 8)?;
        let y = b.mul(y, 1e20)?;
        let y = product(b, y, 8)?;
        let y = b.mul(y, 1e-30)?;
        product(b, y, 8)
    });
    assert_lowers(&graph, &["MatMul", "Mul", "MatMul", "Mul", "MatMul"]);
}

#[test]
fn the_lowest_float32_stays_a_finite_mask() {
    let attention = |b: &mut Builder, x: Value| {
        let mask = b.mul(x, f32::MIN)?;
        b.op(Op::Attention { scale: 0.5 }, &[x, x, x, mask])
    };
    let half = in_bf16(&graph_of(&[1, 1, 4, 4], attention));
    let all_masked = Tensor::new(&[1, 1, 4, 4], vec![1f32; 16]);
    assert_eq!(run(&half, std::slice::from_ref(&all_masked))[0], all_masked);
    assert!(matches!(first_in_bf16(&half).unwrap().op, Op::Attention { .. }));
}

#[test]
fn a_layer_that_gives_a_sampling_grid_stays_in_single() {
    let graph = graph_of(&[1, 2, 2, 2], |b, x| {
        let (image, grid) = (conv(b, x, 2, 1, 1)?, conv(b, x, 2, 1, 1)?);
        let settings = GridSample { nearest: false, border: Border::Edge, align_corners: true };
        let sampled = b.op(Op::GridSample(settings), &[image, grid])?;
        conv(b, sampled, 2, 1, 1)
    });
    assert_lowers(&graph, &["Conv", "GridSample", "Conv"]);
}

#[test]
fn distances_from_a_distribution_over_bins_stay_in_single() {
    let graph = graph_of(&[ANY, 8], |b, x| {
        let logits = product(b, x, 17)?;
        let chances = b.op(Op::Softmax { axis: 1 }, &[logits])?;
        let bins = b.tensor(Tensor::new(&[17, 1], (0..17u8).map(f32::from).collect()));
        b.matmul(chances, bins)
    });
    assert_lowers(&graph, &["MatMul"]);
}

#[test]
fn a_transform_of_points_stays_in_single() {
    assert_lowers(&graph_of(&[ANY, 3], |b, points| product(b, points, 2)), &[]);
}

#[test]
fn the_angles_of_a_position_code_stay_in_single() {
    let graph = graph_of(&[ANY, 8], |b, x| {
        let features = product(b, x, 8)?;
        let places = product(b, x, 8)?;
        let angles = b.mul(places, 1000.0)?;
        let code = b.unary(Unary::Sin, angles)?;
        let y = b.add(features, code)?;
        product(b, y, 8)
    });
    assert_lowers(&graph, &["MatMul", "Add", "MatMul"]);
}

#[test]
fn an_index_that_a_branch_holds_in_floats_stays_exact() {
    let graph = graph_of(&[4, 8], |b, x| {
        let (features, first) = (product(b, x, 8)?, b.reduce_all(Reduction::Max, x)?);
        let is_positive = b.greater(first, 0.0)?;
        let places = b.branch(is_positive, |b, taken| {
            let flags = b.greater(x, 0.0)?;
            let ones = b.cast(flags, DType::F32)?;
            Ok(vec![b.mul(ones, if taken { 1001.0 } else { 1003.0 })?])
        })?;
        let (indices, table) = (b.cast(places[0], DType::I64)?, weights(b, &[1004]));
        let looked_up = b.gather(table, indices, 0)?;
        let y = b.add(features, looked_up)?;
        let y = b.add(y, places[0])?;
        product(b, y, 8)
    });
    assert_lowers(&graph, &["MatMul", "Gather", "Add", "Add", "MatMul"]);
}

#[test]
fn a_model_that_is_stored_in_bfloat16_needs_no_casts() {
    let mut b = Builder::new();
    let x = b.input("x", DType::BF16, &[None, Some(8)]).unwrap();
    let wide = b.cast(x, DType::F32).unwrap();
    let y = linear(&mut b, wide, 8).unwrap();
    let y = b.cast(y, DType::BF16).unwrap();
    b.output("y", y);
    assert_eq!(operators(&in_bf16(&b.finish())), ["MatMul", "Add"]);
}
