//! OpenCV's default resize of 8-bit images: bilinear, in fixed point, with no antialiasing.

use umiak_ir::threads::for_each_chunk;

use super::image::{Image, Size};
use super::resample::steps_between;

/// A weight of one.
const UNIT: f32 = 2048.0;
/// The rows that one thread makes at a time.
const BAND: usize = 64;

/// Two neighbours on one axis, and their weights.
#[derive(Clone, Copy)]
struct Tap {
    first: usize,
    second: usize,
    weights: [i16; 2],
}

pub(crate) fn resize_bilinear(image: &Image, size: Size) -> Image {
    resize_bilinear_with(image, size, steps_between(image.size(), size))
}

/// `steps` are the distances, in source pixels, between the result's columns and between its rows.
pub(crate) fn resize_bilinear_with(image: &Image, size: Size, steps: [f64; 2]) -> Image {
    if size == image.size() {
        return image.clone();
    }
    let mut columns = taps(image.width(), size[0], steps[0]);
    // Past the left and right edges OpenCV takes one pixel whole. Past the top and bottom it does not.
    for tap in columns.iter_mut().filter(|tap| tap.first == tap.second) {
        tap.weights = [UNIT as i16, 0];
    }
    let rows = taps(image.height(), size[1], steps[1]);
    let mut pixels = vec![0; size[0] * size[1] * 3];
    for_each_chunk(&mut pixels, BAND * size[0] * 3, |band, target| {
        resize_band(image, &columns, &rows[band * BAND..], target);
    });
    Image::new(size, pixels)
}

fn taps(source: usize, target: usize, step: f64) -> Vec<Tap> {
    let tap = |index: usize| {
        let place = ((index as f64 + 0.5) * step - 0.5) as f32;
        let whole = place as isize - isize::from(place < 0.0);
        let fraction = place - whole as f32;
        let inside = |at: isize| at.clamp(0, source as isize - 1) as usize;
        let weights = [1.0 - fraction, fraction].map(|weight| (weight * UNIT).round_ties_even() as i16);
        Tap { first: inside(whole), second: inside(whole + 1), weights }
    };
    (0..target).map(tap).collect()
}

fn resize_band(image: &Image, columns: &[Tap], rows: &[Tap], target: &mut [u8]) {
    let length = columns.len() * 3;
    // Source rows that are already resized sideways, each with a spare value for the vector stores.
    let [mut upper, mut lower] = [(); 2].map(|()| (usize::MAX, vec![0i16; length + 1]));
    for (tap, target) in rows.iter().zip(target.chunks_exact_mut(length)) {
        if lower.0 == tap.first {
            std::mem::swap(&mut upper, &mut lower);
        }
        for (held, wanted) in [(&mut upper, tap.first), (&mut lower, tap.second)] {
            if held.0 != wanted {
                held.0 = wanted;
                resize_row(image.row(wanted), columns, &mut held.1);
            }
        }
        blend_rows([&upper.1, &lower.1], tap.weights, target);
    }
}

fn resize_row(row: &[u8], columns: &[Tap], target: &mut [i16]) {
    let done = 0;
    #[cfg(target_arch = "x86_64")]
    let done = if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        unsafe { avx2::resize_row(row, columns, target) }
    } else {
        done
    };
    for (tap, target) in columns.iter().zip(target.as_chunks_mut::<3>().0).skip(done) {
        for (channel, target) in target.iter_mut().enumerate() {
            let term = |x: usize, weight: i16| i32::from(row[x * 3 + channel]) * i32::from(weight);
            *target = ((term(tap.first, tap.weights[0]) + term(tap.second, tap.weights[1])) >> 4) as i16;
        }
    }
}

fn blend_rows(rows: [&[i16]; 2], weights: [i16; 2], target: &mut [u8]) {
    let done = 0;
    #[cfg(target_arch = "x86_64")]
    let done = if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        unsafe { avx2::blend_rows(rows, weights, target) }
    } else {
        done
    };
    for (at, target) in target.iter_mut().enumerate().skip(done) {
        let term = |row: usize| (i32::from(rows[row][at]) * i32::from(weights[row])) >> 16;
        *target = ((term(0) + term(1) + 2) >> 2) as u8;
    }
}

/// Each function does the start of its row, and says how much that was.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::Tap;

    /// It stops where a column's two pixels cannot be read as eight bytes.
    #[target_feature(enable = "avx2")]
    pub fn resize_row(row: &[u8], columns: &[Tap], target: &mut [i16]) -> usize {
        // Each channel of the two pixels side by side, as 16-bit values.
        let pairs = _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
        for (index, tap) in columns.iter().enumerate() {
            let Some(bytes) = row.get(tap.first * 3..).and_then(<[u8]>::first_chunk) else { return index };
            let values = _mm_shuffle_epi8(_mm_cvtsi64_si128(i64::from_le_bytes(*bytes)), pairs);
            let sums =
                _mm_srai_epi32::<4>(_mm_madd_epi16(values, _mm_set1_epi32(bytemuck::cast(tap.weights))));
            let packed: [i16; 4] = bytemuck::cast(_mm_cvtsi128_si64(_mm_packs_epi32(sums, sums)));
            target[index * 3..index * 3 + 4].copy_from_slice(&packed);
        }
        columns.len()
    }

    #[target_feature(enable = "avx2")]
    pub fn blend_rows([upper, lower]: [&[i16]; 2], weights: [i16; 2], target: &mut [u8]) -> usize {
        let (upper_weight, lower_weight) = (_mm256_set1_epi16(weights[0]), _mm256_set1_epi16(weights[1]));
        let (targets, sources) =
            (target.as_chunks_mut::<16>().0, upper.as_chunks::<16>().0.iter().zip(lower.as_chunks::<16>().0));
        for (target, (&above, &below)) in targets.iter_mut().zip(sources) {
            let above = _mm256_mulhi_epi16(bytemuck::cast(above), upper_weight);
            let below = _mm256_mulhi_epi16(bytemuck::cast(below), lower_weight);
            let sums = _mm256_srai_epi16::<2>(_mm256_add_epi16(
                _mm256_add_epi16(above, below),
                _mm256_set1_epi16(2),
            ));
            *target = bytemuck::cast(_mm_packus_epi16(
                _mm256_castsi256_si128(sums),
                _mm256_extracti128_si256::<1>(sums),
            ));
        }
        targets.len() * 16
    }
}
