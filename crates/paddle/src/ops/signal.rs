//! Frames of a signal, and Fourier transforms.

use umiak_ir::{Builder, DType, Op, Result, Value, Window, bail, ensure, operands};

use super::axes::extent_product;
use super::fourier;
use super::window::checked;
use crate::convert::{Operator, PaddleOp};

const DIRECT_TRANSFORM: &str = "at most 8192 points on an axis";
/// The identity matrix that adds frames up grows with the square of this.
const MAX_FRAME_LENGTH: usize = 8192;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("fft_r2c", "x -> out", fourier::real_to_complex).complex().restricted(DIRECT_TRANSFORM),
    Operator::new("fft_c2c", "x -> out", fourier::complex_to_complex).complex().restricted(DIRECT_TRANSFORM),
    Operator::new("fft_c2r", "x -> out", fourier::complex_to_real).complex().restricted(DIRECT_TRANSFORM),
    Operator::new("stft", "x window -> out", short_time_transform).complex().restricted(DIRECT_TRANSFORM),
    Operator::new("frame", "x -> out", frame),
    Operator::new("overlap_add", "x -> out", overlap_add)
        .restricted("Frames have a fixed length, of at most 8192."),
];

/// Replaces an axis by `[frames, length]` if `frames_first`, and else by `[length, frames]`.
fn frames(
    b: &mut Builder,
    x: Value,
    axis: usize,
    [length, hop]: [usize; 2],
    frames_first: bool,
) -> Result<Value> {
    ensure!(length > 0 && hop > 0, Model, "the length of a frame and of a hop must be positive");
    let extent = b.extent(x, axis)?;
    let bounds = [b.int(0), b.sub(extent, length - 1)?, b.index_scalar(hop)?];
    let (starts, steps) = (b.op(Op::Range, &bounds)?, b.iota(length)?);
    let (outer, inner) = if frames_first { (starts, steps) } else { (steps, starts) };
    let outer = b.unsqueeze(outer, &[1])?;
    let positions = b.add(outer, inner)?;
    b.gather(x, positions, axis)
}

/// Time is the first axis or the last, and the frames are counted on that side.
fn frame(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, is_first) = (op.input("x")?, op.attr_or("axis", -1i64)? == 0);
    let axis = if is_first { 0 } else { b.rank(x).saturating_sub(1) };
    frames(b, x, axis, [op.attr("frame_length")?, op.attr("hop_length")?], is_first)
}

/// A transposed convolution, with a channel for each position in a frame.
fn overlap_add(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, is_first) = (op.input("x")?, op.attr_or("axis", -1i64)? == 0);
    let (rank, dtype) = (b.rank(x), b.dtype(x));
    ensure!(rank >= 2, Model, "{} does not hold frames", b.ty(x));
    let x = if is_first { b.transpose(x, &Vec::from_iter((2..rank).chain([1, 0])))? } else { x };
    let Some(length) = b.known_extent(x, rank - 2).filter(|&length| length <= MAX_FRAME_LENGTH) else {
        bail!(Unsupported, "its frames must have a fixed length, of at most {MAX_FRAME_LENGTH}");
    };
    ensure!(dtype.is_float(), Unsupported, "frames of integers are not supported");
    let (batch, signals, count) =
        (b.extents(x, 0..rank - 2)?, extent_product(b, x, 0..rank - 2)?, b.extent(x, rank - 1)?);
    let (x, taps) = (b.reshape(x, &operands![signals, length, count])?, b.iota(length)?);
    let (taps, channels) = (b.cast(taps, DType::I32)?, b.unsqueeze(taps, &[1, 2])?);
    let channels = b.cast(channels, DType::I32)?;
    let is_own_tap = b.equal(channels, taps)?;
    let identity = b.cast(is_own_tap, dtype)?;
    let window = checked(Window { strides: vec![op.attr("hop_length")?], ..Window::plain(&[length]) })?;
    let sums = b.op(Op::ConvTranspose { window, groups: 1, output_padding: vec![0] }, &[x, identity])?;
    let samples = b.extent(sums, 2)?;
    let sums = b.reshape(sums, &[batch, samples])?;
    if is_first { b.move_axis(sums, rank - 2, 0) } else { Ok(sums) }
}

/// From `[signals, samples]` to `[signals, frequencies, frames]`.
fn short_time_transform(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(
        !op.is_complex("x") && !op.is_complex("window"),
        Unsupported,
        "a complex signal is not supported"
    );
    let frames = frames(b, op.input("x")?, 1, [op.attr("n_fft")?, op.attr("hop_length")?], false)?;
    let window = b.align_to_axis(op.input("window")?, frames, 1)?;
    let tapered = b.mul(frames, window)?;
    fourier::spectrum(b, tapered, 1, op.attr("onesided")?, if op.attr("normalized")? { -0.5 } else { 0.0 })
}
