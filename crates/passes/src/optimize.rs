//! The order of the passes.

use umiak_ir::{Graph, Result};

use crate::report::Report;
use crate::rewriter::Rule;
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

/// As [`optimize`], with the fixed set of rules that a stored quantization plan relies on.
pub fn fold_for_quantization(graph: &Graph) -> Result<Graph> {
    let rules = rules::SHARED.iter().filter(|rule| rules::BEFORE_QUANTIZATION.contains(&rule.name));
    let mut report = Report::default();
    let folded = settle(graph, &Vec::from_iter(rules), &mut report)?;
    report.log();
    Ok(folded)
}

pub(crate) fn optimize_with_report(graph: &Graph, options: &OptimizeOptions) -> Result<(Graph, Report)> {
    let mut report = Report::default();
    let own_rules = match options.target {
        Target::Any => &[],
        Target::OnnxRuntime => rules::ONNX_RUNTIME,
    };
    let mut graph = settle(graph, &Vec::from_iter(rules::SHARED.iter().chain(own_rules)), &mut report)?;
    if options.target == Target::OnnxRuntime {
        graph = blocked::pad_channels(graph, &mut report)?;
    }
    Ok((graph, report))
}

/// Applies the rules, and those for loops, until none fires.
fn settle(graph: &Graph, rules: &[&Rule], report: &mut Report) -> Result<Graph> {
    let mut graph = rewriter::sweep(graph, rules, report)?;
    for _ in 1..MAX_ROUNDS {
        let before = (report.total(), graph.all_nodes().len());
        graph = loops::sweep(graph, report)?;
        graph = rewriter::sweep(&graph, rules, report)?;
        if before == (report.total(), graph.all_nodes().len()) {
            break;
        }
    }
    Ok(graph)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_of_stored_plans_are_all_there_in_their_order() {
        let names = rules::SHARED.iter().map(|rule| rule.name);
        assert!(
            names.filter(|name| rules::BEFORE_QUANTIZATION.contains(name)).eq(rules::BEFORE_QUANTIZATION)
        );
    }
}
