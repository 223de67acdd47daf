//! Runs consecutive layers a few lines at a time, so that the images between them stay in the cache and take no
//! room in the arena.
//!
//! The last layer asks the one before for the lines that its next call reads, and so on. Each inner image exists
//! only as a window in a thread's scratch, whose oldest lines are dropped when it is full. The kernels know nothing
//! of this: they are given the address at which the whole image would start.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use umiak_schedule::Buffer;

use crate::bound::View;
use crate::kernels::{Kernel, Lines};
use crate::memory::Window;
use crate::space::{Space, Worker, by_period, pieces};
use crate::step::Step;

/// A thread's share of a smaller image stays in its second cache anyway.
const LEAST_IMAGE_BYTES: usize = 256 << 10;

/// The most that a chain's windows may take together.
const MOST_WINDOW_BYTES: usize = 2 << 20;

/// Threads compute the lines around the ends of their shares twice. That may add this fraction to the work.
const MOST_REPEATED_WORK: f64 = 0.04;

/// What is known of one step of a chain.
#[derive(Clone, Copy)]
struct Link {
    lines: Lines,
    /// Of its result, and in bytes.
    buffer: Buffer,
    line_bytes: usize,
    /// The lines of its window. The last step has none.
    capacity: usize,
}

pub struct Chain {
    links: Vec<Link>,
    images: usize,
}

/// The steps of a chain and, while a run is profiled, the nanoseconds that all threads have spent in each.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    pub steps: &'a [Step],
    pub times: Option<&'a [AtomicU64]>,
}

fn kernel(step: &Step) -> &dyn Kernel {
    step.kernel().expect("only kernels are chained")
}

impl Link {
    fn new(step: &Step) -> Option<Self> {
        let ([result], lines) = (&step.writes[..], step.kernel()?.lines()?) else { return None };
        let line_bytes = pixel_stride(result).unwrap_or(0) * result.shape[3] * result.dtype.size();
        Some(Self { lines, buffer: result.buffer, line_bytes, capacity: 0 })
    }

    fn bands(&self) -> usize {
        self.lines.height.div_ceil(self.lines.lines_per_band)
    }

    fn lines_of(&self, bands: &Range<usize>) -> Range<usize> {
        bands.start * self.lines.lines_per_band..self.lines.height.min(bands.end * self.lines.lines_per_band)
    }

    fn window_bytes(&self) -> usize {
        (self.capacity * self.line_bytes).next_multiple_of(64)
    }
}

impl Chain {
    /// The longest worthwhile chain at the start of `steps`. `is_private` tells whether a buffer is in the arena,
    /// and is touched by only two steps.
    pub fn find(steps: &[Step], is_private: &dyn Fn(Buffer) -> bool, threads: usize) -> Option<Self> {
        let mut chain = Self { links: vec![Link::new(&steps[0])?], images: steps[0].writes[0].shape[0] };
        let mut best = 1;
        for pair in steps.windows(2) {
            let (Some(link), image) = (Link::new(&pair[1]), &pair[0].writes[0]) else { break };
            if !is_private(image.buffer) || !is_only_input(image, &pair[1]) {
                break;
            }
            let before = chain.links.last_mut()?;
            let reach = |band: usize| {
                kernel(&pair[1]).reach(link.lines_of(&(band..band + link.lines.least_bands))).len()
            };
            let spare = (before.lines.least_bands + 1) * before.lines.lines_per_band - 2;
            before.capacity = before.lines.height.min((0..link.bands()).map(reach).max()? + spare);
            let (window, share) = (before.window_bytes(), image.count() * image.dtype.size() / threads);
            chain.links.push(link);
            let windows: usize = chain.links.iter().map(Link::window_bytes).sum();
            if share < LEAST_IMAGE_BYTES.max(2 * window)
                || windows > MOST_WINDOW_BYTES
                || !chain.divides_well(steps, threads)
            {
                break;
            }
            best = chain.links.len();
        }
        chain.links.truncate(best);
        chain.links[best - 1].capacity = 0;
        (best > 1).then_some(chain)
    }

