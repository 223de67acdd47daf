//! From grey or RGB samples, with or without alpha, to an opaque image.

use umiak_ir::Result;

use crate::pixels::{Image, Size, luma};

/// Takes one to four samples for each pixel: grey, grey and alpha, RGB or RGBA.
pub(super) fn to_image([width, height]: Size, samples: Vec<u8>) -> Result<Image> {
    let pixels = match samples.len() / (width * height).max(1) {
        1 => samples.iter().flat_map(|&grey| [grey; 3]).collect(),
        2 => {
            let expand = |&[grey, alpha]: &[u8; 2]| [grey, grey, grey, alpha];
            flatten(&samples.as_chunks().0.iter().map(expand).collect::<Vec<_>>())
        }
        4 => flatten(samples.as_chunks().0),
        _ => samples,
    };
    Image::from_rgb(width, height, pixels)
}

fn flatten(pixels: &[[u8; 4]]) -> Vec<u8> {
    let background = u32::from(background(pixels));
    let blend = |&[red, green, blue, alpha]: &[u8; 4]| {
        let alpha = u32::from(alpha);
        [red, green, blue]
            .map(|value| ((u32::from(value) * alpha + background * (255 - alpha) + 127) / 255) as u8)
    };
    pixels.iter().flat_map(blend).collect()
}

/// The grey level that shows what borders on transparency: white for dark ink, black for light ink, and
/// mid-grey if there is much of both.
fn background(pixels: &[[u8; 4]]) -> u8 {
    const LIGHT: u8 = 160;
    let (mut dark, mut light) = (0u64, 0u64);
    for (&a, &b) in pixels.iter().zip(&pixels[1..]).filter(|(a, b)| a[3] != b[3]) {
        let [red, green, blue, _] = if a[3] > b[3] { a } else { b };
        let tally = if luma([red, green, blue]) >= LIGHT { &mut light } else { &mut dark };
        *tally += u64::from(a[3].abs_diff(b[3]));
    }
    if light * 10 <= dark {
        255
    } else if dark * 10 <= light {
        0
    } else {
        128
    }
}
