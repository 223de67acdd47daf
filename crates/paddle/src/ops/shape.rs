//! Operators that read or change shapes, and repeat tensors along axes.

use umiak_ir::{Builder, DType, Op, Result, Value, ensure};

use super::axes::{extent_product, resolve_axes, resolve_axis};
use crate::convert::{Operator, Outputs, PaddleOp};

const AXES: &str = "x axis|AxesTensor|AxesTensorList|axes -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("shape", "input -> out", |b, op| {
        b.shape_of(op.input("input")?).and_then(|x| b.cast(x, DType::I32))
    }),
    Operator::new("shape64", "input -> out", |b, op| b.shape_of(op.input("input")?)),
    Operator::new("numel size", "x|Input -> size|Out", |b, op| element_count(b, op.input("x")?)),
    Operator::new("reshape reshape2 legacy_reshape", "x shape|ShapeTensor|Shape -> out", reshape),
    Operator::new("flatten flatten_contiguous_range", "x -> out", flatten),
    Operator::new("flatten2 legacy:flatten", "x -> out", flatten_to_matrix),
    Operator::new("squeeze squeeze2", AXES, squeeze)
        .restricted("Whether a dynamic axis goes is decided at run time only on the way to an output."),
    Operator::new("unsqueeze unsqueeze2", AXES, unsqueeze),
    Operator::new("transpose transpose2", "x -> out ; perm|axis", transpose).ignoring("data_format"),
    Operator::new("expand expand_v2", "x shape|Shape|expand_shapes_tensor -> out", expand),
    Operator::new("expand_as expand_as_v2", "x y -> out", expand_as),
    Operator::multi("broadcast_tensors", "input|X -> out", broadcast_tensors),
    Operator::multi("meshgrid", "inputs|X -> out", meshgrid),
    Operator::new("tile", "x repeat_times|repeat_times_tensor -> out", tile),
    Operator::new(
        "legacy_expand legacy:expand",
        "x repeat_times|ExpandTimes|expand_times_tensor -> out",
        tile,
    ),
];

pub(super) fn element_count(b: &mut Builder, x: Value) -> Result<Value> {
    extent_product(b, x, 0..b.rank(x))
}

/// A 0 copies the input's extent, except that Paddle 3 takes it literally for an empty input.
fn reshape(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, shape) = (op.input("x")?, op.int_vector(b, "shape")?);
    let zero_copies = op.is_before(3, 0) || !b.ty(x).count().is(0);
    b.op(Op::Reshape { zero_copies }, &[x, shape])
}

fn flatten(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let rank = b.rank(x);
    let first = resolve_axis(op.attr_or("start_axis", 1)?, rank)?;
    let end = rank.min(resolve_axis(op.attr_or("stop_axis", 1)?, rank)? + 1);
    ensure!(first < end || rank == 0, Model, "`start_axis` is after `stop_axis`");
    let shape = [b.extents(x, 0..first)?, extent_product(b, x, first..end)?, b.extents(x, end..rank)?];
    b.reshape(x, &shape)
}

fn flatten_to_matrix(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, axis) = (op.input("x")?, op.attr_or("axis", 1)?);
    let shape = [extent_product(b, x, 0..axis)?, extent_product(b, x, axis..b.rank(x))?];
    b.reshape(x, &shape)
}

/// A tensor that still has the dynamic axes which Paddle drops only if their extent turns out to be 1.
#[derive(Clone)]
pub(crate) struct Squeezed {
    pub value: Value,
    pub optional_axes: Vec<usize>,
}

/// An axis whose extent is not 1 stays, even if it is listed.
pub(crate) fn squeezed(b: &mut Builder, op: &PaddleOp) -> Result<Squeezed> {
    let x = op.input("x")?;
    let listed = resolve_axes(&op.attr_or("axis", Vec::new())?, b.rank(x))?;
    let (mut dropped, mut optional_axes) = (Vec::new(), Vec::new());
    for axis in (0..b.rank(x)).filter(|axis| listed.is_empty() || listed.contains(axis)) {
        let extent = &b.shape(x)[axis];
        // The extent of `x[:, :1]` is not known, but is 1 at every size.
        if [7, 1000, 4096].iter().all(|&size| extent.evaluate(&|id| size + i64::from(id)) == Some(1)) {
            dropped.push(axis);
        } else if extent.known().is_none() {
            optional_axes.push(axis - dropped.len());
        }
    }
    Ok(Squeezed { value: b.squeeze(x, &dropped)?, optional_axes })
}

/// The rank that the operators after it were written for: without the dynamic axes that are listed.
fn squeeze(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let Squeezed { value, optional_axes } = squeezed(b, op)?;
    if op.attr_or("axis", Vec::<i64>::new())?.is_empty() {
        Ok(value)
    } else {
        b.squeeze(value, &optional_axes)
    }
}

/// Each axis is inserted into the result of the one before.
fn unsqueeze(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, listed) = (op.input("x")?, op.attr::<Vec<i64>>("axis")?);
    crate::limits::check(listed.len(), crate::limits::RANK, "axes")?;
    let mut is_new = vec![false; b.rank(x)];
    for axis in listed {
        is_new.insert(resolve_axis(axis, is_new.len() + 1)?, true);
    }
    let axes: Vec<usize> = (0..is_new.len()).filter(|&axis| is_new[axis]).collect();
    b.unsqueeze(x, &axes)
}

fn transpose(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    b.transpose(x, &resolve_axes(&op.attr::<Vec<i64>>("perm")?, b.rank(x))?)
}

/// A -1 keeps the input's extent, which is what a 1 does in the IR.
fn expand_to(b: &mut Builder, x: Value, shape: Value) -> Result<Value> {
    let keeps = b.less(shape, 0)?;
    let shape = b.select(keeps, 1, shape)?;
    b.expand(x, &[shape])
}

fn expand(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let shape = op.int_vector(b, "shape")?;
    expand_to(b, op.input("x")?, shape)
}

fn expand_as(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, saved_shape) = (op.input("x")?, op.optional_int_vector(b, "target_shape")?);
    match (op.optional_input("y")?, saved_shape) {
        (None, Some(shape)) => expand_to(b, x, shape),
        _ => b.expand_like(x, op.input("y")?),
    }
}

fn broadcast_all(b: &mut Builder, tensors: &[Value]) -> Result<Outputs> {
    let shape = super::axes::common_shape(b, tensors)?;
    tensors.iter().map(|&tensor| Ok(("out", b.expand(tensor, &[shape])?))).collect()
}

fn broadcast_tensors(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    broadcast_all(b, &op.inputs("input"))
}

fn meshgrid(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let vectors = op.inputs("inputs");
    crate::limits::check(vectors.len(), crate::limits::RANK, "axes")?;
    let mut spokes = Vec::new();
    for (axis, &vector) in vectors.iter().enumerate() {
        let others: Vec<usize> = (0..vectors.len()).filter(|&other| other != axis).collect();
        let vector = b.flatten(vector)?;
        spokes.push(b.unsqueeze(vector, &others)?);
    }
    broadcast_all(b, &spokes)
}

/// The shorter of the shape and the repeats gains leading ones.
fn tile(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, repeats) = (op.input("x")?, op.int_list(b, "repeat_times")?);
    let x = b.with_rank(x, repeats.len())?;
    let repeats = [vec![b.int(1); b.rank(x) - repeats.len()], repeats].concat();
    let repeats = b.vector(&repeats)?;
    b.op(Op::Tile, &[x, repeats])
}
