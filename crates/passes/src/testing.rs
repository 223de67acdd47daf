//! Small graphs with seeded numbers, and assertions on what passes make of them.

use umiak_ir::{Builder, DType, Evaluator, Executor, Graph, Op, Padding, Result, Tensor, Value, Window};

use crate::optimize::optimize_with_report;
use crate::{OptimizeOptions, Target};

/// A dynamic extent, for [`graph_of`].
pub const ANY: usize = usize::MAX;

/// A graph with one float32 input and one output.
pub fn graph_of(shape: &[usize], body: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    let mut b = Builder::new();
    let shape: Vec<_> = shape.iter().map(|&extent| (extent != ANY).then_some(extent)).collect();
    let x = b.input("x", DType::F32, &shape).unwrap();
    let y = body(&mut b, x).unwrap();
    b.output("y", y);
    b.finish()
}

/// Numbers in [-1, 1).
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| 2.0 * rng.f32() - 1.0).collect())
}

/// A constant that differs from all earlier ones.
pub fn weights(b: &mut Builder, shape: &[usize]) -> Value {
    let tensor = random(shape, b.value_count() as u64);
    b.tensor(tensor)
}

/// A square convolution without bias that keeps the image's size.
pub fn conv(b: &mut Builder, x: Value, filters: usize, kernel: usize, groups: usize) -> Result<Value> {
    let weight = weights(b, &[filters, b.known_extent(x, 1).unwrap() / groups, kernel, kernel]);
    let padding = Padding::Explicit(vec![(kernel / 2, kernel / 2); 2]);
    b.op(Op::Conv { window: Window { padding, ..Window::plain(&[kernel; 2]) }, groups }, &[x, weight])
}

pub fn linear(b: &mut Builder, x: Value, columns: usize) -> Result<Value> {
    let depth = b.known_extent(x, b.rank(x) - 1).unwrap();
    let (weight, bias) = (weights(b, &[depth, columns]), weights(b, &[columns]));
    let product = b.matmul(x, weight)?;
    b.add(product, bias)
}

/// Seeded inputs whose dynamic extents are all `extent`.
pub fn feed(graph: &Graph, extent: usize) -> Vec<Tensor> {
    let input = |value: Value| {
        let shape: Vec<_> = graph.shape(value).iter().map(|dim| dim.extent().unwrap_or(extent)).collect();
        random(&shape, 1000 + value.index() as u64).cast(graph.dtype(value))
    };
    graph.inputs().iter().map(|port| input(port.value)).collect()
}

pub fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    graph.verify().unwrap();
    Evaluator::new(graph.clone()).run(inputs).unwrap()
}

/// The largest difference between the outputs of two graphs, as a share of the largest output.
pub fn relative_error(expected: &Graph, actual: &Graph, inputs: &[Tensor]) -> f64 {
    let (wanted, found) = (run(expected, inputs), run(actual, inputs));
    assert_eq!(wanted.len(), found.len());
    let mut worst = 0f64;
    for (wanted, found) in wanted.iter().zip(&found) {
        assert_eq!((wanted.dtype(), wanted.shape()), (found.dtype(), found.shape()));
        let (wanted, found) = (wanted.to_f64s(), found.to_f64s());
        let largest = wanted.iter().fold(f64::MIN_POSITIVE, |largest, number| largest.max(number.abs()));
        for error in wanted.iter().zip(&found).map(|(a, b)| (a - b).abs() / largest) {
            worst = worst.max(if error.is_nan() { f64::INFINITY } else { error });
        }
    }
    worst
}

#[track_caller]
pub fn assert_same_numbers(before: &Graph, after: &Graph) {
    for extent in [3, 6] {
        let error = relative_error(before, after, &feed(before, extent));
        assert!(error < 1e-5, "off by {error} between\n{before}and\n{after}");
    }
}

/// The operators of all blocks, in order.
pub fn operators(graph: &Graph) -> Vec<String> {
    graph.all_nodes().iter().map(|node| node.op.name()).collect()
}

/// The optimised graph, checked for its numbers, and how often `rule` fired.
#[track_caller]
pub fn optimized_for(target: Target, graph: &Graph, rule: &str) -> (Graph, usize) {
    let (optimized, report) = optimize_with_report(graph, &OptimizeOptions { target }).unwrap();
    assert_same_numbers(graph, &optimized);
    (optimized, report.count(rule))
}

/// Asserts that `rule` fires, that exactly `expected` is left, and that the numbers hold.
#[track_caller]
pub fn assert_rewrites(graph: &Graph, rule: &str, expected: &[&str]) -> Graph {
    let (optimized, count) = optimized_for(Target::Any, graph, rule);
    assert!(count > 0, "{rule} did not fire:\n{optimized}");
    assert_eq!(operators(&optimized), expected, "\n{optimized}");
    optimized
}

#[track_caller]
pub fn assert_declines(graph: &Graph, rule: &str) {
    let (optimized, count) = optimized_for(Target::Any, graph, rule);
    assert_eq!(count, 0, "{rule} fired:\n{optimized}");
}
