//! Operators that pick elements by index or by mask.

use umiak_ir::{Builder, Combine, DType, LoopStep, Op, Result, Tensor, Value, ensure};

use super::axes::{common_shape, resolve_axis};
use super::indices::{by_release, from_start};
use crate::convert::{Operator, PaddleOp};

/// How `lookup_table` would shard and train its table.
const TRAINING_SETTINGS: &str = "sparse is_sparse remote_prefetch grad_inplace entry entry_config table_class \
                                 table_names epmap height_sections trainer_id slot";

/// A larger table stays mapped, and its padding is masked at run time.
const COPIED_TABLE_BYTES: usize = 128 << 20;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("gather", "x index axis -> out", gather).ignoring("overwrite"),
    Operator::new("index_select", "x index -> out ; axis|dim", gather),
    Operator::new("gather_nd", "x index -> out", |b, op| {
        let index = by_release(b, op, "index")?;
        b.op(Op::GatherNd, &[op.input("x")?, index])
    }),
    Operator::new("index_sample", "x index -> out", |b, op| {
        let index = from_start(b, op.input("index")?)?;
        b.gather_elements(op.input("x")?, index, 1)
    }),
    Operator::new("take_along_axis", "arr|Input indices|Index -> out|Result", take_along_axis),
    Operator::new("embedding lookup_table_v2 lookup_table", "x|Ids weight|W -> out", embedding)
        .ignoring(TRAINING_SETTINGS),
    Operator::new("multiplex", "inputs|X index|Ids -> out", multiplex),
    Operator::new("masked_select", "x mask -> out|Y", masked_select),
    Operator::new("nonzero where_index", "condition -> out", |b, op| {
        b.op(Op::NonZero, &[op.input("condition")?])
    }),
    Operator::new("gather_tree", "ids parents -> out", gather_tree),
];

/// The index is a scalar, a vector or a column.
fn gather(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, index) = (op.input("x")?, by_release(b, op, "index")?);
    let index = if b.rank(index) == 2 { b.squeeze(index, &[1])? } else { index };
    b.gather(x, index, resolve_axis(op.attr_or("axis", 0)?, b.rank(x))?)
}

fn take_along_axis(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("arr")?;
    b.gather_elements(x, op.input("indices")?, resolve_axis(op.attr("axis")?, b.rank(x))?)
}

/// Rows of a table, and zeros for `padding_idx`. The first version's indices end in an axis of extent 1.
fn embedding(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (mut ids, table, padding) = (op.input("x")?, op.input("weight")?, op.attr_or("padding_idx", -1i64)?);
    if op.kind() == "lookup_table" {
        ids = b.squeeze(ids, &[resolve_axis(-1, b.rank(ids))?])?;
    }
    let ids = from_start(b, ids)?;
    if let Some(numbers) = op.row_numbers("weight") {
        return sparse_rows(b, op, table, numbers, ids, padding);
    }
    if padding < 0 || b.gather(table, padding, 0).is_ok_and(|row| b.uniform_value(row) == Some(0.0)) {
        return b.gather(table, ids, 0);
    }
    if let Some(cleared) = with_zero_row(b, table, padding) {
        if let Some(name) = b.name(table).map(str::to_owned) {
            b.set_name(cleared, name);
        }
        return b.gather(cleared, ids, 0);
    }
    let (rows, ids) = (b.gather(table, ids, 0)?, b.unsqueeze(ids, &[b.rank(ids)])?);
    let is_padding = b.equal(ids, padding)?;
    b.select(is_padding, 0, rows)
}

