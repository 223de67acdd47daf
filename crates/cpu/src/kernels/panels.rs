//! Weights in the order that a product reads them, and the loops around its register tile.

use std::ops::Range;

use umiak_ir::Result;
use umiak_simd::{Block, Convert, Ending, Format, Kernels, MOST_LANES, Product, ROW_VECTORS, TILE_ROWS};

use crate::memory::{Piece, Slabs};
use crate::space::pieces;

/// The steps of a panel that all rows use before the next ones: 16 KiB with AVX2, which stay in the first cache.
const STEPS_AT_ONCE: usize = 256;

/// A constant matrix with a column for each filter: weight `k` of a column is at `column * column_stride + offsets[k]`.
pub struct Filters<'a, T> {
    pub values: &'a [T],
    pub offsets: Vec<usize>,
    pub column_stride: usize,
}

/// Columns that share a register tile.
#[derive(Clone, Copy)]
struct Panel {
    first: usize,
    columns: usize,
    group: usize,
    /// How many columns, padding included, are stored before it.
    stored_before: usize,
}

/// How a matrix is cut into panels. Each is stored step by step, in whole vectors.
pub struct Layout {
    panels: Vec<Panel>,
    stored_columns: usize,
    lanes: usize,
    /// The bytes of one column in one step.
    step_bytes: usize,
    pub is_integer: bool,
    pub steps: usize,
}

impl Layout {
    /// Each group of columns reads its own part of the input.
    pub fn of_floats(simd: &Kernels, steps: usize, columns: usize, groups: usize) -> Self {
        let (mut panels, mut stored_before, per_group) = (Vec::new(), 0, columns / groups);
        for group in 0..groups {
            let mut done = 0;
            while done < per_group {
                let vectors = match (per_group - done).div_ceil(simd.lanes) {
                    left if left <= simd.widest_panel => left,
                    // A panel of one vector would load more than it multiplies.
                    left if left == simd.panel + 1 => simd.panel - 1,
                    _ => simd.panel,
                };
                let columns = (vectors * simd.lanes).min(per_group - done);
                panels.push(Panel { first: group * per_group + done, columns, group, stored_before });
                (done, stored_before) = (done + columns, stored_before + vectors * simd.lanes);
            }
        }
        Self {
            panels,
            stored_columns: stored_before,
            lanes: simd.lanes,
            step_bytes: 4,
            is_integer: false,
            steps,
        }
    }

    /// Panels of one vector each.
    pub fn of_vectors(simd: &Kernels, steps: usize, columns: usize) -> Self {
        let panel =
            |first| Panel { first, columns: simd.lanes.min(columns - first), group: 0, stored_before: first };
        let panels = (0..columns).step_by(simd.lanes).map(panel).collect();
        Self { panels, ..Self::of_floats(simd, steps, columns, 1) }
    }

    pub fn column_count(&self) -> usize {
        self.columns(&(0..self.count())).end
    }

    pub fn count(&self) -> usize {
        self.panels.len()
    }

    pub fn bytes(&self) -> usize {
        self.stored_columns * self.steps * self.step_bytes
    }

    pub fn columns(&self, panels: &Range<usize>) -> Range<usize> {
        let last = &self.panels[panels.end - 1];
        self.panels[panels.start].first..last.first + last.columns
    }

    /// A rough count of the cycles that so many rows take.
    pub fn cycles(&self, rows: usize) -> usize {
        (rows.max(TILE_ROWS) * self.stored_columns / self.lanes) * (self.steps + 4) / 2
    }

    /// Packs a matrix of floats with a row for each step, times `scale`.
    ///
    /// # Safety
    /// `from` must hold the matrix, and `to` must have room for [`Self::bytes`].
    pub unsafe fn pack(&self, simd: &Kernels, from: Block, scale: f32, to: *mut u8) {
        for panel in &self.panels {
            let start = from.start.wrapping_offset(panel.first as isize * from.column_stride);
            let width = panel.columns.next_multiple_of(self.lanes) as isize;
            let to =
                crate::pointwise::floats(to.wrapping_add(panel.stored_before * self.steps * 4).cast(), width);
            let job = Convert {
                from: Block { start, ..from },
                to,
                scale,
                rows: self.steps,
                columns: panel.columns,
            };
            // SAFETY: the caller's promise is the same.
            unsafe { (simd.convert)(&job) }
        }
    }

    /// Multiplies by some panels. In `whole`, `weights` is the packed matrix and `out` the place of the panels'
    /// first column; `start` and the ending's addresses are those of column 0, and `columns` is not read. Each
    /// group's input lies `group_bytes` after the last one's.
    ///
    /// # Safety
    /// Those addresses must hold what the panels' columns need.
    pub unsafe fn multiply(&self, simd: &Kernels, whole: &Product, panels: Range<usize>, group_bytes: isize) {
        let kernel = if self.is_integer { simd.integer_product } else { simd.product };
        let most_steps = if whole.rows.len() > TILE_ROWS { STEPS_AT_ONCE } else { self.steps };
        let first_column = self.panels[panels.start].first;
        let mut rest = &self.panels[panels];
        while let Some(&Panel { first, mut columns, group, stored_before }) = rest.first() {
            let is_whole = |panel: &Panel| panel.columns == simd.panel * self.lanes && panel.group == group;
            let wide = rest
                .get(..ROW_VECTORS / simd.panel)
                .filter(|wide| whole.rows.len() == 1 && wide.iter().all(is_whole));
            let count = wide.map_or(1, <[Panel]>::len);
            (columns, rest) = (columns * count, &rest[count..]);
            let at_column =
                |start: *const f32| if start.is_null() { start } else { start.wrapping_add(first) };
            let ending = whole.ending.map(|ending| Ending {
                scales: at_column(ending.scales),
                biases: at_column(ending.biases),
                residual: at_column(ending.residual),
                ..ending
            });
            let mut job = Product {
                shift: whole.shift + group as isize * group_bytes,
                weights: whole.weights.wrapping_add(stored_before * self.steps * self.step_bytes),
                columns,
                start: at_column(whole.start),
                out: whole.out.wrapping_add(first - first_column),
                ending,
                ..*whole
            };
            if self.steps <= most_steps {
                // SAFETY: the caller's promise is the same.
                unsafe { kernel(&job) };
                continue;
            }
            for steps in pieces(0..self.steps, most_steps, 2) {
                job.ending = ending.filter(|_| steps.end == self.steps);
                job.offsets = &whole.offsets[steps];
                // SAFETY: the caller's promise is the same.
                unsafe { kernel(&job) };
                let bytes = job.offsets.len() * columns.next_multiple_of(self.lanes) * self.step_bytes;
                (job.weights, job.start) = (job.weights.wrapping_add(bytes), std::ptr::null());
            }
        }
    }
}

