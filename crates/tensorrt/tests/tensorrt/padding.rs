//! Sizes that depend on data: the plan must give the evaluator's results with none of them inside it.

use fastrand::Rng;
use umiak_ir::*;
use umiak_tensorrt::{Network, Scalars, plan_executor, unsupported};

use crate::plans::assert_matches_evaluator;
use crate::samples::{Maker, Sample, sample};

/// Built by the real builder too.
pub fn samples() -> Vec<Sample> {
    vec![
        sample("early_return", early_return),
        sample("decoder", decoder),
        sample("loop_over_images", loop_over_images),
        sample("periods", periods),
        sample("same_padding", same_padding),
        sample("attention_over_found", attention_over_found),
    ]
}

/// The rows of `x` whose first element is above `threshold`.
fn found(b: &mut Builder, x: Value, threshold: f32) -> Result<Value> {
    let firsts = b.gather(x, 0, 1)?;
    let is_high = b.less(threshold, firsts)?;
    let positions = b.op(Op::NonZero, &[is_high])?;
    let positions = b.flatten(positions)?;
    b.gather(x, positions, 0)
}

fn early_return(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, nothing) = (m.input(&[7, 4], &[0])?, m.b.tensor(Tensor::new(&[1, 4], vec![9f32; 4])));
    let result = |threshold| {
        let rows = found(&mut m.b, x, threshold)?;
        let count = m.b.extent(rows, 0)?;
        let is_empty = m.b.equal(count, 0)?;
        let results = m.b.branch(is_empty, |b, is_empty| {
            let last = if is_empty { return Ok(vec![nothing]) } else { b.gather(rows, -1, 0)? };
            Ok(vec![b.sub(rows, last)?])
        });
        Ok(results?[0])
    };
    [0.0, 5.0].into_iter().map(result).collect()
}

/// Attends to a growing cache until it is long enough, or its last entry is large.
fn decoder(m: &mut Maker) -> Result<Vec<Value>> {
    let (first, always) = (m.input(&[2, 1, 4], &[0])?, m.b.scalar(DType::Bool, 1));
    m.b.repeat(None, always, &[first], |b, _, cache| {
        let (last, keys) = (b.gather(cache[0], -1, 1)?, b.unsqueeze(cache[0], &[1])?);
        let query = b.unsqueeze(last, &[1, 2])?;
        let next = b.op(Op::Attention { scale: 0.5 }, &[query, keys, keys])?;
        let next = b.squeeze(next, &[1])?;
        let next = b.mul(next, -1.5)?;
        let grown = b.concat(&[cache[0], next], 1)?;
        let (length, largest) = (b.extent(grown, 1)?, b.reduce_all(Reduction::Max, next)?);
        let (is_short, is_small) = (b.less(length, 12)?, b.less(largest, 9)?);
        Ok(LoopStep { condition: b.and(is_short, is_small)?, carried: vec![grown], scanned: vec![largest] })
    })
}

fn loop_over_images(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, none) = (m.input(&[3, 6, 4], &[0, 1])?, m.b.tensor(Tensor::new(&[0, 4], Vec::<f32>::new())));
    let (images, always) = (m.b.extent(x, 0)?, m.b.scalar(DType::Bool, 1));
    m.b.repeat(Some(images), always, &[none], |b, image, so_far| {
        let boxes = b.gather(x, image, 0)?;
        let boxes = found(b, boxes, 0.0)?;
        let (all, count) = (b.concat(&[so_far[0], boxes], 0)?, b.extent(boxes, 0)?);
        Ok(LoopStep { condition: always, carried: vec![all], scanned: vec![count] })
    })
}

/// Folds a series by a period that comes from the data, and convolves that.
fn periods(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, strengths) =
        (m.input(&[1, 1, 24], &[])?, m.given(Tensor::vector(&[0f32, 1.0, 2.0, 1.0, 7.0, 3.0]), &[])?);
    let (_, best) = m.b.top_k(strengths, 1, 0, true)?;
    let frequency = m.b.add(best, 1)?;
    let period = m.b.floor_div(27, frequency)?;
    let rows = m.b.floor_div(24, period)?;
    let length = m.b.mul(rows, period)?;
    let series = m.b.slice(x, 2, 0, length)?;
    let (image, kernel) =
        (m.b.reshape(series, &operands![1, 1, rows, period])?, m.input(&[2, 1, 3, 3], &[])?);
    let window =
        Window { padding: Padding::Explicit(vec![(1, 1); 2]), strides: vec![1, 2], ..Window::plain(&[3, 3]) };
    let image = m.b.op(Op::Conv { window, groups: 1 }, &[image, kernel])?;
    Ok(vec![m.b.flatten(image)?])
}

