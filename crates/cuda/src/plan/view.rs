//! Strided views, which make transposes, slices, broadcasts and most reshapes free.

use std::cmp::Reverse;

use umiak_ir::DType;

/// Memory that a plan refers to, by its position in one of the plan's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// A part of the arena, live only between the steps that use it.
    Working(usize),
    /// Filled once, before the first run.
    Constant(usize),
}

/// A tensor's place in a buffer. The offset and the strides count elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub buffer: Buffer,
    pub dtype: DType,
    pub offset: isize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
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
    pub fn dense(buffer: Buffer, dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Self { buffer, dtype, offset: 0, shape: shape.to_vec(), strides }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that reading every element touches, which a broadcast does not add to.
    pub fn distinct_bytes(&self) -> usize {
        self.moving_axes().map(|axis| self.shape[axis]).product::<usize>() * self.dtype.size()
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.buffer, Buffer::Constant(_))
    }

    fn moving_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.rank()).filter(|&axis| self.shape[axis] != 1 && self.strides[axis] != 0)
    }

    pub fn is_row_major(&self) -> bool {
        let dense = Self::dense(self.buffer, self.dtype, &self.shape, &row_major(self.rank()));
        (0..self.rank()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense.strides[axis])
    }

    /// The axes as they are stored, outermost first. Those that do not move come before the others.
    pub fn order(&self) -> Vec<usize> {
        let mut moving: Vec<_> = self.moving_axes().collect();
        moving.sort_by_key(|&axis| Reverse(self.strides[axis].abs()));
        let still = (0..self.rank()).filter(|axis| !moving.contains(axis));
        still.chain(moving.iter().copied()).collect()
    }

    /// Whether `lanes` neighbours along `axis` are contiguous and aligned, wherever a vector starts.
    pub fn has_vectors(&self, axis: usize, lanes: usize) -> bool {
        let is_aligned = |count: isize| count % lanes as isize == 0;
        let others_are_aligned =
            self.moving_axes().all(|other| other == axis || is_aligned(self.strides[other]));
        lanes == 1
            || (self.strides[axis] == 1
                && self.shape[axis].is_multiple_of(lanes)
                && is_aligned(self.offset)
                && others_are_aligned)
    }

    pub fn permuted(&self, perm: &[usize]) -> Self {
        let shape = perm.iter().map(|&axis| self.shape[axis]).collect();
        self.with_axes(shape, perm.iter().map(|&axis| self.strides[axis]).collect())
    }

    /// The same first element, with other axes.
    pub fn with_axes(&self, shape: Vec<usize>, strides: Vec<isize>) -> Self {
        Self { shape, strides, ..*self }
    }

    /// Broadcast as in NumPy.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.rank();
        let stride = |(axis, &extent): (usize, &usize)| match axis.checked_sub(added) {
            // An activation keeps the stride of a batch of one, so that it gets the kernel of larger batches.
            Some(own) if self.shape[own] == extent && (extent != 1 || !self.is_constant()) => {
                self.strides[own]
            }
            _ => 0,
        };
        self.with_axes(shape.to_vec(), shape.iter().enumerate().map(stride).collect())
    }

    /// Lays this view's axes over `shape`, starting at `first_axis`, and repeats it along the others.
    pub fn aligned(&self, first_axis: usize, shape: &[usize]) -> Self {
        let trailing = shape.len() - first_axis - self.rank();
        let own_shape = [&self.shape[..], &vec![1; trailing]].concat();
        self.with_axes(own_shape, [&self.strides[..], &vec![0; trailing]].concat()).broadcast(shape)
    }

    pub fn sliced(&self, axis: usize, first: usize, count: usize, step: isize) -> Self {
        let mut view = self.clone();
        view.offset += first as isize * self.strides[axis];
        view.shape[axis] = count;
        view.strides[axis] *= if count > 1 { step } else { 1 };
        view
    }

    /// Replaces `axis` by two, of which the second has `inner` elements.
    pub fn split_axis(&self, axis: usize, inner: usize) -> Self {
        let mut view = self.clone();
        view.shape.splice(axis..=axis, [self.shape[axis] / inner, inner]);
        view.strides.insert(axis, self.strides[axis] * inner as isize);
        view
    }

    /// The same elements, in row-major order, under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.count() == 0 {
            return Some(Self::dense(self.buffer, self.dtype, shape, &row_major(shape.len())));
        }
        // A run is a stretch of old axes that acts as one axis; each new axis must lie within one run.
        let mut runs: Vec<(usize, isize)> = Vec::new();
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).filter(|&(&extent, _)| extent != 1) {
            match runs.last_mut() {
                Some(run) if run.1 == stride * extent as isize => *run = (run.0 * extent, stride),
                _ => runs.push((extent, stride)),
            }
        }
        let mut strides = vec![0; shape.len()];
        let (mut left, mut stride) = (1, 1);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            if left == 1 && extent != 1 {
                (left, stride) = runs.pop()?;
            }
            if !left.is_multiple_of(extent) {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / extent, stride * extent as isize);
        }
        // A batch of one keeps the stride that a larger batch would have.
        if let ([1, ..], [1, ..]) = (shape, &self.shape[..]) {
            strides[0] = self.strides[0];
        }
        Some(self.with_axes(shape.to_vec(), strides))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dense(shape: &[usize], order: &[usize]) -> View {
        View::dense(Buffer::Working(0), DType::F32, shape, order)
    }

    /// The offset of each element, in row-major order.
    fn offsets(view: &View) -> Vec<isize> {
        let along = |offsets: Vec<isize>, (&extent, &stride): (&usize, &isize)| {
            offsets.iter().flat_map(|offset| (0..extent as isize).map(move |i| offset + i * stride)).collect()
        };
        view.shape.iter().zip(&view.strides).fold(vec![view.offset], along)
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
            let merged = [shape[0] * shape[1], shape[2], shape[3]];
            if let Some(reshaped) = view.reshaped(&merged) {
                assert_eq!(offsets(&reshaped), offsets(&view));
                accepted += 1;
            }
        }
        assert!((200..500).contains(&accepted));
    }

    #[test]
    fn flattening_the_pixels_of_a_channels_last_image_is_free() {
        let image = dense(&[2, 8, 3, 5], &channels_last(4));
        assert!(image.reshaped(&[2, 8, 15]).unwrap().permuted(&[0, 2, 1]).is_row_major());
        assert!(image.reshaped(&[2, 120]).is_none());
    }

    #[test]
    fn a_slice_has_vectors_only_while_it_stays_aligned() {
        let matrix = dense(&[3, 16], &row_major(2));
        assert!(matrix.sliced(1, 8, 8, 1).has_vectors(1, 8));
        assert!(!matrix.sliced(1, 4, 8, 1).has_vectors(1, 8));
        assert!(!matrix.sliced(1, 0, 8, 2).has_vectors(1, 8));
    }
}
