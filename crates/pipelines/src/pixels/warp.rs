//! OpenCV's perspective warp of 8-bit images, with cubic sampling and replicated borders.

use std::sync::LazyLock;

use super::image::{Image, Size};
use super::resample::cubic_weights;

/// Corners as (x, y): top left, top right, bottom right, bottom left.
pub(crate) type Quad = [[f32; 2]; 4];

/// Positions are rounded to this many binary places.
const PLACES: u32 = 5;
const PHASES: usize = 1 << PLACES;
/// The binary places of a weight.
const PRECISION: u32 = 15;

/// The weights of 4 x 4 pixels, for each vertical and horizontal phase.
static WEIGHTS: LazyLock<Vec<[i16; 16]>> =
    LazyLock::new(|| (0..PHASES * PHASES).map(|phase| weights(phase % PHASES, phase / PHASES)).collect());

fn weights(x_phase: usize, y_phase: usize) -> [i16; 16] {
    let [across, down] = [x_phase, y_phase].map(|phase| cubic_weights(phase as f32 / PHASES as f32));
    let unit = (1 << PRECISION) as f32;
    let mut weights: [i16; 16] =
        std::array::from_fn(|tap| (down[tap / 4] * across[tap % 4] * unit).round_ties_even() as i16);
    // What rounding lost or gained is given to the largest or smallest weight of the lower right quarter.
    let excess = (weights.iter().map(|&weight| i32::from(weight)).sum::<i32>() - (1 << PRECISION)) as i16;
    let rank = |&tap: &usize| i32::from(weights[tap]) * i32::from(excess.signum());
    let chosen = [10, 11, 14, 15].into_iter().min_by_key(rank).unwrap_or(10);
    weights[chosen] -= excess;
    weights
}

/// The image inside `corners`, straightened to `size`. `None` if the corners enclose nothing.
pub(crate) fn warp_to_rectangle(image: &Image, corners: &Quad, size: Size) -> Option<Image> {
    let to_source = inverse(perspective(corners, size)?)?;
    let mut result = Image::filled(size, 0);
    let mut places = vec![[0; 2]; size[0]];
    for y in 0..size[1] {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            unsafe { warp_row_avx2(image, &to_source, y, &mut places, result.row_mut(y)) };
            continue;
        }
        locate_row(&to_source, y, &mut places);
        for (&place, target) in places.iter().zip(result.row_mut(y).as_chunks_mut().0) {
            *target = sample(image, place);
        }
    }
    Some(result)
}

type Matrix = [[f64; 3]; 3];

