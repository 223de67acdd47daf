//! Turning levels back into real numbers.

use umiak_ir::{Builder, DType, Node, Op, Result, Value};

/// `Quantize` rounds ties to even. A step that is shorter by this factor, four units in the last place,
/// moves each tie just past the middle, and so rounds it away from zero.
pub(super) const TIE_BREAKER: f32 = 1.0 - 2.0 * f32::EPSILON;

/// `x * step`, where `step` is a scalar or a vector along `axis`. The result comes from `Dequantize`
/// wherever `x` is known to hold 8-bit levels, or a layer's product of such levels.
pub(super) fn rescale(b: &mut Builder, x: Value, step: Value, axis: Option<usize>) -> Result<Value> {
    if let Some(real) = dequantized(b, x, step, axis)? {
        return Ok(real);
    }
    if let Some(real) = layer_on_real_operands(b, x, step, axis)? {
        return Ok(real);
    }
    let x = b.cast(x, b.dtype(step))?;
    let step = axis.map_or(Ok(step), |axis| b.align_to_axis(step, x, axis))?;
    b.mul(x, step)
}

fn dequantized(b: &mut Builder, x: Value, step: Value, axis: Option<usize>) -> Result<Option<Value>> {
    let (x, step) = if b.constant(x).is_some() { with_positive_steps(b, x, step, axis)? } else { (x, step) };
    if !are_plain_steps(b, step) {
        return Ok(None);
    }
    let Some(levels) = as_int8(b, x) else { return Ok(None) };
    // Back ends know a pair by its equal steps.
    let shortened = b.mul(step, TIE_BREAKER)?;
    let is_own = |node: &Node| {
        matches!(node.op, Op::Quantize { .. }) && b.constant(node.inputs[1]) == b.constant(shortened)
    };
    let step = if b.producer(levels).is_some_and(is_own) { shortened } else { step };
    b.op(Op::Dequantize { axis }, &[levels, step]).map(Some)
}

/// Moves the steps' signs into a weight. Pruned channels have a step of zero, which back ends refuse.
fn with_positive_steps(
    b: &mut Builder,
    weight: Value,
    step: Value,
    axis: Option<usize>,
) -> Result<(Value, Value)> {
    if b.constant(step).is_none() || are_plain_steps(b, step) {
        return Ok((weight, step));
    }
    let (sign, magnitude, is_zero) = (b.sign(step)?, b.abs(step)?, b.equal(step, 0)?);
    let sign = axis.map_or(Ok(sign), |axis| b.align_to_axis(sign, weight, axis))?;
    let weight = b.cast(weight, b.dtype(step))?;
    Ok((b.mul(weight, sign)?, b.select(is_zero, 1, magnitude)?))
}

/// `x` as int8, if it is that, was cast from that, or is a constant that fits.
fn as_int8(b: &mut Builder, x: Value) -> Option<Value> {
    if b.dtype(x) == DType::I8 {
        return Some(x);
    }
    if b.constant(x).is_some() {
        let narrowed = b.cast(x, DType::I8).ok()?;
        let fits = b.constant(narrowed)?.values::<f32>() == b.constant(x)?.values::<f32>();
        return fits.then_some(narrowed);
    }
    let cast = b.producer(x).filter(|node| matches!(node.op, Op::Cast(to) if to.is_float()))?;
    Some(cast.inputs[0]).filter(|&levels| b.dtype(levels) == DType::I8)
}

/// The older style runs a convolution or matmul on the levels themselves and scales its result. This
/// builds the same layer on dequantized operands, which is the form that back ends recognise.
fn layer_on_real_operands(
    b: &mut Builder,
    x: Value,
    step: Value,
    axis: Option<usize>,
) -> Result<Option<Value>> {
    let (product, output_views) = behind_views(b, x);
    let Some(layer) = b.producer(product).filter(|layer| layer.inputs.len() == 2).cloned() else {
        return Ok(None);
    };
    let weight = layer.inputs[1];
    let (channel_axis, weight_axis) = match layer.op {
        Op::Conv { .. } if output_views.is_empty() => (1, 0),
        Op::ConvTranspose { groups: 1, .. } if output_views.is_empty() => (1, 1),
        Op::MatMul if b.shape(x).last() == b.shape(product).last() => (b.rank(x) - 1, b.rank(weight) - 1),
        _ => return Ok(None),
    };
    let (levels, input_views) = behind_views(b, layer.inputs[0]);
    let quantize = as_int8(b, levels).and_then(|levels| b.producer(levels));
    let Some(quantize) = quantize.filter(|node| node.op == Op::Quantize { axis: None }) else {
        return Ok(None);
    };
    if axis.is_some_and(|axis| axis != channel_axis) {
        return Ok(None);
    }

    let (levels, input_step) = (quantize.output(), quantize.inputs[1]);
    let step = b.cast(step, DType::F32)?;
    let weight_step = b.div(step, input_step)?;
    let Some(weight) = dequantized(b, weight, weight_step, axis.map(|_| weight_axis))? else {
        return Ok(None);
    };
    let input = b.op(Op::Dequantize { axis: None }, &[levels, input_step])?;
    let input = through_views(b, input, &input_views)?;
    let product = b.op(layer.op, &[input, weight])?;
    through_views(b, product, &output_views).map(Some)
}

/// The value that `x` is a view of, and the views between them, last first.
fn behind_views(b: &Builder, mut x: Value) -> (Value, Vec<Node>) {
    let mut views = Vec::new();
    while let Some(view) = b.producer(x).filter(|node| node.op.is_view()) {
        x = view.inputs[0];
        views.push(view.clone());
    }
    (x, views)
}

fn through_views(b: &mut Builder, x: Value, views: &[Node]) -> Result<Value> {
    views.iter().rev().try_fold(x, |x, view| b.op(view.op.clone(), &[&[x], &view.inputs[1..]].concat()))
}

/// Whether the IR's operators can take these scales or steps: all must be constant, and normal numbers
/// above zero.
pub(super) fn are_plain_steps(b: &Builder, steps: Value) -> bool {
    let is_plain = |step: &f32| step.is_normal() && *step > 0.0;
    b.dtype(steps) == DType::F32 && b.constant(steps).is_some_and(|steps| steps.values().iter().all(is_plain))
}
