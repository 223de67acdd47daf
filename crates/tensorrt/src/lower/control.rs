//! Branches and loops.

use std::mem;

use umiak_ir::{DType, Node, Op, PadMode, Result, Tensor};

use super::Lowering;
use crate::plan::ElementWiseOperation::{And, Less, Max, Sum};
use crate::plan::{Body, Kind, TensorId};

impl<'a> Lowering<'a> {
    fn body(
        &mut self,
        params: &[TensorId],
        fill: impl FnOnce(&mut Self) -> Result<Vec<TensorId>>,
    ) -> Result<Body> {
        let (outer, origin) = (mem::take(&mut self.layers), self.origin.clone());
        let results = fill(self)?;
        self.origin = origin;
        Ok(Body { params: params.to_vec(), layers: mem::replace(&mut self.layers, outer), results })
    }

    /// TensorRT evaluates lazily only what depends on a conditional's inputs, so each capture is one.
    pub(super) fn conditional(&mut self, node: &'a Node) -> Result<Vec<TensorId>> {
        let mut captures = self.graph.captures(node);
        captures.retain(|&value| self.graph.constant(value).is_none());
        let inputs: Vec<_> = node.inputs.iter().chain(&captures).map(|&value| self.tensor(value)).collect();
        let params: Vec<_> = captures.iter().map(|_| self.new_tensor()).collect();

        self.tensors.extend(captures.iter().copied().zip(params.iter().copied()));
        let mut branch = |side: usize| self.body(&params, |lowering| lowering.block(&node.blocks[side]));
        let branches = Box::new([branch(0)?, branch(1)?]);
        self.tensors.extend(captures.into_iter().zip(inputs[1..].iter().copied()));
        Ok(self.add_with_outputs(
            Kind::If(branches),
            inputs.into_iter().map(Some).collect(),
            node.outputs.len(),
        ))
    }

    /// The recurrences are the condition (unless the loop is counted), the iteration, and the carried values.
    pub(super) fn repetition(&mut self, node: &'a Node) -> Result<Vec<TensorId>> {
        let (graph, block) = (self.graph, &node.blocks[0]);
        let is_unbounded = graph.constant_ints(node.inputs[0]).is_some_and(|limit| limit == [i64::MAX]);
        let is_true = |&condition| graph.uniform_value(condition) == Some(1.0);
        let counted = !is_unbounded && [node.inputs[1], block.results[0]].iter().all(is_true);
        let limit = (!is_unbounded).then(|| self.tensor(node.inputs[0]));

        let zero = self.constant(Tensor::scalar(0i64));
        let mut initial: Vec<_> = node.inputs[1..].iter().map(|&value| self.tensor(value)).collect();
        self.put_loop_state(&mut initial, zero, limit, counted);
        let params: Vec<_> = initial.iter().map(|_| self.new_tensor()).collect();
        let iteration = usize::from(!counted);
        self.tensors.extend(block.params.iter().copied().zip(params[iteration..].iter().copied()));
        let body = self.body(&params, |lowering| {
            let mut results = lowering.block(block)?;
            let one = lowering.constant(Tensor::scalar(1i64));
            let next = lowering.element_wise(Sum, params[iteration], one);
            lowering.put_loop_state(&mut results, next, limit, counted);
            Ok(results)
        })?;

        let length = limit.map(|limit| {
            let length = self.element_wise(Max, limit, zero);
            self.add(Kind::Cast(DType::I32), &[length])
        });
        let (inputs, count) =
            ([length].into_iter().chain(initial.into_iter().map(Some)).collect(), body.results.len());
        let outputs = self.add_with_outputs(Kind::Loop { counted, body: Box::new(body) }, inputs, count);
        let (trips, mut results) = (outputs[iteration], outputs[iteration + 1..].to_vec());
        if !counted {
            // A loop that ends early leaves padding in what it concatenates.
            for (result, &value) in results.iter_mut().zip(&node.outputs).skip(block.params.len() - 1) {
                *result = self.trim(value, *result, trips);
            }
        }
        Ok(results)
    }

    /// For a node that pads what a loop has collected up to the loop's limit, the loop's own rows.
    pub(super) fn filled_up(&mut self, node: &Node) -> Option<TensorId> {
        let (graph, scan) = (self.graph, node.inputs[0]);
        let (looped, &(rows, count)) =
            graph.producer(scan).filter(|node| node.op == Op::Loop).zip(self.padded.get(&scan))?;
        let (limit, mut pads) = (graph.contents(looped.inputs[0])?.pop()??, graph.contents(node.inputs[1])?);
        let added = pads.remove(graph.rank(scan))?;
        let fills_up = node.op == Op::Pad(PadMode::Constant)
            && added + &graph.shape(scan)[0] == limit
            && pads.iter().all(|pad| pad.as_ref().is_some_and(|pad| pad.is(0)));
        fills_up.then(|| {
            let fill = self.with_rank(node.inputs[2], graph.rank(scan));
            self.fill_padding(rows, count, graph.rank(scan), fill)
        })
    }

    /// Turns `(condition, carried...)` into the recurrences' values. A loop cannot have both kinds of
    /// trip limit in TensorRT-RTX, so the condition takes in the limit.
    fn put_loop_state(
        &mut self,
        values: &mut Vec<TensorId>,
        iteration: TensorId,
        limit: Option<TensorId>,
        counted: bool,
    ) {
        values.insert(1, iteration);
        if counted {
            values.remove(0);
        } else if let Some(limit) = limit {
            let has_room = self.element_wise(Less, iteration, limit);
            values[0] = self.element_wise(And, values[0], has_room);
        }
    }
}
