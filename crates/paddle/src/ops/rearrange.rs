//! Operators that flip, roll, repeat and pad.

use umiak_ir::{Builder, DType, Op, PadMode, Reduction, Result, Value, bail, ensure};

use super::axes::{extent_list, resolve_axes, resolve_axis};
use crate::convert::{Layout, Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("flip reverse", "x axis -> out", flip),
    Operator::new("roll", "x shifts|ShiftsTensor -> out", roll),
    Operator::new(
        "repeat_interleave repeat_interleave_with_tensor_index",
        "x repeats|RepeatsTensor -> out ; axis|dim",
        repeat_interleave,
    )
    .ignoring("output_size"),
    Operator::new("pad", "x pad_value -> out", pad),
    Operator::new("pad3d", "x paddings -> out ; pad_value|value", |b, op| pad_image(b, op, true)),
    Operator::new("pad2d", "x paddings -> out", |b, op| pad_image(b, op, false)),
];

fn flip(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let listed = resolve_axes(&op.attr::<Vec<i64>>("axis")?, b.rank(x))?;
    let axes: Vec<usize> = (0..b.rank(x)).filter(|axis| listed.contains(axis)).collect();
    b.reverse(x, &axes)
}

/// With no axes, it rolls the flattened tensor.
fn roll(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, shifts) = (op.input("x")?, op.int_list(b, "shifts")?);
    let axes = resolve_axes(&op.attr_or("axis", Vec::new())?, b.rank(x))?;
    ensure!(
        shifts.len() == axes.len().max(1),
        Model,
        "it has {} shifts for {} axes",
        shifts.len(),
        axes.len()
    );
    let mut rolled = if axes.is_empty() { b.flatten(x)? } else { x };
    for (position, shift) in shifts.into_iter().enumerate() {
        let axis = axes.get(position).copied().unwrap_or(0);
        let (extent, backward) = (b.extent(rolled, axis)?, b.neg(shift)?);
        let period = b.max(extent, 1)?;
        let cut = b.modulo(backward, period)?;
        let parts = [b.slice(rolled, axis, cut, i64::MAX)?, b.slice(rolled, axis, 0, cut)?];
        rolled = b.concat(&parts, axis)?;
    }
    b.reshape_like(rolled, x)
}

fn repeat_interleave(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, repeats) = (op.input("x")?, op.int_vector(b, "repeats")?);
    let axis = resolve_axis(op.attr_or("axis", 0)?, b.rank(x))?;
    let extent = b.extent(x, axis)?;
    if b.known_extent(repeats, 0) == Some(1) {
        let (mut shape, mut copies) = (extent_list(b, x)?, vec![b.int(1); b.rank(x) + 1]);
        copies[axis + 1] = b.index_scalar(repeats)?;
        shape[axis] = b.mul(extent, copies[axis + 1])?;
        let spread = b.unsqueeze(x, &[axis + 1])?;
        let repeated = b.expand(spread, &copies)?;
        return b.reshape(repeated, &shape);
    }
    // Each output takes the slice whose number is how many runs have ended before it.
    let (ends, total) = (b.cumsum(repeats, 0)?, b.reduce_all(Reduction::Sum, repeats)?);
    let positions = b.iota(total)?;
    let positions = b.unsqueeze(positions, &[1])?;
    let has_ended = b.less_equal(ends, positions)?;
    let ended = b.cast(has_ended, DType::I64)?;
    let sources = b.reduce(Reduction::Sum, ended, &[1], false)?;
    b.gather(x, sources, axis)
}

/// Pads with `(before, after)` pairs, one for each axis.
fn pad_pairs(b: &mut Builder, op: &PaddleOp, x: Value, pairs: &[Value], mode: PadMode) -> Result<Value> {
    ensure!(pairs.len() == 2 * b.rank(x), Model, "its pads do not fit {}", b.ty(x));
    let (before, after) = (pairs.iter().step_by(2), pairs.iter().skip(1).step_by(2));
    let pads = b.vector(&before.chain(after).copied().collect::<Vec<_>>())?;
    let value = op.optional_scalar(b, "pad_value", b.dtype(x))?.unwrap_or(b.scalar(b.dtype(x), 0));
    b.op(Op::Pad(mode), &[x, pads, value])
}

fn pad(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let pairs = op.int_list(b, "paddings")?;
    pad_pairs(b, op, op.input("x")?, &pairs, PadMode::Constant)
}

/// `pad3d` lists its spatial axes last first, and `pad2d` first first.
fn pad_image(b: &mut Builder, op: &PaddleOp, last_first: bool) -> Result<Value> {
    let mode = match op.attr_or("mode", "constant".to_owned())?.as_str() {
        "constant" => PadMode::Constant,
        "reflect" => PadMode::Reflect,
        "replicate" | "edge" => PadMode::Edge,
        "circular" => PadMode::Wrap,
        other => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let listed = op.int_list(b, "paddings")?;
    let spatial = if last_first { listed.rchunks(2).flatten().copied().collect() } else { listed };
    let none = vec![b.int(0); 2];
    let pairs = match op.attr_or("data_format", Layout::ChannelsFirst)? {
        Layout::ChannelsFirst => [none.clone(), none, spatial],
        Layout::ChannelsLast => [none.clone(), spatial, none],
    };
    pad_pairs(b, op, op.input("x")?, &pairs.concat(), mode)
}