/// Looks ids up among the numbers of the rows that a table stores. In test mode, an unknown id gives zeros.
fn sparse_rows(
    b: &mut Builder,
    op: &PaddleOp,
    table: Value,
    numbers: &Tensor,
    ids: Value,
    padding: i64,
) -> Result<Value> {
    let mut entries: Vec<(i64, i64)> = numbers.to_i64s().into_iter().zip(0..).collect();
    entries.sort_unstable();
    ensure!(!entries.is_empty(), Unsupported, "its sparse table is empty");
    let (numbers, rows): (Vec<i64>, Vec<i64>) = entries.into_iter().unzip();
    let (count, numbers, rows, ids) =
        (numbers.len(), b.ints(&numbers), b.ints(&rows), b.cast(ids, DType::I64)?);
    // A binary search for the last number that is not above the id.
    let mut position = b.int(0);
    for bit in (0..=count.ilog2()).rev() {
        let further = b.add(position, 1i64 << bit)?;
        let further = b.min(further, count - 1)?;
        let number = b.gather(numbers, further, 0)?;
        let is_reached = b.less_equal(number, ids)?;
        position = b.select(is_reached, further, position)?;
    }
    let (number, row) = (b.gather(numbers, position, 0)?, b.gather(rows, position, 0)?);
    let (is_unknown, is_padding) = (b.not_equal(number, ids)?, b.equal(ids, padding)?);
    let is_bad = if op.is_inference()? { b.less(ids, 0)? } else { is_unknown };
    let row = b.select(is_bad, i32::MIN, row)?;
    let (found, is_blank) = (b.gather(table, row, 0)?, b.or(is_unknown, is_padding)?);
    let is_blank = b.align_to_axis(is_blank, found, 0)?;
    b.select(is_blank, 0, found)
}

/// A copy of a constant table that is small enough to copy, with one row cleared.
fn with_zero_row(b: &mut Builder, table: Value, row: i64) -> Option<Value> {
    let stored = b.constant(table).filter(|stored| stored.bytes().len() <= COPIED_TABLE_BYTES)?;
    let zeros = Tensor::zeros(stored.dtype(), stored.shape().get(1..).filter(|_| !stored.is_empty())?);
    let operands = [table, b.ints(&[row]), b.tensor(zeros)];
    let cleared = b.op(Op::ScatterNd { combine: Combine::Assign }, &operands).ok()?;
    b.constant(cleared).map(|_| cleared)
}

fn masked_select(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, mask) = (op.input("x")?, op.input("mask")?);
    let shape = common_shape(b, &[x, mask])?;
    let (x, mask) = (b.expand(x, &[shape])?, b.expand(mask, &[shape])?);
    let (x, mask) = (b.flatten(x)?, b.flatten(mask)?);
    let positions = b.op(Op::NonZero, &[mask])?;
    let positions = b.squeeze(positions, &[1])?;
    b.gather(x, positions, 0)
}

/// Follows each beam's parents back from the last step. Both operands are `[steps, batch, beams]`.
fn gather_tree(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (ids, parents) = (b.reverse(op.input("ids")?, &[0])?, b.reverse(op.input("parents")?, &[0])?);
    let (steps, beams, plane) = (b.extent(ids, 0)?, b.extent(ids, 2)?, b.extents(ids, 1..3)?);
    let (parents, beams, always) = (b.cast(parents, DType::I64)?, b.iota(beams)?, b.scalar(DType::Bool, 1));
    let own_beams = b.expand(beams, &[plane])?;
    let results = b.repeat(Some(steps), always, &[own_beams], |b, step, beams| {
        let (ids, parents) = (b.gather(ids, step, 0)?, b.gather(parents, step, 0)?);
        let (carried, scanned) =
            (b.gather_elements(parents, beams[0], 1)?, b.gather_elements(ids, beams[0], 1)?);
        Ok(LoopStep { condition: always, carried: vec![carried], scanned: vec![scanned] })
    })?;
    b.reverse(results[1], &[0])
}

/// Takes each row from the candidate that its index names.
fn multiplex(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (candidates, index) = (b.stack(&op.inputs("inputs"), 1)?, b.cast(op.input("index")?, DType::I64)?);
    let (count, choices) = (b.extent(index, 0)?, b.flatten(index)?);
    let (rows, choices) = (b.iota(count)?, from_start(b, choices)?);
    let pairs = b.stack(&[rows, choices], 1)?;
    b.op(Op::GatherNd, &[candidates, pairs])
}
