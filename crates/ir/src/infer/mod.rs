//! The result types of each operator. The evaluator checks real tensors with the same rules.

mod contents;
mod indexing;
mod layers;
mod layout;

use std::fmt::Display;

use umiak_tensor::{Binary, DType, Reduction, Result, Tensor, Unary, bail, ensure, error};

pub(crate) use contents::result_contents;
pub(crate) use layout::slice_range;

use crate::graph::Facts;
use crate::{Dim, MAX_RANK, Op, Type};

const MAX_ELEMENTS: i64 = 1 << 48;

/// Hands out symbols in increasing order.
#[derive(Default)]
pub(crate) struct Symbols(u32);

impl Symbols {
    pub fn fresh(&mut self) -> Dim {
        self.0 += 1;
        Dim::symbol(self.0 - 1)
    }

    pub fn count(&self) -> u32 {
        self.0
    }
}

impl Facts {
    pub fn typed(ty: Type) -> Self {
        Self { ty, constant: None, contents: None }
    }

    pub fn of(tensor: Tensor) -> Self {
        Self { ty: Type::of(&tensor), constant: Some(tensor), contents: None }
    }

    fn dtype(&self) -> DType {
        self.ty.dtype
    }

    fn shape(&self) -> &[Dim] {
        &self.ty.shape
    }

    fn rank(&self) -> usize {
        self.ty.rank()
    }

    fn with_shape(&self, shape: Vec<Dim>) -> Type {
        Type::new(self.dtype(), shape)
    }

    fn dim(&self, axis: usize) -> Result<&Dim> {
        self.shape().get(axis).ok_or_else(|| error!(Model, "{} has no axis {axis}", self.ty))
    }

    fn require(&self, holds: bool, what: &str) -> Result<()> {
        ensure!(holds, Model, "expected {what}, found {}", self.ty);
        Ok(())
    }

    fn require_float(&self) -> Result<()> {
        self.require(self.dtype().is_float(), "floats")
    }

    fn require_number(&self) -> Result<()> {
        self.require(self.dtype() != DType::Bool, "numbers")
    }

    fn require_indices(&self) -> Result<()> {
        self.require(matches!(self.dtype(), DType::I32 | DType::I64), "int32 or int64 indices")
    }

    fn require_like(&self, other: &Self) -> Result<()> {
        ensure!(self.dtype() == other.dtype(), Model, "the types of {} and {} differ", other.ty, self.ty);
        Ok(())
    }

    fn require_shape(&self, shape: &[Dim], role: impl Display) -> Result<()> {
        let fits =
            self.rank() == shape.len() && !self.shape().iter().zip(shape).any(|(a, b)| a.contradicts(b));
        ensure!(fits, Model, "{role} is {}, but should be {}", self.ty, self.with_shape(shape.to_vec()));
        Ok(())
    }

    /// Checks a weight, bias or the like against the data `x` that it applies to.
    fn require_parameter(&self, x: &Self, shape: &[Dim], role: impl Display) -> Result<()> {
        self.require_like(x)?;
        self.require_shape(shape, role)
    }

    /// The entries of an int64 vector of known length. The unknown ones are [`Dim::lost`].
    fn entries(&self) -> Result<Vec<Dim>> {
        self.require(self.dtype() == DType::I64 && self.rank() == 1, "an int64 vector")?;
        if let Some(constant) = &self.constant {
            return Ok(constant.values::<i64>().iter().map(|&entry| entry.into()).collect());
        }
        let elements = self.elements().ok_or_else(|| {
            error!(
                Unsupported,
                "a rank or a count depends on the length of {}, which must be fixed and small", self.ty
            )
        })?;
        Ok(elements.into_iter().map(|element| element.unwrap_or_else(Dim::lost)).collect())
    }

    /// As [`Self::entries`], for a vector that holds a shape.
    fn extents(&self) -> Result<Vec<Dim>> {
        check_rank(self.ty.count().extent().unwrap_or(0))?;
        self.entries()
    }

    /// The value of an int64 scalar, or [`Dim::lost`].
    fn entry(&self) -> Result<Dim> {
        self.require(self.dtype() == DType::I64 && self.rank() == 0, "an int64 scalar")?;
        Ok(self.elements().and_then(|elements| elements[0].clone()).unwrap_or_else(Dim::lost))
    }
}

fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, Model, "rank {rank} is past the limit of {MAX_RANK}");
    Ok(())
}

pub(crate) fn check_limits(ty: &Type) -> Result<()> {
    check_rank(ty.rank())?;
    let mut count = 1i64;
    for extent in ty.shape.iter().filter_map(Dim::known) {
        ensure!(extent >= 0, Model, "{ty} has a negative extent");
        count = count.saturating_mul(extent.max(1));
    }
    ensure!(
        count <= MAX_ELEMENTS && !ty.shape.iter().any(Dim::is_lost),
        Model,
        "{ty} is past the limit of 2^48 elements"
    );
    Ok(())
}

/// An operand with a fixed shape, and with its elements if those decide a shape.
#[derive(Clone)]
pub struct OperandType(Facts);

impl OperandType {
    pub fn elements(&self) -> Option<&Tensor> {
        self.0.constant.as_ref()
    }
}

impl From<Type> for OperandType {
    fn from(ty: Type) -> Self {
        Self(Facts::typed(ty))
    }
}

impl From<Tensor> for OperandType {
    fn from(tensor: Tensor) -> Self {
        Self(Facts::of(tensor))
    }
}

/// The shapes that the evaluator's results would have, or the error that it would give for such operands.
pub fn result_shapes(op: &Op, operands: &[OperandType]) -> Result<Vec<Vec<usize>>> {
    let facts: Vec<_> = operands.iter().map(|operand| &operand.0).collect();
    let fixed = |ty: &Type| ty.fixed_shape().ok_or_else(|| error!(Model, "its result {ty} has no shape"));
    result_types(op, &facts, &mut Symbols::default())?.iter().map(fixed).collect()
}

pub(crate) fn result_types(op: &Op, operands: &[&Facts], symbols: &mut Symbols) -> Result<Vec<Type>> {
    let mut types = match (op, operands) {
        (&Op::TopK { axis, .. }, [x, k]) => top_k(x, k, axis, symbols)?,
        (&Op::Split { axis }, [x, sizes]) => layout::split(x, sizes, axis)?,
        (&Op::Unique { axis }, [x]) => indexing::unique(x, axis, symbols.fresh())?,
        (&Op::Rnn { cell, direction }, _) => layers::rnn(operands, cell, direction)?,
        (Op::Custom(custom), _) => custom.results.iter().map(forget_symbols).collect(),
        _ => vec![result_type(op, operands)?],
    };
    ensure!(!types.is_empty(), Model, "{} has no result", op.name());
    for ty in &mut types {
        ty.shape.iter_mut().filter(|dim| dim.is_lost()).for_each(|dim| *dim = symbols.fresh());
        check_limits(ty)?;
    }
    Ok(types)
}

fn forget_symbols(ty: &Type) -> Type {
    Type::new(ty.dtype, ty.shape.iter().map(|dim| dim.known().map_or_else(Dim::lost, Dim::from)).collect())
}

