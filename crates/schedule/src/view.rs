//! Strided views, which make transposes, slices, broadcasts and most reshapes free.

use std::fmt;

use umiak_ir::DType;

use crate::size::{Size, Sizes, is_empty, product};

/// Memory that a schedule refers to, by its position in one of the lists of its [`Storage`](crate::Storage).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// Written during a run, or given to it.
    Working(usize),
    /// Filled once, before the first run.
    Constant(usize),
}

/// A tensor's place in a buffer. The offset and the strides count elements.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: Buffer,
    pub dtype: DType,
    pub offset: Size,
    pub shape: Vec<Size>,
    pub strides: Vec<Size>,
}

/// The permutation that undoes `perm`.
pub(crate) fn inverse_permutation(perm: &[usize]) -> Vec<usize> {
    (0..perm.len()).filter_map(|old| perm.iter().position(|&axis| axis == old)).collect()
}

/// The axes of a tensor of this rank, outermost first, when it is stored row by row.
pub fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The same, for an image with its channels innermost.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

impl View {
    /// A whole buffer, whose axes are stored in `order`.
    pub fn dense(buffer: Buffer, dtype: DType, shape: &[Size], order: &[usize]) -> Self {
        let mut strides = vec![Size::from(0); shape.len()];
        let mut stride = Size::from(1);
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride = stride * shape[axis];
        }
        Self { buffer, dtype, offset: 0.into(), shape: shape.to_vec(), strides }
    }

    /// The view at one input size, with all its sizes fixed.
    pub fn at(&self, sizes: &Sizes) -> Self {
        let fix = |all: &[Size]| all.iter().map(|&size| sizes.get(size).into()).collect();
        Self {
            offset: sizes.get(self.offset).into(),
            shape: fix(&self.shape),
            strides: fix(&self.strides),
            ..*self
        }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> Size {
        product(&self.shape)
    }

    pub fn is_empty(&self) -> bool {
        is_empty(&self.shape)
    }

    /// The bytes that reading every element touches, which a broadcast does not add to.
    pub fn distinct_bytes(&self, sizes: &Sizes) -> usize {
        self.moving_axes().map(|axis| sizes.extent(self.shape[axis])).product::<usize>() * self.dtype.size()
    }

    /// Whether its buffer is constant. Which part of that it covers may still depend on the input's size.
    pub fn is_constant(&self) -> bool {
        matches!(self.buffer, Buffer::Constant(_))
    }

    /// Whether it is the same at every input size.
    pub fn is_fixed(&self) -> bool {
        self.shape.iter().chain(&self.strides).chain([&self.offset]).all(|size| size.fixed().is_some())
    }

    pub fn is_broadcast(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(extent, stride)| stride.is(0) && !extent.is(1))
    }

    fn moving_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.rank()).filter(|&axis| !self.shape[axis].is(1) && !self.strides[axis].is(0))
    }

    /// Whether both have the same elements at the same addresses, whatever the strides of their axes of one element.
    pub fn is_same_place(&self, other: &Self) -> bool {
        let has_stride = |axis: usize| {
            self.shape[axis].is(1) || self.strides[axis] == other.strides[axis] || self.shape[axis] == 1
        };
        (self.buffer, self.offset, &self.shape) == (other.buffer, other.offset, &other.shape)
            && (0..self.rank()).all(has_stride)
    }

    pub fn is_row_major(&self) -> bool {
        let dense = Self::dense(self.buffer, self.dtype, &self.shape, &row_major(self.rank()));
        (0..self.rank()).all(|axis| self.shape[axis].is(1) || self.strides[axis] == dense.strides[axis])
    }

    /// The axes as they are stored, outermost first. Those that do not move come before the others.
    pub fn order(&self) -> Vec<usize> {
        let mut moving: Vec<usize> = Vec::new();
        for axis in self.moving_axes() {
            let is_inner = |&other: &usize| self.strides[other].abs() < self.strides[axis].abs();
            moving.insert(moving.iter().position(is_inner).unwrap_or(moving.len()), axis);
        }
        let still = (0..self.rank()).filter(|axis| !moving.contains(axis));
        still.chain(moving.iter().copied()).collect()
    }

    /// Whether `lanes` neighbours along `axis` are contiguous and aligned, wherever a vector starts.
    pub fn has_vectors(&self, axis: usize, lanes: usize) -> bool {
        lanes == 1
            || (self.strides[axis].is(1)
                && self.shape[axis].is_multiple_of(lanes)
                && self.offset.is_multiple_of(lanes)
                && self.moving_axes().all(|other| other == axis || self.strides[other].is_multiple_of(lanes)))
    }

    pub fn permuted(&self, perm: &[usize]) -> Self {
        let shape = perm.iter().map(|&axis| self.shape[axis]).collect();
        self.with_axes(shape, perm.iter().map(|&axis| self.strides[axis]).collect())
    }

    /// The same first element, with other axes.
    pub fn with_axes(&self, shape: Vec<Size>, strides: Vec<Size>) -> Self {
        Self { shape, strides, ..*self }
    }

    /// Broadcast as in NumPy.
    pub fn broadcast(&self, shape: &[Size]) -> Self {
        let added = shape.len() - self.rank();
        let stride = |(axis, &extent): (usize, &Size)| match axis.checked_sub(added) {
            Some(own) if !self.shape[own].is(1) && self.shape[own] == extent => self.strides[own],
            _ => 0.into(),
        };
        self.with_axes(shape.to_vec(), shape.iter().enumerate().map(stride).collect())
    }

    /// Lays this view's axes over `shape`, starting at `first_axis`, and repeats it along the others.
    pub fn aligned(&self, first_axis: usize, shape: &[Size]) -> Self {
        let trailing = first_axis + self.rank()..shape.len();
        trailing.fold(self.clone(), |view, _| view.with_unit_axis(view.rank())).broadcast(shape)
    }

    /// With a new axis of one element at this position.
    pub fn with_unit_axis(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.shape.insert(axis, 1.into());
        view.strides.insert(axis, 0.into());
        view
    }

    /// `count` successive indices of `axis`.
    pub fn sliced(&self, axis: usize, first: impl Into<Size>, count: impl Into<Size>) -> Self {
        let mut view = self.clone();
        view.offset = self.offset + self.strides[axis] * first;
        view.shape[axis] = count.into();
        view
    }

    /// Replaces `axis` by two, of which the second has `inner` elements.
    pub fn split_axis(&self, axis: usize, inner: impl Into<Size>) -> Self {
        let (mut view, inner) = (self.clone(), inner.into());
        view.shape.splice(axis..=axis, [self.shape[axis] / inner, inner]);
        view.strides.insert(axis, self.strides[axis] * inner);
        view
    }

    /// The extent and the stride of each stretch of axes that acts as one.
    pub(crate) fn runs(&self) -> Vec<(Size, Size)> {
        let mut runs: Vec<(Size, Size)> = Vec::new();
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).filter(|(extent, _)| !extent.is(1)) {
            match runs.last_mut() {
                Some(run) if run.1 == stride * extent => *run = (run.0 * extent, stride),
                _ => runs.push((extent, stride)),
            }
        }
        runs
    }

    /// The same elements, in row-major order, under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[Size]) -> Option<Self> {
        if self.is_empty() {
            return Some(Self::dense(self.buffer, self.dtype, shape, &row_major(shape.len())));
        }
        // Each new axis must lie within one run.
        let mut runs = self.runs();
        let mut strides = vec![Size::from(0); shape.len()];
        let (mut length, mut stride) = runs.pop().unwrap_or((1.into(), 1.into()));
        let mut covered = Size::from(1);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            strides[axis] = stride * covered;
            covered = covered * extent;
            // The outermost run takes all that is left without a guard, so the batch size never decides anything.
            if let Some(&next) = runs.last().filter(|_| !extent.is(1)) {
                if covered == length {
                    ((length, stride), covered) = (next, 1.into());
                    runs.pop();
                } else if !length.is_multiple_of(covered) {
                    return None;
                }
            }
        }
        Some(self.with_axes(shape.to_vec(), strides))
    }
}

