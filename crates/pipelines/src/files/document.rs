//! A file's pages: counted and measured from its headers, and decoded one at a time.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use bytes::Bytes;
use image::ImageFormat;
use umiak_ir::{Result, bail, ensure, error};

use super::pdf::Pdf;
use super::{jpeg, still, tiff};
use crate::pixels::{Image, Size};

/// How large a file may be. It is refused before any page is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most pixels in one page: 100 million by default.
    pub pixels: usize,
    /// The most pages in one file: 10,000 by default.
    pub pages: usize,
    /// The most bytes in one file: 2 GiB by default.
    pub bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { pixels: 100_000_000, pages: 10_000, bytes: 2 << 30 }
    }
}

/// A JPEG, PNG, WebP, BMP, TIFF or PDF file. Its kind is told from its contents.
pub struct Document {
    format: Format,
    pages: Vec<Size>,
}

enum Format {
    Jpeg(Bytes),
    Still(Bytes, ImageFormat),
    Tiff(Bytes),
    Pdf(Box<Pdf>),
}

impl Document {
    /// Reads the file, and checks its headers.
    pub fn open(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        check_length(length, limits)?;
        let mut bytes = Vec::with_capacity(length as usize + 1);
        file.take(limits.bytes.saturating_add(1)).read_to_end(&mut bytes)?;
        Self::from_bytes(bytes, limits)
    }

    /// Takes the contents of a file, and checks its headers.
    pub fn from_bytes(bytes: impl Into<Bytes>, limits: &Limits) -> Result<Self> {
        let bytes: Bytes = bytes.into();
        check_length(bytes.len() as u64, limits)?;
        let document = contained(|| Self::from_headers(bytes, limits.pages))?;
        let (count, most) = (document.pages.len(), limits.pages);
        ensure!(count > 0, Input, "it has no pages");
        ensure!(count <= most, Input, "it has more pages than the limit of {most}");
        for (index, &[width, height]) in document.pages.iter().enumerate() {
            let page = if count > 1 { format!("page {}", index + 1) } else { "it".into() };
            ensure!(width > 0 && height > 0, Input, "{page} has no pixels");
            ensure!(
                width.saturating_mul(height) <= limits.pixels,
                Input,
                "{page} has {width} x {height} pixels, and the limit is {}",
                limits.pixels
            );
        }
        Ok(document)
    }

    fn from_headers(bytes: Bytes, most_pages: usize) -> Result<Self> {
        ensure!(!bytes.is_empty(), Input, "it is empty");
        // Readers accept other bytes before a PDF's header.
        let is_pdf = || bytes.windows(5).take(1024).any(|text| text == b"%PDF-");
        let (pages, format) = match image::guess_format(&bytes) {
            Ok(ImageFormat::Jpeg) => (vec![jpeg::size(&bytes)?], Format::Jpeg(bytes)),
            Ok(format @ (ImageFormat::Png | ImageFormat::WebP | ImageFormat::Bmp)) => {
                (vec![still::size(&bytes, format)?], Format::Still(bytes, format))
            }
            _ if tiff::is_tiff(&bytes) => (tiff::sizes(&bytes, most_pages)?, Format::Tiff(bytes)),
            _ if is_pdf() => {
                let pdf = Pdf::new(bytes)?;
                (pdf.sizes()?, Format::Pdf(Box::new(pdf)))
            }
            _ => bail!(Input, "it is not a JPEG, PNG, WebP, BMP, TIFF or PDF file"),
        };
        Ok(Self { format, pages })
    }

    /// The number of pages, which is at least one.
    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    /// The width and height of a page, once it is upright. It panics if there is no such page.
    pub fn page_size(&self, page: usize) -> (usize, usize) {
        self.pages[page].into()
    }

    /// Whether it is a PDF or a TIFF, whose results have a page index.
    pub fn is_paged(&self) -> bool {
        matches!(self.format, Format::Tiff(_) | Format::Pdf(_))
    }

    /// Whether it is a PDF.
    pub fn is_pdf(&self) -> bool {
        matches!(self.format, Format::Pdf(_))
    }

    /// Decodes a page, counted from 0. It is turned upright, and what is transparent gets a background that
    /// contrasts with the rest. A PDF is rendered at 144 pixels to the inch.
    pub fn decode(&self, page: usize) -> Result<Image> {
        ensure!(page < self.pages.len(), Input, "it has no page with the index {page}");
        contained(|| match &self.format {
            Format::Jpeg(bytes) => jpeg::decode(bytes),
            Format::Still(bytes, format) => still::decode(bytes, *format),
            Format::Tiff(bytes) => tiff::decode(bytes, page),
            Format::Pdf(pdf) => pdf.render(page),
        })
    }
}

fn check_length(length: u64, limits: &Limits) -> Result<()> {
    ensure!(length <= limits.bytes, Input, "it is larger than the limit of {} bytes", limits.bytes);
    Ok(())
}

/// A decoder that panics on one damaged file must not end a job of thousands.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(error!(Input, "it is damaged: its decoder failed")))
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("pages", &self.pages.len()).finish()
    }
}
