//! Answering the pages of many files side by side, and handing the answers over in order.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use umiak_ir::{Error, Result, error, interrupt};

use crate::files::{Document, Limits, image_files};
use crate::pixels::Image;
use crate::wait::receive;

/// The pages in hand have about this many pixels at most, or one page more.
const PIXELS_IN_HAND: usize = 256_000_000;

/// A page of a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The file.
    pub path: PathBuf,
    /// Counted from 0 in a PDF or TIFF, and `None` in other images.
    pub index: Option<usize>,
    /// The number of pages in the file.
    pub count: usize,
    /// How long reading and decoding it took.
    pub decoding: Duration,
}

impl Page {
    fn blame(&self, error: Error) -> Error {
        match self.index.filter(|_| self.count > 1) {
            Some(index) => error.context(format!("{}: page {}", self.path.display(), index + 1)),
            None => error.context(self.path.display()),
        }
    }
}

type Answer<T> = Result<(Page, T)>;

struct Job<T> {
    page: Page,
    document: Arc<Document>,
    answer: Sender<Answer<T>>,
}

/// Calls `work` on every page of the files and folders, on up to `concurrency` threads, and gives `deliver` each
/// result in the order of the inputs. A file that cannot be read is delivered as an error that names it, and the
/// rest go on. An error from `deliver` ends the job. Memory does not grow with the number of files.
pub fn for_each_page<T: Send>(
    inputs: &[impl AsRef<Path>],
    limits: &Limits,
    concurrency: usize,
    work: impl Fn(&Image) -> Result<T> + Sync,
    mut deliver: impl FnMut(Result<(Page, T)>) -> Result<()>,
) -> Result<()> {
    let (jobs, queue) = mpsc::channel();
    let (queue, has_ended) = (Mutex::new(queue), Arc::new(AtomicBool::new(false)));
    let serve = || interrupt::watching(has_ended.clone(), || serve(&queue, &work));
    thread::scope(|scope| {
        let mut in_hand = InHand { answers: VecDeque::new(), pixels: 0 };
        // Twice as many pages as threads, so that one slow page does not idle the others.
        let most_pages = if concurrency > 1 { concurrency.saturating_mul(2) } else { 1 };
        let mut threads = 0;
        let mut feed = |jobs: Sender<Job<T>>| {
            for file in inputs.iter().flat_map(|input| image_files(input.as_ref())) {
                for page in pages(file, limits) {
                    let (answer, receiver) = mpsc::channel();
                    let pixels = match page {
                        Ok((page, document)) => {
                            if threads < concurrency.max(1) {
                                thread::Builder::new()
                                    .name("umiak-pages".into())
                                    .spawn_scoped(scope, serve)?;
                                threads += 1;
                            }
                            let (width, height) = document.page_size(page.index.unwrap_or(0));
                            let _ = jobs.send(Job { page, document, answer });
                            width * height
                        }
                        Err(error) => {
                            let _ = answer.send(Err(error));
                            0
                        }
                    };
                    in_hand.add(pixels, receiver);
                    in_hand.deliver_down_to(most_pages - 1, &mut deliver)?;
                }
            }
            in_hand.deliver_down_to(0, &mut deliver)
        };
        let outcome = feed(jobs);
        has_ended.store(true, Ordering::Relaxed);
        outcome
    })
}

/// The pages of a file, or one error.
fn pages(file: Result<PathBuf>, limits: &Limits) -> Vec<Result<(Page, Arc<Document>)>> {
    let start = Instant::now();
    let open = |path: PathBuf| match Document::open(&path, limits) {
        Ok(document) => Ok((path, Arc::new(document))),
        Err(error) => Err(error.context(path.display())),
    };
    let (path, document) = match file.and_then(open) {
        Ok(opened) => opened,
        Err(error) => return vec![Err(error)],
    };
    let count = document.page_count();
    let decoding = start.elapsed().div_f64(count as f64);
    let page =
        |index| Page { path: path.clone(), index: document.is_paged().then_some(index), count, decoding };
    (0..count).map(|index| Ok((page(index), document.clone()))).collect()
}

fn serve<T>(queue: &Mutex<Receiver<Job<T>>>, work: &impl Fn(&Image) -> Result<T>) {
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok(Job { mut page, document, answer }) = next() {
        let start = Instant::now();
        let image = interrupt::check().and_then(|()| document.decode(page.index.unwrap_or(0)));
        drop(document);
        page.decoding += start.elapsed();
        let result = image.and_then(|image| work(&image)).map_err(|error| page.blame(error));
        // The job may have ended.
        let _ = answer.send(result.map(|result| (page, result)));
    }
}

/// The pages that are begun but not delivered, each with its number of pixels.
struct InHand<T> {
    answers: VecDeque<(usize, Receiver<Answer<T>>)>,
    pixels: usize,
}

impl<T> InHand<T> {
    fn add(&mut self, pixels: usize, answer: Receiver<Answer<T>>) {
        self.pixels += pixels;
        self.answers.push_back((pixels, answer));
    }

    fn deliver_down_to(
        &mut self,
        pages: usize,
        deliver: &mut impl FnMut(Answer<T>) -> Result<()>,
    ) -> Result<()> {
        while (self.answers.len() > pages || self.pixels > PIXELS_IN_HAND)
            && let Some((pixels, answer)) = self.answers.pop_front()
        {
            self.pixels -= pixels;
            deliver(
                receive(&answer)?.ok_or_else(|| error!(Runtime, "a page's thread failed unexpectedly"))?,
            )?;
        }
        Ok(())
    }
}
