//! The OCR pipeline. Results cross as JSON, which every caller's language reads.

use std::ffi::c_char;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use umiak::{
    Backend, Document, Image, Limits, Ocr, OcrModels, OcrSettings, PipelineOptions, Precision, Result,
};
use umiak_ir::{ensure, error};

use crate::arrays::malloced;
use crate::boundary::{destroy, guarded, present};
use crate::text::{Text, c_string, list, path};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    characters: Option<PathBuf>,
    page_orientation: Option<PathBuf>,
    unwarping: Option<PathBuf>,
    line_orientation: Option<PathBuf>,
    backend: Option<String>,
    precision: Option<String>,
    devices: Vec<usize>,
    threads: Option<NonZeroUsize>,
}

/// Null or an empty string is the defaults.
fn parse<T: DeserializeOwned + Default>(json: &Text, what: &str) -> Result<T> {
    match json.get().to_bytes() {
        [] => Ok(T::default()),
        json => serde_json::from_slice(json).map_err(|cause| error!(Input, "the {what}: {cause}")),
    }
}

fn open(mut models: OcrModels, given: Options) -> Result<Ocr> {
    (models.characters, models.page_orientation) = (given.characters, given.page_orientation);
    (models.unwarping, models.line_orientation) = (given.unwarping, given.line_orientation);
    let backend = |name: String| {
        let known = Backend::ALL.iter().copied().find(|backend| backend.name() == name);
        known.ok_or_else(|| error!(Input, "there is no back end `{name}`"))
    };
    let precision = |name: String| match name.as_str() {
        "fp32" => Ok(Precision::Fp32),
        "fp16" => Ok(Precision::Fp16),
        "bf16" => Ok(Precision::Bf16),
        _ => Err(error!(Input, "the precision is fp32, fp16 or bf16, not `{name}`")),
    };
    let mut options = PipelineOptions::default();
    options.backend = given.backend.map(backend).transpose()?;
    options.precision = given.precision.map(precision).transpose()?;
    (options.devices, options.threads) = (given.devices, given.threads);
    Ocr::open(&models, &options)
}

#[unsafe(no_mangle)]
pub extern "C" fn UmiakOcrCreate(detector: Text, recognizer: Text, options: Text) -> Option<Box<Ocr>> {
    guarded("UmiakOcrCreate", || {
        let models = OcrModels::new(path(detector.get()), path(recognizer.get()));
        open(models, parse(&options, "options")?).map(Box::new)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn UmiakOcrDestroy(ocr: Option<Box<Ocr>>) {
    destroy("UmiakOcrDestroy", ocr);
}

fn read(
    ocr: Option<&Ocr>,
    settings: &Text,
    pages: impl Iterator<Item = Result<Image>>,
) -> Result<*mut c_char> {
    let (ocr, settings) = (present(ocr, "pipeline")?, parse::<OcrSettings>(settings, "settings")?);
    let read_page = |page: Result<Image>| {
        serde_json::to_string(&ocr.read(&page?, &settings)?).map_err(|cause| error!(Runtime, "{cause}"))
    };
    let results: Vec<_> = pages.map(read_page).collect::<Result<_>>()?;
    Ok(malloced(&c_string(format!("[{}]", results.join(",")))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn UmiakOcrReadFile(
    ocr: Option<&Ocr>,
    contents: *const u8,
    size: usize,
    settings: Text,
) -> *mut c_char {
    // SAFETY: the caller vouches for the size.
    let contents = unsafe { list(contents, size) };
    let json = guarded("UmiakOcrReadFile", || {
        let document = Document::from_bytes(umiak_ir::copy_bytes(contents)?, &Limits::default())?;
        read(ocr, &settings, (0..document.page_count()).map(|page| document.decode(page)))
    });
    json.unwrap_or_default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn UmiakOcrReadPixels(
    ocr: Option<&Ocr>,
    pixels: *const u8,
    width: usize,
    height: usize,
    stride: usize,
    settings: Text,
) -> *mut c_char {
    let json = guarded("UmiakOcrReadPixels", || {
        let row = width.saturating_mul(3);
        let fits = row > 0 && row <= stride && stride.checked_mul(height).is_some_and(|size| size > 0);
        ensure!(
            fits && !pixels.is_null(),
            Input,
            "no image is {width} by {height} with rows {stride} bytes apart"
        );
        umiak_ir::ensure_room(row * height)?;
        // SAFETY: the caller vouches for every row.
        let rows: Vec<_> =
            unsafe { list(pixels, stride * (height - 1) + row) }.chunks(stride).map(|x| &x[..row]).collect();
        read(ocr, &settings, [Image::from_bgr(width, height, rows.concat())].into_iter())
    });
    json.unwrap_or_default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn UmiakTextDestroy(text: *mut c_char) {
    // SAFETY: the caller hands back what this library gave it.
    unsafe { libc::free(text.cast()) }
}
