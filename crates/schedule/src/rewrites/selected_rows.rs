//! Selects rows before the layers that treat all rows alike, so that those compute only the rows that are wanted:
//! a transformer's class token, or a detector's best queries.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Block, Dim, Graph, Node, NodeId, Op, Rebuild, Result, Uses, Value, rebuild};

use super::readers::readers;

/// What a dynamic extent is taken to be, to judge whether a selection is small.
const ASSUMED_EXTENT: i64 = 64;

pub fn select_rows_first(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let mut cones = FxHashMap::default();
    for block in graph.all_blocks() {
        let selections = graph.nodes(block).filter(|node| selects_few_rows(&graph, node));
        cones.extend(selections.filter_map(|node| Some((node.id, cone(&graph, &uses, block, node)?))));
    }
    if cones.is_empty() {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| cones.get(&node.id).map_or(Ok(None), |cone| selected(r, node, cone)))
}

fn selects_few_rows(graph: &Graph, node: &Node) -> bool {
    let selected_axes = match &node.op {
        Op::Gather { axis } => Some(axis + 1),
        Op::Slice { axes } => axes.iter().max().map(|axis| axis + 1),
        Op::GatherNd => graph.shape(node.inputs[1]).last().and_then(Dim::extent),
        _ => None,
    };
    let count = |value: Value| graph.ty(value).count().evaluate(&|_| ASSUMED_EXTENT);
    selected_axes.is_some_and(|axes| axes < graph.rank(node.inputs[0]))
        && graph.rank(node.output()) > 1
        && count(node.output()).zip(count(node.inputs[0])).is_some_and(|(few, all)| few <= all / 2)
}

/// Whether each row of the result comes from that row of each operand, or from constants.
fn treats_rows_alike(graph: &Graph, node: &Node) -> bool {
    let has_constants = || graph.has_constant_parameters(node);
    match node.op {
        Op::MatMul => has_constants() && graph.rank(node.inputs[1]) == 2,
        Op::LayerNorm { axis, .. } | Op::RmsNorm { axis, .. } => {
            has_constants() && axis + 1 == graph.rank(node.output())
        }
        _ => node.op.is_pointwise(),
    }
}

fn leading(graph: &Graph, value: Value) -> &[Dim] {
    graph.shape(value).split_last().map_or(&[], |(_, leading)| leading)
}

/// The nodes of the block whose results only the selection needs, in order, if a layer is among them.
fn cone<'a>(graph: &'a Graph, uses: &Uses, block: &Block, selection: &'a Node) -> Option<Vec<&'a Node>> {
    let rows = leading(graph, selection.inputs[0]);
    let is_index = |value: Value| selection.inputs[1..].contains(&value);
    let (mut inside, mut nodes) = (FxHashSet::from_iter([selection.id]), Vec::new());
    let producers = |values: &'a [Value]| {
        values.iter().filter_map(|&value| graph.producer(value)).map(|node| (node.id, node))
    };
    let mut candidates = BTreeMap::<NodeId, &Node>::from_iter(producers(&selection.inputs[..1]));
    while let Some((_, node)) = candidates.pop_last() {
        let result = node.output();
        let is_private = readers(graph, uses, result).all(|reader| inside.contains(&reader.id))
            && !uses.is_result(result)
            && !is_index(result);
        let keeps_rows = || treats_rows_alike(graph, node) && leading(graph, result) == rows;
        if is_private && keeps_rows() && block.nodes.binary_search(&node.id).is_ok() {
            inside.insert(node.id);
            nodes.insert(0, node);
            candidates.extend(producers(&node.inputs));
        }
    }
    nodes.iter().any(|node| !node.op.is_pointwise()).then_some(nodes)
}

