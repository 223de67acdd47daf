//! Reducing rows into groups: segments, and messages along the edges of a graph.

use umiak_ir::{Binary, Builder, Combine, DType, Op, Result, Value, bail};

use super::indices::from_start;
use super::rows::largest_count;
use crate::convert::{Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("segment_pool", "x segment_ids -> out summed_ids", segment_pool),
    Operator::new(
        "send_u_recv graph_send_recv",
        "x src_index dst_index out_size -> out dst_count",
        send_and_receive,
    ),
    Operator::new(
        "send_ue_recv graph_send_ue_recv",
        "x y src_index dst_index out_size -> out dst_count",
        send_and_receive,
    ),
    Operator::new("send_uv graph_send_uv", "x y src_index dst_index -> out", send_between),
];

/// Reduces each row into the one of `count` that its group names. A group without rows gives zeros.
fn reduce_groups(b: &mut Builder, rows: Value, groups: Value, count: Value, kind: &str) -> Result<Value> {
    let dtype = b.dtype(rows);
    let (combine, neutral) = match kind {
        "SUM" | "MEAN" => (Combine::Add, 0.0),
        "MAX" => (Combine::Max, dtype.range().0),
        "MIN" => (Combine::Min, dtype.range().1),
        other => bail!(Unsupported, "the reduction `{other}` is not supported"),
    };
    let groups = from_start(b, groups)?;
    let (row_shape, groups) = (b.extents(rows, 1..b.rank(rows))?, b.unsqueeze(groups, &[1])?);
    let blank = b.full(dtype, &[count, row_shape], neutral)?;
    let reduced = b.op(Op::ScatterNd { combine }, &[blank, groups, rows])?;
    if kind == "SUM" {
        return Ok(reduced);
    }
    let row_count = b.extent(rows, 0)?;
    let operands = [b.full(dtype, &[count], 0)?, groups, b.full(dtype, &[row_count], 1)?];
    let sizes = b.op(Op::ScatterNd { combine: Combine::Add }, &operands)?;
    let sizes = b.align_to_axis(sizes, reduced, 0)?;
    let (is_empty, divisors) = (b.equal(sizes, 0)?, b.max(sizes, 1)?);
    if kind == "MEAN" { b.div(reduced, divisors) } else { b.select(is_empty, 0, reduced) }
}

fn segment_pool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let segments = b.flatten(op.input("segment_ids")?)?;
    let last = largest_count(b, segments, -1)?;
    let count = b.add(last, 1)?;
    reduce_groups(b, op.input("x")?, segments, count, &op.attr_or("pooltype", String::from("SUM"))?)
}

/// The rows of the operand `nodes` at one end of each edge.
fn at_ends(b: &mut Builder, op: &PaddleOp, nodes: &str, ends: &str) -> Result<Value> {
    let ends = b.flatten(op.input(ends)?)?;
    let ends = from_start(b, ends)?;
    b.gather(op.input(nodes)?, ends, 0)
}

/// Both have a row for each edge, and broadcast after that axis.
fn message(b: &mut Builder, op: &PaddleOp, x: Value, y: Value) -> Result<Value> {
    let kind = match op.attr_or("message_op", String::from("ADD"))?.as_str() {
        "ADD" => Binary::Add,
        "MUL" => Binary::Mul,
        other => bail!(Unsupported, "the message `{other}` is not supported"),
    };
    let rank = b.rank(x).max(b.rank(y));
    let x = b.unsqueeze(x, &Vec::from_iter(1..=rank - b.rank(x)))?;
    let y = b.unsqueeze(y, &Vec::from_iter(1..=rank - b.rank(y)))?;
    b.binary(kind, x, y)
}

/// Without a positive `out_size`, there is a result for each node.
fn send_and_receive(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let sent = at_ends(b, op, "x", "src_index")?;
    let messages = op.optional_input("y")?.map_or(Ok(sent), |edges| message(b, op, sent, edges))?;
    let (stated, nodes) =
        (op.optional_scalar(b, "out_size", DType::I64)?.unwrap_or(b.int(0)), b.extent(op.input("x")?, 0)?);
    let (is_stated, receivers) = (b.greater(stated, 0)?, b.flatten(op.input("dst_index")?)?);
    let count = b.select(is_stated, stated, nodes)?;
    reduce_groups(b, messages, receivers, count, &op.attr_or("reduce_op", String::from("SUM"))?)
}

fn send_between(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (sources, destinations) = (at_ends(b, op, "x", "src_index")?, at_ends(b, op, "y", "dst_index")?);
    message(b, op, sources, destinations)
}
