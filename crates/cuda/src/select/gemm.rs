//! What convolutions and matrix products have in common: an implicit GEMM, and the layout of its operands.

use umiak_ir::{DType, Result};
use umiak_schedule::{Expression, Operand, Sink, Size, View, product, row_major};

use super::selector::Selector;
use crate::step::{
    Epilogue, Gemm, GemmShape, Kernel, Packing, Patches, Pixel, Plane, Staging, Tma, TmaEpilogue, alignment,
    dividing_slab,
};

/// The limit of a grid's second axis.
pub const MOST_BATCHES: usize = 65_535;

pub fn multiplies(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::F16 | DType::BF16 | DType::F32)
}

/// The operands of a GEMM, in the form that its kernels read.
pub struct Factors {
    /// `[image, y, x, channel]` of the first batch.
    pub input: View,
    pub plane: Plane,
    /// `[image, channel]`, by which the input of a 1x1 layer is multiplied.
    pub gate: Option<View>,
    /// From [`pack_filters`].
    pub filters: View,
    pub input_batch_stride: Size,
    pub batches_are_columns: bool,
    pub products_per_result: Size,
}

impl Factors {
    /// The result's axes `rows` count the GEMM's rows, outermost first, and `cols` its columns.
    pub fn multiply(self, selector: &mut Selector, sink: Sink, rows: &[usize], cols: &[usize]) -> Result<()> {
        let Self { mut input, mut plane, filters, .. } = self;
        let (batches, channels) = (filters.shape[0], input.shape[3]);
        let all_cols = product(&Vec::from_iter(cols.iter().map(|&axis| sink.destination.shape[axis])));
        let shape = GemmShape {
            batches,
            rows: product(&[input.shape[0], plane.out[0], plane.out[1]]),
            cols: if self.batches_are_columns { all_cols / batches } else { all_cols },
            channels,
            depth: filters.shape[2],
        };
        let gated_pixels = self.gate.as_ref().map(|_| plane.out[0] * plane.out[1]);
        let is_pointwise = plane == Plane::pointwise([input.shape[1], input.shape[2]]);
        let matrix =
            is_pointwise.then(|| input.reshaped(&[1.into(), 1.into(), shape.rows, channels])).flatten();
        let is_matrix = matrix.is_some();
        if let Some(matrix) = matrix {
            (input, plane) = (matrix, Plane::pointwise([1.into(), shape.rows]));
        }
        // A slab must not reach into the next group's channels. Splitting FP32 filters at each run would not pay.
        let has_whole_slabs = batches.is(1)
            || (self.batches_are_columns
                && channels.fixed().is_some()
                && (channels * input.dtype.size()).is_multiple_of(32));
        let suits_hopper = selector.target.uses_hopper()
            && has_whole_slabs
            && (input.dtype != DType::F32 || filters.is_constant());
        let tma = suits_hopper.then(|| tma(&input, &plane, batches.is(1))).flatten();
        let has_one_order = selector.target.is_batch_invariant;
        let gemm = Gemm {
            dtype: input.dtype,
            shape,
            plane,
            is_matrix,
            row_axes: rows.len(),
            input_batch_stride: self.input_batch_stride,
            batches_are_columns: self.batches_are_columns,
            tma,
            patches: tma.and_then(|_| patches(&input, &plane)).filter(|_| !has_one_order),
            gated_pixels,
            epilogue: Epilogue::of(&sink),
            tma_epilogue: tma
                .and_then(|_| tma_epilogue(&sink, rows, cols, &shape))
                .filter(|_| input.dtype != DType::F32),
            has_one_order,
            products_per_result: self.products_per_result,
        };
        let mut operands = vec![Operand::Stored(input), Operand::Stored(filters.clone())];
        if tma.is_some() && gemm.dtype == DType::F32 {
            operands.push(Operand::Stored(low_parts(selector, filters)?));
        }
        operands.extend(self.gate.map(Operand::Stored));
        selector.add(Kernel::Gemm(gemm), operands, sink, &[rows, cols].concat())
    }
}

/// How TMA would read the input, if that is within its limits.
fn tma(input: &View, plane: &Plane, may_pad: bool) -> Option<Tma> {
    let last_corner = [0, 1].map(|axis| {
        (plane.out[axis] - 1) * plane.strides[axis] - plane.before[axis] - (input.shape[axis + 1] - 1)
    });
    let runs_forward =
        input.shape.iter().zip(&input.strides).all(|(extent, &stride)| extent.is(1) || stride > 0);
    let axis_fits = |axis: usize| {
        plane.before[axis] <= 128
            && last_corner[axis] >= -128
            && last_corner[axis] < 128
            && plane.strides[axis] <= 8
            && plane.kernel[axis] * plane.dilations[axis] < 256
    };
    (runs_forward && (0..2).all(axis_fits))
        .then(|| Tma { slab_bytes: slab_bytes(input, may_pad), last_corner })
}

