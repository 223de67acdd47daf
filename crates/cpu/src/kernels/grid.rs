//! Samples channels-last images at the points of a grid, with any border but a reflected one.

use std::ops::Range;

use umiak_ir::{Border, GridSample};
use umiak_simd::{Blend, Tap};

use super::kernel::{Extent, Kernel};
use crate::bound::View;
use crate::pointwise::Epilogue;
use crate::space::{Address, Space, Walk, Worker, pieces};

pub struct Grid {
    /// Floats whose channels are contiguous.
    image: View,
    points: Address,
    /// From a point's x to its y.
    pair_stride: isize,
    /// Finds each result's point, and its image.
    walk: Walk,
    rows: usize,
    settings: GridSample,
    epilogue: Epilogue,
}

impl Grid {
    pub fn new(image: &View, grid: &View, settings: GridSample, epilogue: Epilogue) -> Self {
        let space = Space::with_columns(&grid.shape, &[3]);
        let images = View { shape: grid.shape.clone(), strides: vec![image.strides[0], 0, 0, 0], ..*image };
        let (points, pair_stride, walk) =
            (Address::of(grid), grid.strides[3], Walk::new(&space, &[grid, &images]));
        Self { image: image.clone(), points, pair_stride, walk, rows: space.row_count(), settings, epilogue }
    }

    /// Up to two taps, and their number.
    fn taps(&self, coordinate: f32, axis: usize) -> ([Tap; 2], usize) {
        let (last, share) = ((self.image.shape[axis] - 1) as f32, (coordinate + 1.0) * 0.5);
        let mut position =
            if self.settings.align_corners { share * last } else { share * (last + 1.0) - 0.5 };
        if self.settings.border == Border::Edge {
            position = if position.is_nan() { 0.0 } else { position.clamp(0.0, last) };
        }
        if self.settings.nearest {
            position = position.round_ties_even();
        }
        let (mut taps, mut count, floor) = ([Tap { offset: 0, weight: 0.0 }; 2], 0, position.floor());
        for (index, weight) in [(floor, 1.0 - (position - floor)), (floor + 1.0, position - floor)] {
            // Compared as integers, since a float rounds the extent of a very long axis.
            if index >= 0.0 && (index as usize) < self.image.shape[axis] && weight != 0.0 {
                taps[count] = Tap { offset: index as isize * self.image.strides[axis], weight };
                count += 1;
            }
        }
        (taps, count)
    }
}

impl Kernel for Grid {
    fn name(&self) -> &'static str {
        "grid sample"
    }

    fn extent(&self) -> Extent {
        Extent::of_rows(self.rows, self.rows * (80 + self.image.shape[1] / 2))
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let (channels, starts) =
            (self.image.shape[1], [self.points, Address::of(&self.image)].map(|at| at.locate::<f32>(worker)));
        for rows in pieces(rows, 8192 / channels, 1) {
            let (mut out, out_stride) = self.epilogue.place(worker, &rows, &(0..channels));
            // SAFETY: the caller vouches for the grid and the images, and taps lie within an image.
            unsafe {
                for run in self.walk.runs(rows.clone()) {
                    let places = [0, 1].map(|view| self.walk.locate(&run, view));
                    for row in 0..run.rows.len() as isize {
                        let [point, input] = [0, 1]
                            .map(|view| starts[view].byte_offset(places[view].0 + row * places[view].1));
                        let (across, down) =
                            (self.taps(*point, 3), self.taps(*point.offset(self.pair_stride), 2));
                        let (rows, columns, bounds) = (&down.0[..down.1], &across.0[..], &[0, across.1][..]);
                        (worker.simd.blend)(&Blend {
                            input,
                            rows,
                            columns,
                            bounds,
                            channels,
                            floor: None,
                            out,
                            out_stride,
                        });
                        if across.1 * down.1 == 0 {
                            // An empty blend is a negative zero.
                            out.write_bytes(0, channels);
                        }
                        out = out.wrapping_offset(out_stride);
                    }
                }
                self.epilogue.complete(worker, rows, 0..channels);
            }
        }
    }
}
