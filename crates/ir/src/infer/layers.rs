//! Result types of the neural-network layers.

use umiak_tensor::{Cell, DType, Direction, Padding, PoolKind, Result, Window, bail, ensure, error};

use super::{broadcast, unify};
use crate::graph::Facts;
use crate::{Dim, Type};

/// Float data with a scale, and perhaps a bias, of the given shape.
pub fn scaled(x: &Facts, parameters: &[&Facts], shape: &[Dim]) -> Result<Type> {
    x.require_float()?;
    for (parameter, role) in parameters.iter().zip(["the scale", "the bias"]) {
        parameter.require_parameter(x, shape, role)?;
    }
    Ok(x.ty.clone())
}

pub fn per_group(channels: &Dim, groups: usize) -> Result<Dim> {
    let divides =
        (1..=i32::MAX as usize).contains(&groups) && channels.extent().is_none_or(|n| n % groups == 0);
    ensure!(divides, Model, "{channels} channels do not divide into {groups} groups");
    Ok(channels.floor_div(groups))
}

pub fn matmul(a: &Facts, b: &Facts) -> Result<Type> {
    a.require_number()?;
    b.require_like(a)?;
    match (a.shape(), b.shape()) {
        ([a_batch @ .., rows, inner], [b_batch @ .., depth, columns]) if !inner.contradicts(depth) => {
            Ok(a.with_shape([broadcast(a_batch, b_batch)?, vec![rows.clone(), columns.clone()]].concat()))
        }
        _ => bail!(Model, "cannot multiply {} by {}", a.ty, b.ty),
    }
}

fn check_window(x: &Facts, window: &Window) -> Result<()> {
    let rank = window.rank();
    ensure!(window.is_valid(), Model, "{window:?} is not a valid window");
    ensure!(x.rank() == rank + 2, Model, "a window with {rank} axes does not fit {}", x.ty);
    Ok(())
}

/// How many positions the window has on each spatial axis.
pub fn window_counts(x: &Facts, window: &Window, ceil: bool) -> Result<Vec<Dim>> {
    check_window(x, window)?;
    let count = |(axis, extent): (usize, &Dim)| {
        let stride = window.strides[axis] as i64;
        let count = match &window.padding {
            Padding::Same => extent.ceil_div(stride),
            Padding::Explicit(pads) => {
                let room = extent + pads[axis].0 + pads[axis].1 - window.span(axis);
                (if ceil { room.ceil_div(stride) } else { room.floor_div(stride) }) + 1
            }
        };
        let is_too_small = count.known().is_some_and(|count| count < 1);
        ensure!(!is_too_small, Model, "{} is too small for a window of {:?}", x.ty, window.kernel);
        Ok(count)
    };
    x.shape()[2..].iter().enumerate().map(count).collect()
}

fn image(x: &Facts, channels: &Dim, spatial: Vec<Dim>) -> Type {
    x.with_shape([vec![x.shape()[0].clone(), channels.clone()], spatial].concat())
}

fn check_weight(x: &Facts, weight: &Facts, leading: [Dim; 2], window: &Window) -> Result<()> {
    x.require_float()?;
    let shape: Vec<_> =
        leading.into_iter().chain(window.kernel.iter().map(|&extent| extent.into())).collect();
    weight.require_parameter(x, &shape, format_args!("for an input of {}, the weight", x.ty))
}

fn check_bias(x: &Facts, bias: Option<&Facts>, filters: &Dim) -> Result<()> {
    bias.map_or(Ok(()), |bias| bias.require_parameter(x, std::slice::from_ref(filters), "the bias"))
}

pub fn conv(x: &Facts, weight: &Facts, bias: Option<&Facts>, window: &Window, groups: usize) -> Result<Type> {
    let spatial = window_counts(x, window, false)?;
    let filters = weight.dim(0)?;
    per_group(filters, groups)?;
    check_weight(x, weight, [filters.clone(), per_group(x.dim(1)?, groups)?], window)?;
    check_bias(x, bias, filters)?;
    Ok(image(x, filters, spatial))
}

