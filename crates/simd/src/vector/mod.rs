//! What the kernels need of an instruction set.
//!
//! The types that implement these traits are private, and are used only inside `enter`, which runs only after the
//! processor has been seen to have the instructions. That is why their arithmetic can be called safely.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;

use std::ops::{Add, Div, Mul, Sub};

/// No instruction set has more floats in a vector.
pub const MOST_LANES: usize = 16;

/// A register of floats.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    const REGISTERS: usize;
    /// Selects the first lanes.
    type Mask: Copy;

    /// Runs `kernel`, compiled for this instruction set. All that it calls must be `#[inline(always)]`.
    unsafe fn enter(kernel: impl FnOnce());

    fn splat(value: f32) -> Self;
    /// `count` is from 1 to `LANES`.
    fn mask(count: usize) -> Self::Mask;
    unsafe fn load(from: *const f32) -> Self;
    /// The other lanes are zero, and their memory is not touched.
    unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self;
    unsafe fn load_i8(from: *const i8) -> Self;
    unsafe fn load_u8(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask);
    /// Rounds ties to even, and stores the low byte of each integer. NaN gives 0.
    unsafe fn store_bytes(self, to: *mut u8);
    /// The same with two bytes.
    unsafe fn store_i16(self, to: *mut i16);

    /// `self * factor + addend`, fused where the set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// A NaN in `self` stays. `bound` is not NaN.
    fn at_least(self, bound: Self) -> Self;
    fn at_most(self, bound: Self) -> Self;
    /// A NaN on either side wins.
    fn greater(self, other: Self) -> Self;
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    /// Ties go to the even neighbour.
    fn round(self) -> Self;
    /// 2 to the power of a whole number from -126 to 127. -127 gives 0.
    fn power_of_two(self) -> Self;
    /// Reads the lanes' bits as int32, and converts them.
    fn integers_to_floats(self) -> Self;

    /// Into the second cache. Any address will do.
    #[inline(always)]
    fn prefetch(_address: *const u8) {}

    /// Into the first.
    #[inline(always)]
    fn prefetch_near(_address: *const u8) {}

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn negated(self) -> Self {
        self * Self::splat(-1.0)
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        self.at_least(low).at_most(high)
    }

    /// Combines the lanes pairwise.
    #[inline(always)]
    fn fold(self, combine: impl Fn(f32, f32) -> f32) -> f32 {
        let mut lanes = [0.0; MOST_LANES];
        // SAFETY: the array holds any vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        for half in [8, 4, 2, 1] {
            if half < Self::LANES {
                for lane in 0..half {
                    lanes[lane] = combine(lanes[lane], lanes[lane + half]);
                }
            }
        }
        lanes[0]
    }
}

/// One step of a matrix product: a 4-byte word of the input times a vector of weights, added to a vector of sums.
pub trait Multiplier {
    /// Holds int32 sums as their bits, if `IS_INTEGER`.
    type Sums: Vector;
    type Word: Copy;
    type Weights: Copy;
    const IS_INTEGER: bool = true;
    /// The bytes that one column's weights take in one step.
    const WEIGHT_BYTES: usize;

    /// As [`Vector::enter`].
    unsafe fn enter(kernel: impl FnOnce());
    unsafe fn word(from: *const u8) -> Self::Word;
    unsafe fn weights(from: *const u8) -> Self::Weights;
    fn step(sums: Self::Sums, word: Self::Word, weights: Self::Weights) -> Self::Sums;
}

/// Multiplies floats.
pub struct Floats<V>(V);

impl<V: Vector> Multiplier for Floats<V> {
    type Sums = V;
    type Word = V;
    type Weights = V;
    const IS_INTEGER: bool = false;
    const WEIGHT_BYTES: usize = 4;

    #[inline(always)]
    unsafe fn enter(kernel: impl FnOnce()) {
        // SAFETY: the caller's promise is the same.
        unsafe { V::enter(kernel) }
    }

    #[inline(always)]
    unsafe fn word(from: *const u8) -> V {
        // SAFETY: the caller gives a float's address.
        V::splat(unsafe { from.cast::<f32>().read() })
    }

    #[inline(always)]
    unsafe fn weights(from: *const u8) -> V {
        // SAFETY: the caller gives a vector's address.
        unsafe { V::load(from.cast()) }
    }

    #[inline(always)]
    fn step(sums: V, word: V, weights: V) -> V {
        word.mul_add(weights, sums)
    }
}

/// Defines inlined methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($($($keyword:ident)+ ($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($keyword)+ ($($parameter)*) $(-> $result)? {
            // SAFETY: the processor has the instructions (see the module), and callers vouch for addresses.
            unsafe { $body }
        }
    )*};
}
use intrinsics;

/// Implements `+ - * /` for a vector with four functions on its one field.
macro_rules! arithmetic {
    ($vector:ty: $add:expr, $sub:expr, $mul:expr, $div:expr) => {
        super::arithmetic!(@ $vector, Add add $add);
        super::arithmetic!(@ $vector, Sub sub $sub);
        super::arithmetic!(@ $vector, Mul mul $mul);
        super::arithmetic!(@ $vector, Div div $div);
    };
    (@ $vector:ty, $operator:ident $method:ident $function:expr) => {
        impl std::ops::$operator for $vector {
            type Output = Self;
            super::intrinsics! { fn $method(self, other: Self) -> Self { Self($function(self.0, other.0)) } }
        }
    };
}
use arithmetic;

/// Defines `enter` for a list of target features.
macro_rules! enter_with {
    ($($features:literal)?) => {
        $(#[target_feature(enable = $features)])?
        #[inline(never)]
        unsafe fn enter(kernel: impl FnOnce()) {
            kernel()
        }
    };
}
use enter_with;