/// The transform that takes the corners to those of a rectangle at the origin.
fn perspective(corners: &Quad, size: Size) -> Option<Matrix> {
    let [width, height] = size.map(|extent| extent as f32);
    let targets = [[0.0, 0.0], [width, 0.0], [width, height], [0.0, height]];
    let mut system = [[0.0; 9]; 8];
    for (index, (&[x, y], [u, v])) in corners.iter().zip(targets).enumerate() {
        // OpenCV rounds these products to single precision.
        system[index] = [x, y, 1.0, 0.0, 0.0, 0.0, -x * u, -y * u, u].map(f64::from);
        system[index + 4] = [0.0, 0.0, 0.0, x, y, 1.0, -x * v, -y * v, v].map(f64::from);
    }
    for column in 0..8 {
        let best =
            (column..8).max_by(|&a, &b| system[a][column].abs().total_cmp(&system[b][column].abs()))?;
        system.swap(column, best);
        let pivot = system[column];
        if pivot[column].abs() < 1e-12 {
            return None;
        }
        for row in (0..8).filter(|&row| row != column) {
            let factor = system[row][column] / pivot[column];
            system[row].iter_mut().zip(pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
    }
    let unknown = |index: usize| system.get(index).map_or(1.0, |row| row[8] / row[index]);
    Some([0, 3, 6].map(|start| [start, start + 1, start + 2].map(unknown)))
}

fn inverse(m: Matrix) -> Option<Matrix> {
    let cofactor = |row: usize, column: usize| {
        let at = |down: usize, across: usize| m[(row + down) % 3][(column + across) % 3];
        at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)
    };
    let determinant: f64 = (0..3).map(|column| m[0][column] * cofactor(0, column)).sum();
    (determinant != 0.0)
        .then(|| [0, 1, 2].map(|row| [0, 1, 2].map(|column| cofactor(column, row) / determinant)))
}

/// Where each pixel of row `y` comes from, in fixed point.
#[inline(always)]
fn locate_row(m: &Matrix, y: usize, places: &mut [[i32; 2]]) {
    // Adding this leaves the nearest integer in the low bits, which vectorises where a cast does not.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let start = m.map(|row| row[1] * y as f64 + row[2]);
    for (x, place) in places.iter_mut().enumerate() {
        let x = f64::from(x as i32);
        let scale = PHASES as f64 / (start[2] + m[2][0] * x);
        let along = |axis: usize| ((start[axis] + m[axis][0] * x) * scale + ROUNDER).to_bits() as i32;
        *place = [along(0), along(1)];
    }
}

fn phase([x, y]: [i32; 2]) -> usize {
    (y as usize % PHASES) * PHASES + x as usize % PHASES
}

fn sample(image: &Image, place: [i32; 2]) -> [u8; 3] {
    let inside = |axis: usize, tap: usize| {
        ((place[axis] >> PLACES) as isize + tap as isize - 1).clamp(0, image.size()[axis] as isize - 1)
            as usize
    };
    let mut sums = [1 << (PRECISION - 1); 3];
    for (tap, &weight) in WEIGHTS[phase(place)].iter().enumerate() {
        let pixel = image.at(inside(0, tap % 4), inside(1, tap / 4));
        sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += i32::from(value) * i32::from(weight));
    }
    sums.map(|sum| (sum >> PRECISION).clamp(0, 255) as u8)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn warp_row_avx2(image: &Image, to_source: &Matrix, y: usize, places: &mut [[i32; 2]], row: &mut [u8]) {
    use std::arch::x86_64::*;

    // Each channel of a row's first two pixels side by side as 16-bit values, and then those of its last two.
    #[rustfmt::skip]
    let pairs = _mm256_setr_epi8(
        0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1,
        6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1,
    );
    locate_row(to_source, y, places);
    let (table, pixels, stride) = (&WEIGHTS[..PHASES * PHASES], image.pixels(), image.width() * 3);
    // A row of the window is read as 16 bytes, which reaches into a sixth pixel.
    let (lefts, tops) = (image.width().saturating_sub(5), image.height().saturating_sub(3));
    for (&place, target) in places.iter().zip(row.as_chunks_mut::<3>().0) {
        let (left, top) = (((place[0] >> PLACES) - 1) as usize, ((place[1] >> PLACES) - 1) as usize);
        if left >= lefts || top >= tops {
            *target = sample(image, place);
            continue;
        }
        let weights: __m256i = bytemuck::cast(table[phase(place)]);
        let mut sums = _mm256_setzero_si256();
        for line in 0..4 {
            // SAFETY: the test above keeps these 16 bytes inside one row of the image.
            let bytes =
                unsafe { _mm_loadu_si128(pixels.as_ptr().add((top + line) * stride + left * 3).cast()) };
            let values = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), pairs);
            let (first, last) = (_mm_set1_epi32(2 * line as i32), _mm_set1_epi32(2 * line as i32 + 1));
            let factors = _mm256_permutevar8x32_epi32(weights, _mm256_setr_m128i(first, last));
            sums = _mm256_add_epi32(sums, _mm256_madd_epi16(values, factors));
        }
        let sums = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
        let whole = _mm_add_epi32(sums, _mm_set1_epi32(1 << (PRECISION - 1)));
        let whole = _mm_srai_epi32::<{ PRECISION as i32 }>(whole);
        let narrow = _mm_packs_epi32(whole, whole);
        let [blue, green, red, _] = _mm_cvtsi128_si32(_mm_packus_epi16(narrow, narrow)).to_le_bytes();
        *target = [blue, green, red];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vector_code_equals_the_plain_code_inside_and_across_the_edges() {
        let mut rng = fastrand::Rng::with_seed(1);
        let image = Image::from_fn([37, 23], |_, _| [(); 3].map(|()| rng.u8(..)));
        let corners = [[-3.2, 1.5], [38.0, -2.5], [40.5, 21.0], [-1.0, 25.25]];
        let warped = warp_to_rectangle(&image, &corners, [41, 24]).unwrap();
        let to_source = inverse(perspective(&corners, [41, 24]).unwrap()).unwrap();
        let mut places = [[0; 2]; 41];
        for y in 0..24 {
            locate_row(&to_source, y, &mut places);
            assert_eq!(places.map(|place| sample(&image, place)).as_flattened(), warped.row(y));
        }
    }

    #[test]
    fn corners_on_one_line_give_no_image() {
        let corners = [[0.0, 0.0], [5.0, 5.0], [9.0, 9.0], [2.0, 2.0]];
        assert_eq!(warp_to_rectangle(&Image::filled([10, 10], 0), &corners, [4, 4]), None);
    }
}