pub fn conv_transpose(
    x: &Facts,
    weight: &Facts,
    bias: Option<&Facts>,
    window: &Window,
    groups: usize,
    output_padding: &[usize],
) -> Result<Type> {
    check_window(x, window)?;
    let Padding::Explicit(pads) = &window.padding else {
        bail!(Model, "a transposed window needs explicit pads")
    };
    ensure!(
        output_padding.len() == window.rank() && output_padding.iter().all(|&pad| pad <= Window::MAX_SIZE),
        Model,
        "output padding {output_padding:?} does not fit {}",
        x.ty
    );
    per_group(x.dim(1)?, groups)?;
    check_weight(x, weight, [x.dim(1)?.clone(), weight.dim(1)?.clone()], window)?;
    let filters = weight.dim(1)? * groups;
    check_bias(x, bias, &filters)?;
    let extent = |(axis, dim): (usize, &Dim)| {
        (dim - 1) * window.strides[axis] + window.span(axis) + output_padding[axis]
            - pads[axis].0
            - pads[axis].1
    };
    Ok(image(x, &filters, x.shape()[2..].iter().enumerate().map(extent).collect()))
}

/// Checks the offsets and mask of a deformable convolution against its `result`.
pub fn deformed(
    result: Type,
    x: &Facts,
    offsets: &Facts,
    mask: Option<&Facts>,
    window: &Window,
    offset_groups: usize,
) -> Result<Type> {
    x.require(x.rank() == 4, "an image of rank 4")?;
    per_group(x.dim(1)?, offset_groups)?;
    let taps = Dim::from(offset_groups) * window.kernel[0] * window.kernel[1];
    let with_channels = |channels: Dim| image(x, &channels, result.shape[2..].to_vec()).shape;
    offsets.require_parameter(x, &with_channels(&taps * 2), "the offset")?;
    mask.map_or(Ok(()), |mask| mask.require_parameter(x, &with_channels(taps), "the mask"))?;
    Ok(result)
}

pub fn pool(x: &Facts, kind: PoolKind, spatial: Vec<Dim>) -> Result<Type> {
    x.require(x.dtype().is_float() || (kind == PoolKind::Max && x.dtype().size() == 1), "floats")?;
    let ty = image(x, x.dim(1)?, spatial);
    Ok(if kind == PoolKind::MaxIndex { Type::new(DType::I64, ty.shape) } else { ty })
}

pub fn adaptive_pool(x: &Facts, kind: PoolKind, size: &[usize]) -> Result<Type> {
    check_window(x, &Window::plain(size))?;
    pool(x, kind, size.iter().map(|&extent| extent.into()).collect())
}

pub fn resize(x: &Facts, target: &Facts) -> Result<Type> {
    x.require(x.rank() > 2 && x.dtype() != DType::Bool, "an image")?;
    target.require_shape(&[(x.rank() - 2).into()], "the list of sizes or scales")?;
    let scale = |(dim, &scale): (&Dim, &f32)| match dim.known() {
        Some(extent) => ((extent as f32 * scale) as i64).into(),
        // Whole numbers of sixteenths multiply exactly in float32.
        None if (scale * 16.0).fract() == 0.0 => (dim * (scale * 16.0) as i64).floor_div(16),
        None => Dim::lost(),
    };
    let spatial = match (target.dtype(), &target.constant) {
        (DType::F32, Some(scales)) => {
            x.shape()[2..].iter().zip(scales.values::<f32>().iter()).map(scale).collect()
        }
        (DType::F32, None) => vec![Dim::lost(); x.rank() - 2],
        _ => target.entries()?,
    };
    let has_no_source = x.shape()[2..].iter().zip(&spatial).any(|(old, new)| old.is(0) && !new.is(0));
    ensure!(!has_no_source, Model, "{} has no elements to resize", x.ty);
    Ok(image(x, x.dim(1)?, spatial))
}

/// The grid may be more precise than the image.
pub fn grid_sample(x: &Facts, grid: &Facts) -> Result<Type> {
    x.require(x.dtype().is_float() && (4..=5).contains(&x.rank()), "a float image or volume")?;
    grid.require(grid.dtype().is_float() && grid.rank() == x.rank(), "a float grid of the input's rank")?;
    let spatial = &grid.shape()[1..x.rank() - 1];
    grid.require_shape(&[&x.shape()[..1], spatial, &[spatial.len().into()]].concat(), "the grid")?;
    Ok(image(x, x.dim(1)?, spatial.to_vec()))
}

/// The boxes may be more precise than the image.
pub fn roi_align(x: &Facts, boxes: &Facts, images: &Facts, size: [usize; 2]) -> Result<Type> {
    x.require(x.dtype().is_float() && x.rank() == 4, "a float image of rank 4")?;
    boxes.require_float()?;
    images.require_indices()?;
    let count = boxes.dim(0)?;
    boxes.require_shape(&[count.clone(), 4.into()], "the list of boxes")?;
    images.require_shape(std::slice::from_ref(count), "the list of the boxes' images")?;
    Ok(x.with_shape(vec![count.clone(), x.dim(1)?.clone(), size[0].into(), size[1].into()]))
}

