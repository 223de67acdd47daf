//! Rules that change a loop as a whole. Each reads a loop of the source graph and builds its replacement.

mod carried;
mod counter;
mod hoist;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashSet;
use umiak_ir::{
    Block, Graph, LoopStep, Node, NodeId, Op, Rebuild, Result, Rewrite, Uses, Value, rebuild_with,
};

use crate::report::Report;

/// Gives the new values of the loop's results, or `None` if it does not apply.
type LoopRule = fn(&mut Rebuild, &Loop, &mut Pass) -> Result<Option<Vec<Value>>>;

const RULES: &[(&str, LoopRule)] = &[
    ("drop_idle_carried", carried::drop_idle_carried),
    ("hoist_invariants", hoist::hoist_invariants),
    ("use_iteration_number", counter::use_iteration_number),
    ("count_trips", counter::count_trips),
    ("scan_row_writes", carried::scan_row_writes),
];

/// Offers every loop to each rule in turn.
pub fn sweep(mut graph: Graph, report: &mut Report) -> Result<Graph> {
    if graph.all_nodes().iter().any(|node| node.op == Op::Loop) {
        for &(name, rule) in RULES {
            let mut pass = Pass { name, rule, report, uses: graph.uses(), hoisted: FxHashSet::default() };
            graph = rebuild_with(&graph, &mut pass)?;
        }
    }
    Ok(graph)
}

struct Pass<'a> {
    name: &'static str,
    rule: LoopRule,
    report: &'a mut Report,
    uses: Uses,
    /// Nodes of a body that have been built before their loop.
    hoisted: FxHashSet<NodeId>,
}

impl Rewrite for Pass<'_> {
    fn rewrite(&mut self, r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        if self.hoisted.contains(&node.id) {
            return r.mapped_all(&node.outputs).map(Some);
        }
        if node.op != Op::Loop {
            return Ok(None);
        }
        let results = (self.rule)(r, &Loop { graph: r.source, node, body: &node.blocks[0] }, self)?;
        if results.is_some() {
            self.report.record(self.name);
        }
        Ok(results)
    }
}

/// A loop of the source graph.
struct Loop<'a> {
    graph: &'a Graph,
    node: &'a Node,
    body: &'a Block,
}

/// One carried value at each stage of its life.
#[derive(Clone, Copy)]
struct Carried {
    position: usize,
    initial: Value,
    param: Value,
    next: Value,
    last: Value,
}

/// How a rebuilt loop differs from its source.
#[derive(Default)]
struct Edit<'a> {
    /// The positions of values that are no longer carried. They keep their initial value throughout.
    dropped: Vec<usize>,
    /// More values of the body to stack, whose results come last.
    scanned: Vec<Value>,
    /// The new limit, and the value of the body that now says whether to go on, if any does.
    bounds: Option<(Value, Option<Value>)>,
    /// Replaces what the body reads for the carried values, given the iteration number.
    substitute: Option<&'a Substitute<'a>>,
}

type Substitute<'a> = dyn Fn(&mut Rebuild, Value, &mut [Value]) -> Result<()> + 'a;

impl Loop<'_> {
    fn iteration(&self) -> Value {
        self.body.params[0]
    }

    fn carried(&self) -> impl Iterator<Item = Carried> {
        (0..self.body.params.len() - 1).map(|position| Carried {
            position,
            initial: self.node.inputs[2 + position],
            param: self.body.params[1 + position],
            next: self.body.results[1 + position],
            last: self.node.outputs[position],
        })
    }

    /// The parameters, and the results of the body's own nodes.
    fn inner_values(&self) -> FxHashSet<Value> {
        self.graph.nodes(self.body).flat_map(|node| &node.outputs).chain(&self.body.params).copied().collect()
    }

    fn runs_at_least_once(&self) -> bool {
        let limit = self.graph.contents(self.node.inputs[0]).and_then(|contents| contents[0].clone());
        self.graph.uniform_value(self.node.inputs[1]) == Some(1.0)
            && limit.is_some_and(|limit| (limit - 1).is_nonnegative())
    }

    /// Copies the loop with an edit. Gives a value for each of its results, then the added scans.
    fn rebuilt(&self, r: &mut Rebuild, pass: &mut Pass, edit: &Edit) -> Result<Vec<Value>> {
        let inputs = r.mapped_all(&self.node.inputs)?;
        let initial = &inputs[2..];
        let kept: Vec<_> = (0..initial.len()).filter(|position| !edit.dropped.contains(position)).collect();
        let only_kept = |values: &[Value]| Vec::from_iter(kept.iter().map(|&position| values[position]));
        let with_dropped = |values: &[Value]| {
            let mut all = initial.to_vec();
            kept.iter().zip(values).for_each(|(&position, &value)| all[position] = value);
            all
        };
        let (limit, condition) = edit.bounds.unwrap_or((inputs[0], Some(self.body.results[0])));
        let results = r.repeat(Some(limit), inputs[1], &only_kept(initial), |r, iteration, carried| {
            let mut arguments = with_dropped(carried);
            if let Some(substitute) = edit.substitute {
                substitute(r, iteration, &mut arguments)?;
            }
            let results = r.copy_block(self.body, &[&[iteration], &arguments[..]].concat(), pass)?;
            let (next, scanned) = results[1..].split_at(initial.len());
            let condition = match condition {
                Some(condition) => r.mapped(condition)?,
                None => r.scalar(umiak_ir::DType::Bool, 1),
            };
            let scanned = [scanned, &r.mapped_all(&edit.scanned)?].concat();
            Ok(LoopStep { condition, carried: only_kept(next), scanned })
        })?;
        Ok([with_dropped(&results), results[kept.len()..].to_vec()].concat())
    }
}
