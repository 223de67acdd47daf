//! The `*_interp` operators.

use umiak_ir::{Builder, Coordinates, DType, Interpolation, Op, Result, Tensor, Value, bail, ensure};

use super::taps::resize_axis;
use crate::convert::{Layout, PaddleOp};
use crate::ops::axes::channels_first;

/// How many positions of a dynamic axis are tried when comparing two ways of rounding.
const POSITIONS_TRIED: usize = 4096;

/// The spatial extents of the result.
struct Target {
    /// An int64 vector.
    sizes: Value,
    /// The float32 vector that spaces the samples, if that is not the ratio of the sizes.
    scales: Option<Value>,
    /// Whether the sizes are the input's extents times the scales.
    is_scaled: bool,
}

pub(super) fn interpolate(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let rank = b.rank(x);
    ensure!((3..=5).contains(&rank), Model, "it takes a tensor of rank 3 to 5, not {}", b.ty(x));
    let (interpolation, coordinates) = method(op)?;
    channels_first(b, x, op.attr_or("data_format", Layout::ChannelsFirst)?, |b, x| {
        let target = target(b, op, x)?;
        resize(b, x, &target, interpolation, coordinates)
    })
}

fn method(op: &PaddleOp) -> Result<(Interpolation, Coordinates)> {
    let aligns_corners = op.attr_or("align_corners", true)?;
    let is_centred = op.attr_or::<i64>("align_mode", 1)? == 0;
    let (interpolation, unaligned) = match op.attr_or("interp_method", String::from("bilinear"))?.as_str() {
        "nearest" if aligns_corners => (Interpolation::NearestHalfUp, Coordinates::Asymmetric),
        "nearest" => (Interpolation::NearestFloor, Coordinates::Asymmetric),
        "linear" | "bilinear" | "trilinear" if is_centred => {
            (Interpolation::Linear, Coordinates::HalfPixelOrZero)
        }
        "linear" | "bilinear" | "trilinear" => (Interpolation::Linear, Coordinates::Asymmetric),
        "bicubic" => (Interpolation::Cubic, Coordinates::HalfPixelOrZero),
        other => bail!(Unsupported, "the interpolation method `{other}` is not supported"),
    };
    Ok((interpolation, if aligns_corners { Coordinates::AlignCorners } else { unaligned }))
}

/// Paddle takes the first it finds of: a list of sizes, a size tensor, scales, and the size attributes.
fn target(b: &mut Builder, op: &PaddleOp, x: Value) -> Result<Target> {
    let axes = b.rank(x) - 2;
    let listed_sizes = op.optional_int_vector(b, "size_tensor")?;
    let out_size = op.optional_int_vector(b, "out_size")?;
    let scales = scales(b, op, axes)?.filter(|_| listed_sizes.is_none());
    let stated = [op.attr_or::<i64>("out_d", 0)?, op.attr_or("out_h", 0)?, op.attr_or("out_w", 0)?];

    let given_sizes = listed_sizes.or(out_size);
    let sizes = match (given_sizes, scales) {
        (Some(sizes), _) => sizes,
        (None, Some(scales)) => scaled_extents(b, x, scales)?,
        (None, None) => b.ints(&stated[3 - axes..]),
    };
    let count = b.shape(sizes)[0].clone();
    ensure!(
        !count.contradicts(&axes.into()),
        Model,
        "it has {count} sizes for the {axes} spatial axes of its input"
    );
    if let Some(sizes) = b.constant_ints(sizes) {
        ensure!(sizes.iter().all(|&size| size > 0), Model, "the output sizes {sizes:?} must be positive");
    }
    // The first version of these operators uses a scale only to work out the sizes, but Paddle 3 gives a
    // legacy file the second version's kernels.
    let scales = scales.filter(|_| !op.is_first_version() || (op.is_legacy() && !op.is_before(3, 0)));
    Ok(Target {
        sizes: b.reshape(sizes, &[axes])?,
        scales,
        is_scaled: scales.is_some() && given_sizes.is_none(),
    })
}

