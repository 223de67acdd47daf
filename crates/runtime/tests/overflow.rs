//! FP16 overflow gives FP32's result, whether the back end reports it or probes have to find it.

use std::sync::Arc;

use umiak_ir::{Builder, DType, Evaluator, Executor, Graph, LoopStep, Result, Tensor, Value};
use umiak_passes::{HalfOptions, to_half};
use umiak_runtime::{Backend, Compiled, Executable, Reference, Settings, Wants};

/// The evaluator, as a back end that says nothing of overflow.
struct Silent;

impl Backend for Silent {
    fn availability(&self) -> Result<String> {
        Reference.availability()
    }

    fn wants(&self) -> Wants {
        Reference.wants()
    }

    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        Reference.prepare(graph, settings)
    }
}

type Step = fn(&mut Builder, Value) -> Result<Value>;

fn product(b: &mut Builder, x: Value, weight: f32) -> Result<Value> {
    let weights = b.tensor(Tensor::new(&[8, 8], vec![weight; 64]));
    b.matmul(x, weights)
}

/// For ones, 80,000 on the way to 0.0512.
fn swing(b: &mut Builder, x: Value) -> Result<Value> {
    let large = product(b, x, 10_000.0)?;
    let small = product(b, large, 1e-4)?;
    product(b, small, 1e-4)
}

const HIDING_PLACES: [(&str, Step); 6] = [
    ("the output", swing),
    ("a sigmoid", |b, x| swing(b, x).and_then(|y| b.sigmoid(y))),
    ("a ReLU of NaN", |b, x| {
        let (y, negated) = (swing(b, x)?, b.neg(x)?);
        let opposite = swing(b, negated)?;
        let sum = b.add(y, opposite)?;
        let sum = b.add(sum, y)?;
        b.relu(sum)
    }),
    ("a comparison", |b, x| {
        let y = swing(b, x)?;
        let is_small = b.less(y, 0.3)?;
        b.select(is_small, y, 5.0)
    }),
    ("a branch", |b, x| {
        let first = b.reduce_all(umiak_ir::Reduction::Max, x)?;
        let is_positive = b.greater(first, 0.0)?;
        Ok(b.branch(is_positive, |b, taken| {
            Ok(vec![if taken { swing(b, x).and_then(|y| b.tanh(y))? } else { x }])
        })?[0])
    }),
    ("a loop", |b, x| {
        let (twice, always) = (b.int(2), b.scalar(DType::Bool, 1));
        let results = b.repeat(Some(twice), always, &[x], |b, _, carried| {
            let y = swing(b, carried[0])?;
            let y = b.tanh(y)?;
            Ok(LoopStep { condition: always, carried: vec![y], scanned: vec![y] })
        })?;
        Ok(results[1])
    }),
];

#[test]
fn only_a_run_that_overflows_is_repeated_in_fp32() -> Result<()> {
    for (place, step) in HIDING_PLACES {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[None, Some(8)])?;
        let y = step(&mut b, x)?;
        b.output("y", y);
        let (graph, options) = (b.finish(), HalfOptions::default());
        let (single, half) = (Evaluator::new(graph.clone()), Evaluator::new(to_half(&graph, &options)?));
        let [small, large] = [0.3f32, 1.0].map(|number| [Tensor::new(&[1, 8], vec![number; 8])]);
        assert_ne!(half.run(&large)?, single.run(&large)?, "{place}");

        for backend in [&Reference as &'static dyn Backend, &Silent] {
            let compiled = Compiled::new(backend, graph.clone(), Some(&options), &Settings::default())?;
            assert_eq!(compiled.run(&large)?, single.run(&large)?, "{place}");
            assert_eq!(compiled.run(&small)?, half.run(&small)?, "{place}");
        }
    }
    Ok(())
}
