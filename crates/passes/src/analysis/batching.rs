//! Proving that requests can be joined along the first axis without changing any of their results.
//!
//! Trials cannot show that: a scale taken over the whole batch agrees on similar rows. So each value is
//! classified by how it depends on the batch, and whatever no rule covers counts as mixing the rows.

use std::sync::Arc;

use umiak_ir::{Block, Dim, Graph, Node, Op, Origin, Rebuild, Result, Role, Value, Verbatim};

/// Why requests cannot be joined along the first axis of every input and output, if they cannot.
pub fn batching_obstacle(graph: &Graph) -> Result<Option<String>> {
    let mut ports = graph.inputs().iter().chain(graph.outputs());
    let is_fixed = |value| graph.shape(value).first().is_none_or(|dim| dim.known().is_some());
    if let Some(port) = ports.find(|port| is_fixed(port.value)) {
        return Ok(Some(format!("the first axis of {} is not dynamic", port.name)));
    }
    let (graph, batch) = with_one_batch_size(graph)?;
    let mut proof = Proof { graph: &graph, batch, found: vec![Dependence::Shared; graph.value_count()] };
    let by_request = Dependence::Rows(Rows { axis: 0, outer: 1.into() });
    proof.block(graph.main(), &vec![by_request.clone(); graph.inputs().len()]);

    Ok(graph.outputs().iter().find_map(|port| {
        let cause = match proof.of(port.value) {
            found if *found == by_request && graph.shape(port.value)[0] == proof.batch => return None,
            Dependence::Mixed(origin) => format!(", as {origin} may mix them"),
            _ => String::new(),
        };
        Some(format!("{} does not have one independent row for each request{cause}", port.name))
    }))
}

/// A copy whose inputs share the symbol of their first axis, and that symbol.
fn with_one_batch_size(graph: &Graph) -> Result<(Graph, Dim)> {
    let mut r = Rebuild::new(graph);
    let (batch, mut inputs) = (r.symbol(), Vec::new());
    for port in graph.inputs() {
        let mut ty = graph.ty(port.value).clone();
        ty.shape.iter_mut().filter(|dim| dim.known().is_none()).for_each(|dim| *dim = r.symbol());
        ty.shape[0] = batch.clone();
        inputs.push(r.typed_input(&port.name, ty)?);
    }
    let results = r.copy_block(graph.main(), &inputs, &mut Verbatim)?;
    graph.outputs().iter().zip(results).for_each(|(port, value)| r.output(&port.name, value));
    Ok((r.finish(), batch))
}

#[derive(Clone, PartialEq)]
enum Dependence {
    /// Neither its elements nor its shape depend on the requests or on their number.
    Shared,
    /// Shape arithmetic, whose elements may depend on the number of requests.
    Counted,
    /// Each element depends on one request alone.
    Rows(Rows),
    /// Anything else, since this operator.
    Mixed(Arc<Origin>),
}

/// Seen as `[outer, requests, inner]`, the `axis` has each request's elements at its position in the middle.
#[derive(Clone, PartialEq)]
struct Rows {
    axis: usize,
    outer: Dim,
}

struct Proof<'a> {
    graph: &'a Graph,
    /// The number of requests.
    batch: Dim,
    found: Vec<Dependence>,
}

