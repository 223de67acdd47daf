//! Random graphs made of what the rules look for, so that rules meet in orders that no one wrote down.

use fastrand::Rng;
use umiak_ir::{Activation, Binary, Builder, DType, Graph, Op, PadMode, Reduction, Result, Value};

use crate::testing::*;
use crate::{HalfOptions, OptimizeOptions, Target, optimize, to_half};

/// All axes but the batch have this extent, so that a constant on the wrong axis still broadcasts.
const EXTENT: usize = 4;

fn constant_for(b: &mut Builder, rng: &mut Rng) -> Value {
    let shapes: [&[usize]; 6] =
        [&[], &[1], &[EXTENT], &[EXTENT, 1], &[1, EXTENT, 1, 1], &[EXTENT, 1, EXTENT]];
    weights(b, shapes[rng.usize(..shapes.len())])
}

/// A value of the type of `x`.
fn random_step(b: &mut Builder, rng: &mut Rng, x: Value, other: Value) -> Result<Value> {
    let arithmetic = [Binary::Add, Binary::Add, Binary::Sub, Binary::Mul, Binary::Max][rng.usize(..5)];
    match rng.u8(..14) {
        0..3 => conv(b, x, EXTENT, 1 + 2 * rng.usize(..2), 1 << rng.u8(..3)),
        3..6 => {
            let constant = constant_for(b, rng);
            let (first, second) = if rng.bool() { (x, constant) } else { (constant, x) };
            b.binary(arithmetic, first, second)
        }
        6 | 7 => b.binary(arithmetic, x, other),
        8 => {
            let operands = [x, weights(b, &[EXTENT]), weights(b, &[EXTENT])];
            let layer_norm = Op::LayerNorm { axis: 3, epsilon: 0.1 };
            b.op(
                if rng.u8(..4) == 0 { layer_norm } else { Op::ChannelAffine { axis: rng.usize(1..4) } },
                &operands,
            )
        }
        9 => b.activation([Activation::Sigmoid, Activation::Tanh, Activation::Relu][rng.usize(..3)], x),
        10 => {
            let mut perm = [0, 1, 2, 3];
            rng.shuffle(&mut perm[1..]);
            b.transpose(x, &perm)
        }
        11 => linear(b, x, EXTENT),
        12 => {
            let operands = [x, b.ints(&[0, 0, 2, 0, 0, 0, 0, 2]), b.scalar(DType::F32, rng.u8(..2))];
            let (padded, weight) =
                (b.op(Op::Pad(PadMode::Constant), &operands)?, weights(b, &[EXTENT, EXTENT, 3, 3]));
            b.op(Op::Conv { window: umiak_ir::Window::plain(&[3, 3]), groups: 1 }, &[padded, weight])
        }
        _ => {
            let gate = b.reduce(Reduction::Mean, x, &[2, 3], true)?;
            let gate = conv(b, gate, 3, 1, 1)?;
            let gate = b.sigmoid(gate)?;
            let gate = conv(b, gate, EXTENT, 1, 1)?;
            b.mul(other, gate)
        }
    }
}

fn random_graph(seed: u64) -> Graph {
    let mut rng = Rng::with_seed(seed);
    graph_of(&[ANY, EXTENT, EXTENT, EXTENT], |b, x| {
        let mut values = vec![x];
        for _ in 0..rng.usize(2..10) {
            let mut recent = |reach: usize| values[values.len() - 1 - rng.usize(..reach.min(values.len()))];
            let (x, other) = (recent(2), recent(4));
            values.push(random_step(b, &mut rng, x, other)?);
        }
        b.concat(&[values[values.len() - 1], values[rng.usize(..values.len())]], 0)
    })
}

#[test]
fn optimising_keeps_the_numbers_and_settles() {
    for seed in 0..400 {
        let graph = random_graph(seed);
        let options =
            OptimizeOptions { target: if seed % 2 == 0 { Target::Any } else { Target::OnnxRuntime } };
        let optimized = optimize(&graph, &options).unwrap();
        assert_same_numbers(&graph, &optimized);
        assert_eq!(operators(&optimize(&optimized, &options).unwrap()), operators(&optimized), "seed {seed}");
    }
}

#[test]
fn half_precision_stays_close() {
    for seed in 0..200 {
        let graph = random_graph(seed);
        let half = to_half(&graph, &HalfOptions::default()).unwrap();
        let error = relative_error(&graph, &half, &feed(&graph, 2));
        assert!(error < 1e-2, "seed {seed} is off by {error}:\n{half}");
    }
}