fn result_type(op: &Op, operands: &[&Facts]) -> Result<Type> {
    match (op, operands) {
        (&Op::Unary(kind), [x]) => unary(kind, x),
        (Op::Activation(_), [x]) => x.require_float().map(|()| x.ty.clone()),
        (&Op::Binary(kind), [a, b]) => binary(kind, a, b),
        (Op::Where, [condition, a, b]) => {
            condition.require(condition.dtype() == DType::Bool, "a bool condition")?;
            b.require_like(a)?;
            Ok(a.with_shape(broadcast(condition.shape(), &broadcast(a.shape(), b.shape())?)?))
        }
        (&Op::Cast(dtype), [x]) => Ok(Type::new(dtype, x.shape().to_vec())),
        (&Op::ChannelAffine { axis }, [x, rest @ ..]) if rest.len() == 2 => {
            layers::scaled(x, rest, &[x.dim(axis)?.clone()])
        }

        (Op::Reduce { kind, axes, keep_axes }, [x]) => {
            x.require(
                x.dtype() != DType::Bool || matches!(kind, Reduction::Max | Reduction::Min),
                "numbers",
            )?;
            ensure!(!axes.is_empty(), Model, "a reduction needs an axis");
            Ok(x.with_shape(reduced(x, axes, *keep_axes)?))
        }
        (&Op::ArgExtreme { axis, keep_axis, .. }, [x]) => {
            ensure!(!x.dim(axis)?.is(0), Model, "axis {axis} of {} has no element to choose", x.ty);
            Ok(Type::new(DType::I64, reduced(x, &[axis], keep_axis)?))
        }
        (&Op::CumSum { axis, .. }, [x]) => x.dim(axis).and(x.require_number()).map(|()| x.ty.clone()),
        (&Op::Softmax { axis } | &Op::LogSoftmax { axis }, [x]) => {
            x.dim(axis).and(x.require_float()).map(|()| x.ty.clone())
        }
        (&Op::LayerNorm { axis, .. }, [x, _, _]) | (&Op::RmsNorm { axis, .. }, [x, _]) => {
            x.dim(axis)?;
            layers::scaled(x, &operands[1..], &x.shape()[axis..])
        }
        (&Op::GroupNorm { groups, .. }, [x, _, _]) => {
            layers::per_group(x.dim(1)?, groups)?;
            layers::scaled(x, &operands[1..], &x.shape()[1..2])
        }

        (Op::Shape, [x]) => Ok(Type::fixed(DType::I64, &[x.rank()])),
        (&Op::Reshape { zero_copies }, [x, target]) => layout::reshape(x, target, zero_copies),
        (Op::Squeeze { axes }, [x]) => layout::squeeze(x, axes),
        (Op::Unsqueeze { axes }, [x]) => layout::unsqueeze(x, axes),
        (Op::Transpose { perm }, [x]) => layout::transpose(x, perm),
        (Op::Expand, [x, shape]) => Ok(x.with_shape(broadcast(x.shape(), &shape.extents()?)?)),
        (Op::Tile, [x, repeats]) => layout::tile(x, repeats),
        (&Op::Concat { axis }, [_, ..]) => layout::concat(operands, axis),
        (Op::Slice { axes }, [x, starts, ends, steps]) => layout::slice(x, axes, [starts, ends, steps]),
        (&Op::Pad(mode), [x, pads, value]) => layout::pad(x, pads, value, mode),
        (Op::Trim, [x, count]) => Ok(x.with_shape(leading(x, 0, count)?)),

        (&Op::Gather { axis }, [x, indices]) => indexing::gather(x, indices, axis),
        (&Op::GatherElements { axis }, [x, indices]) => indexing::gather_elements(x, indices, axis),
        (Op::GatherNd, [x, indices]) => indexing::gather_nd(x, indices),
        (&Op::ScatterElements { axis, .. }, [x, indices, updates]) => {
            indexing::scatter(x, indexing::gather_elements(x, indices, axis)?, updates)
        }
        (Op::ScatterNd { .. }, [x, indices, updates]) => {
            indexing::scatter(x, indexing::gather_nd(x, indices)?, updates)
        }
        (Op::Range, [start, end, step]) => indexing::range(start, end, step),
        (&Op::OneHot(dtype), [indices, depth]) => {
            indices.require_indices()?;
            Ok(Type::new(dtype, [indices.shape(), &[depth.entry()?]].concat()))
        }
        (Op::NonZero, [x]) => Ok(Type::new(DType::I64, vec![Dim::lost(), x.rank().into()])),
        (&Op::Random { dtype, .. }, [shape]) => {
            ensure!(dtype.is_float(), Unsupported, "random numbers must be floats, not {dtype}");
            Ok(Type::new(dtype, shape.extents()?))
        }

        (Op::MatMul, [a, b]) => layers::matmul(a, b),
        (Op::Conv { window, groups }, [x, weight, bias @ ..]) if bias.len() < 2 => {
            layers::conv(x, weight, bias.first().copied(), window, *groups)
        }
        (Op::ConvTranspose { window, groups, output_padding }, [x, weight, bias @ ..]) if bias.len() < 2 => {
            layers::conv_transpose(x, weight, bias.first().copied(), window, *groups, output_padding)
        }
        (Op::DeformConv { window, groups, offset_groups }, [x, weight, offsets, mask @ ..])
            if mask.len() < 2 =>
        {
            let result = layers::conv(x, weight, None, window, *groups)?;
            layers::deformed(result, x, offsets, mask.first().copied(), window, *offset_groups)
        }
        (Op::Pool { kind, window, ceil }, [x]) => {
            layers::pool(x, *kind, layers::window_counts(x, window, *ceil)?)
        }
        (Op::AdaptivePool { kind, size }, [x]) => layers::adaptive_pool(x, *kind, size),
        (Op::Resize { .. }, [x, target]) => layers::resize(x, target),
        (Op::GridSample(_), [x, grid]) => layers::grid_sample(x, grid),
        (Op::RoiAlign(settings), [x, boxes, images]) => layers::roi_align(x, boxes, images, settings.size),
        (Op::Nms(_), [boxes, candidates]) => layers::nms(boxes, candidates),
        (Op::Attention { .. }, [query, key, value, mask @ ..]) if mask.len() < 2 => {
            layers::attention(query, key, value, mask.first().copied())
        }
        (&Op::Quantize { axis }, [x, step, zero @ ..]) if zero.len() < 2 => {
            layers::quantize(x, step, zero.first().copied(), axis)
        }
        (&Op::Dequantize { axis }, [q, step, zero @ ..]) if zero.len() < 2 => {
            layers::dequantize(q, step, zero.first().copied(), axis)
        }
        _ => bail!(Model, "{} cannot be applied to {} operands", op.name(), operands.len()),
    }
}

