//! Gathers, scatters and the operators that make indices.

use umiak_ir::{Combine, DType, Op, Result, ensure};
use umiak_schedule::{Size, Task, View, is_empty};

use super::emitter::{BLOCK, Emitter, templates};
use super::map::{Map, map_templates};
use crate::launch::{Grid, Launch};
use crate::step::{Step, lanes_along};

/// A tensor and its indices, both laid over the shape of the elements that are addressed.
pub struct Addressing {
    pub x: View,
    pub indices: View,
    /// The axes of the tensor that an index moves along.
    pub indexed: View,
    /// Between the entries of one index.
    pub entry_stride: Size,
}

impl Addressing {
    pub fn new<W>(op: &Op, step: &Task<W>, shape: &[Size]) -> Result<Self> {
        let (x, indices) = (step.operands[0].view(), step.operands[1].view());
        let zeros = |count| vec![Size::from(0); count];
        let (indexed, x_strides, index_strides, entry_stride) = match *op {
            Op::Gather { axis } => (
                axis..axis + 1,
                [&x.strides[..axis], &zeros(indices.rank()), &x.strides[axis + 1..]].concat(),
                [&zeros(axis)[..], &indices.strides, &zeros(x.rank() - axis - 1)].concat(),
                0.into(),
            ),
            Op::GatherElements { axis } | Op::ScatterElements { axis, .. } => (
                axis..axis + 1,
                [&x.strides[..axis], &zeros(1), &x.strides[axis + 1..]].concat(),
                indices.strides.clone(),
                0.into(),
            ),
            _ => {
                let batch = indices.rank() - 1;
                let depth = indices.shape[batch].pin() as usize;
                (
                    0..depth,
                    [&zeros(batch)[..], &x.strides[depth..]].concat(),
                    [&indices.strides[..batch], &zeros(x.rank() - depth)].concat(),
                    indices.strides[batch],
                )
            }
        };
        ensure!(!is_empty(&x.shape[indexed.clone()]), Input, "an index points into an empty axis");
        Ok(Self {
            x: x.with_axes(shape.to_vec(), x_strides),
            indices: indices.with_axes(shape.to_vec(), index_strides),
            indexed: x.permuted(&Vec::from_iter(indexed)),
            entry_stride,
        })
    }

    fn declare(&self, e: &mut Emitter) {
        e.constant("INDEXED", self.indexed.rank()).tensor("x", &self.x).tensor("indices", &self.indices);
        e.ints("indexed_size", &self.indexed.shape).ints("indexed_stride", &self.indexed.strides);
        e.int("entry_stride", self.entry_stride);
    }

    /// How many neighbours along the last axis share an index and are contiguous.
    fn lanes(&self) -> usize {
        let shares_index = |&axis: &usize| self.indices.strides[axis].is(0);
        let mut lanes =
            self.x.rank().checked_sub(1).filter(shares_index).map_or(1, |axis| lanes_along(&self.x, axis));
        while !self.indexed.strides.iter().all(|stride| stride.is_multiple_of(lanes)) {
            lanes /= 2;
        }
        lanes
    }
}

pub fn gather(mut e: Emitter, step: &Step, op: &Op) -> Result<Launch> {
    let addressing = Addressing::new(op, step, &step.sink.destination.shape)?;
    addressing.declare(&mut e);
    Ok(Map { name: "gather", templates: map_templates!("maps/gather.cuh"), lanes: addressing.lanes() }
        .launch(e, step))
}

/// How a scatter joins an element `a` and its update `b`, and the C++ for that.
pub fn combination(op: &Op) -> (Combine, &'static str) {
    let (Op::ScatterElements { combine, .. } | Op::ScatterNd { combine }) = *op else {
        unreachable!("{} is no scatter", op.name())
    };
    let combined = match combine {
        Combine::Assign => "b",
        Combine::Add => "a + b",
        Combine::Mul => "a * b",
        Combine::Max => "larger(a, b)",
        Combine::Min => "smaller(a, b)",
    };
    (combine, combined)
}

pub fn scatter(mut e: Emitter, step: &Step, op: &Op, claims: bool) -> Result<Launch> {
    let (combine, combined) = combination(op);
    let updates = step.operands[2].view();
    Addressing::new(op, step, &updates.shape)?.declare(&mut e);
    let checks_overflow = e.checks_overflow && updates.dtype == DType::F16;
    e.declare(format_args!("#define COMBINE(a, b) ({combined})")).flag("CHECKS_OVERFLOW", checks_overflow);
    e.flag("ASSIGNS", combine == Combine::Assign).flag("CLAIMS", claims).constant("RANK", updates.rank());
    e.tensor("updates", updates).pointer("claims", &step.others[0]);
    e.int("count", updates.count()).divisors("extents", &updates.shape);
    Ok(e.finish("scatter", templates!("scatter.cu"), Grid::covering(updates.count(), BLOCK)))
}

pub fn one_hot(mut e: Emitter, step: &Step) -> Launch {
    e.tensor("indices", step.operands[0].view());
    Map { name: "one_hot", templates: map_templates!("maps/one_hot.cuh"), lanes: 1 }.launch(e, step)
}

pub fn range(mut e: Emitter, step: &Step) -> Launch {
    let (start, increment) = (step.operands[0].known(), step.operands[2].known());
    e.element("start", start.dtype, start.elements[0]).element(
        "step",
        increment.dtype,
        increment.elements[0],
    );
    Map { name: "range", templates: map_templates!("maps/range.cuh"), lanes: 1 }.launch(e, step)
}