fn scales(b: &mut Builder, op: &PaddleOp, axes: usize) -> Result<Option<Value>> {
    let stated = op.attr_or("scale", Vec::<f32>::new())?;
    let scales = match op.optional_input("scale_tensor")? {
        Some(scales) => b.cast(scales, DType::F32)?,
        None if stated.iter().any(|&scale| scale > 0.0) => b.tensor(Tensor::vector(&stated)),
        None => return Ok(None),
    };
    if let Some(scales) = b.constant(scales).map(|scales| scales.to_f32s()) {
        let is_valid = scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
        ensure!(is_valid, Model, "the scales {scales:?} must be positive");
    }
    let scales = b.flatten(scales)?;
    let scales = b.slice(scales, 0, 0, axes)?;
    b.expand(scales, &[axes]).map(Some)
}

fn scaled_extents(b: &mut Builder, x: Value, scales: Value) -> Result<Value> {
    let extents = b.extents(x, 2..b.rank(x))?;
    // In integers, the sizes stay symbolic.
    if b.constant(scales).is_some_and(|scales| scales.to_f32s().iter().all(|scale| scale.fract() == 0.0)) {
        let factors = b.cast(scales, DType::I64)?;
        return b.mul(extents, factors);
    }
    let extents = b.cast(extents, DType::F32)?;
    let scaled = b.mul(extents, scales)?;
    b.cast(scaled, DType::I64)
}

fn resize(
    b: &mut Builder,
    x: Value,
    to: &Target,
    interpolation: Interpolation,
    at: Coordinates,
) -> Result<Value> {
    let extents = b.extents(x, 2..b.rank(x))?;
    if extents == to.sizes {
        return Ok(x);
    }
    let is_expressible = match interpolation {
        Interpolation::NearestFloor => (0..b.rank(x) - 2).all(|axis| rounds_alike(b, x, to, axis)),
        Interpolation::NearestHalfUp => false,
        // Paddle puts a lone output half a pixel before the input, which only a cubic can tell from 0.
        Interpolation::Cubic => at == Coordinates::AlignCorners || has_no_lone_output(b, to),
        Interpolation::Linear => true,
    };
    let scales = to.scales.filter(|_| at != Coordinates::AlignCorners);
    if is_expressible && (scales.is_none() || to.is_scaled) {
        return b.op(Op::Resize { interpolation, coordinates: at }, &[x, scales.unwrap_or(to.sizes)]);
    }
    (0..b.rank(x) - 2).rev().try_fold(x, |x, axis| {
        let size = b.gather(to.sizes, axis, 0)?;
        let scale = scales.map(|scales| b.gather(scales, axis, 0)).transpose()?;
        resize_axis(b, x, 2 + axis, size, scale, (interpolation, at))
    })
}

fn has_no_lone_output(b: &Builder, to: &Target) -> bool {
    let are_at_least_two =
        |value: Value| b.constant(value).is_some_and(|x| x.to_f32s().iter().all(|&x| x >= 2.0));
    are_at_least_two(to.sizes) || (to.is_scaled && to.scales.is_some_and(are_at_least_two))
}

/// Whether every back end picks the elements that Paddle picks. Paddle multiplies by a rounded ratio and
/// others divide by a rounded scale, which can fall on different sides of a whole number.
fn rounds_alike(b: &Builder, x: Value, to: &Target, axis: usize) -> bool {
    let extent = &b.shape(x)[2 + axis];
    let size = b.contents(to.sizes).and_then(|sizes| sizes[axis].clone());
    let known_size = size.as_ref().and_then(|size| size.extent());
    // The scale as a fraction.
    let (over, under) = match (to.scales, known_size.zip(extent.extent())) {
        (Some(scales), _) => (b.constant(scales).map(|scales| scales.to_f32s()[axis]), 1.0),
        (None, Some((size, extent))) => (Some(size as f32), extent as f32),
        (None, None) => {
            (size.and_then(|size| size.exact_div(extent)?.extent()).map(|factor| factor as f32), 1.0)
        }
    };
    let Some(over) = over else { return false };
    let agree = |position: usize| {
        let position = position as f32;
        let exact = (f64::from(position) * f64::from(under) / f64::from(over)).floor() as f32;
        (position * (under / over)).floor() == exact && (position / (over / under)).floor() == exact
    };
    known_size.is_none_or(|size| size <= POSITIONS_TRIED * 16)
        && (0..known_size.unwrap_or(POSITIONS_TRIED)).all(agree)
}
