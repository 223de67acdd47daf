//! Attention, a few queries at a time, so that their scores never leave the cache.

use std::ops::Range;

use umiak_simd::{Convert, Format, Kernels, MOST_LANES, RowFunction, Rows};

use super::batched::Matrices;
use super::kernel::{Extent, Kernel};
use super::panels::{Layout, even_offsets, plain_product};
use super::source::{RowSource, list_evenly};
use crate::bound::{Expression, View};
use crate::pointwise::{Epilogue, floats};
use crate::space::{Space, Worker, by_period, pieces};

const QUERIES_AT_ONCE: usize = 48;

pub struct Attention {
    queries: RowSource,
    /// Those of the queries' features, and of the scores' keys.
    offsets: [Vec<isize>; 2],
    /// The transposed keys, and the values.
    factors: [(Matrices, Layout); 2],
    mask: Option<Matrices>,
    scale: f32,
    /// `[heads of all batches, queries, keys, features of a value]`
    extents: [usize; 4],
    zeros: Vec<f32>,
    epilogue: Epilogue,
}

impl Attention {
    /// The operands are floats with the same batch and heads, and the mask has the scores' shape.
    pub fn new(
        simd: &Kernels,
        [query, key, value]: [&View; 3],
        mask: Option<&View>,
        scale: f32,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let (depth, keys, features) = (query.shape[3], key.shape[2], value.shape[3]);
        let space = Space::with_columns(&query.shape, &[3]);
        let queries = RowSource::new(&Expression::load(query.clone()), &space, Format::F32, false)?;
        Some(Self {
            offsets: [even_offsets(depth, queries.column_stride()), even_offsets(keys, 4)],
            queries,
            factors: [
                (Matrices::new(&key.permuted(&[0, 1, 3, 2])), Layout::of_floats(simd, depth, keys, 1)),
                (Matrices::new(value), Layout::of_floats(simd, keys, features, 1)),
            ],
            mask: mask.map(Matrices::new),
            scale,
            extents: [query.shape[0] * query.shape[1], query.shape[2], keys, features],
            zeros: vec![0.0; keys.max(features) + MOST_LANES],
            epilogue,
        })
    }
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn extent(&self) -> Extent {
        let [heads, queries, keys, features] = self.extents;
        let rows = heads * queries;
        let cycles = self.factors.iter().map(|(_, layout)| layout.cycles(rows + 8 * heads)).sum::<usize>();
        Extent {
            granule: queries.min(QUERIES_AT_ONCE),
            multiply_adds: rows * keys * (self.offsets[0].len() + features),
            ..Extent::of_rows(rows, cycles + rows * (40 + 2 * keys))
        }
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let ([_, queries, keys, features], simd) = (self.extents, worker.simd);
        let [(key, key_layout), (value, value_layout)] = &self.factors;
        let stride = keys.next_multiple_of(MOST_LANES);
        let packed_bytes = [key_layout, value_layout].map(|layout| layout.bytes().next_multiple_of(64));
        let room = packed_bytes[0] + packed_bytes[1] + 4 * QUERIES_AT_ONCE * stride;
        let packed_keys = worker.scratch.inner.reserve::<u8>(room);
        let packed_values = packed_keys.wrapping_add(packed_bytes[0]);
        let (scores, stride) = (packed_values.wrapping_add(packed_bytes[1]).cast::<f32>(), stride as isize);
        for (head, queries_of_head) in by_period(rows, queries) {
            // SAFETY: the caller vouches for the operands, and the scratch has room for a head and its scores.
            unsafe {
                key_layout.pack(simd, key.block(worker, head, 0), self.scale, packed_keys);
                value_layout.pack(simd, value.block(worker, head, 0), 1.0, packed_values);
                for block in pieces(queries_of_head, QUERIES_AT_ONCE, 6) {
                    let (rows, count) =
                        (head * queries + block.start..head * queries + block.end, block.len());
                    let mut start = self.zeros.as_ptr();
                    if let Some(mask) = &self.mask {
                        let (from, to) = (mask.block(worker, head, block.start), floats(scores, stride));
                        (simd.convert)(&Convert { from, to, scale: 1.0, rows: count, columns: keys });
                        start = std::ptr::null();
                    }
                    self.queries.list(worker, rows.clone());
                    let job = plain_product(
                        &worker.scratch.rows,
                        &self.offsets[0],
                        packed_keys,
                        start,
                        (scores, stride),
                    );
                    key_layout.multiply(simd, &job, 0..key_layout.count(), 0);
                    (simd.rows)(&Rows {
                        function: RowFunction::Softmax,
                        input: scores,
                        input_stride: stride,
                        out: scores,
                        out_stride: stride,
                        rows: count,
                        columns: keys,
                    });

                    worker.scratch.rows.clear();
                    list_evenly(&mut worker.scratch.rows, scores.cast(), 4 * stride, count);
                    let out = self.epilogue.place(worker, &rows, &(0..features));
                    let job = plain_product(
                        &worker.scratch.rows,
                        &self.offsets[1],
                        packed_values,
                        self.zeros.as_ptr(),
                        out,
                    );
                    value_layout.multiply(simd, &job, 0..value_layout.count(), 0);
                    self.epilogue.complete(worker, rows, 0..features);
                }
            }
        }
    }
}
