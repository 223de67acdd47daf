//! Matrix products.

use umiak_ir::{Builder, Reduction, Result, Value, bail, ensure, error};

use super::arithmetic::promote;
use super::axes::{extent_product, resolve_axis};
use crate::convert::{Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("matmul matmul_v2", "x y -> out ; transpose_x|trans_x transpose_y|trans_y", matmul),
    Operator::new("legacy_matmul legacy:matmul", "x y -> out", legacy_matmul),
    Operator::new("matmul_with_flatten mul", "x y -> out", mul),
    Operator::new("fc", "input w bias -> out", fully_connected),
    Operator::new("linear_v2", "input weight bias -> out", linear),
    Operator::new("bmm", "x y -> out", |b, op| product(b, op.input("x")?, op.input("y")?)),
    Operator::new("mv", "x vec -> out", |b, op| product(b, op.input("x")?, op.input("vec")?)),
    Operator::new("multi_dot", "x -> out", chain),
    Operator::new("dot", "x y -> out", dot),
    Operator::new("addmm baddbmm", "input x y -> out", addmm),
    Operator::new("cross", "x y -> out ; axis|dim", cross),
    Operator::new("kron", "x y -> out", kronecker),
];

/// NumPy's `x @ y`: a vector is a row on the left and a column on the right, and its axis is dropped.
fn product(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    ensure!(b.rank(x) > 0 && b.rank(y) > 0, Model, "a scalar cannot be multiplied as a matrix");
    let (x, y) = promote(b, x, y)?;
    let (rows, columns) = as_matrices(b, x, y)?;
    let result = b.matmul(rows, columns)?;
    drop_vector_axes(b, result, b.rank(x) == 1, b.rank(y) == 1)
}

fn as_matrices(b: &mut Builder, x: Value, y: Value) -> Result<(Value, Value)> {
    Ok((b.with_rank(x, 2)?, if b.rank(y) == 1 { b.unsqueeze(y, &[1])? } else { y }))
}

fn drop_vector_axes(b: &mut Builder, result: Value, row: bool, column: bool) -> Result<Value> {
    let rank = b.rank(result);
    let axes: Vec<usize> =
        [row.then_some(rank - 2), column.then_some(rank - 1)].into_iter().flatten().collect();
    b.squeeze(result, &axes)
}

fn transposed_if(b: &mut Builder, x: Value, transpose: bool) -> Result<Value> {
    if transpose && b.rank(x) > 1 { b.transpose_matrix(x) } else { Ok(x) }
}

fn matmul(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = transposed_if(b, op.input("x")?, op.attr_or("transpose_x", false)?)?;
    let y = transposed_if(b, op.input("y")?, op.attr_or("transpose_y", false)?)?;
    product(b, x, y)
}

/// Unlike its successor it transposes vectors too, has a factor, and takes its batch axes from `x`.
fn legacy_matmul(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(
        op.attr_or("head_number", 1i64)? == 1,
        Unsupported,
        "a `head_number` other than 1 is not supported"
    );
    let (x, y) = (op.input("x")?, op.input("y")?);
    let (rows, columns) = as_matrices(b, x, y)?;
    let rows = transposed_if(b, rows, op.attr_or("transpose_x", false)?)?;
    let mut columns = transposed_if(b, columns, op.attr_or("transpose_y", false)?)?;
    let (left, right) = (b.rank(rows), b.rank(columns));
    // Paddle 3 broadcasts when it runs this from a legacy file.
    if left != right && left.min(right) > 2 && (op.is_before(3, 0) || !op.is_legacy()) {
        let shape = [b.extents(rows, 0..left - 2)?, b.extents(columns, right - 2..right)?];
        columns = b.reshape(columns, &shape)?;
    }
    let result = b.matmul(rows, columns)?;
    let result = b.mul(result, op.attr_or("alpha", 1.0)?)?;
    let is_one = |axis_from_end: usize| b.shape(result)[b.rank(result) - axis_from_end].is(1);
    let (row, column) = (b.rank(x) == 1 && is_one(2), b.rank(y) == 1 && is_one(1));
    drop_vector_axes(b, result, row, column)
}

