//! The evaluator as a back end.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use umiak_ir::threads::Threads;
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor};

use crate::{Backend, Context, Datum, Executable, Place, ProfiledStep, Settings, Wants, host_tensors};

/// Slow and obvious: one kernel for each operator.
pub struct Reference;

impl Backend for Reference {
    fn availability(&self) -> Result<String> {
        Ok("built in, as is converting to ONNX".into())
    }

    fn wants(&self) -> Wants {
        Wants::EXACT
    }

    fn reports_overflow(&self) -> bool {
        true
    }

    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        let nodes = graph.all_nodes();
        let blocks = nodes.iter().flat_map(|node| &node.blocks).chain([graph.main()]);
        let read = nodes.iter().flat_map(|node| &node.inputs).chain(blocks.flat_map(|block| &block.results));
        let constants = read.filter_map(|&value| graph.constant(value)).map(addresses).collect();
        let threads = Threads::new(settings.threads);
        let evaluator = Evaluator::new(graph).with_overflow_check(settings.checks_overflow);
        Ok(Arc::new(Evaluated { evaluator, constants, threads }))
    }

    fn schedule(&self, graph: &Graph, _: &Settings) -> Result<String> {
        Ok(format!("Each operator is a kernel of its own, on row-major tensors.\n{graph}"))
    }
}

struct Evaluated {
    evaluator: Evaluator,
    /// Where their bytes are.
    constants: Vec<Range<usize>>,
    threads: Threads,
}

fn addresses(tensor: &Tensor) -> Range<usize> {
    let bytes = tensor.bytes().as_ptr_range();
    bytes.start.addr()..bytes.end.addr()
}

impl Evaluated {
    /// An operator that moves nothing, such as a reshape, can hand a constant through to the caller.
    fn apart_from_constants(&self, result: Tensor) -> Result<Tensor> {
        let start = addresses(&result).start;
        if self.constants.iter().any(|constant| constant.contains(&start)) {
            return result.copied();
        }
        Ok(result)
    }
}

impl Executable for Evaluated {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        Ok(Box::new(self))
    }
}

impl Context for Arc<Evaluated> {
    fn run(&mut self, inputs: &[Datum], _: Place) -> Result<Vec<Datum>> {
        let inputs = host_tensors(inputs)?;
        let results = self.threads.serve(|| self.evaluator.run(&inputs))?;
        results.into_iter().map(|result| self.apart_from_constants(result).map(Datum::Host)).collect()
    }

    fn profile(&mut self, inputs: &[Tensor]) -> Result<Vec<ProfiledStep>> {
        let (mut steps, mut last) = (Vec::new(), Instant::now());
        self.threads.serve(|| {
            self.evaluator.run_observed(inputs, &mut |node, _| {
                let origins = vec![node.origin.clone()];
                steps.push(ProfiledStep { origins, time: last.elapsed(), ..ProfiledStep::default() });
                last = Instant::now();
                Ok(())
            })
        })?;
        Ok(steps)
    }
}
