//! AVX-512, and its VNNI.

use std::arch::x86_64::*;

use super::{Multiplier, Vector, enter_with, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

super::arithmetic!(Avx512: _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_div_ps);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Mask = __mmask16;

    enter_with!("avx512f,avx512bw");

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn mask(count: usize) -> Self::Mask { ((1u32 << count) - 1) as u16 }
        unsafe fn load(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self { Self(_mm512_maskz_loadu_ps(mask, from)) }
        unsafe fn load_i8(from: *const i8) -> Self {
            Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))))
        }
        unsafe fn load_u8(from: *const u8) -> Self {
            Self(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))))
        }
        unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask) { _mm512_mask_storeu_ps(to, mask, self.0) }
        unsafe fn store_bytes(self, to: *mut u8) {
            _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(self.0)))
        }
        unsafe fn store_i16(self, to: *mut i16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(self.0)))
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_ps(bound.0, self.0)) }
        fn greater(self, other: Self) -> Self {
            Self(_mm512_mask_max_ps(other.0, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(other.0, other.0), other.0, self.0))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), otherwise.0, then.0))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0), otherwise.0, then.0))
        }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn floor(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn round(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn power_of_two(self) -> Self {
            let exponents = _mm512_add_epi32(_mm512_cvtps_epi32(self.0), _mm512_set1_epi32(127));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(exponents)))
        }
        fn integers_to_floats(self) -> Self { Self(_mm512_cvtepi32_ps(_mm512_castps_si512(self.0))) }
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn prefetch_near(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

/// Pairs of 16-bit levels.
pub struct Pairs;

impl Multiplier for Pairs {
    type Sums = Avx512;
    type Word = __m512i;
    type Weights = __m512i;
    const WEIGHT_BYTES: usize = 2;

    enter_with!("avx512f,avx512bw");

    intrinsics! {
        unsafe fn word(from: *const u8) -> __m512i { _mm512_set1_epi32(from.cast::<i32>().read_unaligned()) }
        unsafe fn weights(from: *const u8) -> __m512i { _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())) }
        fn step(sums: Avx512, word: __m512i, weights: __m512i) -> Avx512 {
            let products = _mm512_madd_epi16(word, weights);
            Avx512(_mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(sums.0), products)))
        }
    }
}

/// Four unsigned levels.
pub struct Vnni;

impl Multiplier for Vnni {
    type Sums = Avx512;
    type Word = __m512i;
    type Weights = __m512i;
    const WEIGHT_BYTES: usize = 4;

    enter_with!("avx512f,avx512bw,avx512vnni");

    intrinsics! {
        unsafe fn word(from: *const u8) -> __m512i { Pairs::word(from) }
        unsafe fn weights(from: *const u8) -> __m512i { _mm512_loadu_si512(from.cast()) }
        fn step(sums: Avx512, word: __m512i, weights: __m512i) -> Avx512 {
            Avx512(_mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(sums.0), word, weights)))
        }
    }
}
