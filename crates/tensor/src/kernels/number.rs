//! The types that kernels compute in, and the dispatch to them.

use std::ops::AddAssign;

use crate::{DType, Element, Tensor};

/// Arithmetic that wraps on integers.
pub trait Number: Element {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// A NaN on either side wins, as in `greater`.
    fn lesser(self, other: Self) -> Self {
        if other < self || other.is_unordered() { other } else { self }
    }
    fn greater(self, other: Self) -> Self {
        if other > self || other.is_unordered() { other } else { self }
    }
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

pub trait Real: Number + num_traits::Float + AddAssign {
    fn erf(self) -> Self;
    fn of(value: impl Into<f64>) -> Self {
        Self::from_f64(value.into())
    }
    fn widened(self) -> f64 {
        Element::to_f64(self)
    }
    fn sigmoid(self) -> Self {
        (Self::one() + (-self).exp()).recip()
    }
    fn round_even(self) -> Self;
}

impl Number for i64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
}

macro_rules! real {
    ($($float:ty: $erf:path),*) => {$(
        impl Number for $float {
            fn plus(self, other: Self) -> Self { self + other }
            fn times(self, other: Self) -> Self { self * other }
        }

        impl Real for $float {
            fn erf(self) -> Self { $erf(self) }
            fn round_even(self) -> Self { self.round_ties_even() }
        }
    )*};
}

real!(f32: libm::erff, f64: libm::erf);

/// Calls a generic function at the float type that computes `$dtype`.
macro_rules! on_real {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            crate::DType::F64 => $function::<f64>($($argument),*),
            _ => $function::<f32>($($argument),*),
        }
    };
}

/// As `on_real`, with int64 for integers and bools.
macro_rules! on_number {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            dtype if dtype.is_float() => on_real!(dtype, $function($($argument),*)),
            _ => $function::<i64>($($argument),*),
        }
    };
}

/// Calls a function that only moves elements, at the unsigned type of their size.
macro_rules! on_word {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype.size() {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

/// An element as bits.
pub trait Word: bytemuck::Pod + Send {}

impl<W: bytemuck::Pod + Send> Word for W {}

/// Rounds or wraps computed values into `dtype`.
pub fn stored<T: Element>(dtype: DType, shape: &[usize], values: Vec<T>) -> Tensor {
    Tensor::new(shape, values).cast(dtype)
}

pub fn product(extents: &[usize]) -> usize {
    extents.iter().product()
}
