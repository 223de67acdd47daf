//! Makes one product of those that share their input, such as the query, key and value of an attention layer.

use rustc_hash::FxHashMap;
use umiak_ir::{Binary, Graph, Node, NodeId, Op, Rebuild, Result, Tensor, Uses, Value, rebuild};

/// `x @ weight + bias` with constant parameters, which no further pointwise operator follows.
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
        let loses_fusion = uses.readers(result).iter().any(|&reader| graph.node(reader).op.is_elementwise());
        (width.is_multiple_of(8) && !loses_fusion).then_some(Self { product, sum, width })
    }
}

pub fn merge_projections(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let mut siblings: FxHashMap<Value, Vec<Projection>> = FxHashMap::default();
    for projection in graph.nodes(graph.main()).filter_map(|node| Projection::find(&graph, &uses, node)) {
        siblings.entry(projection.product.inputs[0]).or_default().push(projection);
    }
    siblings.retain(|_, projections| projections.len() > 1);
    if siblings.is_empty() {
        return Ok(graph);
    }

    let mut replacements: FxHashMap<NodeId, Value> = FxHashMap::default();
    rebuild(&graph, |r, node| {
        let family = node.inputs.first().and_then(|x| siblings.get(x));
        if let Some(projections) = family.filter(|projections| projections[0].product.id == node.id) {
            for (projection, part) in projections.iter().zip(merged(r, projections)?) {
                replacements.insert(projection.product.id, part);
                replacements.extend(projection.sum.map(|(sum, _)| (sum.id, part)));
            }
        }
        Ok(replacements.get(&node.id).map(|&part| vec![part]))
    })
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
