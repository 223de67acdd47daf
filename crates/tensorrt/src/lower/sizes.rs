//! Arithmetic on extents, which makes a layer only when an operand is unknown.

use umiak_ir::{DType, Dim, Tensor, Value};

use super::Lowering;
use crate::plan::ElementWiseOperation::{self, FloorDiv, Max, Min, Prod, Sub, Sum};
use crate::plan::{Indexing, Kind, TensorId};

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Known(i64),
    /// An int64 tensor of shape `[1]`.
    Computed(TensorId),
}

use Size::{Computed, Known};

impl Lowering<'_> {
    pub(super) fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> TensorId {
        self.constant(Tensor::vector(&Vec::from_iter(values)))
    }

    fn size_tensor(&mut self, size: Size) -> TensorId {
        match size {
            Known(value) => self.ints([value]),
            Computed(tensor) => tensor,
        }
    }

    pub(super) fn vector(&mut self, sizes: &[Size]) -> TensorId {
        let known = |size: &Size| if let Known(value) = size { Some(*value) } else { None };
        let runs = sizes.chunk_by(|a, b| known(a).is_some() && known(b).is_some());
        let piece = |run: &[Size]| match run {
            [Computed(tensor)] => *tensor,
            _ => self.ints(run.iter().filter_map(known)),
        };
        let pieces: Vec<_> = runs.map(piece).collect();
        match pieces[..] {
            [] => self.ints([]),
            [whole] => whole,
            _ => self.add(Kind::Concatenation { axis: 0 }, &pieces),
        }
    }

    pub(super) fn element(&mut self, vector: TensorId, position: usize) -> Size {
        let index = self.ints([position as i64]);
        Computed(self.add(Kind::Gather(Indexing::Default { axis: 0 }), &[vector, index]))
    }

    /// The elements of an integer scalar or vector of fixed length.
    pub(super) fn elements(&mut self, value: Value) -> Vec<Size> {
        let count = self.graph.ty(value).count().extent().unwrap_or_default();
        let contents = self.graph.contents(value).unwrap_or_else(|| vec![None; count]);
        let mut vector = self.with_rank(value, 1);
        if self.graph.dtype(value) != DType::I64 {
            vector = self.add(Kind::Cast(DType::I64), &[vector]);
        }

        let element = |(position, dim): (usize, Option<Dim>)| match dim.and_then(|dim| dim.known()) {
            Some(known) => Known(known),
            None if count == 1 => Computed(vector),
            None => self.element(vector, position),
        };
        contents.into_iter().enumerate().map(element).collect()
    }

    pub(super) fn extents(&mut self, value: Value) -> Vec<Size> {
        let tensor = self.tensor(value);
        self.extents_of(tensor, value)
    }

    /// The extents of `tensor`, which has the known extents of `like`.
    pub(super) fn extents_of(&mut self, tensor: TensorId, like: Value) -> Vec<Size> {
        let shape = self.add(Kind::Shape, &[tensor]);
        let dims = self.graph.shape(like).iter().enumerate();
        dims.map(|(axis, dim)| dim.known().map_or_else(|| self.element(shape, axis), Known)).collect()
    }

    /// `sizes`, replaced by the extents of `result` where those are known.
    pub(super) fn refined(&self, sizes: Vec<Size>, result: Value) -> Vec<Size> {
        self.graph
            .shape(result)
            .iter()
            .zip(sizes)
            .map(|(dim, size)| dim.known().map_or(size, Known))
            .collect()
    }

    pub(super) fn compute(&mut self, operation: ElementWiseOperation, a: Size, b: Size) -> Size {
        match (operation, a, b) {
            (Sum, Known(a), Known(b)) => Known(a.saturating_add(b)),
            (Sub, Known(a), Known(b)) => Known(a.saturating_sub(b)),
            (Prod, Known(a), Known(b)) => Known(a.saturating_mul(b)),
            (Min, Known(a), Known(b)) => Known(a.min(b)),
            (Max, Known(a), Known(b)) => Known(a.max(b)),
            (FloorDiv, Known(a), Known(b @ 1..)) => Known(a.div_euclid(b)),
            (Sum | Sub, a, Known(0))
            | (Sum, Known(0), a)
            | (Prod | FloorDiv, a, Known(1))
            | (Prod, Known(1), a) => a,
            _ => {
                let operands = [self.size_tensor(a), self.size_tensor(b)];
                Computed(self.add(Kind::ElementWise(operation), &operands))
            }
        }
    }

    pub(super) fn clamp(&mut self, size: Size, low: Size, high: Size) -> Size {
        let raised = self.compute(Max, size, low);
        self.compute(Min, raised, high)
    }

    /// How many of `start, start + step, ...` come before `end`.
    pub(super) fn steps_between(&mut self, start: Size, end: Size, step: Size) -> Size {
        let count = match step {
            Known(1) => self.compute(Sub, end, start),
            _ => {
                let back = self.compute(Sub, start, end);
                let negated = self.compute(FloorDiv, back, step);
                self.compute(Sub, Known(0), negated)
            }
        };
        self.compute(Max, count, Known(0))
    }
}