fn selected(r: &mut Rebuild, selection: &Node, cone: &[&Node]) -> Result<Option<Vec<Value>>> {
    let (graph, mut few) = (r.source, FxHashMap::default());
    let rows = leading(graph, selection.inputs[0]);
    let whole = cone.iter().flat_map(|node| &node.inputs).find(|&&operand| leading(graph, operand) == rows);
    let Some(whole) = whole.map(|&whole| r.mapped(whole)).transpose()? else { return Ok(None) };
    let mut selecting = r.mapped_all(&selection.inputs)?;
    // All selections come first, so that each layer, rather than one of them, takes the operators after it.
    let row_operands = |node: &Node| if node.op.is_pointwise() { node.inputs.len() } else { 1 };
    let results = FxHashSet::from_iter(cone.iter().map(|node| node.output()));
    let operands = cone.iter().flat_map(|node| &node.inputs[..row_operands(node)]);
    for &old in operands.filter(|&operand| !results.contains(operand)) {
        let (operand, own) = (r.mapped(old)?, leading(graph, old));
        let made = if own != rows && own.iter().all(|dim| dim.is(1)) {
            r.squeeze(operand, &Vec::from_iter(0..own.len()))?
        } else {
            let shape = [r.extents(whole, 0..rows.len())?, r.int(1)];
            selecting[0] = r.expand(operand, &shape)?;
            r.op(selection.op.clone(), &selecting)?
        };
        few.insert(old, made);
    }
    for node in cone {
        let mut operands = r.mapped_all(&node.inputs)?;
        (0..row_operands(node)).for_each(|position| operands[position] = few[&node.inputs[position]]);
        let mut op = node.op.clone();
        if let Op::LayerNorm { axis, .. } | Op::RmsNorm { axis, .. } = &mut op {
            *axis = r.rank(operands[0]) - 1;
        }
        r.set_origin(node.origin.clone());
        few.insert(node.output(), r.op(op, &operands)?);
    }
    Ok(Some(vec![few[&selection.inputs[0]]]))
}

#[cfg(test)]
mod tests {
    use umiak_ir::Tensor;

    use super::*;
    use crate::rewrites::testing::*;

    /// The rows of each product, after `select` of a residual block whose inner value `leaks` or not.
    fn rows_of_products(leaks: bool, select: fn(&mut Network, Value) -> Result<Value>) -> Result<Vec<usize>> {
        let graph = network(&[None, Some(6), Some(4)], |n, x| {
            let [first, second, positions] = [[4, 4], [4, 4], [6, 4]].map(|shape| n.numbers(&shape));
            let y = n.b.matmul(x, first)?;
            let inner = n.b.add(y, positions)?;
            let operands = [inner, n.numbers(&[4]), n.numbers(&[4])];
            let y = n.b.op(Op::LayerNorm { axis: 2, epsilon: 1e-5 }, &operands)?;
            let (y, bias) = (n.b.matmul(y, second)?, n.numbers(&[1, 1, 4]));
            let y = n.b.add(y, bias)?;
            let y = n.b.add(y, inner)?;
            let (y, total) = (select(n, y)?, n.b.reduce_all(umiak_ir::Reduction::Sum, inner)?);
            if leaks { n.b.add(y, total) } else { Ok(y) }
        })?;
        let selected = select_rows_first(graph.clone())?;
        assert_same_results(&graph, &selected)?;
        Ok(channels_of(&selected, "MatMul"))
    }

    #[test]
    fn only_the_wanted_rows_are_multiplied() -> Result<()> {
        assert_eq!(rows_of_products(false, |n, y| n.b.slice(y, 1, -1, i64::MAX))?, [1, 1]);
        assert_eq!(rows_of_products(true, |n, y| n.b.slice(y, 1, 0, 2))?, [6, 2]);
        // Without the axis of rows, these are the columns.
        assert_eq!(rows_of_products(false, |n, y| n.b.gather(y, 0, 1))?, [4, 4]);
        let picked = |n: &mut Network, y| {
            let places = n.b.tensor(Tensor::new(&[1, 3, 2], vec![0i64, 5, 0, 1, -1, 1]));
            n.b.op(Op::GatherNd, &[y, places])
        };
        assert_eq!(rows_of_products(false, picked)?, [3, 3]);
        Ok(())
    }

    #[test]
    fn a_loop_selects_before_its_own_layers_only() -> Result<()> {
        let graph = network(&[None, Some(6), Some(4)], |n, x| {
            let weight = n.numbers(&[4, 4]);
            let outside = n.b.matmul(x, weight)?;
            repeated(&mut n.b, |b| {
                let inside = b.matmul(outside, weight)?;
                b.slice(inside, 1, -1, i64::MAX)
            })
        })?;
        let selected = select_rows_first(graph.clone())?;
        assert_same_results(&graph, &selected)?;
        assert_eq!(channels_of(&selected, "MatMul"), [6, 1]);
        Ok(())
    }
}