fn tma_epilogue(sink: &Sink, rows: &[usize], cols: &[usize], shape: &GemmShape<Size>) -> Option<TmaEpilogue> {
    let (expression, dtype) = (&sink.expression, sink.destination.dtype);
    let has_whole_vectors = cols.len() == 1 || sink.destination.shape[*cols.last()?].is_multiple_of(8);
    if !expression.is_strided()
        || !has_whole_vectors
        || dtype.size() > 2
        || !shape.batches.is(1)
        || shape.cols.fixed().is_none()
    {
        return None;
    }
    let as_matrix = |view: &View| {
        let matrix = view.permuted(&[rows, cols].concat()).reshaped(&[shape.rows, shape.cols])?;
        let runs_forward = matrix.strides[0] > 0;
        (view.dtype.size() == dtype.size() && runs_forward && matrix.has_vectors(1, alignment(dtype)))
            .then_some(matrix)
    };
    let is_per_column =
        |view: &&View| view.is_constant() && rows.iter().all(|&axis| view.strides[axis].is(0));
    let residual = match Vec::from_iter(expression.views().filter(|view| !is_per_column(view)))[..] {
        [] => None,
        [residual] => Some(as_matrix(residual)?),
        _ => return None,
    };
    Some(TmaEpilogue { result: as_matrix(&sink.destination)?, residual })
}

fn patches(input: &View, plane: &Plane) -> Option<Patches> {
    /// Beyond it, little of a patch is read more than once.
    const WIDEST_SPAN: usize = 17;
    let channel_bytes = input.shape[3].fixed()? as usize * input.dtype.size();
    let is_near = (0..2).all(|axis| (plane.kernel[axis] - 1) * plane.dilations[axis] < WIDEST_SPAN);
    let is_suited = input.dtype != DType::F32 && plane.strides == [1, 1] && plane.taps() > 1 && is_near;
    is_suited.then_some(Patches { kernel: plane.kernel, dilations: plane.dilations, channel_bytes })
}

fn low_parts(selector: &mut Selector, filters: View) -> Result<View> {
    let parts = selector.storage.allocate_for(true, filters.dtype, &filters.shape, &row_major(3));
    selector.add(
        Kernel::LowParts,
        vec![Operand::Stored(filters)],
        Sink::plain(parts.clone()),
        &row_major(3),
    )?;
    Ok(parts)
}

/// As many as waste at most a fifth, since TMA is slow to pad.
fn slab_bytes(input: &View, may_pad: bool) -> usize {
    let Some(channels) = input.shape[3].fixed() else { return 64 };
    let bytes = channels as usize * input.dtype.size();
    if !may_pad {
        return dividing_slab(bytes);
    }
    let wastes_little = |&slab: &usize| 4 * bytes.next_multiple_of(slab) <= 5 * bytes;
    [128, 64].into_iter().find(wastes_little).unwrap_or(if bytes > 32 { 64 } else { 32 })
}

/// Puts `source` where a GEMM can read it: with the last axis of `order` in aligned vectors, padded with zeros
/// if need be.
pub fn aligned_input(
    selector: &mut Selector,
    source: Expression,
    shape: &[Size],
    order: &[usize],
) -> Result<View> {
    let (&channel_axis, pixel_axes) = order.split_last().expect("an operand has axes");
    let lanes = alignment(source.dtype());
    if let Some(view) = source.as_view().filter(|view| view.has_vectors(channel_axis, lanes)) {
        return Ok(view.clone());
    }
    if shape[channel_axis].is_multiple_of(lanes) {
        return selector.materialize(source, shape, order);
    }
    let mut padded = shape.to_vec();
    padded[channel_axis] = shape[channel_axis].next_multiple_of(lanes);
    let staging = Staging {
        axes: order.to_vec(),
        extents: [1.into(); 2],
        before: [0.into(); 2],
        pixel: Pixel::plain(padded[channel_axis]),
    };
    let pixels = product(&Vec::from_iter(pixel_axes.iter().map(|&axis| shape[axis])));
    let staged =
        stage(selector, Operand::new(source, shape.to_vec()), staging, [pixels, 1.into(), 1.into()])?;
    Ok(View::dense(staged.buffer, staged.dtype, &padded, order))
}

/// A copy of this many images, rows and columns. A row is a whole number of 16-byte vectors.
pub fn stage(
    selector: &mut Selector,
    source: Operand,
    staging: Staging,
    [images, height, width]: [Size; 3],
) -> Result<View> {
    let (shape, order) = ([images, height, width, staging.pixel.elements()], row_major(4));
    let staged = selector.storage.allocate(source.source().dtype(), &shape, &order);
    selector.add(Kernel::Stage(staging), vec![source], Sink::plain(staged.clone()), &order)?;
    Ok(staged)
}

/// Repacks `[batch, filter, channel, y, x]` as `[batch, filter, depth]` (see `kernels/pack_filters.cu`).
pub fn pack_filters(selector: &mut Selector, from: &View, packing: Packing) -> Result<View> {
    let depth = from.shape[3].div_ceil(packing.pixel.fold) * packing.row_length;
    let (shape, order) = ([from.shape[0], from.shape[1].next_multiple_of(32), depth], row_major(3));
    let packed =
        selector.storage.allocate_for(from.is_constant() && from.is_fixed(), from.dtype, &shape, &order);
    let operands = vec![Operand::Stored(from.clone())];
    selector.add(Kernel::PackFilters(packing), operands, Sink::plain(packed.clone()), &order)?;
    Ok(packed)
}