/// Pads only if the input's shape calls for it.
fn same_padding(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, kernel) = (m.input(&[1, 1, 5, 4], &[2, 3])?, m.weight(&[2, 1, 2, 2]));
    let height = m.b.extent(x, 2)?;
    let missing = m.b.modulo(height, 2)?;
    let operands = [x, m.b.vector(&operands![0, 0, 0, 0, 0, 0, missing, 0])?, m.b.scalar(DType::F32, 0)];
    let is_odd = m.b.less(0, missing)?;
    let even = m.b.branch(is_odd, |b, is_odd| {
        Ok(vec![if is_odd { b.op(Op::Pad(PadMode::Constant), &operands)? } else { x }])
    })?;
    Ok(vec![m.b.op(Op::Conv { window: Window::plain(&[2, 2]), groups: 1 }, &[even[0], kernel])?])
}

#[test]
fn each_iteration_draws_numbers_of_its_own() {
    let Sample { graph, .. } = sample("uniform", |m| {
        let (limit, always, shape) = (m.b.int(5), m.b.scalar(DType::Bool, 1), m.b.ints(&[3]));
        m.b.repeat(Some(limit), always, &[], |b, _, _| {
            let numbers = b.op(
                Op::Random { distribution: Distribution::Uniform, dtype: DType::F32, seed: 0 },
                &[shape],
            )?;
            Ok(LoopStep { condition: always, carried: Vec::new(), scanned: vec![numbers] })
        })
    });
    let text = Network::new(&graph, Scalars::default()).unwrap().plan().unwrap().to_string();
    assert!(text.contains("Fill([5, 3], operation=RANDOM_UNIFORM"), "{text}");
}

fn attention_over_found(m: &mut Maker) -> Result<Vec<Value>> {
    let x = m.input(&[9, 8], &[0])?;
    let [query, key] = [found(&mut m.b, x, -1.0)?, found(&mut m.b, x, 0.0)?];
    let (query, key) = (m.b.with_rank(query, 4)?, m.b.with_rank(key, 4)?);
    let attended = m.b.op(Op::Attention { scale: 0.3 }, &[query, key, key])?;
    Ok(vec![m.b.squeeze(attended, &[0, 1])?])
}

/// With fixed inputs, every extent must then be known, but for a last cut of an output's later axes.
fn assert_has_fixed_shapes(Sample { name, graph, inputs }: &Sample) {
    let network = Network::new(graph, Scalars::default()).expect(name);
    let shapes = Vec::from_iter(inputs.iter().map(|input| input.shape().to_vec()));
    let fixed = specialize(network.graph(), &shapes).unwrap();
    for node in fixed.all_nodes() {
        let is_cut = matches!(node.op, Op::Slice { .. } | Op::Where | Op::Shape | Op::Loop | Op::Pad(_));
        assert!(
            is_cut || fixed.ty(node.output()).fixed_shape().is_some(),
            "{name}: {:?} in\n{fixed}",
            node.op
        );
    }
}

#[test]
fn branches_loops_and_reshapes_get_fixed_capacities() {
    for sample in samples() {
        assert_matches_evaluator(&*plan_executor(&sample.graph).expect(sample.name), &sample);
        assert_has_fixed_shapes(&sample);
    }
}