impl Proof<'_> {
    fn of(&self, value: Value) -> &Dependence {
        &self.found[value.index()]
    }

    fn is_shared(&self, value: Value) -> bool {
        *self.of(value) == Dependence::Shared
    }

    fn rows(&self, value: Value) -> Option<&Rows> {
        if let Dependence::Rows(rows) = self.of(value) { Some(rows) } else { None }
    }

    /// Gives the dependences of the block's results.
    fn block(&mut self, block: &Block, params: &[Dependence]) -> Vec<Dependence> {
        block.params.iter().zip(params).for_each(|(param, given)| self.found[param.index()] = given.clone());
        for node in self.graph.nodes(block) {
            let mut operands = node.inputs.iter().map(|&input| self.of(input));
            let mixed = operands.find(|found| matches!(found, Dependence::Mixed(_))).cloned();
            let results = match node.op {
                _ if mixed.is_some() => None,
                Op::If => self.branch(node),
                Op::Loop => self.repeat(node),
                _ => node.outputs.iter().map(|&output| self.result(node, output)).collect(),
            };
            let results = results.unwrap_or_else(|| {
                vec![mixed.unwrap_or_else(|| Dependence::Mixed(node.origin.clone())); node.outputs.len()]
            });
            node.outputs.iter().zip(results).for_each(|(output, found)| self.found[output.index()] = found);
        }
        block.results.iter().map(|&result| self.of(result).clone()).collect()
    }

    fn branch(&mut self, node: &Node) -> Option<Vec<Dependence>> {
        let results = self.block(&node.blocks[0], &[]);
        let agree = self.is_shared(node.inputs[0]) && results == self.block(&node.blocks[1], &[]);
        agree.then_some(results)
    }

    /// A loop that stops by the data runs as long as its slowest request needs.
    fn repeat(&mut self, node: &Node) -> Option<Vec<Dependence>> {
        // The iteration's number has the place of the condition, and both must be shared.
        let params: Vec<_> = node.inputs[1..].iter().map(|&input| self.of(input).clone()).collect();
        let mut results = self.block(&node.blocks[0], &params);
        let is_steady =
            node.inputs[..2].iter().all(|&bound| self.is_shared(bound)) && results.starts_with(&params);
        for scanned in &mut results[params.len()..] {
            if let Dependence::Rows(rows) = scanned {
                rows.axis += 1;
            }
        }
        is_steady.then(|| results.split_off(1))
    }

    fn result(&self, node: &Node, output: Value) -> Option<Dependence> {
        if !node.op.is_pure() {
            return None;
        }
        if node.inputs.iter().all(|&input| self.is_shared(input)) {
            return Some(Dependence::Shared);
        }
        let has_rows = node.inputs.iter().any(|&input| self.rows(input).is_some());
        let is_sized_alike = node.operands(Role::Size).all(|size| self.is_shared(size));
        if node.op == Op::Shape || !has_rows && is_sized_alike && !node.op.schema().has_data_dependent_shape {
            let is_free = |entry: &Option<Dim>| entry.as_ref().is_some_and(|dim| !dim.mentions(&self.batch));
            let is_shared = self.graph.contents(output).is_some_and(|entries| entries.iter().all(is_free));
            return Some(if is_shared { Dependence::Shared } else { Dependence::Counted });
        }

        let axis = self.batch_axis(output)?;
        let outer = match node.op {
            Op::Reshape { .. } | Op::Expand | Op::Tile if !self.shows_in_shapes(node.inputs[1]) => None,
            Op::Reshape { .. } => self.outer_after_reshape(node.inputs[0], output, axis),
            // Every request gets a copy.
            Op::Expand | Op::Tile if self.is_shared(node.inputs[0]) => Some(1.into()),
            Op::Expand | Op::Tile => {
                self.kept_outer(node, &node.inputs[..1], &self.graph.shape(output)[axis])
            }
            _ => self.kept_outer(node, &node.inputs, &self.graph.shape(output)[axis]),
        };
        Some(Dependence::Rows(Rows { axis, outer: outer? }))
    }

    /// The only axis whose extent depends on the number of requests, if it is a multiple of that.
    fn batch_axis(&self, value: Value) -> Option<usize> {
        let shape = self.graph.shape(value);
        let mut axes = (0..shape.len()).filter(|&axis| shape[axis].mentions(&self.batch));
        let axis = axes.next().filter(|_| axes.next().is_none())?;
        shape[axis].exact_div(&self.batch).filter(|each| !each.mentions(&self.batch)).map(|_| axis)
    }

    /// Whether each entry of a target shape is shared or a known expression, so that none hides the batch.
    fn shows_in_shapes(&self, target: Value) -> bool {
        let is_known = self.graph.contents(target).is_some_and(|entries| entries.iter().all(Option::is_some));
        let join = self.graph.producer(target).filter(|node| matches!(node.op, Op::Concat { .. }));
        self.is_shared(target)
            || is_known
            || join.is_some_and(|join| join.inputs.iter().all(|&part| self.shows_in_shapes(part)))
    }

    /// A reshape keeps the order of the elements, so what comes before a request's position must split
    /// into the axes before `axis` and a part of that one.
    fn outer_after_reshape(&self, x: Value, output: Value, axis: usize) -> Option<Dim> {
        let (rows, shape) = (self.rows(x)?, self.graph.shape(output));
        let before = Dim::product(&self.graph.shape(x)[..rows.axis]) * &rows.outer;
        let outer = before.exact_div(&Dim::product(&shape[..axis]))?;
        shape[axis].exact_div(&self.batch)?.exact_div(&outer).map(|_| outer)
    }

    /// [`Rows::outer`], if the operator carries the batch axis of `operands` over to an axis of `extent`.
    fn kept_outer(&self, node: &Node, operands: &[Value], extent: &Dim) -> Option<Dim> {
        let mut kept = Vec::new();
        for (position, &operand) in operands.iter().enumerate() {
            if self.is_shared(operand) && may_share(&node.op, position) {
                continue;
            }
            let (rows, shape) = (self.rows(operand)?, self.graph.shape(operand));
            if shape[rows.axis] != *extent || !works_row_by_row(self.graph, node, position, rows.axis) {
                return None;
            }
            // An RNN's operands have their batch axes in different places, which `works_row_by_row` knows.
            let from_end = if matches!(node.op, Op::Rnn { .. }) { 0 } else { shape.len() - rows.axis };
            kept.push((from_end, rows.outer.clone()));
        }
        kept.dedup();
        kept.pop().filter(|_| kept.is_empty()).map(|(_, outer)| outer)
    }
}

