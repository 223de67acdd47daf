//! Linear systems, Einstein sums and Fourier transforms.

mod einsum;
mod fourier;

use umiak_ir::{Builder, DType, LoopStep, Op, Reduction, Result, Value, ensure, operands};

use super::rows::positions;
use crate::convert::{Operator, PaddleOp};

const DIRECT_TRANSFORM: &str = "at most 8192 points on an axis";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("inverse", "x|Input -> out|Output", inverse),
    Operator::new("solve", "x y -> out", solve),
    Operator::new("bilinear bilinear_tensor_product", "x y weight bias -> out", bilinear),
    Operator::new("einsum", "x|Operands -> out inner_cache xshape", einsum::einsum),
    Operator::new("fft_r2c", "x -> out", fourier::real_to_complex).restricted(DIRECT_TRANSFORM),
    Operator::new("fft_c2c", "x -> out", fourier::complex_to_complex).complex().restricted(DIRECT_TRANSFORM),
    Operator::new("fft_c2r", "x -> out", fourier::complex_to_real).complex().restricted(DIRECT_TRANSFORM),
    Operator::new("as_real", "x -> out", fourier::reinterpret).complex(),
    Operator::new("as_complex", "x -> out", fourier::reinterpret),
    Operator::new("real", "x -> out", fourier::real).complex(),
    Operator::new("imag", "x -> out", fourier::imag).complex(),
];

/// Systems up to this size are solved without a loop, so that constant ones fold.
const MAX_UNROLLED: usize = 32;

fn inverse(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let matrix = op.input("x")?;
    let columns = positions(b, matrix, b.rank(matrix).saturating_sub(1))?;
    let rows = b.unsqueeze(columns, &[1])?;
    let is_diagonal = b.equal(rows, columns)?;
    let identity = b.cast(is_diagonal, b.dtype(matrix))?;
    solve_systems(b, matrix, identity)
}

/// As in NumPy 1, `y` holds vectors if it has one axis, or the shape of `x` without the last axis.
fn solve(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (matrix, y) = (op.input("x")?, op.input("y")?);
    let fits_rows = b.shape(matrix).iter().zip(b.shape(y)).all(|(x, y)| !x.contradicts(y));
    if b.rank(y) == 1 || (b.rank(y) + 1 == b.rank(matrix) && fits_rows) {
        let column = b.unsqueeze(y, &[b.rank(y)])?;
        let solution = solve_systems(b, matrix, column)?;
        return b.squeeze(solution, &[b.rank(solution) - 1]);
    }
    solve_systems(b, matrix, y)
}

/// Gauss-Jordan elimination with partial pivoting, on matrices whose batch axes broadcast.
fn solve_systems(b: &mut Builder, matrix: Value, right: Value) -> Result<Value> {
    let is_square = matches!(b.shape(matrix), [.., rows, columns] if !rows.contradicts(columns));
    ensure!(
        is_square && b.rank(right) >= 2,
        Model,
        "{} and {} are not linear systems",
        b.ty(matrix),
        b.ty(right)
    );
    let (own_batch, other_batch) =
        (b.extents(matrix, 0..b.rank(matrix) - 2)?, b.extents(right, 0..b.rank(right) - 2)?);
    let sides =
        [b.expand(matrix, &operands![other_batch, 1, 1])?, b.expand(right, &operands![own_batch, 1, 1])?];
    let last = b.rank(sides[0]) - 1;
    let (size, mut system) = (b.extent(sides[0], last)?, b.concat(&sides, last)?);

    if let Some(size) = b.known_extent(sides[0], last).filter(|&size| size <= MAX_UNROLLED) {
        for column in 0..size {
            let column = b.int(column as i64);
            system = eliminate(b, system, column)?;
        }
    } else {
        let always = b.scalar(DType::Bool, 1);
        system = b.repeat(Some(size), always, &[system], |b, column, carried| {
            Ok(LoopStep {
                condition: always,
                carried: vec![eliminate(b, carried[0], column)?],
                scanned: Vec::new(),
            })
        })?[0];
    }
    let solution = b.slice(system, last, size, i64::MAX)?;
    b.reshape_like(solution, sides[1])
}

/// Turns one column of the augmented matrices into a unit vector.
fn eliminate(b: &mut Builder, system: Value, column: Value) -> Result<Value> {
    let (row_axis, column_axis) = (b.rank(system) - 2, b.rank(system) - 1);
    let (rows, column) = (positions(b, system, row_axis)?, b.unsqueeze(column, &[0])?);
    let rows = b.unsqueeze(rows, &[1])?;

    let (entries, is_done) = (b.gather(system, column, column_axis)?, b.less(rows, column)?);
    let magnitudes = b.abs(entries)?;
    let magnitudes = b.select(is_done, -1, magnitudes)?;
    let pivot = b.op(Op::ArgExtreme { largest: true, axis: row_axis, keep_axis: true }, &[magnitudes])?;
    let is_pivot = b.equal(rows, pivot)?;
    let only_pivot = b.select(is_pivot, system, 0)?;
    let (pivot_row, displaced) =
        (b.reduce(Reduction::Sum, only_pivot, &[row_axis], true)?, b.gather(system, column, row_axis)?);
    let swapped = b.select(is_pivot, displaced, system)?;

    let (leading, factors) =
        (b.gather(pivot_row, column, column_axis)?, b.gather(swapped, column, column_axis)?);
    let unit_row = b.div(pivot_row, leading)?;
    let multiples = b.mul(factors, unit_row)?;
    let (cleared, is_current) = (b.sub(swapped, multiples)?, b.equal(rows, column)?);
    b.select(is_current, unit_row, cleared)
}

/// `out[n, k] = x[n] @ weight[k] @ y[n] + bias[k]`.
fn bilinear(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let projected = b.matmul(op.input("x")?, op.input("weight")?)?;
    let products = b.mul(projected, op.input("y")?)?;
    let by_output = b.reduce(Reduction::Sum, products, &[2], false)?;
    let out = b.transpose_matrix(by_output)?;
    op.optional_input("bias")?.map_or(Ok(out), |bias| b.add(out, bias))
}
