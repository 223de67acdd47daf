//! Each square block of an upsampled image's convolution reads one small window of the image itself. So one
//! convolution of that, with a set of filters for each place in a block (its phase), gives all results.

use umiak_ir::{Padding, Tensor, Window};

use crate::rewrites::weights::rounded_like;

/// Some of a weight's input channels, and what they become.
pub struct Channels {
    pub first: usize,
    pub count: usize,
    /// Otherwise each block of them is laid out as channels `(y, x, channel)`.
    pub are_upsampled: bool,
    /// How many channels they take in the small image. The surplus gets zeros.
    pub room: usize,
}

/// How the blocks of results lie along one axis.
pub struct Blocks {
    factor: usize,
    /// Where in its first block of inputs a block's first window starts.
    lead: usize,
    pub taps: usize,
    pub pads: (usize, usize),
    /// The results of the first and last blocks that lie outside the image.
    pub crops: (i64, i64),
}

impl Blocks {
    /// If they `may_start_early`, they do so where they then read fewer blocks of the input.
    pub fn new(window: &Window, axis: usize, factor: usize, may_start_early: bool) -> Option<Self> {
        let (kernel, (before, after)) = (window.kernel[axis], window.pads(axis, 0));
        let lead = |early: usize| (early + before).next_multiple_of(factor) - (early + before);
        let taps = |early: usize| (lead(early) + factor - 1 + kernel).div_ceil(factor);
        let early = (0..if may_start_early { factor } else { 1 }).min_by_key(|&early| taps(early))?;
        let growth = (before + after + 1 + early) as i64 - kernel as i64;
        let added_blocks = -(-growth).div_euclid(factor as i64);
        let first_pad = (early + before).div_ceil(factor);
        let last_pad = usize::try_from(added_blocks + taps(early) as i64 - 1 - first_pad as i64).ok()?;
        let crops = (early as i64, added_blocks * factor as i64 - growth);
        Some(Self { factor, lead: lead(early), taps: taps(early), pads: (first_pad, last_pad), crops })
    }

    /// The block that a tap of this phase reads, and the place in it.
    fn place(&self, phase: usize, tap: usize) -> (usize, usize) {
        ((self.lead + phase + tap) / self.factor, (self.lead + phase + tap) % self.factor)
    }
}

/// The window over the small image.
pub fn small_window([rows, columns]: &[Blocks; 2]) -> Window {
    Window {
        padding: Padding::Explicit(vec![rows.pads, columns.pads]),
        ..Window::plain(&[rows.taps, columns.taps])
    }
}

/// `[(phase y, phase x, filter), channel, tap y, tap x]`, unless a sum of taps is out of range.
pub fn filters_by_phase(
    weight: &Tensor,
    parts: &[Channels],
    [rows, columns]: &[Blocks; 2],
) -> Option<Tensor> {
    let (&[filters, _, height, width], factor) = (weight.shape(), rows.factor) else { return None };
    let (given, taps) = (weight.to_f32s(), rows.taps * columns.taps);
    let mut sums = Vec::new();
    for phase in 0..factor * factor {
        let place =
            |tap| (rows.place(phase / factor, tap / width), columns.place(phase % factor, tap % width));
        let places = Vec::from_iter((0..height * width).map(place));
        for filter in given.chunks(given.len() / filters) {
            for part in parts {
                let start = sums.len();
                sums.resize(start + part.room * taps, 0.0);
                for (channel, own) in
                    filter.chunks(places.len()).skip(part.first).take(part.count).enumerate()
                {
                    for (weight, &((y, in_y), (x, in_x))) in own.iter().zip(&places) {
                        let in_block = if part.are_upsampled { 0 } else { in_y * factor + in_x };
                        sums[start + (in_block * part.count + channel) * taps + y * columns.taps + x] +=
                            weight;
                    }
                }
            }
        }
    }
    let shape =
        [factor * factor * filters, parts.iter().map(|part| part.room).sum(), rows.taps, columns.taps];
    rounded_like(&Tensor::new(&shape, sums), weight)
}
