//! Paddle 1.x's sequences without padding: rows, and offsets (a LoD) that say where each one starts.

mod context;
mod editing;

use umiak_ir::{Builder, DType, Op, PadMode, Reduction, Result, Value, bail, ensure, operands};

use super::rows::{Selection, Sequences, positions, within_lengths};
use crate::convert::{Operator, Outputs, PaddleOp};

const ONE_LEVEL: &str = "one level of sequences";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("lod_reset", "x y -> out", lod_reset).restricted(ONE_LEVEL),
    Operator::new("im2sequence", "x y -> out", im2sequence)
        .ignoring("out_stride")
        .restricted("all images have one size"),
    Operator::new("sequence_expand", "x y -> out", sequence_expand).restricted(ONE_LEVEL),
    Operator::new("sequence_expand_as", "x y -> out", sequence_expand_as),
    Operator::new("sequence_pool", "x -> out max_index", sequence_pool),
    Operator::new("sequence_softmax", "x -> out", sequence_softmax).ignoring("data_format"),
    Operator::new("sequence_reverse", "x -> y", sequence_reverse),
    Operator::multi("sequence_pad", "x pad_value -> out length", sequence_pad),
    Operator::new("sequence_unpad", "x length -> out", sequence_unpad),
    Operator::new("sequence_concat", "x -> out", editing::concat),
    Operator::new("sequence_erase", "x -> out", editing::erase),
    Operator::new("sequence_reshape", "x -> out", editing::reshape),
    Operator::new("sequence_slice", "x offset length -> out", editing::slice),
    Operator::new("sequence_scatter", "x ids updates -> out", editing::scatter),
    Operator::new("sequence_conv", "x padding_data filter -> out", context::convolve),
    Operator::new("sequence_enumerate", "x -> out", context::enumerate),
    Operator::new("row_conv", "x filter -> out", context::look_ahead),
    Operator::new("cvm", "x cvm -> out|Y", click_features).ignoring("cvm"),
];

/// The offsets are those of `y`, or else its values, or else an attribute.
fn lod_reset(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let nests = op.attr_or("append", false)? && op.offsets("x").is_some();
    ensure!(!nests, Unsupported, "sequences inside sequences are not supported");
    let stated = op.attr_or("target_lod", Vec::<i64>::new())?;
    let offsets = match (op.offsets("y"), op.optional_input("y")?) {
        (Some(offsets), _) => offsets,
        (None, Some(values)) => b.flatten(values).and_then(|values| b.cast(values, DType::I64))?,
        (None, None) => {
            let is_valid = stated.len() > 1 && stated[0] == 0 && stated.is_sorted();
            ensure!(is_valid, Model, "target_lod must start at 0 and never decrease");
            b.ints(&stated)
        }
    };
    op.set_offsets("out", Some(offsets));
    op.input("x")
}

/// Each window of each image becomes a row, and each image a sequence.
fn im2sequence(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let (kernel, strides) = (op.attr::<Vec<usize>>("kernels")?, op.attr_or("strides", vec![1usize; 2])?);
    let pads = op.attr_or("paddings", vec![0usize; 4])?;
    let is_valid = [kernel.len(), strides.len(), pads.len()] == [2, 2, 4]
        && !kernel.contains(&0)
        && !strides.contains(&0);
    ensure!(is_valid && b.rank(x) == 4, Model, "its kernel, strides and paddings do not suit {}", b.ty(x));
    let padding = [x, b.vector(&[0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]])?, b.scalar(b.dtype(x), 0)];
    let mut windows = b.op(Op::Pad(PadMode::Constant), &padding)?;
    let mut length = b.int(1);
    for axis in [1, 0] {
        let extent = b.extent(windows, 2 + axis)?;
        let room = b.sub(extent, kernel[axis])?;
        let last = b.floor_div(room, strides[axis])?;
        let count = b.add(last, 1)?;
        let (places, taps) = (b.iota(count)?, b.iota(kernel[axis])?);
        let starts = b.mul(places, strides[axis])?;
        let starts = b.unsqueeze(starts, &[1])?;
        let indices = b.add(starts, taps)?;
        (windows, length) = (b.gather(windows, indices, 2 + axis)?, b.mul(length, count)?);
    }
    let (images, channels) = (b.extent(x, 0)?, b.extent(x, 1)?);
    let lengths = b.expand(length, &[images])?;
    op.set_offsets("out", Some(Sequences::with_lengths(b, lengths)?.offsets));
    let shape = [b.mul(images, length)?, b.mul(channels, kernel[0] * kernel[1])?];
    let windows = b.transpose(windows, &[0, 2, 4, 1, 3, 5])?;
    b.reshape(windows, &shape)
}

/// Repeats each sequence of `x`, or each row if it has none, as often as `y`'s sequence is long.
fn sequence_expand(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(
        op.attr_or("ref_level", -1i64)? <= 0,
        Unsupported,
        "sequences inside sequences are not supported"
    );
    let Some(offsets) = op.offsets("x") else {
        let expanded = sequence_expand_as(b, op)?;
        op.set_offsets("out", None);
        return Ok(expanded);
    };
    let (lengths, sources) =
        (Sequences { offsets }.lengths(b)?, Sequences::of(op, "y")?.owners(b, op.input("y")?)?);
    let lengths = b.gather(lengths, sources, 0)?;
    let copies = Sequences::with_lengths(b, lengths)?;
    op.set_offsets("out", Some(copies.offsets));

    let (total, source_starts, starts) =
        (b.gather(copies.offsets, -1, 0)?, b.gather(offsets, sources, 0)?, copies.starts(b)?);
    let (rows, shifts) = (b.iota(total)?, b.sub(source_starts, starts)?);
    let owners = copies.containing(b, rows)?;
    let shifts = b.gather(shifts, owners, 0)?;
    let rows = b.add(rows, shifts)?;
    b.gather(op.input("x")?, rows, 0)
}

