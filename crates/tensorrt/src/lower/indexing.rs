//! Gathers, scatters and generated tensors.

use log::warn;
use umiak_ir::{Binary, DType, Distribution, Graph, Node, Op, Reduction, Role, Tensor, Unary, Value};

use super::sizes::Size::{self, Computed, Known};
use super::{Lowering, stored};
use crate::plan::ElementWiseOperation::{Div, Less, Max, Min, Sub, Sum};
use crate::plan::{FillOperation, Indexing, Kind, TensorId};

/// How many producers back the search for a sign goes.
const SIGN_SEARCH_DEPTH: usize = 6;

fn is_nonnegative(graph: &Graph, value: Value, depth: usize) -> bool {
    if let Some(constant) = graph.constant(value) {
        return constant.values::<f64>().iter().all(|&number| number >= 0.0);
    }
    let Some(node) = graph.producer(value).filter(|_| depth > 0) else { return false };
    let holds = |position: usize| is_nonnegative(graph, node.inputs[position], depth - 1);
    match node.op {
        Op::Shape => true,
        Op::TopK { .. } => value == node.outputs[1],
        Op::Range => holds(0) && holds(2),
        Op::Binary(Binary::Max) => holds(0) || holds(1),
        Op::Binary(Binary::Add | Binary::Mul | Binary::FloorDiv | Binary::Min) => holds(0) && holds(1),
        Op::Where => holds(1) && holds(2),
        Op::Cast(to) => to == DType::I64 && holds(0),
        Op::Reduce { kind: Reduction::Min | Reduction::Max, .. } => holds(0),
        _ => {
            let mut data = (0..node.inputs.len()).filter(|&position| node.op.role(position) == Role::Data);
            node.op.moves_elements() && data.all(holds)
        }
    }
}

impl Lowering<'_> {
    pub(super) fn indexed(&mut self, kind: fn(Indexing) -> Kind, node: &Node, mode: Indexing) -> TensorId {
        let (x, indices) = (node.inputs[0], node.inputs[1]);
        let axes = match mode {
            Indexing::Default { axis } | Indexing::Element { axis } => axis..axis + 1,
            Indexing::Nd => 0..self.graph.shape(indices).last().and_then(|depth| depth.extent()).unwrap_or(0),
        };
        let extents = self.extents(x);
        let mut inputs: Vec<_> = node.inputs.iter().map(|&input| self.tensor(input)).collect();
        if !is_nonnegative(self.graph, indices, SIGN_SEARCH_DEPTH) {
            inputs[1] = self.counted_from_start(indices, &extents[axes]);
        }
        self.add(kind(mode), &inputs)
    }

    /// TensorRT leaves negative indices undefined. `extents` has one entry, or one for each index of a tuple.
    fn counted_from_start(&mut self, indices: Value, extents: &[Size]) -> TensorId {
        let (rank, dtype) = (self.graph.rank(indices), self.graph.dtype(indices));
        if let (Some(constant), &[Known(extent)]) = (self.graph.constant(indices), extents) {
            let numbers =
                constant.to_i64s().into_iter().map(|index| if index < 0 { index + extent } else { index });
            return self.constant(Tensor::new(constant.shape(), numbers.collect()));
        }
        let (mut indices, extents) = (self.tensor(indices), self.vector(extents));
        if dtype != DType::I64 {
            indices = self.add(Kind::Cast(DType::I64), &[indices]);
        }
        let extents =
            if rank == 0 { self.squeeze_to_scalar(extents) } else { self.unsqueeze(extents, 0..rank - 1) };
        let zero = self.number(0.0, DType::I64, rank);
        let (is_negative, wrapped) =
            (self.element_wise(Less, indices, zero), self.element_wise(Sum, indices, extents));
        self.add(Kind::Select, &[is_negative, wrapped, indices])
    }

    fn squeeze_to_scalar(&mut self, vector: TensorId) -> TensorId {
        let axes = self.ints([0]);
        self.add(Kind::Squeeze, &[vector, axes])
    }

    /// The layer takes int32 indices and wraps negative ones, so all that are out of range become the
    /// depth, which matches nothing.
    pub(super) fn one_hot(&mut self, node: &Node, to: DType) -> TensorId {
        let (ty, indices) = (self.graph.ty(node.inputs[0]), self.tensor(node.inputs[0]));
        let depth = self.graph.uniform_value(node.inputs[1]).unwrap_or_default();
        let [zero, outside] = [0.0, depth].map(|number| self.number(number, ty.dtype, ty.rank()));
        let is_negative = self.element_wise(Less, indices, zero);
        let bounded = self.element_wise(Min, indices, outside);
        let indices = self.add(Kind::Select, &[is_negative, outside, bounded]);
        let indices = self.add(Kind::Cast(DType::I32), &[indices]);
        let inputs = [indices, self.constant(Tensor::vector(&[0, 1]).cast(to)), self.tensor(node.inputs[1])];
        self.add(Kind::OneHot, &inputs)
    }

    pub(super) fn range(&mut self, node: &Node) -> TensorId {
        let dtype = self.graph.dtype(node.output());
        let count = if dtype.is_float() {
            self.float_steps(node)
        } else {
            let [start, end, step] = [0, 1, 2].map(|position| self.elements(node.inputs[position])[0]);
            self.steps_between(start, end, step)
        };
        let shape = self.refined(vec![count], node.output());
        let inputs = [self.vector(&shape), self.tensor(node.inputs[0]), self.with_rank(node.inputs[2], 1)];
        self.add(Kind::Fill { operation: FillOperation::Linspace, to: stored(dtype) }, &inputs)
    }

    fn float_steps(&mut self, node: &Node) -> Size {
        let [start, end, step] = [0, 1, 2].map(|position| self.with_rank(node.inputs[position], 1));
        let distance = self.element_wise(Sub, end, start);
        let steps = self.element_wise(Div, distance, step);
        let steps = self.add(Kind::Unary(Unary::Ceil), &[steps]);
        let count = Computed(self.add(Kind::Cast(DType::I64), &[steps]));
        self.compute(Max, count, Known(0))
    }

    pub(super) fn random(
        &mut self,
        node: &Node,
        distribution: Distribution,
        dtype: DType,
        seed: u64,
    ) -> TensorId {
        if seed != 0 {
            warn!("{}: TensorRT takes no seed, so the engine draws other numbers at each run", node.origin);
        }
        let operation = match distribution {
            Distribution::Uniform => FillOperation::RandomUniform,
            Distribution::Normal => FillOperation::RandomNormal,
        };
        self.add_on(Kind::Fill { operation, to: stored(dtype) }, node, 1)
    }
}
