//! What `ocr` and `predict` share: going through the files, and printing and drawing each page's answer.

use std::collections::HashSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;
use serde::Serialize;
use umiak_ir::{ErrorKind, Result, ensure, error, write_atomically};

use super::statistics::Statistics;
use super::terminal;
use crate::{Image, Limits, Page, for_each_page, image_files};

// A plain comment, because clap would show a doc comment as the command's help.
#[derive(Args)]
pub struct PageArguments {
    /// JPEG, PNG, WebP, BMP, TIFF or PDF files, or folders of them
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Print one line of JSON for each page, with PaddleX's fields
    #[arg(long)]
    json: bool,
    /// Also draw each answer on its page, as a PNG in this folder
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    /// How many pages are worked on at once [default: enough to keep the machine busy]
    #[arg(short, long, value_name = "N", help_heading = "Running")]
    jobs: Option<NonZeroUsize>,
    /// Say at the end where the time went, as a line of JSON on standard error
    #[arg(long, help_heading = "Running")]
    timings: bool,
    /// Refuse a file with a page of more pixels
    #[arg(long, value_name = "N", default_value_t = Limits::default().pixels, help_heading = "Limits")]
    max_pixels: usize,
    /// Refuse a file with more pages
    #[arg(long, value_name = "N", default_value_t = Limits::default().pages, help_heading = "Limits")]
    max_pages: usize,
}

/// What a command says about one page.
pub trait Answer: Serialize {
    /// The drawings of a page are named `FILE.{COMMAND}.png`.
    const COMMAND: &str;

    fn text(&self) -> String;

    fn draw(&self, page: &Image) -> Image;

    fn stages(&self) -> Vec<(&'static str, Duration)> {
        Vec::new()
    }
}

/// An answer that is ready to be written. It is made on the page's own thread.
struct Output {
    text: String,
    drawing: Option<Vec<u8>>,
    stages: Vec<(&'static str, Duration)>,
}

impl PageArguments {
    /// Fails at once if nothing that is named exists, which is before any model is fetched.
    pub fn check(&self) -> Result<()> {
        let exists = self.inputs.iter().any(|input| input.exists());
        ensure!(exists, Io, "{}: there is no such file or folder", self.inputs[0].display());
        Ok(())
    }

    /// `start` is when the command began.
    pub fn answer_each<A: Answer>(
        &self,
        start: Instant,
        concurrency: usize,
        answer: impl Fn(&Image) -> Result<A> + Sync,
    ) -> Result<()> {
        let limits = Limits { pixels: self.max_pixels, pages: self.max_pages, ..Limits::default() };
        let mut statistics = self.timings.then(|| Statistics::new(start));
        let (bar, mut drawn, mut failures) = (self.progress_bar(), HashSet::new(), 0);
        let mut is_unread = false;
        let work = |image: &Image| self.output(image, &answer);
        let outcome = for_each_page(
            &self.inputs,
            &limits,
            self.jobs.map_or(concurrency, NonZeroUsize::get),
            work,
            |result| {
                bar.inc(1);
                let (page, output) = match result {
                    Ok(answered) => answered,
                    // What is not the file's fault would fail every other file too.
                    Err(error)
                        if !matches!(error.kind(), ErrorKind::Input | ErrorKind::Io | ErrorKind::Runtime) =>
                    {
                        return Err(error);
                    }
                    Err(error) => {
                        failures += 1;
                        bar.suspend(|| terminal::report_error(error));
                        return Ok(());
                    }
                };
                if page.index == Some(0) {
                    bar.inc_length(page.count as u64 - 1);
                }
                if let Some(drawing) = &output.drawing {
                    write_atomically(&self.drawing_path(&page, A::COMMAND, &mut drawn), |file| {
                        Ok(file.write_all(drawing)?)
                    })?;
                }
                is_unread =
                    !bar.suspend(|| terminal::write_while_read(self.framed(&page, &output.text).as_bytes()))?;
                ensure!(!is_unread, Interrupted, "nothing reads the output");
                if let Some(statistics) = &mut statistics {
                    statistics.add(page.decoding, &output.stages);
                }
                Ok(())
            },
        );
        bar.finish_and_clear();
        if !is_unread {
            outcome?;
        }
        if let Some(statistics) = statistics {
            eprintln!("{}", statistics.report());
        }
        ensure!(failures == 0, Input, "{failures} of the inputs could not be read");
        Ok(())
    }

    fn progress_bar(&self) -> ProgressBar {
        let bar = terminal::progress_bar("{wide_bar} {pos}/{len} pages, {eta} left");
        if !bar.is_hidden() {
            bar.set_length(self.inputs.iter().flat_map(|input| image_files(input)).count() as u64);
        }
        bar
    }

    fn output<A: Answer>(&self, image: &Image, answer: impl Fn(&Image) -> Result<A>) -> Result<Output> {
        let start = Instant::now();
        let answer = answer(image)?;
        let text = if self.json {
            terminal::escape_json(
                &serde_json::to_string(&answer).map_err(|cause| error!(Runtime, "{cause}"))?,
            )
        } else {
            answer.text().split_terminator('\n').map(|line| terminal::escape(line) + "\n").collect()
        };
        let drawing = self.draw.as_ref().map(|_| answer.draw(image).to_png()).transpose()?;
        Ok(Output { text, drawing, stages: [answer.stages(), vec![("answer", start.elapsed())]].concat() })
    }

    /// Adds which page it is: as the first fields of the JSON, or as a heading unless it is the only page.
    fn framed(&self, page: &Page, text: &str) -> String {
        let path = page.path.to_string_lossy();
        if self.json {
            let source = serde_json::json!({"input_path": path, "page_index": page.index}).to_string();
            return format!("{},{}\n", terminal::escape_json(&source[..source.len() - 1]), &text[1..]);
        }
        match page.index.filter(|_| page.count > 1) {
            Some(index) => format!("==> {}, page {} <==\n{text}\n", terminal::escape(&path), index + 1),
            None if self.inputs == [page.path.as_path()] => text.into(),
            None => format!("==> {} <==\n{text}\n", terminal::escape(&path)),
        }
    }

    /// Files of one name from several folders are numbered.
    fn drawing_path(&self, page: &Page, command: &str, drawn: &mut HashSet<PathBuf>) -> PathBuf {
        let mut path = self.draw.clone().unwrap_or_default().join(page.path.file_name().unwrap_or_default());
        if let Some(index) = page.index.filter(|_| page.count > 1) {
            path.add_extension(format!("page-{}", index + 1));
        }
        let numbered = (2..).map(|number| path.with_added_extension(format!("copy-{number}")));
        let unused =
            [path.clone()].into_iter().chain(numbered).find(|path| !drawn.contains(path)).unwrap_or_default();
        drawn.insert(unused.clone());
        unused.with_added_extension(format!("{command}.png"))
    }
}
