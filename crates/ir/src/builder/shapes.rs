//! Shorthands for shapes, layout and indexing.

use umiak_tensor::{DType, Result, ensure};

use super::Operand;
use crate::{Builder, Op, Value};

/// `operands![batch, -1, 4]` mixes values and numbers for [`Builder::vector`].
#[macro_export]
macro_rules! operands {
    ($($item:expr),* $(,)?) => {
        [$($crate::Operand::from($item)),*]
    };
}

impl Builder {
    /// The extents of `x`, as an int64 vector.
    pub fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.op(Op::Shape, &[x])
    }

    /// One extent of `x`, as an int64 scalar.
    pub fn extent(&mut self, x: Value, axis: usize) -> Result<Value> {
        ensure!(axis < self.rank(x), Model, "{} has no axis {axis}", self.ty(x));
        if let Some(extent) = self.shape(x)[axis].known() {
            return Ok(self.int(extent));
        }
        let (shape, axis) = (self.shape_of(x)?, self.int(axis as i64));
        self.gather(shape, axis, 0)
    }

    /// The extents of some axes of `x`, as an int64 vector.
    pub fn extents(&mut self, x: Value, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
        let axes: Vec<_> = axes.into_iter().map(|axis| axis as i64).collect();
        ensure!(
            axes.iter().all(|&axis| axis < self.rank(x) as i64),
            Model,
            "{} lacks axes {axes:?}",
            self.ty(x)
        );
        let (shape, axes) = (self.shape_of(x)?, self.ints(&axes));
        self.gather(shape, axes, 0)
    }

    /// A number, or a value with one element, as an int64 scalar.
    pub fn index_scalar(&mut self, operand: impl Into<Operand>) -> Result<Value> {
        let value = self.operand(operand, DType::I64);
        let value = self.cast(value, DType::I64)?;
        self.squeeze(value, &Vec::from_iter(0..self.rank(value)))
    }

    /// Joins numbers, scalars and vectors into one int64 vector.
    pub fn vector<T: Into<Operand> + Copy>(&mut self, parts: &[T]) -> Result<Value> {
        let mut pieces = vec![self.ints(&[])];
        for &part in parts {
            let value = self.operand(part, DType::I64);
            let value = self.cast(value, DType::I64)?;
            pieces.push(self.with_rank(value, 1)?);
        }
        self.concat(&pieces, 0)
    }

    /// Reshapes to the [`vector`](Self::vector) of `parts`. One entry may be -1; a 0 is a real zero.
    pub fn reshape<T: Into<Operand> + Copy>(&mut self, x: Value, parts: &[T]) -> Result<Value> {
        let shape = self.vector(parts)?;
        self.op(Op::Reshape { zero_copies: false }, &[x, shape])
    }

    pub fn reshape_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let shape = self.shape_of(like)?;
        self.reshape(x, &[shape])
    }

    /// All elements as one vector.
    pub fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &[-1])
    }

    /// The axes may come in any order.
    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.op(Op::Squeeze { axes: sorted(axes) }, &[x])
    }

    /// The axes are positions in the result, in any order.
    pub fn unsqueeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.op(Op::Unsqueeze { axes: sorted(axes) }, &[x])
    }

    /// Adds leading axes of extent 1 until `x` has at least this rank.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        self.unsqueeze(x, &Vec::from_iter(0..rank.saturating_sub(self.rank(x))))
    }

    /// Adds trailing axes of extent 1, so that the first axis of `x` broadcasts onto `axis` of `like`.
    pub fn align_to_axis(&mut self, x: Value, like: Value, axis: usize) -> Result<Value> {
        let (rank, room) = (self.rank(x), self.rank(like).saturating_sub(axis));
        ensure!(rank <= room, Model, "{} does not fit at axis {axis} of {}", self.ty(x), self.ty(like));
        self.unsqueeze(x, &Vec::from_iter(rank..room))
    }

    pub fn transpose(&mut self, x: Value, perm: &[usize]) -> Result<Value> {
        self.op(Op::Transpose { perm: perm.to_vec() }, &[x])
    }

    /// Moves axis `from` to position `to`, and keeps the order of the others.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        ensure!(from.max(to) < self.rank(x), Model, "{} has no axis {}", self.ty(x), from.max(to));
        let mut perm: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        perm.insert(to, from);
        self.transpose(x, &perm)
    }

    /// Swaps the last two axes.
    pub fn transpose_matrix(&mut self, x: Value) -> Result<Value> {
        let rank = self.rank(x);
        ensure!(rank >= 2, Model, "{} is not a matrix", self.ty(x));
        self.move_axis(x, rank - 1, rank - 2)
    }

    /// Broadcasts against the [`vector`](Self::vector) of `parts`.
    pub fn expand<T: Into<Operand> + Copy>(&mut self, x: Value, parts: &[T]) -> Result<Value> {
        let shape = self.vector(parts)?;
        self.op(Op::Expand, &[x, shape])
    }

    pub fn expand_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let shape = self.shape_of(like)?;
        self.expand(x, &[shape])
    }

    /// A tensor filled with one value, whose shape is the [`vector`](Self::vector) of `parts`.
    pub fn full<T: Into<Operand> + Copy>(
        &mut self,
        dtype: DType,
        parts: &[T],
        value: impl Into<Operand>,
    ) -> Result<Value> {
        let value = self.operand(value, dtype);
        self.expand(value, parts)
    }

    /// The int64 vector `0..end`.
    pub fn iota(&mut self, end: impl Into<Operand>) -> Result<Value> {
        let bounds = [self.int(0), self.index_scalar(end)?, self.int(1)];
        self.op(Op::Range, &bounds)
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.op(Op::Concat { axis }, parts)
    }

    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts: Vec<_> = parts.iter().map(|&part| self.unsqueeze(part, &[axis])).collect::<Result<_>>()?;
        self.concat(&parts, axis)
    }

    /// Pieces whose sizes are the [`vector`](Self::vector) of `sizes`.
    pub fn split<T: Into<Operand> + Copy>(
        &mut self,
        x: Value,
        axis: usize,
        sizes: &[T],
    ) -> Result<Vec<Value>> {
        let sizes = self.vector(sizes)?;
        self.apply(Op::Split { axis }, &[x, sizes])
    }

    /// `start..end` on one axis. Negative bounds count from the end, and `i64::MAX` is the end.
    pub fn slice(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Operand>,
        end: impl Into<Operand>,
    ) -> Result<Value> {
        let bounds = [x, self.vector(&[start.into()])?, self.vector(&[end.into()])?, self.ints(&[1])];
        self.op(Op::Slice { axes: vec![axis] }, &bounds)
    }

    pub fn reverse(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let [starts, ends, steps] = [-1, i64::MIN, -1].map(|bound| self.ints(&vec![bound; axes.len()]));
        self.op(Op::Slice { axes: axes.to_vec() }, &[x, starts, ends, steps])
    }

    /// A plain number as the index drops the axis: `b.gather(boxes, 0, 2)` is `boxes[:, :, 0]`.
    pub fn gather(&mut self, x: Value, indices: impl Into<Operand>, axis: usize) -> Result<Value> {
        let indices = self.operand(indices, DType::I64);
        self.op(Op::Gather { axis }, &[x, indices])
    }

    pub fn gather_elements(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        self.op(Op::GatherElements { axis }, &[x, indices])
    }

    /// The first `count` rows; see [`Op::Trim`].
    pub fn trim(&mut self, x: Value, count: Value) -> Result<Value> {
        let count = self.index_scalar(count)?;
        self.op(Op::Trim, &[x, count])
    }
}

fn sorted(axes: &[usize]) -> Vec<usize> {
    let mut axes = axes.to_vec();
    axes.sort_unstable();
    axes
}
