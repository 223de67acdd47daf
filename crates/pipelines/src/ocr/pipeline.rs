//! The models of OCR, and the order in which a page passes them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use umiak_ir::threads::for_each_chunk;
use umiak_ir::{Context, Result, ensure, interrupt};

use super::boxes::sort_for_reading;
use super::characters::Reading;
use super::crop::crop_line;
use super::detector::Detector;
use super::page::{Line, OcrPage, Timings, Word};
use super::recognizer::Recognizer;
use super::settings::OcrSettings;
use super::straighten::{Orientation, Unwarper};
use super::words::{Turns, words};
use crate::geometry::Point;
use crate::models::{Config, ModelFiles};
use crate::network::{Compiler, Crew, Hardware};
use crate::pixels::Image;

/// The models that read text. Each is a path or a published model's name. The default is PP-OCRv5 mobile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OcrModels {
    /// Finds the lines.
    pub detector: PathBuf,
    /// Reads them.
    pub recognizer: PathBuf,
    /// A text file with one character on each line, for a recogniser that has no `inference.yml`.
    pub characters: Option<PathBuf>,
    /// Turns pages upright, such as `PP-LCNet_x1_0_doc_ori`.
    pub page_orientation: Option<PathBuf>,
    /// Flattens curved pages, such as `UVDoc`.
    pub unwarping: Option<PathBuf>,
    /// Turns lines that are upside down, such as `PP-LCNet_x1_0_textline_ori`.
    pub line_orientation: Option<PathBuf>,
}

impl OcrModels {
    /// These two, and none of the optional models.
    pub fn new(detector: impl Into<PathBuf>, recognizer: impl Into<PathBuf>) -> Self {
        let (detector, recognizer) = (detector.into(), recognizer.into());
        Self {
            detector,
            recognizer,
            characters: None,
            page_orientation: None,
            unwarping: None,
            line_orientation: None,
        }
    }
}

impl Default for OcrModels {
    fn default() -> Self {
        Self::new("PP-OCRv5_mobile_det", "PP-OCRv5_mobile_rec")
    }
}

/// Reads the text of pages, for any number of threads at once.
pub struct Ocr {
    detector: Detector,
    recognizer: Recognizer,
    page_orientation: Option<Orientation>,
    unwarper: Option<Unwarper>,
    line_orientation: Option<Orientation>,
    hardware: Hardware,
    crew: Crew,
}

/// A model's files under the name that the user gave.
struct Named<'a>(&'a Path, ModelFiles);

impl<'a> Named<'a> {
    fn find(compiler: &dyn Compiler, name: &'a Path) -> Result<Self> {
        Ok(Self(
            name,
            ModelFiles::find(name, &|download| compiler.report(download)).context(|| name.display())?,
        ))
    }

    fn open<T>(&self, open: impl FnOnce(&ModelFiles) -> Result<T>) -> Result<T> {
        open(&self.1).map_err(|error| self.1.blame(self.0, error))
    }
}

impl Ocr {
    /// Finds and compiles the models.
    pub fn open(compiler: &dyn Compiler, models: &OcrModels) -> Result<Self> {
        let (detector, recognizer) =
            (Named::find(compiler, &models.detector)?, Named::find(compiler, &models.recognizer)?);
        let hardware = compiler.hardware();
        // A GPU compiles its kernels on the first run, which is sooner done for both models at once.
        let open_detector = |files: &ModelFiles| {
            let detector = Detector::open(compiler, files, Config::find(files.folder())?.as_ref())?;
            if hardware.gpus > 0 {
                detector.run(
                    detector.steps().sample(&Image::filled([864, 1120], 255), &OcrSettings::default()),
                )?;
            }
            Ok(detector)
        };
        let open_recognizer = |files: &ModelFiles| {
            let config = Config::find(files.folder())?;
            let recognizer =
                Recognizer::open(compiler, files, config.as_ref(), models.characters.as_deref())?;
            if hardware.gpus > 0 {
                recognizer.read(recognizer.announce()?, recognizer.blank_samples(0))?;
            }
            Ok(recognizer)
        };
        let (detector, recognizer) =
            side_by_side(|| detector.open(open_detector), || recognizer.open(open_recognizer));
        fn optional<T>(
            compiler: &dyn Compiler,
            name: &Option<PathBuf>,
            open: fn(&dyn Compiler, &ModelFiles) -> Result<T>,
        ) -> Result<Option<T>> {
            name.as_deref()
                .map(|name| Named::find(compiler, name)?.open(|files| open(compiler, files)))
                .transpose()
        }
        Ok(Self {
            detector: detector?,
            recognizer: recognizer?,
            page_orientation: optional(compiler, &models.page_orientation, Orientation::for_pages)?,
            unwarper: optional(compiler, &models.unwarping, Unwarper::open)?,
            line_orientation: optional(compiler, &models.line_orientation, Orientation::for_lines)?,
            hardware,
            crew: Crew::new(hardware.threads),
        })
    }

    /// How many simultaneous callers keep the machine busy.
    pub fn concurrency(&self) -> usize {
        self.hardware.concurrency()
    }

    /// Runs every model once, and on a GPU every usual width of a line, so that no caller waits for a kernel.
    pub fn warm_up(&self) -> Result<()> {
        let is_on_gpu = self.hardware.gpus > 0;
        let blank = Image::filled(if is_on_gpu { [864, 1120] } else { [256, 256] }, 255);
        self.read(&blank, &OcrSettings::default())?;
        if let Some(orientation) = &self.line_orientation {
            orientation.find(&[blank])?;
        }
        let lines = self.recognizer.blank_samples(if is_on_gpu { usize::MAX } else { 0 });
        self.recognizer.read(self.recognizer.announce()?, lines).map(drop)
    }

