//! Index arithmetic that kernels share.

use super::number::product;

pub fn contiguous_strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| product(&shape[axis + 1..]) as isize).collect()
}

/// The strides that read a tensor of shape `from` as one of shape `to`.
pub fn broadcast_strides(from: &[usize], to: &[usize]) -> Vec<isize> {
    let own = from
        .iter()
        .zip(contiguous_strides(from))
        .map(|(&extent, stride)| if extent == 1 { 0 } else { stride });
    std::iter::repeat_n(0, to.len() - from.len()).chain(own).collect()
}

/// Visits a shape in row-major order, in rows that are as long as the strides of `N` tensors allow.
pub struct Walk<const N: usize> {
    outer: Vec<(usize, [isize; N])>,
    /// The elements in a row.
    pub length: usize,
    /// Each tensor's stride within a row.
    pub steps: [isize; N],
}

impl<const N: usize> Walk<N> {
    pub fn new(shape: &[usize], strides: [Vec<isize>; N]) -> Self {
        let mut axes: Vec<(usize, [isize; N])> = Vec::new();
        for (axis, &extent) in shape.iter().enumerate().filter(|&(_, &extent)| extent != 1) {
            let steps = std::array::from_fn(|tensor| strides[tensor][axis]);
            match axes.last_mut() {
                Some(outer) if outer.1 == steps.map(|step: isize| step * extent as isize) => {
                    *outer = (outer.0 * extent, steps);
                }
                _ => axes.push((extent, steps)),
            }
        }
        let (length, steps) = axes.pop().unwrap_or((1, [0; N]));
        Self { outer: axes, length, steps }
    }

    pub fn broadcasting(from: [&[usize]; N], to: &[usize]) -> Self {
        Self::new(to, from.map(|shape| broadcast_strides(shape, to)))
    }

    /// Calls `row` with the offset of each row's first element in each tensor.
    pub fn rows(&self, mut offsets: [usize; N], row: &mut dyn FnMut([usize; N])) {
        let mut index = vec![0; self.outer.len()];
        let count = self.outer.iter().map(|axis| axis.0).product::<usize>() * self.length.min(1);
        for _ in 0..count {
            row(offsets);
            for (position, &(extent, steps)) in index.iter_mut().zip(&self.outer).rev() {
                *position = (*position + 1) % extent;
                let moves = if *position == 0 { 1 - extent as isize } else { 1 };
                offsets =
                    std::array::from_fn(|tensor| offsets[tensor].wrapping_add_signed(moves * steps[tensor]));
                if *position != 0 {
                    break;
                }
            }
        }
    }

    /// Calls `element` with each element's offset in each tensor.
    pub fn elements(&self, mut element: impl FnMut([usize; N])) {
        self.rows([0; N], &mut |first| {
            for i in 0..self.length as isize {
                element(std::array::from_fn(|tensor| {
                    first[tensor].wrapping_add_signed(i * self.steps[tensor])
                }));
            }
        });
    }
}

/// A shape seen as `[outer, extent, inner]` around one axis.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub outer: usize,
    pub extent: usize,
    pub inner: usize,
}

impl Lanes {
    pub fn new(shape: &[usize], axis: usize) -> Self {
        Self { outer: product(&shape[..axis]), extent: shape[axis], inner: product(&shape[axis + 1..]) }
    }

    /// For each line along the axis, the offsets of its elements.
    pub fn iter(
        self,
    ) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone> {
        let Self { outer, extent, inner } = self;
        (0..outer * inner).map(move |lane| {
            let first = lane / inner * extent * inner + lane % inner;
            (0..extent).map(move |position| first + position * inner)
        })
    }
}

/// Up to three spatial values, with `fill` for the missing leading ones.
pub fn volume<T: Copy>(values: &[T], fill: T) -> [T; 3] {
    let mut all = [fill; 3];
    all[3 - values.len()..].copy_from_slice(values);
    all
}
