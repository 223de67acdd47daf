//! Copies a block between any strides, and between floats and 8-bit levels.

use crate::vector::{MOST_LANES, Vector};

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F32,
    I8,
    U8,
    /// An int8 in 16 bits. It is only written.
    Wide,
    /// An int8 plus 128. It is only written.
    Biased,
}

impl Format {
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Wide => 2,
            Self::I8 | Self::U8 | Self::Biased => 1,
        }
    }
}

/// A matrix in memory. The strides count bytes.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub start: *mut u8,
    pub format: Format,
    pub row_stride: isize,
    pub column_stride: isize,
}

/// Stores `from * scale`. To an integer format it is rounded, with ties to even, and saturates.
pub struct Convert {
    pub from: Block,
    pub to: Block,
    pub scale: f32,
    pub rows: usize,
    pub columns: usize,
}

pub(crate) unsafe fn convert<V: Vector>(job: &Convert) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        match job.from.format {
            Format::F32 => convert_from::<V, { Format::F32 as u8 }>(job),
            Format::I8 => convert_from::<V, { Format::I8 as u8 }>(job),
            Format::U8 => convert_from::<V, { Format::U8 as u8 }>(job),
            Format::Wide | Format::Biased => unreachable!("only products read these"),
        }
    }
}

#[inline(always)]
unsafe fn convert_from<V: Vector, const FROM: u8>(job: &Convert) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        match job.to.format.size() {
            4 => V::enter(
                #[inline(always)]
                || block::<V, FROM, 4>(job),
            ),
            2 => V::enter(
                #[inline(always)]
                || block::<V, FROM, 2>(job),
            ),
            _ => V::enter(
                #[inline(always)]
                || block::<V, FROM, 1>(job),
            ),
        }
    }
}

/// `SIZE` is that of a stored element.
#[inline(always)]
unsafe fn block<V: Vector, const FROM: u8, const SIZE: usize>(job: &Convert) {
    let &Convert { mut from, mut to, scale, mut rows, mut columns } = job;
    let from_size = if FROM == Format::F32 as u8 { 4 } else { 1 };
    if columns < V::LANES && rows > 2 * columns {
        // A narrow block fills vectors better along its rows.
        (rows, columns) = (columns, rows);
        (from.row_stride, from.column_stride) = (from.column_stride, from.row_stride);
        (to.row_stride, to.column_stride) = (to.column_stride, to.row_stride);
    }
    let (reads_runs, writes_runs) =
        (from.column_stride == from_size as isize, to.column_stride == SIZE as isize);
    let (low, high) = if to.format == Format::U8 { (0.0, 255.0) } else { (-128.0, 127.0) };
    let is_biased = to.format == Format::Biased;
    let writer =
        Writer::<V, SIZE> { scale: V::splat(scale), low: V::splat(low), high: V::splat(high), is_biased };
    let mut lanes = [0f32; MOST_LANES];
    let lanes = lanes.as_mut_ptr().cast::<u8>();
    // SAFETY: the caller vouches for the job. Partial and strided vectors pass through `lanes`.
    unsafe {
        for row in 0..rows as isize {
            let (source, target) =
                (from.start.offset(row * from.row_stride), to.start.offset(row * to.row_stride));
            let mut column = 0;
            if reads_runs && writes_runs {
                while column + V::LANES <= columns {
                    writer.store(load::<V, FROM>(source.add(column * from_size)), target.add(column * SIZE));
                    column += V::LANES;
                }
            } else if from.column_stride == 0 && writes_runs && from_size == 4 {
                while column + V::LANES <= columns {
                    writer.store(V::splat(*source.cast()), target.add(column * SIZE));
                    column += V::LANES;
                }
            }
            if from_size == 4 && SIZE == 4 {
                for column in column as isize..columns as isize {
                    let value = *source.offset(column * from.column_stride).cast::<f32>();
                    *target.offset(column * to.column_stride).cast() = value * scale;
                }
                continue;
            }
            while column < columns {
                let count = V::LANES.min(columns - column);
                for lane in 0..count {
                    let element = source.offset((column + lane) as isize * from.column_stride);
                    lanes.add(lane * from_size).copy_from_nonoverlapping(element, from_size);
                }
                writer.store(load::<V, FROM>(lanes), lanes);
                for lane in 0..count {
                    let element = target.offset((column + lane) as isize * to.column_stride);
                    element.copy_from_nonoverlapping(lanes.add(lane * SIZE), SIZE);
                }
                column += count;
            }
        }
    }
}

#[inline(always)]
unsafe fn load<V: Vector, const FROM: u8>(from: *const u8) -> V {
    // SAFETY: the caller vouches for a vector of that format.
    unsafe {
        if FROM == Format::F32 as u8 {
            V::load(from.cast())
        } else if FROM == Format::I8 as u8 {
            V::load_i8(from.cast())
        } else {
            V::load_u8(from)
        }
    }
}

struct Writer<V, const SIZE: usize> {
    scale: V,
    low: V,
    high: V,
    is_biased: bool,
}

impl<V: Vector, const SIZE: usize> Writer<V, SIZE> {
    #[inline(always)]
    unsafe fn store(&self, value: V, to: *mut u8) {
        let level = (value * self.scale).clamp(self.low, self.high);
        // SAFETY: the caller vouches for a vector of that size.
        unsafe {
            match SIZE {
                4 => (value * self.scale).store(to.cast()),
                2 => level.store_i16(to.cast()),
                _ if self.is_biased => (level.round() - self.low).store_bytes(to),
                _ => level.store_bytes(to),
            }
        }
    }
}