/// Whether one operand can serve all requests. Otherwise it would have to hold a row for each.
fn may_share(op: &Op, position: usize) -> bool {
    match op {
        Op::Concat { .. } | Op::GatherElements { .. } | Op::ScatterElements { .. } | Op::GridSample(_) => {
            false
        }
        Op::DeformConv { .. } | Op::Attention { .. } | Op::Rnn { .. } => {
            matches!(op.role(position), Role::Parameter | Role::Mask)
        }
        _ => true,
    }
}

/// Whether the operator treats the positions along an operand's `axis` alike and apart.
fn works_row_by_row(graph: &Graph, node: &Node, position: usize, axis: usize) -> bool {
    let (rank, role) = (graph.rank(node.inputs[position]), node.op.role(position));
    match &node.op {
        _ if matches!(role, Role::Parameter | Role::Size | Role::Quantization) => false,
        Op::Unary(_) | Op::Activation(_) | Op::Binary(_) | Op::Where | Op::Cast(_) | Op::OneHot(_) => true,
        Op::Squeeze { .. } | Op::Unsqueeze { .. } | Op::Transpose { .. } | Op::Expand | Op::Tile => true,
        Op::Quantize { axis: own } | Op::Dequantize { axis: own } => *own != Some(axis),
        Op::Gather { .. } if role == Role::Index => true,
        Op::ChannelAffine { axis: own }
        | Op::ArgExtreme { axis: own, .. }
        | Op::CumSum { axis: own, .. }
        | Op::TopK { axis: own, .. }
        | Op::Softmax { axis: own }
        | Op::LogSoftmax { axis: own }
        | Op::Concat { axis: own }
        | Op::Split { axis: own }
        | Op::Gather { axis: own }
        | Op::GatherElements { axis: own }
        | Op::ScatterElements { axis: own, .. } => *own != axis,
        Op::Reduce { axes, .. } | Op::Slice { axes } => !axes.contains(&axis),
        Op::LayerNorm { axis: first, .. } | Op::RmsNorm { axis: first, .. } => axis < *first,
        Op::Pad(_) => graph.contents(node.inputs[1]).is_some_and(|pads| {
            [axis, rank + axis].iter().all(|&side| pads[side].as_ref().is_some_and(|pad| pad.is(0)))
        }),
        Op::GatherNd if role == Role::Index => axis + 1 < rank,
        Op::GatherNd => graph.shape(node.inputs[1]).last().and_then(Dim::extent).is_some_and(|k| axis >= k),
        Op::MatMul => axis + 1 + position != rank,
        Op::Attention { .. } => axis + 2 < rank,
        Op::Rnn { .. } => axis == usize::from(role == Role::Data),
        Op::GroupNorm { .. }
        | Op::Conv { .. }
        | Op::ConvTranspose { .. }
        | Op::DeformConv { .. }
        | Op::Pool { .. }
        | Op::AdaptivePool { .. }
        | Op::Resize { .. }
        | Op::GridSample(_)
        | Op::Nms(_) => axis == 0,
        // These lose the rows, or have rules of their own.
        Op::Trim | Op::ScatterNd { .. } | Op::RoiAlign(_) | Op::NonZero | Op::Unique { .. } => false,
        Op::Range | Op::Random { .. } | Op::Custom(_) => false,
        Op::Shape | Op::Reshape { .. } | Op::If | Op::Loop => false,
    }
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, LoopStep, Reduction, operands};

    use super::*;

    /// For a graph of `x[?, 4, 6]`.
    fn is_batched(make: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> bool {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, &[None, Some(4), Some(6)]).unwrap();
        let y = make(&mut b, x).unwrap();
        b.output("y", y);
        batching_obstacle(&b.finish()).unwrap().is_none()
    }

    #[test]
    fn work_along_the_first_axis_mixes_rows() {
        assert!(is_batched(|b, x| b.op(Op::Softmax { axis: 1 }, &[x])));
        assert!(!is_batched(|b, x| b.op(Op::Softmax { axis: 0 }, &[x])));
        assert!(!is_batched(|b, x| b.op(Op::CumSum { axis: 0, exclusive: false, reverse: false }, &[x])));
    }

    #[test]
    fn a_scale_over_the_whole_batch_mixes_rows() {
        let scaled_over = |axes: &'static [usize]| {
            is_batched(move |b, x| {
                let largest = b.reduce(Reduction::Max, x, axes, true)?;
                b.div(x, largest)
            })
        };
        assert!(scaled_over(&[1, 2]));
        assert!(!scaled_over(&[0, 1, 2]));
    }

    #[test]
    fn the_number_of_requests_may_be_a_size_but_not_a_number() {
        assert!(is_batched(|b, x| {
            let count = b.extent(x, 0)?;
            let token = b.full(DType::F32, &operands![count, 1, 6], 1.0)?;
            b.concat(&[token, x], 1)
        }));
        assert!(!is_batched(|b, x| {
            let count = b.extent(x, 0)?;
            let count = b.cast(count, DType::F32)?;
            b.div(x, count)
        }));
    }

    #[test]
    fn rows_are_followed_through_merged_axes() {
        let merged_and_split = |perm: [usize; 3]| {
            is_batched(move |b, x| {
                let turned = b.op(Op::Transpose { perm: perm.into() }, &[x])?;
                let flat = b.reshape(turned, &[-1, 6])?;
                let flat = b.op(Op::Softmax { axis: 1 }, &[flat])?;
                b.reshape(flat, &[-1, 24])
            })
        };
        assert!(merged_and_split([0, 1, 2]));
        // The shapes are the same, but the rows are now interleaved.
        assert!(!merged_and_split([1, 0, 2]));
    }

    #[test]
    fn a_loop_must_not_stop_by_the_data() {
        let looped = |stops_by_data: bool| {
            is_batched(move |b, x| {
                let (limit, yes) = (b.scalar(DType::I64, 5), b.scalar(DType::Bool, 1));
                let results = b.repeat(Some(limit), yes, &[x], |b, _, carried| {
                    let doubled = b.mul(carried[0], 2.0)?;
                    let largest = b.reduce(Reduction::Max, doubled, &[0, 1, 2], false)?;
                    let condition = if stops_by_data { b.greater(largest, 1.0)? } else { yes };
                    Ok(LoopStep { condition, carried: vec![doubled], scanned: Vec::new() })
                })?;
                Ok(results[0])
            })
        };
        assert!(looped(false));
        assert!(!looped(true));
    }
}