/// Constant matrices of one layout, packed once.
pub struct Panels {
    pub layout: Layout,
    memory: Piece,
    /// Each column's first sum, where that is not its bias. An integer is held as its bits.
    pub starts: Vec<f32>,
}

impl Panels {
    /// Room for `count` matrices, whose weights are zero.
    pub fn zeros(layout: Layout, count: usize, slabs: &mut Slabs) -> Result<Self> {
        let starts = vec![0.0; layout.stored_columns + MOST_LANES];
        Ok(Self { memory: slabs.take(count * layout.bytes())?, layout, starts })
    }

    pub fn matrix(&self, index: usize) -> *const u8 {
        self.memory.start().wrapping_add(index * self.layout.bytes())
    }

    /// Calls `fill` with the columns of each panel, the panel's width and its place in each matrix.
    pub fn fill<T>(&mut self, count: usize, mut fill: impl FnMut(Range<usize>, usize, &mut [&mut [T]])) {
        let layout = &self.layout;
        for panel in &layout.panels {
            let (width, column_bytes) =
                (panel.columns.next_multiple_of(layout.lanes), layout.steps * layout.step_bytes);
            let place = |index| {
                let start = self.matrix(index).wrapping_add(panel.stored_before * column_bytes).cast_mut();
                // SAFETY: the matrices are this value's own, are initialised, and do not overlap.
                unsafe { std::slice::from_raw_parts_mut(start.cast(), width * column_bytes / size_of::<T>()) }
            };
            fill(panel.first..panel.first + panel.columns, width, &mut Vec::from_iter((0..count).map(place)));
        }
    }

    /// Matrix `i` starts at `shifts[i]` among the values.
    pub fn of_floats(
        layout: Layout,
        filters: &Filters<f32>,
        shifts: &[usize],
        slabs: &mut Slabs,
    ) -> Result<Self> {
        let mut packed = Self::zeros(layout, shifts.len(), slabs)?;
        packed.fill(shifts.len(), |columns, width, places| {
            for (place, shift) in places.iter_mut().zip(shifts) {
                for (step, offset) in place.chunks_mut(width).zip(&filters.offsets) {
                    for (weight, column) in step.iter_mut().zip(columns.clone()) {
                        *weight = flushed(filters.values[shift + column * filters.column_stride + offset]);
                    }
                }
            }
        });
        Ok(packed)
    }

    /// `layout` has a step for each offset, and their number is a multiple of 4.
    pub fn of_levels(
        simd: &Kernels,
        layout: Layout,
        filters: &Filters<i8>,
        slabs: &mut Slabs,
    ) -> Result<Self> {
        let per_step = 4 / simd.levels.size();
        let layout =
            Layout { steps: layout.steps / per_step, step_bytes: per_step, is_integer: true, ..layout };
        let mut packed = Self::zeros(layout, 1, slabs)?;
        let mut sums = vec![0i32; packed.starts.len()];
        packed.fill(1, |columns, width, places| {
            for (step, offsets) in
                places[0].chunks_mut(width * per_step).zip(filters.offsets.chunks(per_step))
            {
                for (word, column) in step.chunks_mut(per_step).zip(columns.clone()) {
                    for (weight, offset) in word.iter_mut().zip(offsets) {
                        *weight = filters.values[column * filters.column_stride + offset];
                        sums[column] += i32::from(*weight);
                    }
                }
            }
        });
        // Adding 128 to each input level adds 128 times the column's weights to its sum.
        let excess = if simd.levels == Format::Biased { 128 } else { 0 };
        packed.starts = sums.iter().map(|sum| f32::from_bits(sum.wrapping_mul(-excess) as u32)).collect();
        Ok(packed)
    }
}

/// Trained models do have subnormal weights, and each product with one stalls some processors for 100 cycles.
pub fn flushed(weight: f32) -> f32 {
    if weight.is_subnormal() { 0.0 } else { weight }
}

/// A product without an ending that starts from `start`, to be completed with the update syntax.
pub fn plain_product<'a>(
    rows: &'a [*const u8],
    offsets: &'a [isize],
    weights: *const u8,
    start: *const f32,
    (out, out_stride): (*mut f32, isize),
) -> Product<'a> {
    Product { rows, shift: 0, offsets, weights, columns: 0, start, out, out_stride, ending: None }
}

/// The offsets of steps that are `stride` bytes apart.
pub fn even_offsets(steps: usize, stride: isize) -> Vec<isize> {
    (0..steps as isize).map(|step| step * stride).collect()
}