/// Some operator on a matrix, whose axes may be padded, that gives another matrix.
fn random_step(b: &mut Builder, x: Value, other: Value, rng: &mut Rng) -> Result<Value> {
    let (axis, count) = (rng.usize(..2), b.extent(other, 0)?);
    let extent = b.extent(x, axis)?;
    match rng.usize(..17) {
        0 => b.transpose_matrix(x),
        1 => {
            let negated = b.neg(x)?;
            b.concat(&[x, negated, x], axis)
        }
        2 => {
            let bounds =
                [Operand::from(count), 1.into(), (-2).into(), 0.into(), i64::MAX.into(), i64::MIN.into()];
            let [start, end] = [(); 2].map(|()| bounds[rng.usize(..bounds.len())]);
            let bounds = [x, b.vector(&[start])?, b.vector(&[end])?, b.ints(&[[1, 2, -1][rng.usize(..3)]])];
            let part = b.op(Op::Slice { axes: vec![axis] }, &bounds)?;
            b.concat(&[part, x], axis)
        }
        3 => b.op(Op::Softmax { axis }, &[x]),
        4 => {
            let kind = [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min][rng.usize(..4)];
            let reduced = b.reduce(kind, x, &[axis], true)?;
            b.sub(x, reduced)
        }
        5 => b.op(Op::CumSum { axis, exclusive: rng.bool(), reverse: rng.bool() }, &[x]),
        6 => {
            let (flipped, small) = (b.transpose_matrix(x)?, b.tanh(x)?);
            let product = b.matmul(small, flipped)?;
            b.mul(product, 0.1)
        }
        7 => {
            let (tied, k) = (b.round(other)?, b.min(count, 3)?);
            let (_, positions) = b.top_k(tied, k, 0, rng.bool())?;
            b.gather_elements(other, positions, 0)
        }
        8 => {
            let last = b.extent(x, 1)?;
            b.reshape(x, &operands![last, -1])
        }
        9 => b.reshape(x, &[-1, 1]),
        10 => {
            let repeats = b.vector(&operands![count, 1])?;
            b.op(Op::Tile, &[x, repeats])
        }
        11 => {
            let mode = [PadMode::Constant, PadMode::Edge, PadMode::Wrap][rng.usize(..3)];
            let inputs = [x, b.vector(&operands![1, 0, 0, 1])?, b.scalar(DType::F32, 3)];
            b.op(Op::Pad(mode), &inputs)
        }
        12 => {
            let places = b.iota(extent)?;
            let from_end = b.sub(-1, places)?;
            b.gather(x, from_end, axis)
        }
        13 => {
            let (places, negated) = (b.iota(extent)?, b.neg(x)?);
            let places = b.sub(-1, places)?;
            let places = b.align_to_axis(places, x, axis)?;
            let places = b.expand_like(places, x)?;
            b.op(Op::ScatterElements { axis, combine: Combine::Assign }, &[x, places, negated])
        }
        14 => {
            let is_positive = b.less(0, x)?;
            let places = b.op(Op::NonZero, &[is_positive])?;
            let picked = b.op(Op::GatherNd, &[x, places])?;
            let halved = b.mul(picked, 0.5)?;
            b.op(Op::ScatterNd { combine: Combine::Assign }, &[x, places, halved])
        }
        15 => {
            // One row of a padded axis, which only at run time turns out to broadcast.
            let first = b.slice(x, axis, 0, 1)?;
            b.add(x, first)
        }
        _ => {
            let is_long = b.less(2, extent)?;
            Ok(b.branch(is_long, |b, is_long| {
                Ok(vec![if is_long { b.slice(x, axis, 2, i64::MAX)? } else { other }])
            })?[0])
        }
    }
}

#[test]
fn random_operators_on_found_rows_ignore_the_padding() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let sample = sample(format!("seed {seed}").leak(), |m| {
            let x = m.input(&[6, 3], &[0])?;
            let [mut rows, other] = [found(&mut m.b, x, -1.0)?, found(&mut m.b, x, -0.5)?];
            for _ in 0..3 {
                rows = random_step(&mut m.b, rows, other, &mut rng)?;
            }
            Ok(vec![rows])
        });
        assert_matches_evaluator(&*plan_executor(&sample.graph).expect(sample.name), &sample);
        assert_has_fixed_shapes(&sample);
    }
}

#[test]
fn a_size_without_a_bound_is_refused_in_a_branch() {
    let Sample { graph, .. } = sample("if", |m| {
        let x = m.input(&[100, 2], &[])?;
        let total = m.b.reduce_all(Reduction::Sum, x)?;
        let (count, is_positive) = (m.b.cast(total, DType::I64)?, m.b.less(0, total)?);
        m.b.branch(is_positive, |b, is_positive| {
            Ok(vec![if is_positive { b.iota(count)? } else { b.ints(&[0]) }])
        })
    });
    assert!(unsupported(&graph)[0].reason.contains("a size in a branch depends on data"));
}
