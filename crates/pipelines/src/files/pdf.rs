//! PDF files, rendered to pixels.

use std::sync::Arc;

use bytes::Bytes;
use hayro::hayro_interpret::InterpreterSettings;
use hayro::hayro_syntax::{self, DecryptionError, LoadPdfError};
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};
use umiak_ir::{Result, ensure, error};

use crate::pixels::{Image, Size};

/// Pixels for each point, as in PaddleX.
const SCALE: f32 = 2.0;
/// The renderer counts pixels in 16 bits, and rounds them up to whole tiles.
const MAX_SIDE: usize = 65_000;

pub(super) struct Pdf(hayro_syntax::Pdf);

impl Pdf {
    pub fn new(bytes: Bytes) -> Result<Self> {
        hayro_syntax::Pdf::new(Arc::new(bytes)).map(Self).map_err(|cause| match cause {
            LoadPdfError::Decryption(DecryptionError::PasswordProtected) => {
                error!(Input, "the PDF needs a password; save a copy without one")
            }
            _ => error!(Input, "the PDF is damaged or cut short ({cause})"),
        })
    }

    pub fn sizes(&self) -> Result<Vec<Size>> {
        let sizes: Vec<_> = self.0.pages().iter().map(|page| pixels(page.render_dimensions())).collect();
        let fits = sizes.as_flattened().iter().all(|&side| side <= MAX_SIDE);
        ensure!(fits, Input, "a page of the PDF is over {MAX_SIDE} pixels long");
        Ok(sizes)
    }

    pub fn render(&self, page: usize) -> Result<Image> {
        let page = &self.0.pages()[page];
        let points = page.render_dimensions();
        let [width, height] = pixels(points);
        // The renderer truncates the scaled size, so the scale aims a little past the last pixel.
        let scale = |pixels: usize, points: f32| (pixels as f32 + 0.02) / points;
        let target = PixmapSettings {
            x_scale: scale(width, points.0),
            y_scale: scale(height, points.1),
            bg_color: WHITE,
        };
        let (cache, settings) = (RenderCache::new(), RenderSettings::default());
        let pixmap = hayro::render(page, &cache, &InterpreterSettings::default(), &settings, &target);
        let colours = pixmap.data().iter().flat_map(|pixel| [pixel.b, pixel.g, pixel.r]).collect();
        Image::from_bgr(pixmap.width().into(), pixmap.height().into(), colours)
    }
}

fn pixels((width, height): (f32, f32)) -> Size {
    [width, height].map(|points| (points * SCALE).ceil() as usize)
}