fn unary(kind: Unary, x: &Facts) -> Result<Type> {
    match kind {
        Unary::Not => x.require(!x.dtype().is_float(), "bools or integers")?,
        Unary::Neg | Unary::Abs | Unary::Sign => x.require_number()?,
        _ => x.require_float()?,
    }
    let dtype = if matches!(kind, Unary::IsNan | Unary::IsInf) { DType::Bool } else { x.dtype() };
    Ok(Type::new(dtype, x.shape().to_vec()))
}

fn binary(kind: Binary, a: &Facts, b: &Facts) -> Result<Type> {
    b.require_like(a)?;
    match kind {
        Binary::And | Binary::Or | Binary::Xor => a.require(!a.dtype().is_float(), "bools or integers")?,
        Binary::PRelu => a.require_float()?,
        Binary::Equal => {}
        _ => a.require_number()?,
    }
    let dtype = if kind.is_comparison() { DType::Bool } else { a.dtype() };
    Ok(Type::new(dtype, broadcast(a.shape(), b.shape())?))
}

fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *dim =
            dim.broadcast(other).ok_or_else(|| error!(Model, "shapes {a:?} and {b:?} do not broadcast"))?;
    }
    Ok(shape)
}

/// The better-known of two extents that an operator requires to be equal.
fn unify(a: &Dim, b: &Dim) -> Option<Dim> {
    (!a.contradicts(b)).then(|| if b.known().is_some() { b.clone() } else { a.clone() })
}

fn check_axes(axes: &[usize], rank: usize) -> Result<()> {
    let is_valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < rank);
    ensure!(is_valid, Model, "{axes:?} are not distinct axes of a tensor of rank {rank}");
    Ok(())
}

fn reduced(x: &Facts, axes: &[usize], keep_axes: bool) -> Result<Vec<Dim>> {
    check_axes(axes, x.rank())?;
    let remaining = |(axis, dim): (usize, &Dim)| match axes.contains(&axis) {
        true => keep_axes.then(|| 1.into()),
        false => Some(dim.clone()),
    };
    Ok(x.shape().iter().enumerate().filter_map(remaining).collect())
}

/// The shape of `count` elements taken from `axis`.
fn leading(x: &Facts, axis: usize, count: &Facts) -> Result<Vec<Dim>> {
    let (extent, count) = (x.dim(axis)?, count.entry()?);
    let is_too_many = (extent - &count).known().is_some_and(|left| left < 0);
    ensure!(!is_too_many, Model, "cannot take {count} elements from axis {axis} of {}", x.ty);
    let mut shape = x.shape().to_vec();
    shape[axis] = count;
    Ok(shape)
}

fn top_k(x: &Facts, k: &Facts, axis: usize, symbols: &mut Symbols) -> Result<Vec<Type>> {
    x.require_number()?;
    let mut shape = leading(x, axis, k)?;
    if shape[axis].is_lost() {
        shape[axis] = symbols.fresh();
    }
    Ok(vec![x.with_shape(shape.clone()), Type::new(DType::I64, shape)])
}
