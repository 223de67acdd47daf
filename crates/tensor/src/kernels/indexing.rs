//! Gathers and scatters.

use super::number::{Number, Word, product, stored};
use super::walk::{Lanes, Walk, contiguous_strides};
use crate::{Combine, DType, Result, Tensor, ensure};

fn position(index: i64, extent: usize) -> Result<usize> {
    let length = extent as i64;
    ensure!(
        (-length..length).contains(&index),
        Input,
        "index {index} is out of range for an axis of extent {extent}"
    );
    Ok(if index < 0 { index + length } else { index } as usize)
}

/// The runs of equal length that an operator addresses, by their first elements.
struct Runs {
    starts: Vec<usize>,
    length: usize,
}

impl Runs {
    fn along(shape: &[usize], indices: &Tensor, axis: usize) -> Result<Self> {
        let Lanes { outer, extent, inner } = Lanes::new(shape, axis);
        let rows: Vec<_> =
            indices.values().iter().map(|&index| position(index, extent)).collect::<Result<_>>()?;
        let starts = (0..outer).flat_map(|block| rows.iter().map(move |row| (block * extent + row) * inner));
        Ok(Self { starts: starts.collect(), length: inner })
    }

    fn of_elements(shape: &[usize], indices: &Tensor, axis: usize) -> Result<Self> {
        let mut strides = contiguous_strides(shape);
        let axis_stride = std::mem::take(&mut strides[axis]) as usize;
        let mut starts = Vec::with_capacity(indices.len());
        Walk::new(indices.shape(), [strides]).elements(|[offset]| starts.push(offset));
        for (start, &index) in starts.iter_mut().zip(indices.values().iter()) {
            *start += position(index, shape[axis])? * axis_stride;
        }
        Ok(Self { starts, length: 1 })
    }

    fn of_tuples(shape: &[usize], indices: &Tensor) -> Result<Self> {
        let (batch, depth) = (&indices.shape()[..indices.rank() - 1], indices.shape()[indices.rank() - 1]);
        let (values, length) = (indices.values(), product(&shape[depth..]));
        let start = |tuple: usize| {
            let mut axes = values[tuple * depth..][..depth].iter().zip(shape);
            axes.try_fold(0, |row, (&index, &extent)| Ok(row * extent + position(index, extent)?))
        };
        let starts = (0..product(batch)).map(|tuple| start(tuple).map(|row| row * length));
        Ok(Self { starts: starts.collect::<Result<_>>()?, length })
    }
}

fn read<W: Word>(x: &Tensor, runs: &Runs, shape: &[usize]) -> Tensor {
    let words = x.words::<W>();
    let mut results = Vec::with_capacity(product(shape));
    match runs.length {
        1 => results.extend(runs.starts.iter().map(|&start| words[start])),
        length => {
            runs.starts.iter().for_each(|&start| results.extend_from_slice(&words[start..start + length]))
        }
    }
    Tensor::from_words(x.dtype(), shape, results)
}

fn write<T: Number>(x: &Tensor, runs: &Runs, updates: &Tensor, combine: Combine) -> Tensor {
    let combine: fn(T, T) -> T = match combine {
        Combine::Assign => |_, update| update,
        Combine::Add => T::plus,
        Combine::Mul => T::times,
        Combine::Max => T::greater,
        Combine::Min => T::lesser,
    };
    let mut results = x.values::<T>().into_owned();
    for (&start, run) in runs.starts.iter().zip(updates.values::<T>().chunks(runs.length)) {
        results[start..].iter_mut().zip(run).for_each(|(result, &update)| *result = combine(*result, update));
    }
    stored(x.dtype(), x.shape(), results)
}

pub fn gather(x: &Tensor, indices: &Tensor, axis: usize, shape: &[usize]) -> Result<Tensor> {
    let runs = Runs::along(x.shape(), indices, axis)?;
    Ok(on_word!(x.dtype(), read(x, &runs, shape)))
}

pub fn gather_elements(x: &Tensor, indices: &Tensor, axis: usize) -> Result<Tensor> {
    let runs = Runs::of_elements(x.shape(), indices, axis)?;
    Ok(on_word!(x.dtype(), read(x, &runs, indices.shape())))
}

pub fn gather_nd(x: &Tensor, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let runs = Runs::of_tuples(x.shape(), indices)?;
    Ok(on_word!(x.dtype(), read(x, &runs, shape)))
}

pub fn scatter_elements(
    x: &Tensor,
    indices: &Tensor,
    updates: &Tensor,
    axis: usize,
    combine: Combine,
) -> Result<Tensor> {
    let runs = Runs::of_elements(x.shape(), indices, axis)?;
    Ok(on_number!(x.dtype(), write(x, &runs, updates, combine)))
}

pub fn scatter_nd(x: &Tensor, indices: &Tensor, updates: &Tensor, combine: Combine) -> Result<Tensor> {
    let runs = Runs::of_tuples(x.shape(), indices)?;
    Ok(on_number!(x.dtype(), write(x, &runs, updates, combine)))
}

/// `x` and the result may be empty.
pub fn nonzero(x: &Tensor) -> Tensor {
    let mask = x.cast(DType::Bool);
    let found: Vec<_> = (0..x.len()).filter(|&offset| mask.bytes()[offset] != 0).collect();
    let axes: Vec<_> = contiguous_strides(x.shape()).into_iter().zip(x.shape()).collect();
    let coordinates =
        |offset: usize| axes.iter().map(move |&(stride, extent)| (offset / stride as usize % extent) as i64);
    Tensor::new(&[found.len(), x.rank()], found.iter().copied().flat_map(coordinates).collect())
}