/// As in `t3 float16[?, 16, ?, ?] strides [?, 1, ?, 16]`. Constants are `c`, and the rest `t`.
impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{:?} strides {:?}", self.buffer, self.dtype, self.shape, self.strides)?;
        if self.offset.is(0) { Ok(()) } else { write!(f, " from {:?}", self.offset) }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Working(index) => write!(f, "t{index}"),
            Self::Constant(index) => write!(f, "c{index}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(extents: &[usize]) -> Vec<Size> {
        extents.iter().map(|&extent| extent.into()).collect()
    }

    fn dense(shape: &[usize], order: &[usize]) -> View {
        View::dense(Buffer::Working(0), DType::F32, &sizes(shape), order)
    }

    /// The offset of each element, in row-major order.
    fn offsets(view: &View) -> Vec<i64> {
        let along = |offsets: Vec<i64>, (extent, stride): (&Size, &Size)| {
            offsets
                .iter()
                .flat_map(|offset| (0..extent.pin()).map(move |i| offset + i * stride.pin()))
                .collect()
        };
        view.shape.iter().zip(&view.strides).fold(vec![view.offset.pin()], along)
    }

    #[test]
    fn a_reshape_keeps_every_element_in_its_place_or_declines() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..500 {
            let mut shape: Vec<_> = (0..4).map(|_| random.usize(1..=4)).collect();
            let mut order = row_major(4);
            order.swap(random.usize(..4), random.usize(..4));
            let view = dense(&shape, &order);
            random.shuffle(&mut shape);
            if let Some(reshaped) = view.reshaped(&sizes(&[shape[0] * shape[1], shape[2], shape[3]])) {
                assert_eq!(offsets(&reshaped), offsets(&view));
                accepted += 1;
            }
        }
        assert!((200..500).contains(&accepted));
    }

    #[test]
    fn flattening_the_pixels_of_a_channels_last_image_is_free() {
        let image = dense(&[2, 8, 3, 5], &channels_last(4));
        assert!(image.reshaped(&sizes(&[2, 8, 15])).unwrap().permuted(&[0, 2, 1]).is_row_major());
        assert!(image.reshaped(&sizes(&[2, 120])).is_none());
    }

    #[test]
    fn a_slice_has_vectors_only_while_it_stays_aligned() {
        let matrix = dense(&[3, 16], &row_major(2));
        assert!(matrix.sliced(1, 8, 8).has_vectors(1, 8));
        assert!(!matrix.sliced(1, 4, 8).has_vectors(1, 8));
    }
}
