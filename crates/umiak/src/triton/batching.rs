//! Whether a server may join requests along the first axis.

use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor, interrupt, kernels};

use crate::samples;
use crate::verify::difference::measure;

/// Batching changes the order of sums, and in a quantized model a few roundings with it.
const TOLERANCE: f64 = 1e-2;
/// Bounds a model whose loop does not end on made-up inputs.
const MAX_ITERATIONS: u64 = 100_000;

/// Why the model cannot be batched, if it cannot. Shapes alone cannot show that rows stay apart (a
/// softmax over the first axis keeps them), so two requests are run both alone and together.
pub fn obstacle(graph: &Graph) -> Result<Option<String>> {
    let mut ports = graph.inputs().iter().chain(graph.outputs());
    if let Some(port) =
        ports.find(|port| graph.shape(port.value).first().is_none_or(|dim| dim.known().is_some()))
    {
        return Ok(Some(format!("the first axis of {} is not dynamic", port.name)));
    }
    let Some(shapes) = samples::fitting_shapes(graph, 1).next().filter(|shapes| !shapes.is_empty()) else {
        return Ok(Some("no usual input size suits the model, so it could not be tried".into()));
    };
    let runs = alone_and_together(graph, &shapes);
    interrupt::check()?;
    let [first, second, both] = match runs {
        Ok(runs) => runs,
        Err(error) => return Ok(Some(format!("a trial run failed ({error})"))),
    };
    let is_row_by_row = |index: usize| {
        let apart = joined(&first[index], &second[index]);
        apart.is_some_and(|apart| measure(&both[index], &apart).is_ok_and(|(error, _)| error <= TOLERANCE))
    };
    let mixed = (0..graph.outputs().len()).find(|&index| !is_row_by_row(index));
    Ok(mixed.map(|index| {
        format!("{} does not have one independent row for each request", graph.outputs()[index].name)
    }))
}

/// The outputs for two made-up requests, and for both as one batch.
fn alone_and_together(graph: &Graph, shapes: &[Vec<usize>]) -> Result<[Vec<Tensor>; 3]> {
    let evaluator = Evaluator::new(graph.clone()).with_max_iterations(MAX_ITERATIONS);
    let (first, second) = (samples::with_shapes(graph, shapes, 1)?, samples::with_shapes(graph, shapes, 2)?);
    let both: Vec<_> = first.iter().zip(&second).filter_map(|(a, b)| joined(a, b)).collect();
    Ok([evaluator.run(&first)?, evaluator.run(&second)?, evaluator.run(&both)?])
}

/// Two tensors of one row each, as one batch.
fn joined(a: &Tensor, b: &Tensor) -> Option<Tensor> {
    let shape = [&[2], &a.shape()[1..]].concat();
    (a.shape() == b.shape() && a.shape()[0] == 1).then(|| kernels::concat(&[a, b], 0, a.dtype(), &shape))
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Op};

    use super::*;

    fn softmax(batch: Option<usize>, axis: usize) -> Option<String> {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[batch, Some(5)]).unwrap();
        let y = b.op(Op::Softmax { axis }, &[x]).unwrap();
        b.output("y", y);
        obstacle(&b.finish()).unwrap()
    }

    #[test]
    fn only_independent_dynamic_rows_are_batched() {
        assert_eq!(softmax(None, 1), None);
        assert_eq!(softmax(None, 0).unwrap(), "y does not have one independent row for each request");
        assert_eq!(softmax(Some(1), 1).unwrap(), "the first axis of x is not dynamic");
    }
}
