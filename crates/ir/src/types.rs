//! Tensor types.

use std::fmt;

use umiak_tensor::{DType, Tensor};

use crate::Dim;

/// The highest rank of any tensor.
pub const MAX_RANK: usize = 16;

/// An element type and a shape of known rank.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl Type {
    pub fn new(dtype: DType, shape: Vec<Dim>) -> Self {
        Self { dtype, shape }
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().map(|&extent| extent.into()).collect())
    }

    pub fn of(tensor: &Tensor) -> Self {
        Self::fixed(tensor.dtype(), tensor.shape())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The extents, if all are known.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::extent).collect()
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// Whether a tensor of this shape can have this type.
    pub fn admits(&self, shape: &[usize]) -> bool {
        let fits = |(dim, &extent): (&Dim, &usize)| dim.extent().is_none_or(|known| known == extent);
        self.rank() == shape.len() && self.shape.iter().zip(shape).all(fits)
    }
}

/// For users: `float32[?, 3, 48, ?]`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |dim: &Dim| dim.known().map_or("?".into(), |extent| extent.to_string());
        write!(f, "{}[{}]", self.dtype, self.shape.iter().map(spell).collect::<Vec<_>>().join(", "))
    }
}

/// With the expressions: `float32[s0, 3, 48, 2*s1]`.
impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
