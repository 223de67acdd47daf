//! Tests of the builder and the evaluator, through the crate's public items.

mod builder;
mod control;
mod folding;
mod kernels;
mod robustness;
mod shapes;

use umiak_ir::{Builder, Evaluator, Executor, Graph, Tensor, Value};

fn finish(mut b: Builder, outputs: &[Value]) -> Graph {
    outputs.iter().enumerate().for_each(|(index, &value)| b.output(&format!("y{index}"), value));
    let graph = b.finish();
    graph.verify().unwrap();
    graph
}

fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    Evaluator::new(graph.clone()).run(inputs).unwrap()
}

fn operators(graph: &Graph) -> Vec<String> {
    graph.all_nodes().iter().map(|node| node.op.name()).collect()
}

/// 0, 1, 2 and so on, as float32.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|i| i as f32).collect())
}
