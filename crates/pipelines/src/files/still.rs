//! PNG, WebP and BMP files. An animation gives its first frame.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{ImageDecoder, ImageError, ImageFormat, ImageReader};
use umiak_ir::{Error, Result, error};

use super::alpha;
use crate::pixels::{Image, Size};

fn damaged(cause: ImageError) -> Error {
    error!(Input, "the image is damaged or cut short ({})", cause.to_string().trim())
}

/// The decoder, and the orientation that the file records.
fn open(bytes: &[u8], format: ImageFormat) -> Result<(impl ImageDecoder, u8)> {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(damaged)?;
    let orientation = decoder.orientation().map_or(1, Orientation::to_exif);
    Ok((decoder, orientation))
}

pub(super) fn size(bytes: &[u8], format: ImageFormat) -> Result<Size> {
    let (decoder, orientation) = open(bytes, format)?;
    let (width, height) = decoder.dimensions();
    Ok(if orientation >= 5 { [height, width] } else { [width, height] }.map(|extent| extent as usize))
}

pub(super) fn decode(bytes: &[u8], format: ImageFormat) -> Result<Image> {
    let (decoder, orientation) = open(bytes, format)?;
    let ((width, height), colour) = (decoder.dimensions(), decoder.color_type());
    let mut samples = vec![0; decoder.total_bytes() as usize];
    decoder.read_image(&mut samples).map_err(damaged)?;
    if colour.bytes_per_pixel() > colour.channel_count() {
        samples = samples.as_chunks().0.iter().map(|&wide| (u16::from_ne_bytes(wide) >> 8) as u8).collect();
    }
    Ok(alpha::to_image([width as usize, height as usize], samples)?.upright(orientation))
}
