//! NEON, and its dot product.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Multiplier, Vector, enter_with, intrinsics};

#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

super::arithmetic!(Neon: vaddq_f32, vsubq_f32, vmulq_f32, vdivq_f32);

impl Vector for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    type Mask = usize;

    enter_with!("neon");

    intrinsics! {
        fn splat(value: f32) -> Self { Self(vdupq_n_f32(value)) }
        fn mask(count: usize) -> usize { count }
        unsafe fn load(from: *const f32) -> Self { Self(vld1q_f32(from)) }
        unsafe fn load_masked(from: *const f32, count: usize) -> Self {
            match count {
                4 => Self::load(from),
                3 => Self::load([*from, *from.add(1), *from.add(2), 0.0].as_ptr()),
                2 => Self::load([*from, *from.add(1), 0.0, 0.0].as_ptr()),
                _ => Self::load([*from, 0.0, 0.0, 0.0].as_ptr()),
            }
        }
        unsafe fn load_i8(from: *const i8) -> Self {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            Self(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        }
        unsafe fn load_u8(from: *const u8) -> Self {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            Self(vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))))
        }
        unsafe fn store(self, to: *mut f32) { vst1q_f32(to, self.0) }
        unsafe fn store_masked(self, to: *mut f32, count: usize) {
            if count == 4 {
                return self.store(to);
            }
            *to = vgetq_lane_f32::<0>(self.0);
            if count > 1 {
                *to.add(1) = vgetq_lane_f32::<1>(self.0);
            }
            if count > 2 {
                *to.add(2) = vgetq_lane_f32::<2>(self.0);
            }
        }
        unsafe fn store_bytes(self, to: *mut u8) {
            let halves = vmovn_s32(vcvtnq_s32_f32(self.0));
            let bytes = vreinterpret_u32_s8(vmovn_s16(vcombine_s16(halves, halves)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes))
        }
        unsafe fn store_i16(self, to: *mut i16) { vst1_s16(to, vmovn_s32(vcvtnq_s32_f32(self.0))) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn at_least(self, bound: Self) -> Self { Self(vmaxq_f32(self.0, bound.0)) }
        fn at_most(self, bound: Self) -> Self { Self(vminq_f32(self.0, bound.0)) }
        fn greater(self, other: Self) -> Self { Self(vmaxq_f32(self.0, other.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vceqq_f32(self.0, other.0), then.0, otherwise.0))
        }
        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f32(self.0)) }
        fn round(self) -> Self { Self(vrndnq_f32(self.0)) }
        fn power_of_two(self) -> Self {
            Self(vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(vcvtnq_s32_f32(self.0), vdupq_n_s32(127)))))
        }
        fn integers_to_floats(self) -> Self { Self(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0))) }
    }
}

/// Four signed levels, in 16-bit products.
pub struct Widening;

impl Multiplier for Widening {
    type Sums = Neon;
    type Word = int8x16_t;
    type Weights = int8x16_t;
    const WEIGHT_BYTES: usize = 4;

    enter_with!("neon");

    intrinsics! {
        unsafe fn word(from: *const u8) -> int8x16_t {
            vreinterpretq_s8_s32(vdupq_n_s32(from.cast::<i32>().read_unaligned()))
        }
        unsafe fn weights(from: *const u8) -> int8x16_t { vld1q_s8(from.cast()) }
        fn step(sums: Neon, word: int8x16_t, weights: int8x16_t) -> Neon {
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(word), vget_low_s8(weights)));
            let high = vpaddlq_s16(vmull_high_s8(word, weights));
            Neon(vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(sums.0), vpaddq_s32(low, high))))
        }
    }
}

/// Four signed levels, in one instruction.
pub struct Dot;

impl Multiplier for Dot {
    type Sums = Neon;
    type Word = int8x16_t;
    type Weights = int8x16_t;
    const WEIGHT_BYTES: usize = 4;

    enter_with!("neon,dotprod");

    intrinsics! {
        unsafe fn word(from: *const u8) -> int8x16_t { Widening::word(from) }
        unsafe fn weights(from: *const u8) -> int8x16_t { Widening::weights(from) }
        fn step(sums: Neon, word: int8x16_t, weights: int8x16_t) -> Neon { Neon(dot(sums.0, word, weights)) }
    }
}

/// Stable Rust has no intrinsic for this instruction.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn dot(mut sums: float32x4_t, a: int8x16_t, b: int8x16_t) -> float32x4_t {
    // SAFETY: the instruction touches only its registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}
