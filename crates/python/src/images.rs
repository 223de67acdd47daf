//! Image files and arrays.

use std::borrow::Cow;
use std::path::PathBuf;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use umiak::{DType, Image, Limits};

use crate::arrays;
use crate::host::{bad_input, exception, work};

#[pyclass(frozen, module = "umiak._native")]
pub struct Document(umiak::Document);

fn limits(pixels: Option<usize>, pages: Option<usize>) -> Limits {
    let usual = Limits::default();
    Limits { pixels: pixels.unwrap_or(usual.pixels), pages: pages.unwrap_or(usual.pages), ..usual }
}

#[pymethods]
impl Document {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, pixels: Option<usize>, pages: Option<usize>) -> PyResult<Self> {
        let open = || umiak::Document::open(&path, &limits(pixels, pages));
        work(py, || open().map_err(|error| error.context(path.display()))).map(Self)
    }

    #[staticmethod]
    fn from_bytes(
        py: Python<'_>,
        bytes: &[u8],
        pixels: Option<usize>,
        pages: Option<usize>,
    ) -> PyResult<Self> {
        work(py, || umiak::Document::from_bytes(bytes.to_vec(), &limits(pixels, pages))).map(Self)
    }

    fn page_sizes(&self) -> Vec<(usize, usize)> {
        (0..self.0.page_count()).map(|page| self.0.page_size(page)).collect()
    }

    fn is_paged(&self) -> bool {
        self.0.is_paged()
    }

    fn decode<'py>(&self, py: Python<'py>, page: usize) -> PyResult<Bound<'py, PyAny>> {
        to_array(py, work(py, || self.0.decode(page))?)
    }
}

/// The images and PDFs below a folder.
#[pyfunction]
pub fn image_files(py: Python<'_>, folder: PathBuf) -> PyResult<Vec<PathBuf>> {
    work(py, || umiak::image_files(&folder).collect())
}

/// A page of a document, or an array of `[height, width, 3]` bytes.
pub enum Source {
    Page(Py<Document>, usize),
    Pixels(Image),
}

impl Source {
    pub fn of(given: &Bound<'_, PyAny>, page: usize) -> PyResult<Self> {
        if let Ok(document) = given.cast::<Document>() {
            return Ok(Self::Page(document.clone().unbind(), page));
        }
        let tensor = arrays::borrow("image", given)?;
        let (DType::U8, &[height, width, 3]) = (tensor.dtype(), tensor.shape()) else {
            let (dtype, shape) = (tensor.dtype(), tensor.shape());
            return Err(bad_input(format!("an image must be uint8[height, width, 3], not {dtype}{shape:?}")));
        };
        Image::from_bgr(width, height, tensor.bytes().to_vec()).map(Self::Pixels).map_err(exception)
    }

    pub fn image(&self) -> umiak::Result<Cow<'_, Image>> {
        match self {
            Self::Page(document, page) => document.get().0.decode(*page).map(Cow::Owned),
            Self::Pixels(image) => Ok(Cow::Borrowed(image)),
        }
    }
}

pub fn to_array(py: Python<'_>, image: Image) -> PyResult<Bound<'_, PyAny>> {
    let shape = [image.height(), image.width(), 3];
    Ok(PyArray1::from_vec(py, image.into_pixels()).reshape(shape)?.into_any())
}
