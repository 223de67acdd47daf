//! Makes one product of those that share their input, such as the query, key and value of an attention layer.

use std::iter::successors;

use rustc_hash::FxHashMap;
use umiak_ir::{Binary, Block, Graph, Node, NodeId, Op, Rebuild, Result, Tensor, Uses, Value, rebuild};

/// `x @ weight + bias` with constant parameters, whose kernel could take on no further operator.
struct Projection<'a> {
    product: &'a Node,
    sum: Option<(&'a Node, Value)>,
    width: usize,
}

impl<'a> Projection<'a> {
    fn find(graph: &'a Graph, uses: &Uses, product: &'a Node) -> Option<Self> {
        let weight = graph.constant(*product.inputs.get(1).filter(|_| product.op == Op::MatMul)?)?;
        let &[_, width] = weight.shape() else { return None };
        let is_bias = |&value: &Value| graph.constant(value).is_some_and(|bias| bias.shape() == [width]);
        let adder = uses
            .sole_reader(product.output())
            .map(|id| graph.node(id))
            .filter(|node| node.op == Op::Binary(Binary::Add));
        let sum = adder.and_then(|node| Some((node, node.inputs.iter().copied().find(is_bias)?)));
        let result = sum.map_or(product, |(node, _)| node).output();
        let loses_fusion = uses.readers(result).iter().any(|&reader| graph.node(reader).op.is_elementwise())
            || is_concatenated(graph, uses, result);
        (width.is_multiple_of(8) && !loses_fusion).then_some(Self { product, sum, width })
    }
}

/// On its own, such a product writes straight into the concatenation, as into a decoder's cache.
fn is_concatenated(graph: &Graph, uses: &Uses, value: Value) -> bool {
    let reader = |value: Value| uses.sole_reader(value).map(|id| graph.node(id));
    let readers =
        successors(reader(value), |node| node.op.is_view_or_transpose().then(|| reader(node.output()))?);
    readers.last().is_some_and(|node| matches!(node.op, Op::Concat { .. }))
}

pub fn merge_projections(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let families = blocks(&graph).flat_map(|block| families(&graph, &uses, block));
    let families: FxHashMap<_, _> = families.map(|family| (family[0].product.id, family)).collect();
    if families.is_empty() {
        return Ok(graph);
    }

    let mut replacements: FxHashMap<NodeId, Value> = FxHashMap::default();
    rebuild(&graph, |r, node| {
        if let Some(projections) = families.get(&node.id) {
            for (projection, part) in projections.iter().zip(merged(r, projections)?) {
                replacements.insert(projection.product.id, part);
                replacements.extend(projection.sum.map(|(sum, _)| (sum.id, part)));
            }
        }
        Ok(replacements.get(&node.id).map(|&part| vec![part]))
    })
}

/// The main block, and the bodies of decoders whose values grow. Other loops may become one kernel, in which a
/// wider product only holds up what waits for a part of it.
fn blocks(graph: &Graph) -> impl Iterator<Item = &Block> {
    let grows = |body: &&Block| {
        body.params.iter().zip(&body.results).skip(1).any(|(&param, &next)| graph.ty(param) != graph.ty(next))
    };
    let loops = graph.all_nodes().into_iter().filter(|node| node.op == Op::Loop);
    [graph.main()].into_iter().chain(loops.map(|node| &node.blocks[0]).filter(grows))
}

/// The block's projections that share their input with another.
fn families<'a>(graph: &'a Graph, uses: &Uses, block: &'a Block) -> Vec<Vec<Projection<'a>>> {
    let mut by_input: FxHashMap<Value, Vec<Projection>> = FxHashMap::default();
    for projection in graph.nodes(block).filter_map(|node| Projection::find(graph, uses, node)) {
        by_input.entry(projection.product.inputs[0]).or_default().push(projection);
    }
    by_input.into_values().filter(|projections| projections.len() > 1).collect()
}

fn merged(r: &mut Rebuild, projections: &[Projection]) -> Result<Vec<Value>> {
    let x = r.mapped(projections[0].product.inputs[0])?;
    let (dtype, last_axis) = (r.dtype(x), r.rank(x) - 1);
    let (mut weights, mut biases) = (Vec::new(), Vec::new());
    for projection in projections {
        weights.push(r.mapped(projection.product.inputs[1])?);
        biases.push(match projection.sum {
            Some((_, bias)) => r.mapped(bias)?,
            None => r.tensor(Tensor::zeros(dtype, &[projection.width])),
        });
    }
    let (weight, bias) = (r.concat(&weights, 1)?, r.concat(&biases, 0)?);
    let product = r.op(Op::MatMul, &[x, weight])?;
    let sum = r.add(product, bias)?;
    let widths: Vec<_> = projections.iter().map(|projection| projection.width as i64).collect();
    r.split(sum, last_axis, &widths)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, LoopStep};

    use super::*;
    use crate::rewrites::testing::*;

    /// The widths of the products, of which the first is outside a loop and the last is concatenated.
    fn widths(grows: bool) -> Result<Vec<usize>> {
        let graph = network(&[None, Some(4)], |n, x| {
            let weights = [72, 16, 24, 32].map(|width| n.numbers(&[4, width]));
            let project = |b: &mut Builder, weight| {
                let product = b.matmul(x, weight)?;
                b.op(Op::Softmax { axis: 1 }, &[product])
            };
            let first = project(&mut n.b, weights[0])?;
            let (limit, condition) = (n.b.scalar(DType::I64, 2), n.b.scalar(DType::Bool, 1));
            let results = n.b.repeat(Some(limit), condition, &[first], |b, _, carried| {
                let parts = [project(b, weights[1])?, project(b, weights[2])?, b.matmul(x, weights[3])?];
                let rows = b.concat(&parts, 1)?;
                let next = if grows { b.concat(&[carried[0], rows], 0)? } else { b.add(carried[0], rows)? };
                Ok(LoopStep { condition, carried: vec![next], scanned: Vec::new() })
            })?;
            Ok(results[0])
        })?;
        let merged = merge_projections(graph.clone())?;
        assert_same_results(&graph, &merged)?;
        Ok(channels_of(&merged, "MatMul"))
    }

    #[test]
    fn projections_merge_in_a_loop_that_grows() -> Result<()> {
        assert_eq!(widths(true)?, [72, 40, 32]);
        assert_eq!(widths(false)?, [72, 16, 24, 32]);
        Ok(())
    }
}