    fn divides_well(&self, steps: &[Step], threads: usize) -> bool {
        let last = &self.links[self.links.len() - 1];
        if self.images.is_multiple_of(threads) {
            return true;
        }
        // The lines of each layer that both sides of a cut in the middle need.
        let cut = last.bands().div_ceil(2).min(last.bands() - 1);
        let (mut above, mut below) = (last.lines_of(&(0..cut.max(1))), last.lines_of(&(cut..last.bands())));
        let (mut total, mut repeated) = (0.0, 0.0);
        for (link, step) in self.links.iter().zip(steps).rev() {
            let (cycles, band) = (kernel(step).extent().cycles as f64, link.lines.lines_per_band);
            let shared = above.end.div_ceil(band).saturating_sub(below.start / band);
            total += cycles;
            repeated += cycles * ((threads - 1) * shared) as f64 / (self.images * link.bands()) as f64;
            if above.is_empty() || below.is_empty() {
                return false;
            }
            (above, below) = (kernel(step).reach(above), kernel(step).reach(below));
        }
        self.bands() >= 8 * threads && repeated <= MOST_REPEATED_WORK * total
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    /// Those of the last layer, in all images. A job takes a range of them.
    pub fn bands(&self) -> usize {
        self.images * self.links[self.len() - 1].bands()
    }

    /// The buffers that exist only as windows.
    pub fn inner_buffers(&self) -> impl Iterator<Item = Buffer> {
        self.links[..self.len() - 1].iter().map(|link| link.buffer)
    }

    /// # Safety
    /// The worker's buffers must hold what the steps read and what the last one writes.
    pub unsafe fn run(&self, members: Members, worker: &mut Worker, bands: Range<usize>) {
        let last = self.len() - 1;
        let room = worker.scratch.window_room.reserve::<u8>(self.links.iter().map(Link::window_bytes).sum());
        for (image, bands) in by_period(bands, self.links[last].bands()) {
            worker.scratch.windows.clear();
            let mut start = room;
            for link in &self.links[..last] {
                worker.scratch.windows.push(Window {
                    buffer: link.buffer,
                    base: start,
                    start,
                    first: 0,
                    end: 0,
                    limit: 0,
                });
                start = start.wrapping_add(link.window_bytes());
            }
            let mut lines = self.links[last].lines_of(&bands);
            for index in (0..last).rev() {
                let (link, needed) = (&self.links[index], kernel(&members.steps[index + 1]).reach(lines));
                lines = link.lines_of(&(0..needed.end.div_ceil(link.lines.lines_per_band).max(1)));
                worker.scratch.windows[index].limit = lines.end;
            }
            // SAFETY: the caller's promise is the same.
            unsafe { self.produce(members, worker, last, image, bands) };
        }
        worker.scratch.windows.clear();
    }

    /// Computes these bands of one step's result, for which its window has room.
    unsafe fn produce(
        &self,
        members: Members,
        worker: &mut Worker,
        index: usize,
        image: usize,
        bands: Range<usize>,
    ) {
        let (link, kernel) = (&self.links[index], kernel(&members.steps[index]));
        let (first, parts) = (image * link.bands(), kernel.extent().parts);
        let most = if index == 0 { bands.len() } else { link.lines.least_bands };
        for bands in pieces(bands, most, 1) {
            let rows = (first + bands.start) * link.lines.rows_per_band
                ..(first + bands.end) * link.lines.rows_per_band;
            // SAFETY: the window before holds the lines that the kernel reaches, and its own has room.
            unsafe {
                if index > 0 {
                    self.provide(members, worker, index - 1, image, kernel.reach(link.lines_of(&bands)));
                }
                let started = members.times.map(|times| (Instant::now(), &times[index]));
                kernel.run(worker, rows, 0..parts);
                if let Some((started, time)) = started {
                    time.fetch_add(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
                }
            }
        }
    }

    /// Has a step's window hold these lines. Neither of their ends is before that of the last request.
    unsafe fn provide(
        &self,
        members: Members,
        worker: &mut Worker,
        index: usize,
        image: usize,
        lines: Range<usize>,
    ) {
        let (link, window) = (&self.links[index], &mut worker.scratch.windows[index]);
        let Lines { height, lines_per_band, least_bands, .. } = link.lines;
        if lines.is_empty() || lines.end <= window.end {
            return;
        }
        if lines.start >= window.end {
            let first = lines.start / lines_per_band * lines_per_band;
            (window.first, window.end) = (first, first);
        }
        let first_band = window.end / lines_per_band;
        let efficient = (first_band + least_bands).min(window.limit.div_ceil(lines_per_band));
        let bands = first_band..lines.end.div_ceil(lines_per_band).max(efficient);
        let end = link.lines_of(&bands).end;
        if end - window.first > link.capacity {
            let kept = lines.start.min(window.end)..window.end;
            // SAFETY: the kept lines are within the window.
            unsafe {
                let from = window.start.add((kept.start - window.first) * link.line_bytes);
                window.start.copy_from(from, kept.len() * link.line_bytes);
            }
            window.first = kept.start;
        }
        assert!(end - window.first <= link.capacity, "a window holds what one call needs");
        window.base = window.start.wrapping_sub((image * height + window.first) * link.line_bytes);
        window.end = end;
        // SAFETY: the window has room for the bands.
        unsafe { self.produce(members, worker, index, image, bands) }
    }
}

/// The elements from one pixel to the next, if the image is channels-last and that is the same everywhere.
fn pixel_stride(image: &View) -> Option<usize> {
    let space = Space::of_pixels(&image.shape);
    let stride = usize::try_from(space.row_stride(image)?).ok()?;
    (image.offset == 0 && space.column_stride(image) == Some(1) && stride >= image.shape[1]).then_some(stride)
}

/// Whether the step reads all of `image`, only as it was written and only line by line.
fn is_only_input(image: &View, step: &Step) -> bool {
    let is_whole = |view: &View| view.shape == image.shape && pixel_stride(view) == pixel_stride(image);
    let mut reads = step.input.iter().filter(|view| view.buffer == image.buffer).peekable();
    pixel_stride(image).is_some()
        && reads.peek().is_some()
        && reads.all(is_whole)
        && step.reads.iter().chain(&step.writes).all(|view| view.buffer != image.buffer)
}

/// Moves each step whose large image has one reader down to that reader, so that the two can be chained.
pub fn bring_together(steps: &mut [Step]) {
    for position in (0..steps.len()).rev() {
        let step = &steps[position];
        let is_large = |image: &View| image.count() * image.dtype.size() >= LEAST_IMAGE_BYTES;
        let Some(image) = Link::new(step).map(|_| &step.writes[0]).filter(|image| is_large(image)) else {
            continue;
        };
        let later = &steps[position + 1..];
        let touches = |other: &Step| other.views().any(|view| view.buffer == image.buffer);
        let Some(distance) = later.iter().position(touches) else { continue };
        let changes_operand = |other: &Step| {
            other.writes.iter().any(|write| step.views().any(|view| view.buffer == write.buffer))
        };
        if is_only_input(image, &later[distance])
            && Link::new(&later[distance]).is_some()
            && !later[distance + 1..].iter().any(touches)
            && !later[..distance].iter().any(changes_operand)
        {
            steps[position..=position + distance].rotate_left(1);
        }
    }
}
