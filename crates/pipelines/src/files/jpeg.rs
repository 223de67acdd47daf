//! JPEG files.

use libjpeg_turbo_rs::{ColorSpace, DecodeLimits, Decoder, JpegError, PixelFormat};
use umiak_ir::{Error, Result, error};

use crate::pixels::{Image, Size};

/// Real progressive files have about ten scans, and each one costs a pass over the image.
const MAX_SCANS: usize = 256;

fn damaged(cause: JpegError) -> Error {
    error!(Input, "the JPEG is damaged, cut short or of a rare kind ({cause})")
}

fn limits() -> DecodeLimits {
    DecodeLimits { max_scans: MAX_SCANS, max_pixels: u64::MAX, ..DecodeLimits::default() }
}

pub(super) fn size(bytes: &[u8]) -> Result<Size> {
    let decoder = Decoder::new_header_only(bytes, limits()).map_err(damaged)?;
    let (width, height) = (decoder.header().width.into(), decoder.header().height.into());
    Ok(if matches!(decoder.exif_orientation(), Some(5..=8)) { [height, width] } else { [width, height] })
}

pub(super) fn decode(bytes: &[u8]) -> Result<Image> {
    let mut decoder = Decoder::new_with_limits(bytes, limits()).map_err(damaged)?;
    let has_inks = matches!(decoder.jpeg_color_space(), ColorSpace::Cmyk | ColorSpace::Ycck);
    decoder.set_output_format(if has_inks { PixelFormat::Cmyk } else { PixelFormat::Bgr });
    let decoded = decoder.decode_image().map_err(damaged)?;
    let pixels = if has_inks { from_inks(&decoded.data) } else { decoded.data };
    let image = Image::from_bgr(decoded.width, decoded.height, pixels)?;
    Ok(image.upright(decoder.exif_orientation().unwrap_or(1)))
}

/// A JPEG's inks are stored inverted, so 255 is none.
fn from_inks(inks: &[u8]) -> Vec<u8> {
    let colour = |&[cyan, magenta, yellow, black]: &[u8; 4]| {
        [yellow, magenta, cyan].map(|ink| black - ((u32::from(255 - ink) * u32::from(black)) >> 8) as u8)
    };
    inks.as_chunks().0.iter().flat_map(colour).collect()
}
