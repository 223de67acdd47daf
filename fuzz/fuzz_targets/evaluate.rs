//! Runs a damaged model on the CPU, and checks each result against the type that was inferred for it.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use umiak_ir::{Evaluator, Graph, Result, Tensor, Value, specialize};
use umiak_paddle::ImportOptions;

/// A model may rightly take gigabytes and minutes to run, so only small ones are tried.
const MAX_ELEMENTS: usize = 1 << 14;
const MAX_ITERATIONS: u64 = 16;
const FREE_EXTENT: usize = 6;

fn is_small(graph: &Graph) -> bool {
    let is_small = |&value: &Value| {
        let nominal = |shape: Vec<usize>| shape.iter().map(|&extent| extent.max(1)).product::<usize>();
        graph.ty(value).fixed_shape().is_some_and(|shape| nominal(shape) <= MAX_ELEMENTS)
    };
    graph.all_nodes().iter().flat_map(|node| &node.outputs).chain(&graph.main().params).all(is_small)
}

fn evaluate(input: &[u8]) -> Result<()> {
    let graph = umiak_paddle::import(&umiak_fuzz::open(input)?, &ImportOptions::default())?;
    let shape_of = |&value: &Value| {
        graph.shape(value).iter().map(|dim| dim.extent().unwrap_or(FREE_EXTENT)).collect::<Vec<_>>()
    };
    let shapes: Vec<_> = graph.main().params.iter().map(shape_of).collect();
    if !is_small(&specialize(&graph, &shapes)?) {
        return Ok(());
    }
    let sample = |(&value, shape): (&Value, &Vec<usize>)| {
        let numbers = (0..shape.iter().product()).map(|position: usize| (position % 3) as f32);
        Tensor::new(shape, numbers.collect()).cast(graph.dtype(value))
    };
    let inputs: Vec<_> = graph.main().params.iter().zip(&shapes).map(sample).collect();
    let evaluator = Evaluator::new(graph.clone()).with_max_iterations(MAX_ITERATIONS);
    evaluator.run_observed(&inputs, &mut |node, results| {
        for (&output, result) in node.outputs.iter().zip(results) {
            let ty = graph.ty(output);
            let is_admitted = ty.dtype == result.dtype() && ty.admits(result.shape());
            assert!(is_admitted, "{:?} gave {result:?} for {ty:?}", node.op);
        }
        Ok(())
    })?;
    Ok(())
}

fuzz_target!(|input: &[u8]| {
    let _ = evaluate(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    umiak_fuzz::mutate_graph(data, size, max_size, seed)
});