    /// Reads a page. Its lines share batches with those of other callers, which never changes the result.
    pub fn read(&self, page: &Image, settings: &OcrSettings) -> Result<OcrPage> {
        settings.validate()?;
        self.crew.serve(|| self.read_checked(page, settings))
    }

    fn read_checked(&self, page: &Image, settings: &OcrSettings) -> Result<OcrPage> {
        let page_orientation = chosen(&self.page_orientation, settings.page_orientation, "page orientation")?;
        let unwarper = chosen(&self.unwarper, settings.unwarping, "unwarping")?;
        let line_orientation = chosen(&self.line_orientation, settings.line_orientation, "line orientation")?;
        let (announcement, mut timings) = (self.recognizer.announce()?, Timings::default());

        let (angle, preprocessed) =
            timed(&mut timings.straightening, || straighten(page, page_orientation, unwarper))??;
        let page = preprocessed.as_ref().unwrap_or(page);
        let boxes = self.find_lines(page, settings, &mut timings)?;
        let (mut places, mut crops) = timed(&mut timings.cropping, || crop_lines(page, &boxes))?;
        if let Some(orientation) = line_orientation {
            let quarters = timed(&mut timings.straightening, || orientation.find(&crops))??;
            for (index, quarters) in quarters.into_iter().enumerate().filter(|&(_, quarters)| quarters > 0) {
                crops[index] = orientation.turn(&crops[index], quarters);
                places[index].1.is_upside_down = true;
            }
        }
        let samples = timed(&mut timings.cropping, move || self.recognizer.samples(&crops))?;
        let readings = timed(&mut timings.recognition, || self.recognizer.read(announcement, samples))??;

        let kept = readings
            .into_iter()
            .zip(&places)
            .filter(|(reading, _)| f64::from(reading.score) >= settings.rec_score_thresh);
        Ok(OcrPage {
            lines: kept
                .map(|(reading, &(corners, turns))| self.line(reading, corners, turns, settings))
                .collect(),
            angle,
            preprocessed,
            timings,
            boxes: places.iter().map(|&(corners, turns)| (corners, turns.is_upside_down)).collect(),
            settings: OcrSettings {
                page_orientation: Some(page_orientation.is_some()),
                unwarping: Some(unwarper.is_some()),
                line_orientation: Some(line_orientation.is_some()),
                ..settings.clone()
            },
        })
    }

    fn find_lines(
        &self,
        page: &Image,
        settings: &OcrSettings,
        timings: &mut Timings,
    ) -> Result<Vec<[Point; 4]>> {
        let sample = timed(&mut timings.resizing, || self.detector.steps().sample(page, settings))?;
        let map = timed(&mut timings.detection, || self.detector.run(sample))??;
        let scored = timed(&mut timings.boxes, || self.detector.boxes(&map, page, settings))?;
        let mut boxes: Vec<_> = scored.into_iter().map(|(corners, _)| corners).collect();
        sort_for_reading(&mut boxes);
        Ok(boxes)
    }

    fn line(&self, reading: Reading, corners: [Point; 4], turns: Turns, settings: &OcrSettings) -> Line {
        let words = if settings.word_boxes { words(&reading, &corners, turns) } else { Vec::new() };
        let word = |(text, bounds)| Word { text: self.recognizer.in_reading_order(text), bounds };
        Line {
            text: reading.text,
            score: reading.score,
            corners,
            words: words.into_iter().map(word).collect(),
        }
    }
}

fn side_by_side<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    let flag = interrupt::current().unwrap_or_default();
    thread::scope(|scope| {
        let first = scope.spawn(|| interrupt::watching(flag, first));
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

fn chosen<'a, T>(model: &'a Option<T>, is_wanted: Option<bool>, purpose: &str) -> Result<Option<&'a T>> {
    ensure!(
        model.is_some() || is_wanted != Some(true),
        Input,
        "{purpose} was asked for, but no model for it was given"
    );
    Ok(model.as_ref().filter(|_| is_wanted != Some(false)))
}

/// Runs a stage unless the work was interrupted, and adds its time.
fn timed<T>(total: &mut Duration, stage: impl FnOnce() -> T) -> Result<T> {
    interrupt::check()?;
    let start = Instant::now();
    let result = stage();
    *total += start.elapsed();
    Ok(result)
}

/// The angle that the page was turned by, and the page if either model was used.
fn straighten(
    page: &Image,
    orientation: Option<&Orientation>,
    unwarper: Option<&Unwarper>,
) -> Result<(Option<u16>, Option<Image>)> {
    let (mut angle, mut result) = (None, None);
    if let Some(orientation) = orientation {
        let quarters = orientation.find(std::slice::from_ref(page))?[0];
        (angle, result) = (Some(90 * quarters as u16), Some(orientation.turn(page, quarters)));
    }
    if let Some(unwarper) = unwarper {
        result = Some(unwarper.flatten(result.unwrap_or_else(|| page.clone()))?);
    }
    Ok((angle, result))
}

/// The boxes that enclose something, and their crops.
fn crop_lines(page: &Image, boxes: &[[Point; 4]]) -> (Vec<([Point; 4], Turns)>, Vec<Image>) {
    let mut crops = vec![None; boxes.len()];
    for_each_chunk(&mut crops, 1, |index, crop| crop[0] = crop_line(page, &boxes[index]));
    let placed = |(crop, &corners): (Option<(Image, bool)>, &[Point; 4])| {
        crop.map(|(image, is_vertical)| ((corners, Turns { is_vertical, is_upside_down: false }), image))
    };
    crops.into_iter().zip(boxes).filter_map(placed).unzip()
}

impl fmt::Debug for Ocr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ocr").field("hardware", &self.hardware).finish_non_exhaustive()
    }
}
