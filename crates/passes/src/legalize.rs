//! The one loop that brings a graph into the subset of the IR that a back end runs.

use std::borrow::Cow;

use umiak_ir::{Graph, Node, Rebuild, Result, Value, bail, rebuild};

/// A lowering may give nodes that need lowering in turn, but no chain is this long.
const MAX_ROUNDS: usize = 32;

/// Offers each node that is not legal to `lower`, and then the nodes that replace it, until nothing changes.
///
/// `lower` usually tries a back end's own rewrites and the shared [`decomposition`](crate::decomposition).
/// A node for which it gives `None` stays, for the caller to report.
pub fn legalize<'a>(
    graph: &'a Graph,
    is_legal: impl Fn(&Graph, &Node) -> bool,
    mut lower: impl FnMut(&mut Rebuild, &Node) -> Result<Option<Vec<Value>>>,
) -> Result<Cow<'a, Graph>> {
    let mut graph = Cow::Borrowed(graph);
    let mut round = 0;
    while !graph.all_nodes().into_iter().all(|node| is_legal(&graph, node)) {
        let mut last_lowered = None;
        let lowered = rebuild(&graph, |r, node| {
            if is_legal(r.source, node) {
                return Ok(None);
            }
            let results = lower(r, node)?;
            if results.is_some() {
                last_lowered = Some(node.origin.clone());
            }
            Ok(results)
        })?;
        let Some(origin) = last_lowered else { break };
        round += 1;
        if round == MAX_ROUNDS {
            bail!(Runtime, "{origin}: it is still being lowered after {MAX_ROUNDS} rounds");
        }
        graph = Cow::Owned(lowered);
    }
    Ok(graph)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Op, Unary};

    use super::*;

    fn sine() -> Graph {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[Some(2)]).unwrap();
        let y = b.op(Op::Unary(Unary::Sin), &[x]).unwrap();
        b.output("y", y);
        b.finish()
    }

    #[test]
    fn a_node_without_a_lowering_stays() {
        assert!(matches!(legalize(&sine(), |_, _| false, |_, _| Ok(None)), Ok(Cow::Borrowed(_))));
    }

    #[test]
    fn lowerings_that_undo_each_other_end_in_an_error() {
        let swap = |r: &mut Rebuild, node: &Node| {
            let other = if node.op == Op::Unary(Unary::Sin) { Unary::Cos } else { Unary::Sin };
            let inputs = r.mapped_all(&node.inputs)?;
            r.apply(Op::Unary(other), &inputs).map(Some)
        };
        let error = legalize(&sine(), |_, _| false, swap).map(|_| ()).unwrap_err();
        assert!(error.to_string().contains("still being lowered"), "{error}");
    }
}
