//! AVX2 with FMA, and AVX-VNNI.

use std::arch::x86_64::*;

use super::{Multiplier, Vector, enter_with, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

super::arithmetic!(Avx2: _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_div_ps);

static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];

impl Vector for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    type Mask = (__m256i, usize);

    enter_with!("avx2,fma");

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        fn mask(count: usize) -> Self::Mask { (_mm256_loadu_si256(MASKS.as_ptr().add(8 - count).cast()), count) }
        unsafe fn load(from: *const f32) -> Self { Self(_mm256_loadu_ps(from)) }
        unsafe fn load_masked(from: *const f32, mask: Self::Mask) -> Self { Self(_mm256_maskload_ps(from, mask.0)) }
        unsafe fn load_i8(from: *const i8) -> Self {
            Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))))
        }
        unsafe fn load_u8(from: *const u8) -> Self {
            Self(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))))
        }
        unsafe fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
        unsafe fn store_masked(self, to: *mut f32, mask: Self::Mask) {
            // The masked store is microcoded on AMD's processors, so this stores 4, 2 and 1 lanes instead.
            let (count, mut to, mut rest) = (mask.1, to, _mm256_castps256_ps128(self.0));
            if count == 8 {
                return self.store(to);
            }
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                _mm_storel_epi64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
        unsafe fn store_bytes(self, to: *mut u8) {
            let halves = _mm256_shuffle_epi8(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(0x0c08_0400));
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storel_epi64(to.cast(), bytes)
        }
        unsafe fn store_i16(self, to: *mut i16) {
            let halves = _mm256_shuffle_epi8(_mm256_cvtps_epi32(self.0), _mm256_set1_epi64x(0x0d0c_0908_0504_0100));
            _mm_storeu_si128(to.cast(), _mm256_castsi256_si128(_mm256_permute4x64_epi64::<0b1000>(halves)))
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn at_least(self, bound: Self) -> Self { Self(_mm256_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm256_min_ps(bound.0, self.0)) }
        fn greater(self, other: Self) -> Self {
            Self(_mm256_or_ps(_mm256_max_ps(other.0, self.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(other.0, other.0)))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)))
        }
        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn floor(self) -> Self { Self(_mm256_floor_ps(self.0)) }
        fn round(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
        fn power_of_two(self) -> Self {
            let exponents = _mm256_add_epi32(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(127));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(exponents)))
        }
        fn integers_to_floats(self) -> Self { Self(_mm256_cvtepi32_ps(_mm256_castps_si256(self.0))) }
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn prefetch_near(address: *const u8) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

/// Pairs of 16-bit levels. The instruction for bytes is no faster, and saturates.
pub struct Pairs;

impl Multiplier for Pairs {
    type Sums = Avx2;
    type Word = __m256i;
    type Weights = __m256i;
    const WEIGHT_BYTES: usize = 2;

    enter_with!("avx2,fma");

    intrinsics! {
        unsafe fn word(from: *const u8) -> __m256i { _mm256_set1_epi32(from.cast::<i32>().read_unaligned()) }
        unsafe fn weights(from: *const u8) -> __m256i { _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())) }
        fn step(sums: Avx2, word: __m256i, weights: __m256i) -> Avx2 {
            let products = _mm256_madd_epi16(word, weights);
            Avx2(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sums.0), products)))
        }
    }
}

/// Four unsigned levels.
pub struct Vnni;

impl Multiplier for Vnni {
    type Sums = Avx2;
    type Word = __m256i;
    type Weights = __m256i;
    const WEIGHT_BYTES: usize = 4;

    enter_with!("avx2,fma,avxvnni");

    intrinsics! {
        unsafe fn word(from: *const u8) -> __m256i { Pairs::word(from) }
        unsafe fn weights(from: *const u8) -> __m256i { _mm256_loadu_si256(from.cast()) }
        fn step(sums: Avx2, word: __m256i, weights: __m256i) -> Avx2 {
            Avx2(_mm256_castsi256_ps(_mm256_dpbusd_avx_epi32(_mm256_castps_si256(sums.0), word, weights)))
        }
    }
}