/// Multiplies as matrices whose rows are the leading `x_rows` and `y_rows` axes, and unfolds those again.
fn flattened_product(b: &mut Builder, x: Value, x_rows: usize, y: Value, y_rows: usize) -> Result<Value> {
    let (x_rank, y_rank) = (b.rank(x), b.rank(y));
    ensure!(x_rows < x_rank && y_rows < y_rank, Model, "{x_rows} and {y_rows} axes of rows leave no columns");
    let depth = extent_product(b, y, 0..y_rows)?;
    let (x_shape, y_shape) =
        ([b.extents(x, 0..x_rows)?, depth], [depth, extent_product(b, y, y_rows..y_rank)?]);
    let (rows, columns) = (b.reshape(x, &x_shape)?, b.reshape(y, &y_shape)?);
    let (result, trailing) = (product(b, rows, columns)?, b.extents(y, y_rows..y_rank)?);
    b.reshape(result, &[x_shape[0], trailing])
}

fn mul(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x_rows, y_rows) = (op.attr_or("x_num_col_dims", 1)?, op.attr_or("y_num_col_dims", 1)?);
    flattened_product(b, op.input("x")?, x_rows, op.input("y")?, y_rows)
}

fn with_bias(b: &mut Builder, op: &PaddleOp, result: Value) -> Result<Value> {
    let Some(bias) = op.optional_input("bias")? else { return Ok(result) };
    let bias = b.flatten(bias)?;
    b.add(result, bias)
}

fn fully_connected(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(!op.attr_or("padding_weights", false)?, Unsupported, "padded weights are not supported");
    let result =
        flattened_product(b, op.input("input")?, op.attr_or("in_num_col_dims", 1)?, op.input("w")?, 1)?;
    let result = with_bias(b, op, result)?;
    match op.attr_or("activation_type", String::new())?.as_str() {
        "" => super::fused::epilogue(b, op, result),
        "relu" => b.relu(result),
        other => bail!(Unsupported, "the activation `{other}` is not supported"),
    }
}

fn linear(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let weight = transposed_if(b, op.input("weight")?, op.attr_or("transpose_weight", false)?)?;
    let result = product(b, op.input("input")?, weight)?;
    with_bias(b, op, result)
}

fn dot(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let products = b.mul(op.input("x")?, op.input("y")?)?;
    let keeps_axis = op.declared_output("out").is_some_and(|declared| declared.dims.len() == 2);
    b.reduce(Reduction::Sum, products, &[b.rank(products).saturating_sub(1)], keeps_axis)
}

/// `beta * input + alpha * x @ y`.
fn addmm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let result = product(b, op.input("x")?, op.input("y")?)?;
    let result = b.mul(result, op.attr_or("alpha", 1.0)?)?;
    let base = b.mul(op.input("input")?, op.attr_or("beta", 1.0)?)?;
    b.add(result, base)
}

/// An axis of 9 asks for the first one of extent 3.
fn cross(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = (op.input("x")?, op.input("y")?);
    let axis = match op.attr_or("axis", 9)? {
        9 => b
            .shape(x)
            .iter()
            .position(|dim| dim.is(3))
            .ok_or_else(|| error!(Model, "no axis has extent 3"))?,
        axis => resolve_axis(axis, b.rank(x))?,
    };
    let (next, previous) = (b.ints(&[1, 2, 0]), b.ints(&[2, 0, 1]));
    let mut term = |x_order, y_order| {
        let (x, y) = (b.gather(x, x_order, axis)?, b.gather(y, y_order, axis)?);
        b.mul(x, y)
    };
    let (forward, backward) = (term(next, previous)?, term(previous, next)?);
    b.sub(forward, backward)
}

fn kronecker(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = (op.input("x")?, op.input("y")?);
    let rank = b.rank(x).max(b.rank(y));
    let (x, y) = (b.with_rank(x, rank)?, b.with_rank(y, rank)?);
    let (x_shape, y_shape) = (b.shape_of(x)?, b.shape_of(y)?);
    let outer = b.unsqueeze(x, &Vec::from_iter((1..2 * rank).step_by(2)))?;
    let inner = b.unsqueeze(y, &Vec::from_iter((0..2 * rank).step_by(2)))?;
    let (blocks, shape) = (b.mul(outer, inner)?, b.mul(x_shape, y_shape)?);
    b.reshape(blocks, &[shape])
}

fn chain(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let factors = op.inputs("x");
    let Some((&first, rest)) = factors.split_first() else { bail!(Model, "it has nothing to multiply") };
    rest.iter().try_fold(first, |so_far, &factor| product(b, so_far, factor))
}
