//! The forms of network layers.

use umiak_ir::{
    Border, Cell, Coordinates, DType, Dim, Direction, GridSample, Interpolation, Padding, PoolKind, RoiAlign,
    Tensor, Type, Window,
};

use super::{Form, Lack, Operand, Site, Spelling, require};
use crate::Target;

/// Before opset 13 these operators work on `axis` and all later axes together.
pub fn softmax(site: &Site, operator: &str, axis: usize) -> Spelling {
    site.since(if axis + 1 == site.rank() { 10 } else { 13 })
        .map(|()| site.plain(operator).with("axis", axis))
}

pub fn group_norm(site: &Site, groups: usize, epsilon: f32) -> Spelling {
    require(site.rank() > 2 && site.graph.known_extent(site.inputs[0], 1) == Some(groups))?;
    Ok(site.plain("InstanceNormalization").with("epsilon", epsilon))
}

pub fn windowed(form: Form, window: &Window) -> Spelling {
    let is_dilated = window.dilations.iter().any(|&dilation| dilation > 1);
    let form = form.with("kernel_shape", &window.kernel[..]).with("strides", &window.strides[..]);
    let form = form.with_if(is_dilated, "dilations", &window.dilations[..]);
    match &window.padding {
        Padding::Explicit(pads) => {
            let (before, after): (Vec<_>, Vec<_>) = pads.iter().copied().unzip();
            Ok(form.with("pads", &[before, after].concat()[..]))
        }
        Padding::Same => {
            // Where the stride is longer than the kernel, ONNX Runtime pads by a negative amount.
            require((0..window.rank()).all(|axis| window.span(axis) >= window.strides[axis]))?;
            Ok(form.with("auto_pad", "SAME_UPPER"))
        }
    }
}

pub fn conv_transpose(site: &Site, window: &Window, groups: usize, output_padding: &[usize]) -> Spelling {
    let form = windowed(site.plain("ConvTranspose"), window)?.with("group", groups);
    Ok(form.with_if(output_padding.iter().any(|&extra| extra > 0), "output_padding", output_padding))
}

pub fn deform_conv(site: &Site, window: &Window, groups: usize, offset_groups: usize) -> Spelling {
    site.since(19)?;
    require(site.target == Target::OnnxRuntime)?;
    let mut form = Form::new("DeformConv", &site.inputs[..3]);
    if let Some(&mask) = site.inputs.get(3) {
        form = form.operand(Operand::Absent).operand(mask);
    }
    Ok(windowed(form, window)?.with("group", groups).with("offset_group", offset_groups))
}

/// The trailing padding that makes rounding down give as many windows as rounding up does without it.
fn overhang(window: &Window, axis: usize, extent: Option<usize>) -> usize {
    let stride = window.strides[axis];
    let Some(extent) = extent else { return stride - 1 };
    let (before, after) = window.pads(axis, extent);
    (window.span(axis) as i64 - (extent + before + after) as i64).rem_euclid(stride as i64) as usize
}

/// Runtimes agree with the IR only while every window holds an element of the input, and while
/// padding that counts towards an average is not mixed with the overhang of `ceil`, which does not.
pub fn pool(site: &Site, kind: PoolKind, window: &Window, ceil: bool) -> Spelling {
    let counts_padding = kind == PoolKind::Average { count_padding: true } && !window.is_unpadded();
    require(kind != PoolKind::MaxIndex && !(ceil && counts_padding))?;
    if let Padding::Explicit(pads) = &window.padding {
        for (axis, &(before, after)) in pads.iter().enumerate() {
            let extent = site.graph.known_extent(site.inputs[0], 2 + axis);
            let extra = if ceil { overhang(window, axis, extent) } else { 0 };
            require(before.max(after + extra) < window.kernel[axis])?;
        }
    }
    let form = if kind == PoolKind::Max {
        site.plain("MaxPool")
    } else {
        require(window.dilations.iter().all(|&dilation| dilation == 1))?;
        site.plain("AveragePool").with_if(counts_padding, "count_include_pad", true)
    };
    require(!ceil || window.padding != Padding::Same)?;
    Ok(windowed(form, window)?.with_if(ceil, "ceil_mode", true))
}

pub fn resize(site: &Site, interpolation: Interpolation, coordinates: Coordinates) -> Spelling {
    let target = site.inputs[1];
    let by_scales = site.graph.dtype(target).is_float();
    require(
        by_scales || whole_scales(site.graph.shape(site.inputs[0]), &site.result_type().shape).is_none(),
    )?;
    let (mode, nearest_mode) = match interpolation {
        Interpolation::NearestFloor => ("nearest", Some("floor")),
        Interpolation::NearestHalfUp => ("nearest", Some("round_prefer_ceil")),
        Interpolation::Linear => ("linear", None),
        Interpolation::Cubic => require(site.rank() == 4).map(|()| ("cubic", None))?,
    };
    let form = site.on_first("Resize").with("mode", mode);
    if site.opset < 11 {
        let enlarges =
            by_scales && site.graph.constant(target).is_some_and(|x| x.to_f32s().iter().all(|&x| x >= 1.0));
        let is_simple = matches!(interpolation, Interpolation::NearestFloor | Interpolation::Linear);
        site.since(if enlarges && is_simple && coordinates == Coordinates::Asymmetric { 10 } else { 11 })?;
        return Ok(form.operand(all_scales(site)));
    }

    let unused = || if site.opset < 13 { Tensor::zeros(DType::F32, &[0]).into() } else { Operand::Absent };
    let form = form.operand(unused());
    let form = if by_scales {
        form.operand(all_scales(site))
    } else {
        form.operand(unused()).operand(all_sizes(site))
    };
    let transformation = match coordinates {
        Coordinates::Asymmetric => "asymmetric",
        Coordinates::HalfPixel => "half_pixel",
        Coordinates::HalfPixelOrZero => "pytorch_half_pixel",
        Coordinates::AlignCorners => "align_corners",
    };
    let form = form.with("coordinate_transformation_mode", transformation);
    Ok(form.with_if(nearest_mode.is_some(), "nearest_mode", nearest_mode.unwrap_or_default()))
}

