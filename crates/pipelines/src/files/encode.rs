//! Writing images.

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use libjpeg_turbo_rs::{PixelFormat, Subsampling};
use umiak_ir::{Result, error};

use crate::pixels::Image;

const JPEG_QUALITY: u8 = 90;

impl Image {
    /// The contents of a PNG file.
    pub fn to_png(&self) -> Result<Vec<u8>> {
        let (rgb, mut file) = (self.clone().with_channels_reversed(), Vec::new());
        PngEncoder::new(&mut file)
            .write_image(rgb.pixels(), self.width() as u32, self.height() as u32, ExtendedColorType::Rgb8)
            .map_err(|cause| error!(Input, "the image cannot be a PNG ({cause})"))?;
        Ok(file)
    }

    /// The contents of a JPEG file.
    pub fn to_jpeg(&self) -> Result<Vec<u8>> {
        let [width, height] = self.size();
        libjpeg_turbo_rs::compress(
            self.pixels(),
            width,
            height,
            PixelFormat::Bgr,
            JPEG_QUALITY,
            Subsampling::S420,
        )
        .map_err(|cause| error!(Input, "the image cannot be a JPEG ({cause})"))
    }
}
