//! A loop may carry a tensor of which only the lengths are used. The builder fails an assertion on its sizes.

use rustc_hash::FxHashSet;
use umiak_ir::{Graph, LoopStep, Node, Op, Result, Uses, Verbatim, rebuild};

/// Drops the carried values of outermost loops that nothing depends on.
pub fn drop_unused_carried(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let has_unused =
        |node: &Node| node.op == Op::Loop && needed(&graph, &uses, node).len() < node.inputs.len() - 2;
    if !graph.nodes(graph.main()).any(has_unused) {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        if !has_unused(node) {
            return Ok(None);
        }
        let (kept, inputs) = (needed(&graph, &uses, node), r.mapped_all(&node.inputs)?);
        let mut all = inputs[2..].to_vec();
        let initial = Vec::from_iter(kept.iter().map(|&position| all[position]));
        let mut results = r.repeat(Some(inputs[0]), inputs[1], &initial, |r, iteration, carried| {
            let mut arguments = [&[iteration], &all[..]].concat();
            kept.iter().zip(carried).for_each(|(&position, &value)| arguments[1 + position] = value);
            let results = r.copy_block(&node.blocks[0], &arguments, &mut Verbatim)?;
            let carried = kept.iter().map(|&position| results[1 + position]).collect();
            Ok(LoopStep { condition: results[0], carried, scanned: results[arguments.len()..].to_vec() })
        })?;
        let scans = results.split_off(kept.len());
        kept.iter().zip(results).for_each(|(&position, value)| all[position] = value);
        Ok(Some([all, scans].concat()))
    })
}

/// The positions of the carried values that the loop's condition, scans and used results depend on.
fn needed(graph: &Graph, uses: &Uses, node: &Node) -> Vec<usize> {
    let body = &node.blocks[0];
    let (params, inner) = (&body.params[1..], FxHashSet::from_iter(body.nodes.iter().copied()));
    let used = (0..params.len()).filter(|&position| uses.count(node.outputs[position]) > 0);
    let mut pending = [&body.results[..1], &body.results[body.params.len()..]].concat();
    pending.extend(used.map(|position| params[position]));
    let mut seen = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if seen.insert(value) {
            pending.extend(
                params.iter().position(|&param| param == value).map(|position| body.results[1 + position]),
            );
            pending.extend(
                graph
                    .producer(value)
                    .filter(|node| inner.contains(&node.id))
                    .iter()
                    .flat_map(|node| graph.reads(node)),
            );
        }
    }
    (0..params.len()).filter(|&position| seen.contains(&params[position])).collect()
}
