//! The back end, as the tests start it.

use umiak_cuda::{Cuda, Tuning};
use umiak_ir::Graph;
use umiak_runtime::{Runner, Settings};

pub fn runner_with(cuda: &Cuda, graph: &Graph) -> Runner {
    Runner::new(cuda, graph.clone(), &Settings { checks_overflow: true, ..Settings::default() }).unwrap()
}

pub fn runner(graph: &Graph) -> Runner {
    runner_with(&Cuda::DEFAULT, graph)
}

/// With the variant of this rank for every step.
pub fn runner_of_rank(rank: usize, graph: &Graph) -> Runner {
    runner_with(&Cuda { tuning: Some(Tuning::Nth(rank)), ..Cuda::DEFAULT }, graph)
}

/// Without the kernels for Hopper.
pub fn portable_runner(graph: &Graph) -> Runner {
    let settings = Settings { checks_overflow: true, portable_kernels: true, ..Settings::default() };
    Runner::new(&Cuda::DEFAULT, graph.clone(), &settings).unwrap()
}
