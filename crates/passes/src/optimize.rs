//! The order of the passes.

use umiak_ir::{Graph, Result};

use crate::report::Report;
use crate::{blocked, loops, rewriter, rules};

/// Real models settle in three or four rounds. The bound keeps the time linear for any graph.
const MAX_ROUNDS: usize = 8;

/// The runtime that a graph is tuned for. Results are the same on all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// Only the rules that help everywhere.
    #[default]
    Any,
    /// Also the forms that ONNX Runtime's CPU provider runs fastest.
    OnnxRuntime,
}

#[derive(Clone, Debug, Default)]
pub struct OptimizeOptions {
    pub target: Target,
}

/// A graph that gives the same results with less work. The rules that fired are logged.
pub fn optimize(graph: &Graph, options: &OptimizeOptions) -> Result<Graph> {
    let (optimized, report) = optimize_with_report(graph, options)?;
    report.log();
    Ok(optimized)
}

pub(crate) fn optimize_with_report(graph: &Graph, options: &OptimizeOptions) -> Result<(Graph, Report)> {
    let mut report = Report::default();
    let own_rules = match options.target {
        Target::Any => &[],
        Target::OnnxRuntime => rules::ONNX_RUNTIME,
    };
    let rules: Vec<_> = rules::SHARED.iter().chain(own_rules).collect();
    let mut graph = rewriter::sweep(graph, &rules, &mut report)?;
    for _ in 1..MAX_ROUNDS {
        let before = (report.total(), graph.all_nodes().len());
        graph = loops::sweep(graph, &mut report)?;
        graph = rewriter::sweep(&graph, &rules, &mut report)?;
        if before == (report.total(), graph.all_nodes().len()) {
            break;
        }
    }
    if options.target == Target::OnnxRuntime {
        graph = blocked::pad_channels(graph, &mut report)?;
    }
    Ok((graph, report))
}
