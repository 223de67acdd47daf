//! What the executor knows of a kernel.

use std::ops::Range;

use umiak_ir::Result;

use crate::space::Worker;

/// A kernel's results are a matrix. Each element's arithmetic is the same however the work is divided, so results
/// do not depend on the number of threads.
pub trait Kernel: Send + Sync {
    fn name(&self) -> &'static str;

    fn extent(&self) -> Extent;

    /// Present if the rows are the pixels of images, and the kernel reads its first operand line by line.
    fn lines(&self) -> Option<Lines> {
        None
    }

    /// The lines of that operand which these lines of one image's result need.
    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        lines
    }

    /// Refuses operands whose elements are out of range. It is called before any job.
    ///
    /// # Safety
    /// The worker's buffers must hold the operands.
    unsafe fn check(&self, _worker: &Worker) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// The worker's buffers must hold what these results need, and no other thread may write the same results.
    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, parts: Range<usize>);
}

/// How much there is to do, and how it can be divided.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The units along the first dimension, of which a job takes a range.
    pub rows: usize,
    /// A job's range starts at a multiple of this.
    pub granule: usize,
    /// The groups of columns, of which a job takes a range too.
    pub parts: usize,
    /// Whether threads should rather divide the columns, as the weights outweigh the input.
    pub prefers_parts: bool,
    /// A rough count of a core's cycles.
    pub cycles: usize,
    pub multiply_adds: usize,
}

impl Extent {
    /// Rows that can be divided anywhere.
    pub fn of_rows(rows: usize, cycles: usize) -> Self {
        Self { rows, granule: 1, parts: 1, prefers_parts: false, cycles, multiply_adds: 0 }
    }
}

/// How a kernel's rows make images. A band is the fewest lines that it can compute alone.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub height: usize,
    pub lines_per_band: usize,
    /// Each image has whole bands.
    pub rows_per_band: usize,
    /// How many bands a call needs in order to be efficient.
    pub least_bands: usize,
}

impl Lines {
    /// A row for each pixel, and a call for at least `least_pixels`.
    pub fn of_pixels([height, width]: [usize; 2], least_pixels: usize) -> Self {
        Self { height, lines_per_band: 1, rows_per_band: width, least_bands: least_pixels.div_ceil(width) }
    }
}
