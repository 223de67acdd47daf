//! Linear systems, matrix factors and Einstein sums.

mod einsum;
mod elimination;
mod factors;

use umiak_ir::{Builder, Reduction, Result, Value};

use self::elimination::solve_systems;
use super::diagonal::triangle;
use super::rows::positions;
use crate::convert::{Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("inverse", "x|Input -> out|Output", inverse),
    Operator::new("solve", "x y -> out", solve),
    Operator::new("bilinear bilinear_tensor_product", "x y weight bias -> out", bilinear),
    Operator::new("einsum", "x|Operands -> out inner_cache xshape", einsum::einsum),
    Operator::new("triangular_solve", "x y -> out", triangular_solve),
    Operator::new("cholesky", "x -> out", factors::cholesky)
        .restricted("A matrix that is not positive definite gives NaN."),
    Operator::new("cholesky_solve", "x y -> out", cholesky_solve),
    Operator::new("det determinant", "x|Input -> out", factors::determinant),
    Operator::new("slogdet slogdeterminant", "x|Input -> out", |b, op| {
        factors::log_determinant(b, op).and_then(|parts| b.stack(&parts, 0))
    }),
    Operator::multi("slogdet_v2", "x -> sign logdet", |b, op| {
        Ok(["sign", "logdet"].into_iter().zip(factors::log_determinant(b, op)?).collect())
    }),
    Operator::new("matrix_power", "x -> out", matrix_power),
];

fn identity_like(b: &mut Builder, matrix: Value) -> Result<Value> {
    let columns = positions(b, matrix, b.rank(matrix).saturating_sub(1))?;
    let rows = b.unsqueeze(columns, &[1])?;
    let is_diagonal = b.equal(rows, columns)?;
    b.cast(is_diagonal, b.dtype(matrix))
}

fn inverse(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let matrix = op.input("x")?;
    let identity = identity_like(b, matrix)?;
    solve_systems(b, matrix, identity)
}

/// By repeated squaring. A negative power is that of the inverse.
fn matrix_power(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let exponent: i64 = op.attr("n")?;
    let mut square = if exponent < 0 { inverse(b, op)? } else { op.input("x")? };
    let (mut remaining, mut power) = (exponent.unsigned_abs(), None);
    while remaining > 0 {
        if remaining % 2 == 1 {
            power = Some(power.map_or(Ok(square), |power| b.matmul(power, square))?);
        }
        (square, remaining) = (b.matmul(square, square)?, remaining / 2);
    }
    let identity = identity_like(b, square)?;
    power.map_or_else(|| b.expand_like(identity, square), Ok)
}

/// One triangle of a matrix, without as many diagonals as `skipped` says.
fn triangle_of(b: &mut Builder, matrix: Value, is_upper: bool, skipped: i64) -> Result<Value> {
    let size = b.extent(matrix, b.rank(matrix).saturating_sub(1))?;
    let diagonal = b.int(if is_upper { skipped } else { -skipped });
    let is_kept = triangle(b, size, size, diagonal, !is_upper)?;
    b.select(is_kept, matrix, 0)
}

fn triangular_solve(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let has_unit_diagonal = op.attr_or("unitriangular", false)?;
    let mut matrix = triangle_of(b, op.input("x")?, op.attr_or("upper", true)?, has_unit_diagonal.into())?;
    if has_unit_diagonal {
        let identity = identity_like(b, matrix)?;
        matrix = b.add(matrix, identity)?;
    }
    if op.attr_or("transpose", false)? {
        matrix = b.transpose_matrix(matrix)?;
    }
    solve_systems(b, matrix, op.input("y")?)
}

/// `x` holds the right-hand sides, and `y` is the Cholesky factor of the matrix.
fn cholesky_solve(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let is_upper = op.attr_or("upper", false)?;
    let factor = triangle_of(b, op.input("y")?, is_upper, 0)?;
    let transposed = b.transpose_matrix(factor)?;
    let [lower, upper] = if is_upper { [transposed, factor] } else { [factor, transposed] };
    let halfway = solve_systems(b, lower, op.input("x")?)?;
    solve_systems(b, upper, halfway)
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

/// `out[n, k] = x[n] @ weight[k] @ y[n] + bias[k]`.
fn bilinear(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let projected = b.matmul(op.input("x")?, op.input("weight")?)?;
    let products = b.mul(projected, op.input("y")?)?;
    let by_output = b.reduce(Reduction::Sum, products, &[2], false)?;
    let out = b.transpose_matrix(by_output)?;
    op.optional_input("bias")?.map_or(Ok(out), |bias| b.add(out, bias))
}
