//! Plain Rust on arrays of four, which the compiler vectorises as far as the target's baseline allows.

use std::array::from_fn;

use super::{Multiplier, Vector, enter_with, intrinsics};

#[derive(Clone, Copy)]
pub struct Portable([f32; 4]);

#[inline(always)]
fn zip(a: [f32; 4], b: [f32; 4], function: impl Fn(f32, f32) -> f32) -> [f32; 4] {
    [function(a[0], b[0]), function(a[1], b[1]), function(a[2], b[2]), function(a[3], b[3])]
}

super::arithmetic!(Portable:
    |a, b| zip(a, b, |a, b| a + b),
    |a, b| zip(a, b, |a, b| a - b),
    |a, b| zip(a, b, |a, b| a * b),
    |a, b| zip(a, b, |a, b| a / b)
);

/// Rounds without a call to the C library: floats from 2^23 on have no fraction.
#[inline(always)]
fn rounded(x: f32) -> f32 {
    const WHOLE: f32 = (1 << 23) as f32;
    if x.abs() < WHOLE { (x.abs() + WHOLE - WHOLE).copysign(x) } else { x }
}

/// Out of line, as it is rare and would be copied into every tile.
#[inline(never)]
unsafe fn copy_lanes(from: *const f32, to: *mut f32, count: usize) {
    // SAFETY: the caller vouches for both addresses.
    unsafe { to.copy_from_nonoverlapping(from, count) }
}

impl Vector for Portable {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;
    type Mask = usize;

    enter_with!();

    intrinsics! {
        fn splat(value: f32) -> Self { Self([value; 4]) }
        fn mask(count: usize) -> usize { count }
        unsafe fn load(from: *const f32) -> Self { Self(from.cast::<[f32; 4]>().read()) }
        unsafe fn load_masked(from: *const f32, count: usize) -> Self {
            if count == 4 {
                return Self::load(from);
            }
            let mut lanes = [0.0; 4];
            copy_lanes(from, lanes.as_mut_ptr(), count);
            Self(lanes)
        }
        unsafe fn load_i8(from: *const i8) -> Self { Self(from.cast::<[i8; 4]>().read().map(f32::from)) }
        unsafe fn load_u8(from: *const u8) -> Self { Self(from.cast::<[u8; 4]>().read().map(f32::from)) }
        unsafe fn store(self, to: *mut f32) { to.cast::<[f32; 4]>().write(self.0) }
        unsafe fn store_masked(self, to: *mut f32, count: usize) {
            if count == 4 { self.store(to) } else { copy_lanes({ self.0 }.as_ptr(), to, count) }
        }
        unsafe fn store_bytes(self, to: *mut u8) { to.cast::<[u8; 4]>().write(self.0.map(|x| rounded(x) as i32 as u8)) }
        unsafe fn store_i16(self, to: *mut i16) { to.cast::<[i16; 4]>().write(self.0.map(|x| rounded(x) as i16)) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
        fn at_least(self, bound: Self) -> Self { Self(zip(self.0, bound.0, |x, bound| if bound > x { bound } else { x })) }
        fn at_most(self, bound: Self) -> Self { Self(zip(self.0, bound.0, |x, bound| if bound < x { bound } else { x })) }
        fn greater(self, other: Self) -> Self { Self(zip(self.0, other.0, |a, b| if b > a || b.is_nan() { b } else { a })) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(from_fn(|lane| if self.0[lane] < other.0[lane] { then.0[lane] } else { otherwise.0[lane] }))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(from_fn(|lane| if self.0[lane] == other.0[lane] { then.0[lane] } else { otherwise.0[lane] }))
        }
        fn abs(self) -> Self { Self(self.0.map(f32::abs)) }
        fn sqrt(self) -> Self { Self(self.0.map(f32::sqrt)) }
        fn floor(self) -> Self { Self(self.0.map(f32::floor)) }
        fn round(self) -> Self { Self(self.0.map(rounded)) }
        fn power_of_two(self) -> Self { Self(self.0.map(|n| f32::from_bits(((n as i32 + 127) as u32) << 23))) }
        fn integers_to_floats(self) -> Self { Self(self.0.map(|x| x.to_bits() as i32 as f32)) }
    }
}

/// Pairs of 16-bit levels.
pub struct Pairs;

impl Multiplier for Pairs {
    type Sums = Portable;
    type Word = [i16; 2];
    type Weights = [[i8; 2]; 4];
    const WEIGHT_BYTES: usize = 2;

    enter_with!();

    intrinsics! {
        unsafe fn word(from: *const u8) -> Self::Word { from.cast::<Self::Word>().read_unaligned() }
        unsafe fn weights(from: *const u8) -> Self::Weights { from.cast::<Self::Weights>().read() }
        fn step(sums: Portable, word: Self::Word, weights: Self::Weights) -> Portable {
            let product = |lane: usize, half: usize| i32::from(word[half].wrapping_mul(weights[lane][half].into()));
            let sum = |lane: usize| sums.0[lane].to_bits().wrapping_add_signed(product(lane, 0) + product(lane, 1));
            Portable([sum(0), sum(1), sum(2), sum(3)].map(f32::from_bits))
        }
    }
}