fn sequence_expand_as(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let owners = Sequences::of(op, "y")?.owners(b, op.input("y")?)?;
    op.set_offsets("out", op.offsets("y"));
    b.gather(op.input("x")?, owners, 0)
}

/// One row for each sequence; an empty one gives `pad_value`.
fn sequence_pool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, sequences) = (op.input("x")?, Sequences::of(op, "x")?);
    op.set_offsets("out", None);
    let lengths = sequences.lengths(b)?;
    let lengths = b.cast(lengths, b.dtype(x))?;
    let lengths = b.align_to_axis(lengths, x, 0)?;
    let reduced = |b: &mut Builder, kind: Reduction, neutral: f64| {
        let neutral = b.scalar(b.dtype(x), neutral);
        let padded = sequences.pad(b, x, None, neutral)?;
        b.reduce(kind, padded, &[1], false)
    };
    let row_before = |b: &mut Builder, ends: Value| {
        let (rows, count) = (b.sub(ends, 1)?, b.extent(x, 0)?);
        let rows = b.modulo(rows, count)?;
        b.gather(x, rows, 0)
    };
    let pooled = match op.attr_or("pooltype", String::from("AVERAGE"))?.as_str() {
        "SUM" => reduced(b, Reduction::Sum, 0.0)?,
        "MAX" => reduced(b, Reduction::Max, f64::NEG_INFINITY)?,
        kind @ ("AVERAGE" | "SQRT") => {
            let (sum, divisor) =
                (reduced(b, Reduction::Sum, 0.0)?, if kind == "SQRT" { b.sqrt(lengths)? } else { lengths });
            b.div(sum, divisor)?
        }
        "LAST" => sequences.ends(b).and_then(|ends| row_before(b, ends))?,
        "FIRST" => sequences
            .starts(b)
            .and_then(|starts| b.add(starts, 1))
            .and_then(|second| row_before(b, second))?,
        other => bail!(Unsupported, "the pooling type `{other}` is not supported"),
    };
    let is_empty = b.equal(lengths, 0)?;
    b.select(is_empty, op.attr_or("pad_value", 0.0f32)?, pooled)
}

fn sequence_softmax(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, sequences) = (op.input("x")?, Sequences::of(op, "x")?);
    let impossible = b.scalar(b.dtype(x), f64::NEG_INFINITY);
    let padded = sequences.pad(b, x, None, impossible)?;
    let shares = b.op(Op::Softmax { axis: 1 }, &[padded])?;
    sequences.unpad(b, shares, x)
}

fn sequence_reverse(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, sequences) = (op.input("x")?, Sequences::of(op, "x")?);
    let (starts, ends, owners) = (sequences.starts(b)?, sequences.ends(b)?, sequences.owners(b, x)?);
    let (bounds, rows) = (b.add(starts, ends)?, positions(b, x, 0)?);
    let (bounds, next_rows) = (b.gather(bounds, owners, 0)?, b.add(rows, 1)?);
    let mirrored = b.sub(bounds, next_rows)?;
    b.gather(x, mirrored, 0)
}

fn sequence_pad(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let sequences = Sequences::of(op, "x")?;
    op.set_offsets("out", None);
    op.set_offsets("length", None);
    let length =
        Some(op.attr_or("padded_length", -1i64)?).filter(|&length| length >= 0).map(|length| b.int(length));
    let padded = sequences.pad(b, op.input("x")?, length, op.input("pad_value")?)?;
    Ok(vec![("out", padded), ("length", sequences.lengths(b)?)])
}

fn sequence_unpad(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, lengths) = (op.input("x")?, op.input("length")?);
    op.set_offsets("out", Some(Sequences::with_lengths(b, lengths)?.offsets));
    let x = if b.rank(x) == 2 { b.unsqueeze(x, &[2])? } else { x };
    let (steps, row_shape) = (b.extent(x, 1)?, b.extents(x, 2..b.rank(x))?);
    let (is_inside, rows) = (within_lengths(b, lengths, steps)?, b.reshape(x, &operands![-1, row_shape])?);
    Selection::new(b, is_inside)?.take(b, rows)
}

/// The first two columns count views and clicks. They become the logarithms of the views and of the click
/// rate, or are dropped.
fn click_features(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let (counts, rest) = (b.slice(x, 1, 0, 2)?, b.slice(x, 1, 2, i64::MAX)?);
    if !op.attr_or("use_cvm", true)? {
        return Ok(rest);
    }
    let counts = b.add(counts, 1)?;
    let logs = b.log(counts)?;
    let logs = b.split(logs, 1, &[1, 1])?;
    let rate = b.sub(logs[1], logs[0])?;
    b.concat(&[logs[0], rate, rest], 1)
}
