//! Matrix products.

use super::layout::transpose;
use super::normalization::softmax;
use super::number::{Real, product, stored};
use super::pointwise::binary;
use super::walk::Walk;
use crate::{Binary, DType, Result, Tensor};

/// Below this many multiplications, waking other threads costs more than it saves.
const PARALLEL_WORK: usize = 1 << 22;

/// A matrix within a slice.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    values: &'a [T],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// The first `rows * columns` values, row by row.
    pub fn new(values: &'a [T], rows: usize, columns: usize) -> Self {
        Self { values: &values[..rows * columns], rows, columns, row_stride: columns, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        let Self { values, rows, columns, row_stride, column_stride } = self;
        Self { values, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }
}

/// Adds `a * b` to the matrix whose rows start `row_stride` apart in `result`.
pub fn add_product<T: Real>(result: &mut [T], row_stride: usize, a: Matrix<T>, b: Matrix<T>) {
    let (m, k, n) = (a.rows, a.columns, b.columns);
    if m * k * n == 0 {
        return;
    }
    assert!(k == b.rows && n <= row_stride && (m - 1) * row_stride + n <= result.len());
    let mut multiply = |is_parallel: bool| {
        let threads = if is_parallel { gemm::Parallelism::Rayon(0) } else { gemm::Parallelism::None };
        // SAFETY: `gemm` takes raw matrices. `Matrix::new` and the assertion keep every element inside its
        // slice, the rows of `result` do not overlap, and `T` is f32 or f64.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                result.as_mut_ptr(),
                1,
                row_stride as isize,
                true,
                a.values.as_ptr(),
                a.column_stride as isize,
                a.row_stride as isize,
                b.values.as_ptr(),
                b.column_stride as isize,
                b.row_stride as isize,
                T::one(),
                T::one(),
                false,
                false,
                false,
                threads,
            );
        }
    };
    if m * k * n < PARALLEL_WORK { multiply(false) } else { crate::threads::enter(multiply) }
}

pub fn matmul(a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    match a.dtype() {
        DType::F64 => batched::<f64>(a, b, shape, real_product),
        DType::F32 | DType::F16 | DType::BF16 => batched::<f32>(a, b, shape, real_product),
        _ => batched::<i64>(a, b, shape, integer_product),
    }
}

fn real_product<T: Real>(result: &mut [T], a: Matrix<T>, b: Matrix<T>) {
    add_product(result, b.columns, a, b);
}

fn integer_product(result: &mut [i64], a: Matrix<i64>, b: Matrix<i64>) {
    for (row, sums) in result.chunks_mut(b.columns).enumerate() {
        for (&factor, terms) in
            a.values[row * a.columns..][..a.columns].iter().zip(b.values.chunks(b.columns))
        {
            sums.iter_mut()
                .zip(terms)
                .for_each(|(sum, &term)| *sum = sum.wrapping_add(factor.wrapping_mul(term)));
        }
    }
}

type Product<T> = fn(&mut [T], Matrix<T>, Matrix<T>);

fn batched<T: crate::Element>(a: &Tensor, b: &Tensor, shape: &[usize], multiply: Product<T>) -> Tensor {
    let batch_of = |shape: &[usize]| shape[..shape.len() - 2].to_vec();
    let (m, k, n) = (shape[shape.len() - 2], a.shape()[a.rank() - 1], shape[shape.len() - 1]);
    let (left, right) = (a.values::<T>(), b.values::<T>());
    let mut results = vec![T::default(); product(shape)];
    if b.len() == k * n {
        let rows = results.len() / n;
        multiply(&mut results, Matrix::new(&left, rows, k), Matrix::new(&right, k, n));
    } else {
        let mut first = 0;
        Walk::broadcasting([&batch_of(a.shape()), &batch_of(b.shape())], &batch_of(shape)).elements(
            |[i, j]| {
                let (a, b) = (Matrix::new(&left[i * m * k..], m, k), Matrix::new(&right[j * k * n..], k, n));
                multiply(&mut results[first..first + m * n], a, b);
                first += m * n;
            },
        );
    }
    stored(a.dtype(), shape, results)
}

/// The scores stay in float32 when the operands have 16 bits, as they do in fused GPU kernels.
pub fn attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    scale: f32,
) -> Result<Tensor> {
    let wide = |tensor: &Tensor| tensor.cast(query.dtype().promote(DType::F32));
    let with_width = |width: usize| [&query.shape()[..3], &[width]].concat();
    let (score_shape, shape) = (with_width(key.shape()[2]), with_width(value.shape()[3]));
    if score_shape.contains(&0) {
        return Ok(Tensor::zeros(query.dtype(), &shape));
    }
    let scores = matmul(&wide(query), &transpose(&wide(key), &[0, 1, 3, 2]), &score_shape);
    let mut scores = binary(Binary::Mul, &scores, &wide(&Tensor::scalar(scale)), &score_shape)?;
    if let Some(mask) = mask {
        scores = binary(Binary::Add, &scores, &wide(mask), &score_shape)?;
    }
    Ok(matmul(&softmax(&scores, 3, false), &wide(value), &shape).cast(query.dtype()))
}
