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
        let weighted = |value: i16, weight: i16| ((i32::from(value) * i32::from(weight)) >> 16) as i16;
        for ((target, &above), &below) in target.iter_mut().zip(&upper.1).zip(&lower.1) {
            *target = ((weighted(above, tap.weights[0]) + weighted(below, tap.weights[1]) + 2) >> 2) as u8;
        }
    }
}

fn resize_row(row: &[u8], columns: &[Tap], target: &mut [i16]) {
    // SAFETY: every x86-64 processor has SSE2.
    #[cfg(target_arch = "x86_64")]
    let done = unsafe { resize_row_start(row, columns, target) };
    #[cfg(not(target_arch = "x86_64"))]
    let done = 0;
    for (tap, target) in columns.iter().zip(target.as_chunks_mut::<3>().0).skip(done) {
        for (channel, target) in target.iter_mut().enumerate() {
            let term = |x: usize, weight: i16| i32::from(row[x * 3 + channel]) * i32::from(weight);
            *target = ((term(tap.first, tap.weights[0]) + term(tap.second, tap.weights[1])) >> 4) as i16;
        }
    }
}

/// Does the columns whose two pixels can be read as eight bytes, and says how many those are.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse2")]
fn resize_row_start(row: &[u8], columns: &[Tap], target: &mut [i16]) -> usize {
    use std::arch::x86_64::*;

    for (index, tap) in columns.iter().enumerate() {
        let Some(bytes) = row.get(tap.first * 3..).and_then(<[u8]>::first_chunk) else { return index };
        let values = _mm_unpacklo_epi8(_mm_cvtsi64_si128(i64::from_le_bytes(*bytes)), _mm_setzero_si128());
        let pairs = _mm_unpacklo_epi16(values, _mm_srli_si128::<6>(values));
        let sums = _mm_srai_epi32::<4>(_mm_madd_epi16(pairs, _mm_set1_epi32(bytemuck::cast(tap.weights))));
        let packed: [i16; 4] = bytemuck::cast(_mm_cvtsi128_si64(_mm_packs_epi32(sums, sums)));
        target[index * 3..index * 3 + 4].copy_from_slice(&packed);
    }
    columns.len()
}
