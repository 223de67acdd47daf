//! Three-channel images, and the operations that only move their pixels.

use std::fmt;

use umiak_ir::{Result, ensure};

/// Width and height.
pub(crate) type Size = [usize; 2];

/// An image of at least one pixel: rows from the top, each pixel blue, green and red, as in OpenCV.
#[derive(Clone, PartialEq)]
pub struct Image<T = u8> {
    width: usize,
    height: usize,
    pixels: Vec<T>,
}

impl Image {
    /// Takes three bytes for each pixel: blue, green and red.
    pub fn from_bgr(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        ensure!(width > 0 && height > 0, Input, "the image is empty: {width} x {height} pixels");
        ensure!(
            width.checked_mul(height).and_then(|count| count.checked_mul(3)) == Some(pixels.len()),
            Input,
            "{} bytes are not {width} x {height} pixels of three bytes each",
            pixels.len()
        );
        Ok(Self { width, height, pixels })
    }

    /// Takes three bytes for each pixel: red, green and blue.
    pub fn from_rgb(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        Ok(Self::from_bgr(width, height, pixels)?.with_channels_reversed())
    }
}

impl<T> Image<T> {
    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// Three values for each pixel, row after row.
    pub fn pixels(&self) -> &[T] {
        &self.pixels
    }

    /// As [`Self::pixels`], without a copy.
    pub fn into_pixels(self) -> Vec<T> {
        self.pixels
    }

    pub(crate) fn new([width, height]: Size, pixels: Vec<T>) -> Self {
        assert!(width > 0 && height > 0 && pixels.len() == width * height * 3);
        Self { width, height, pixels }
    }

    pub(crate) fn size(&self) -> Size {
        [self.width, self.height]
    }

    pub(crate) fn row(&self, y: usize) -> &[T] {
        &self.pixels[y * self.width * 3..][..self.width * 3]
    }

    pub(crate) fn row_mut(&mut self, y: usize) -> &mut [T] {
        &mut self.pixels[y * self.width * 3..][..self.width * 3]
    }

    pub(crate) fn colours(&self) -> &[[T; 3]] {
        self.pixels.as_chunks().0
    }

    pub(crate) fn with_channels_reversed(mut self) -> Self {
        self.pixels.as_chunks_mut::<3>().0.iter_mut().for_each(|pixel| pixel.swap(0, 2));
        self
    }
}

impl<T: Copy + Default> Image<T> {
    pub(crate) fn filled(size: Size, value: T) -> Self {
        Self::new(size, vec![value; size[0] * size[1] * 3])
    }

    pub(crate) fn from_fn(size: Size, mut pixel: impl FnMut(usize, usize) -> [T; 3]) -> Self {
        let mut image = Self::filled(size, T::default());
        for y in 0..size[1] {
            for (x, target) in image.row_mut(y).as_chunks_mut().0.iter_mut().enumerate() {
                *target = pixel(x, y);
            }
        }
        image
    }

    pub(crate) fn at(&self, x: usize, y: usize) -> [T; 3] {
        self.colours()[y * self.width + x]
    }

    pub(crate) fn map<U>(&self, change: impl Fn([T; 3]) -> [U; 3]) -> Image<U> {
        let colours: Vec<_> = self.colours().iter().map(|&colour| change(colour)).collect();
        Image::new(self.size(), colours.into_flattened())
    }

    pub(crate) fn cropped(&self, [left, top]: [usize; 2], size: Size) -> Self {
        let rows: Vec<_> = (top..top + size[1]).map(|y| &self.row(y)[left * 3..][..size[0] * 3]).collect();
        Self::new(size, rows.concat())
    }

    /// The image on a larger canvas of one grey level.
    pub(crate) fn placed(&self, [left, top]: [usize; 2], canvas: Size, level: T) -> Self {
        let mut result = Self::filled(canvas, level);
        for y in 0..self.height {
            result.row_mut(top + y)[left * 3..][..self.width * 3].copy_from_slice(self.row(y));
        }
        result
    }

    /// The upright image, given the orientation that EXIF or TIFF records for this one.
    pub(crate) fn upright(self, orientation: u8) -> Self {
        let (right, bottom) = (self.width - 1, self.height - 1);
        let turned = [self.height, self.width];
        match orientation {
            2 => Self::from_fn(self.size(), |x, y| self.at(right - x, y)),
            3 => Self::from_fn(self.size(), |x, y| self.at(right - x, bottom - y)),
            4 => Self::from_fn(self.size(), |x, y| self.at(x, bottom - y)),
            5 => Self::from_fn(turned, |x, y| self.at(y, x)),
            6 => Self::from_fn(turned, |x, y| self.at(y, bottom - x)),
            7 => Self::from_fn(turned, |x, y| self.at(right - y, bottom - x)),
            8 => self.turned_anticlockwise(),
            _ => self,
        }
    }

    pub(crate) fn turned_anticlockwise(&self) -> Self {
        Self::from_fn([self.height, self.width], |x, y| self.at(self.width - 1 - y, x))
    }

    /// Turns anticlockwise as PaddleX does: about a point half a pixel off the centre, which shifts the
    /// result by one pixel and leaves a black edge.
    pub(crate) fn turned_like_paddlex(&self, quarters: usize) -> Self {
        let (width, height) = (self.width, self.height);
        let at = |x, y| if x < width && y < height { self.at(x, y) } else { [T::default(); 3] };
        match quarters % 4 {
            1 => Self::from_fn([height, width], |x, y| at(width - y, x)),
            2 => Self::from_fn([width, height], |x, y| at(width - x, height - y)),
            3 => Self::from_fn([height, width], |x, y| at(y, height - x)),
            _ => self.clone(),
        }
    }
}

/// The grey level of red, green and blue, as Pillow rounds it.
pub(crate) fn luma([red, green, blue]: [u8; 3]) -> u8 {
    ((u32::from(red) * 19595 + u32::from(green) * 38470 + u32::from(blue) * 7471 + (1 << 15)) >> 16) as u8
}

impl<T> fmt::Debug for Image<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} x {})", self.width, self.height)
    }
}
