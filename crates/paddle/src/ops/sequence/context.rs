//! Operators that read each row with its neighbours in the same sequence.

use umiak_ir::{Builder, Reduction, Result, Value, bail, ensure, operands};

use crate::convert::PaddleOp;
use crate::ops::rows::{Sequences, positions};

/// For each row, a run of `count` rows that starts `first` after it.
struct Context {
    /// `[rows, count, width]`, with any row where the run leaves its sequence.
    rows: Value,
    /// `[rows, count, 1]`: each one's position from the start of its sequence, and from the end.
    from_start: Value,
    from_end: Value,
}

impl Context {
    fn new(b: &mut Builder, x: Value, sequences: Sequences, first: i64, count: usize) -> Result<Self> {
        ensure!(b.rank(x) == 2, Model, "{} is not a matrix of rows", b.ty(x));
        let (own, steps, owners) = (positions(b, x, 0)?, b.iota(count)?, sequences.owners(b, x)?);
        let (own, steps, owners) =
            (b.unsqueeze(own, &[1])?, b.add(steps, first)?, b.unsqueeze(owners, &[1])?);
        let (wanted, starts, ends, total) =
            (b.add(own, steps)?, sequences.starts(b)?, sequences.ends(b)?, b.extent(x, 0)?);
        let (starts, ends, last) =
            (b.gather(starts, owners, 0)?, b.gather(ends, owners, 0)?, b.sub(total, 1)?);
        let (from_start, from_end, readable) =
            (b.sub(wanted, starts)?, b.sub(wanted, ends)?, b.clamp(wanted, 0, last)?);
        Ok(Self {
            rows: b.gather(x, readable, 0)?,
            from_start: b.unsqueeze(from_start, &[2])?,
            from_end: b.unsqueeze(from_end, &[2])?,
        })
    }

    fn padded(&self, b: &mut Builder, before: Value, after: Value) -> Result<Value> {
        let (is_before, is_inside) = (b.less(self.from_start, 0)?, b.less(self.from_end, 0)?);
        let rows = b.select(is_inside, self.rows, after)?;
        b.select(is_before, before, rows)
    }

    fn filled(&self, b: &mut Builder, fill: i64) -> Result<Value> {
        let fill = b.scalar(b.dtype(self.rows), fill);
        self.padded(b, fill, fill)
    }
}

/// Trained padding has the rows before a sequence, and then those after it.
pub(super) fn convolve(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(op.attr_or("context_stride", 1i64)? == 1, Unsupported, "the stride must be 1");
    let (x, first, count) = (op.input("x")?, op.attr_or("context_start", 0i64)?, op.attr("context_length")?);
    let context = Context::new(b, x, Sequences::of(op, "x")?, first, count)?;
    let windows = match (op.attr_or("padding_trainable", false)?, op.optional_input("padding_data")?) {
        (true, Some(padding)) => {
            let size = b.extent(padding, 0)?;
            let last = b.sub(size, 1)?;
            let mut rows_at = |distance: Value| {
                let position = b.sub(distance, first.min(0))?;
                let position = b.clamp(position, 0, last)?;
                let position = b.squeeze(position, &[2])?;
                b.gather(padding, position, 0)
            };
            let (before, after) = (rows_at(context.from_start)?, rows_at(context.from_end)?);
            context.padded(b, before, after)?
        }
        _ => context.filled(b, 0)?,
    };
    let shape = [b.extent(x, 0)?, b.extent(op.input("filter")?, 0)?];
    let windows = b.reshape(windows, &shape)?;
    b.matmul(windows, op.input("filter")?)
}

/// Each token with those that follow it.
pub(super) fn enumerate(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let context = Context::new(b, op.input("x")?, Sequences::of(op, "x")?, 0, op.attr("win_size")?)?;
    let windows = context.filled(b, op.attr_or("pad_value", 0)?)?;
    b.squeeze(windows, &[2])
}

/// Weighs each column of the rows ahead. It also takes a padded batch `[sequences, steps, width]`.
pub(super) fn look_ahead(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, filter) = (op.input("x")?, op.input("filter")?);
    let Some(count) = b.known_extent(filter, 0) else {
        bail!(Unsupported, "the filter must have a fixed size")
    };
    let (rows, sequences) = if b.rank(x) == 3 {
        let (batch, steps, width) = (b.extent(x, 0)?, b.extent(x, 1)?, b.extent(x, 2)?);
        let lengths = b.expand(steps, &[batch])?;
        (b.reshape(x, &operands![-1, width])?, Sequences::with_lengths(b, lengths)?)
    } else {
        (x, Sequences::of(op, "x")?)
    };
    let windows = Context::new(b, rows, sequences, 0, count)?.filled(b, 0)?;
    let terms = b.mul(windows, filter)?;
    let sums = b.reduce(Reduction::Sum, terms, &[1], false)?;
    b.reshape_like(sums, x)
}
