//! Kernels that rearrange elements.

use super::number::{Word, product};
use super::walk::{Lanes, Walk, broadcast_strides, contiguous_strides};
use crate::{DType, PadMode, Tensor};

/// Reads `x` from `offset`, with a stride for each axis of `walked`, as a tensor of `shape`.
fn strided(x: &Tensor, offset: usize, walked: &[usize], strides: Vec<isize>, shape: &[usize]) -> Tensor {
    on_word!(x.dtype(), strided_words(x, offset, &Walk::new(walked, [strides]), shape))
}

fn strided_words<W: Word>(x: &Tensor, offset: usize, walk: &Walk<1>, shape: &[usize]) -> Tensor {
    let words = x.words::<W>();
    let mut results = Vec::with_capacity(product(shape));
    walk.rows([offset], &mut |[first]| match walk.steps {
        [1] => results.extend_from_slice(&words[first..first + walk.length]),
        [step] => {
            results.extend((0..walk.length as isize).map(|i| words[first.wrapping_add_signed(i * step)]))
        }
    });
    Tensor::from_words(x.dtype(), shape, results)
}

pub fn transpose(x: &Tensor, perm: &[usize]) -> Tensor {
    let strides = contiguous_strides(x.shape());
    let shape: Vec<_> = perm.iter().map(|&axis| x.shape()[axis]).collect();
    strided(x, 0, &shape, perm.iter().map(|&axis| strides[axis]).collect(), &shape)
}

pub fn expand(x: &Tensor, shape: &[usize]) -> Tensor {
    strided(x, 0, shape, broadcast_strides(x.shape(), shape), shape)
}

pub fn tile(x: &Tensor, shape: &[usize]) -> Tensor {
    let walked: Vec<_> = x.shape().iter().zip(shape).flat_map(|(&old, &new)| [new / old, old]).collect();
    let strides = contiguous_strides(x.shape()).into_iter().flat_map(|stride| [0, stride]).collect();
    strided(x, 0, &walked, strides, shape)
}

/// Where a slice starts on one axis, and how it moves.
pub struct Stride {
    pub axis: usize,
    pub first: usize,
    pub step: i64,
}

/// Axes that are not in `sliced` start at 0. The result may be empty.
pub fn slice(x: &Tensor, sliced: &[Stride], shape: &[usize]) -> Tensor {
    let mut strides = contiguous_strides(x.shape());
    let mut offset = 0;
    for &Stride { axis, first, step } in sliced {
        offset += first * strides[axis] as usize;
        strides[axis] *= if shape[axis] > 1 { step as isize } else { 1 };
    }
    strided(x, offset, shape, strides, shape)
}

pub fn split(x: &Tensor, axis: usize, shapes: &[Vec<usize>]) -> Vec<Tensor> {
    let mut first = 0;
    let piece = |shape: &Vec<usize>| {
        first += shape[axis];
        slice(x, &[Stride { axis, first: first - shape[axis], step: 1 }], shape)
    };
    shapes.iter().map(piece).collect()
}

/// The result may be empty. On axis 0 it only needs as many elements as the parts, so this stacks too.
pub fn concat(parts: &[&Tensor], axis: usize, dtype: DType, shape: &[usize]) -> Tensor {
    on_word!(dtype, concat_words(parts, product(&shape[..axis]), dtype, shape))
}

fn concat_words<W: Word>(parts: &[&Tensor], outer: usize, dtype: DType, shape: &[usize]) -> Tensor {
    let parts: Vec<_> = parts.iter().map(|part| part.words::<W>()).collect();
    let mut results = Vec::with_capacity(product(shape));
    for row in 0..outer {
        for part in &parts {
            let length = part.len() / outer;
            results.extend_from_slice(&part[row * length..][..length]);
        }
    }
    Tensor::from_words(dtype, shape, results)
}

pub fn pad(x: &Tensor, before: &[i64], mode: PadMode, value: &Tensor, shape: &[usize]) -> Tensor {
    // Axes that shrink go first, so that no step is larger than the input or the result.
    let mut axes: Vec<_> =
        (0..x.rank()).filter(|&axis| before[axis] != 0 || shape[axis] != x.shape()[axis]).collect();
    axes.sort_by_key(|&axis| shape[axis] > x.shape()[axis]);
    axes.into_iter().fold(x.clone(), |x, axis| {
        let extent = x.shape()[axis] as i64;
        let source =
            |position: usize| pad_source((position as i64).saturating_sub(before[axis]), extent, mode);
        let sources: Vec<_> = (0..shape[axis]).map(source).collect();
        on_word!(x.dtype(), pad_axis(&x, axis, &sources, value))
    })
}

fn pad_source(index: i64, extent: i64, mode: PadMode) -> Option<usize> {
    let source = match mode {
        PadMode::Constant => index,
        PadMode::Edge => index.clamp(0, extent - 1),
        PadMode::Wrap => index.rem_euclid(extent),
        PadMode::Reflect => {
            let period = (2 * extent - 2).max(1);
            let phase = index.rem_euclid(period);
            phase.min(period - phase)
        }
    };
    (0..extent).contains(&source).then_some(source as usize)
}

fn pad_axis<W: Word>(x: &Tensor, axis: usize, sources: &[Option<usize>], value: &Tensor) -> Tensor {
    let (words, fill) = (x.words::<W>(), value.words::<W>()[0]);
    let Lanes { outer, extent, inner } = Lanes::new(x.shape(), axis);
    let mut results = Vec::with_capacity(outer * sources.len() * inner);
    for block in 0..outer {
        for source in sources {
            match source {
                Some(source) => {
                    results.extend_from_slice(&words[(block * extent + source) * inner..][..inner])
                }
                None => results.extend(std::iter::repeat_n(fill, inner)),
            }
        }
    }
    let mut shape = x.shape().to_vec();
    shape[axis] = sources.len();
    Tensor::from_words(x.dtype(), &shape, results)
}