pub fn nms(boxes: &Facts, candidates: &Facts) -> Result<Type> {
    boxes.require_float()?;
    candidates.require(candidates.dtype() == DType::Bool && candidates.rank() == 2, "a bool matrix")?;
    boxes.require_shape(&[candidates.shape(), &[4.into()]].concat(), "the list of boxes")?;
    Ok(candidates.ty.clone())
}

pub fn attention(query: &Facts, key: &Facts, value: &Facts, mask: Option<&Facts>) -> Result<Type> {
    query.require_float()?;
    let [batch, heads, length, depth] = query.shape() else {
        bail!(Model, "the query {} needs rank 4", query.ty)
    };
    let (keys, width) = (key.dim(2)?, value.dim(3)?);
    let per_head = |rows: &Dim, columns: &Dim| [batch, heads, rows, columns].map(Dim::clone);
    key.require_parameter(query, &per_head(keys, depth), "the key")?;
    value.require_parameter(query, &per_head(keys, width), "the value")?;
    if let Some(mask) = mask {
        mask.require_like(query)?;
        let scores = per_head(length, keys);
        let covered = Facts::typed(mask.with_shape(broadcast(mask.shape(), &scores)?));
        covered.require_shape(&scores, "the broadcast mask")?;
    }
    Ok(query.with_shape(per_head(length, width).into()))
}

pub fn rnn(operands: &[&Facts], cell: Cell, direction: Direction) -> Result<Vec<Type>> {
    let miscount = || error!(Model, "a {cell:?} layer cannot be applied to {} operands", operands.len());
    let [x, w, r, bias, rest @ ..] = operands else { return Err(miscount()) };
    let (states, lengths) =
        rest.split_at_checked(cell.states()).filter(|(_, rest)| rest.len() < 2).ok_or_else(miscount)?;
    x.require(x.dtype().is_float() && x.rank() == 3, "float sequences of rank 3")?;
    let (directions, hidden) = (Dim::from(direction.count()), r.dim(2)?);
    let gates = hidden * cell.gates();
    w.require_parameter(x, &[directions.clone(), gates.clone(), x.dim(2)?.clone()], "the input weight")?;
    r.require_parameter(x, &[directions.clone(), gates.clone(), hidden.clone()], "the recurrent weight")?;
    bias.require_parameter(x, &[directions.clone(), gates * 2], "the bias")?;
    let batch = unify(x.dim(1)?, states[0].dim(1)?).unwrap_or(x.dim(1)?.clone());
    let state = vec![directions, batch.clone(), hidden.clone()];
    states.iter().try_for_each(|initial| initial.require_parameter(x, &state, "the initial state"))?;
    if let [lengths] = lengths {
        lengths.require_indices()?;
        lengths.require_shape(&[batch], "the list of lengths")?;
    }
    let sequence = x.with_shape([&x.shape()[..1], &state].concat());
    Ok([vec![sequence], vec![x.with_shape(state); cell.states()]].concat())
}

fn check_steps(data: &Facts, step: &Facts, zero: Option<&Facts>, axis: Option<usize>) -> Result<()> {
    step.require_float()?;
    let shape = Vec::from_iter(axis.map(|axis| data.dim(axis)).transpose()?.cloned());
    step.require_shape(&shape, format_args!("for {}, the list of scales", data.ty))?;
    zero.map_or(Ok(()), |zero| zero.require_shape(&shape, "the list of zero points"))
}

pub fn quantize(x: &Facts, step: &Facts, zero: Option<&Facts>, axis: Option<usize>) -> Result<Type> {
    check_steps(x, step, zero, axis)?;
    step.require_like(x)?;
    let dtype = zero.map_or(DType::I8, Facts::dtype);
    ensure!(matches!(dtype, DType::I8 | DType::U8), Model, "cannot quantize to {dtype}");
    Ok(Type::new(dtype, x.shape().to_vec()))
}

pub fn dequantize(q: &Facts, step: &Facts, zero: Option<&Facts>, axis: Option<usize>) -> Result<Type> {
    check_steps(q, step, zero, axis)?;
    q.require(matches!(q.dtype(), DType::I8 | DType::U8 | DType::I32), "int8, uint8 or int32")?;
    zero.map_or(Ok(()), |zero| zero.require_like(q))?;
    Ok(step.with_shape(q.shape().to_vec()))
}