/// The factors of a resize that multiplies every spatial extent by a whole number.
pub fn whole_scales(input: &[Dim], output: &[Dim]) -> Option<Vec<f32>> {
    let factor =
        |(from, to): (&Dim, &Dim)| to.exact_div(from)?.known().filter(|factor| (1..=1024).contains(factor));
    input[2..].iter().zip(&output[2..]).map(|pair| Some(factor(pair)? as f32)).collect()
}

fn all_scales(site: &Site) -> Operand {
    let leading = [1.0f32, 1.0];
    match site.graph.constant(site.inputs[1]) {
        Some(scales) => Tensor::vector(&[&leading[..], &scales.to_f32s()].concat()).into(),
        None => before_target(site, Tensor::vector(&leading).into()),
    }
}

fn all_sizes(site: &Site) -> Operand {
    let known = |dims: &[Dim]| dims.iter().map(Dim::known).collect::<Option<Vec<_>>>();
    let result = &site.result_type().shape;
    match (known(result), known(&result[..2])) {
        (Some(sizes), _) => Tensor::vector(&sizes).into(),
        (_, Some(leading)) => before_target(site, Tensor::vector(&leading).into()),
        _ => {
            let shape = site.on_first("Shape").giving(Type::fixed(DType::I64, &[site.rank()]));
            let leading = Form::new("Gather", &[]).operand(shape).operand(&[0usize, 1][..]);
            before_target(site, leading.giving(Type::fixed(DType::I64, &[2])))
        }
    }
}

/// The entries for the batch and channel axes, then the node's own target.
fn before_target(site: &Site, leading: Operand) -> Operand {
    let form = Form::new("Concat", &[]).operand(leading).operand(site.inputs[1]).with("axis", 0usize);
    form.giving(Type::fixed(site.graph.dtype(site.inputs[1]), &[site.rank()]))
}

/// An FP16 image may come with FP32 coordinates, but the runtimes want one type for both.
fn in_type_of_coordinates(site: &Site) -> Result<(), Lack> {
    let coordinates = site.graph.dtype(site.inputs[1]);
    if coordinates == site.dtype() { Ok(()) } else { Err(Lack::Type(coordinates)) }
}

pub fn grid_sample(site: &Site, settings: GridSample) -> Spelling {
    site.since(if site.rank() == 4 { 16 } else { 20 })?;
    in_type_of_coordinates(site)?;
    let mode = match (settings.nearest, site.opset) {
        (true, _) => "nearest",
        (false, ..20) => "bilinear",
        (false, _) => "linear",
    };
    let border = match settings.border {
        Border::Zeros => "zeros",
        Border::Edge => "border",
        Border::Reflect => "reflection",
    };
    let form = site.plain("GridSample").with("mode", mode).with("padding_mode", border);
    Ok(form.with("align_corners", settings.align_corners))
}

pub fn roi_align(site: &Site, settings: RoiAlign) -> Spelling {
    site.since(if settings.aligned { 16 } else { 10 })?;
    in_type_of_coordinates(site)?;
    let transformation = if settings.aligned { "half_pixel" } else { "output_half_pixel" };
    Ok(Form::new("RoiAlign", &site.inputs[..2])
        .operand(site.cast(site.inputs[2], DType::I64))
        .with_if(site.opset >= 16, "coordinate_transformation_mode", transformation)
        .with("output_height", settings.size[0])
        .with("output_width", settings.size[1])
        .with("sampling_ratio", settings.samples)
        .with("spatial_scale", settings.spatial_scale))
}

pub fn rnn(site: &Site, cell: Cell, direction: Direction) -> Spelling {
    let (parameters, rest) = site.inputs.split_at(4);
    let (states, lengths) = rest.split_at(cell.states());
    let hidden_size = site.graph.known_extent(parameters[2], 2).ok_or(Lack::Form)?;
    let form = match cell {
        Cell::Lstm => Form::new("LSTM", parameters),
        Cell::Gru => Form::new("GRU", parameters).with("linear_before_reset", true),
        Cell::Tanh | Cell::Relu => Form::new("RNN", parameters)
            .with("activations", &vec![format!("{cell:?}"); direction.count()][..]),
    };
    let form =
        form.operand(lengths.first().map_or(Operand::Absent, |&lengths| site.cast(lengths, DType::I32)));
    // OpenVINO's fused kernel ignores the lengths when shapes are dynamic. A clip that changes nothing
    // makes it use its loop, which honours them.
    let may_reach_openvino = matches!(site.target, Target::OnnxRuntime | Target::OpenVino);
    let form = form.with_if(!lengths.is_empty() && may_reach_openvino, "clip", f32::MAX);
    let direction = match direction {
        Direction::Forward => "forward",
        Direction::Reverse => "reverse",
        Direction::Both => "bidirectional",
    };
    Ok(states
        .iter()
        .copied()
        .fold(form, Form::operand)
        .with("direction", direction)
        .with("hidden_size", hidden_size))
}
