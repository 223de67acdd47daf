//! Folding what surrounds a quantized weight into it, without rounding it again.

use umiak_ir::{Binary, DType, Graph, Node, Op, Rebuild, Result, Tensor, Uses, Value, evaluate_op, rebuild};

use crate::layer::channel_axes;
use crate::weight::Weight;

/// Without `may_split_steps`, a weight with one step never gets one for each channel.
pub(crate) fn fold(graph: &Graph, may_split_steps: bool) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |r, node| {
        let folded = match rearranged_weight(r, node)? {
            Some(weight) => Some(weight.build(r)?),
            None => fold_affine(r, &uses, node, may_split_steps)?,
        };
        Ok(folded.map(|value| vec![value]))
    })
}

/// A transposed or reshaped weight is stored that way, so that its layer reads it directly.
fn rearranged_weight(r: &mut Rebuild, node: &Node) -> Result<Option<Weight>> {
    if !node.op.is_view_or_transpose() {
        return Ok(None);
    }
    let input = r.mapped(node.inputs[0])?;
    let (Some(weight), Some(shape)) = (Weight::of(r, input), r.source.ty(node.output()).fixed_shape()) else {
        return Ok(None);
    };
    if let Op::Transpose { perm } = &node.op {
        let axis = weight.axis.and_then(|axis| perm.iter().position(|&source| source == axis));
        return Ok(Some(Weight {
            levels: evaluate_op(&node.op, &[&weight.levels])?.remove(0),
            axis,
            ..weight
        }));
    }
    let before = |shape: &[usize], axis: usize| (shape[..axis].iter().product::<usize>(), shape[axis]);
    let same_axis =
        |old| (0..shape.len()).find(|&new| before(&shape, new) == before(weight.levels.shape(), old));
    let axis = weight.axis.map(same_axis);
    if axis == Some(None) {
        return Ok(None);
    }
    Ok(Some(Weight { levels: weight.levels.reshaped(&shape)?, axis: axis.flatten(), ..weight }))
}

/// `layer(x, w, b) * s + t` becomes `layer(x, w * s, b * s + t)`, where only the steps of `w` change.
fn fold_affine(r: &mut Rebuild, uses: &Uses, node: &Node, may_split_steps: bool) -> Result<Option<Value>> {
    let Some(affine) = Affine::of(r.source, node).filter(|affine| uses.count(affine.input) == 1) else {
        return Ok(None);
    };
    let input = r.mapped(affine.input)?;
    let Some((layer, added)) = layer_behind(r, input).filter(|_| is_private(r.source, uses, affine.input))
    else {
        return Ok(None);
    };
    let Some(axes) = channel_axes(r, &layer) else { return Ok(None) };
    let Some(weight) = Weight::of(r, layer.inputs[1]) else { return Ok(None) };
    if affine.axis.is_some_and(|axis| axis != axes.output) {
        return Ok(None);
    }
    let channels = weight.levels.shape()[axes.weight];
    let scale = spread(&affine.scale, channels);
    let scaled = if scale.iter().all(|&factor| factor == scale[0]) {
        weight.scaled(&vec![scale[0]; weight.steps.len()])
    } else {
        let may_scale = may_split_steps || weight.axis.is_some();
        weight.by_channel(axes.weight).filter(|_| may_scale).and_then(|weight| weight.scaled(&scale))
    };
    let old_bias = match layer.inputs.get(2) {
        Some(&bias) => r.constant(bias).map(Tensor::to_f32s),
        None => Some(spread(&added, channels)),
    };
    let (Some(weight), Some(old_bias)) = (scaled, old_bias) else { return Ok(None) };

    let shifts = spread(&affine.bias, channels);
    let bias: Vec<_> =
        (0..channels).map(|channel| old_bias[channel] * scale[channel] + shifts[channel]).collect();
    let bias = bias.iter().any(|&bias| bias != 0.0).then(|| r.tensor(Tensor::vector(&bias)));
    r.set_origin(layer.origin.clone());
    let mut operands = vec![layer.inputs[0], weight.build(r)?];
    if layer.op == Op::MatMul {
        let product = r.op(Op::MatMul, &operands)?;
        return bias.map_or(Ok(product), |bias| r.add(product, bias)).map(Some);
    }
    operands.extend(bias);
    r.op(layer.op, &operands).map(Some)
}

/// The node that makes `value`, or the matmul before it and the bias that it adds.
fn layer_behind(graph: &Graph, value: Value) -> Option<(Node, Vec<f32>)> {
    let node = graph.producer(value)?;
    let Some(bias) = Affine::of(graph, node).filter(|affine| affine.scale == [1.0]) else {
        return Some((node.clone(), vec![0.0]));
    };
    let product = graph.producer(bias.input).filter(|product| product.op == Op::MatMul)?;
    bias.axis.is_none_or(|axis| axis + 1 == graph.rank(value)).then(|| (product.clone(), bias.bias))
}

/// Whether nothing else reads the layer behind the chain of affines that makes `value`.
fn is_private(graph: &Graph, uses: &Uses, value: Value) -> bool {
    let earlier = |&value: &Value| Some(Affine::of(graph, graph.producer(value)?)?.input);
    // The rebuild has folded all but the last of a longer chain.
    std::iter::successors(Some(value), earlier).take(2).all(|value| uses.count(value) == 1)
}

/// Whether `node` scales or shifts its operand by constants.
pub(crate) fn is_affine(graph: &Graph, node: &Node) -> bool {
    Affine::of(graph, node).is_some()
}

fn spread(numbers: &[f32], channels: usize) -> Vec<f32> {
    numbers.iter().copied().cycle().take(channels).collect()
}

/// `input * scale + bias`, where each has one number, or one for each position on `axis`.
struct Affine {
    input: Value,
    scale: Vec<f32>,
    bias: Vec<f32>,
    axis: Option<usize>,
}

impl Affine {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let numbers =
            |value: Value| graph.constant(value).filter(|x| x.dtype() == DType::F32).map(Tensor::to_f32s);
        let kind = match (&node.op, &node.inputs[..]) {
            (&Op::ChannelAffine { axis }, &[input, scale, bias]) => {
                return Some(Self { input, scale: numbers(scale)?, bias: numbers(bias)?, axis: Some(axis) });
            }
            (&Op::Binary(kind @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)), _) => kind,
            _ => return None,
        };
        let is_swapped = kind.is_commutative() && graph.constant(node.inputs[0]).is_some();
        let (input, constant) = (node.inputs[usize::from(is_swapped)], node.inputs[usize::from(!is_swapped)]);
        let shape = graph.constant(constant).filter(|_| graph.ty(input) == graph.ty(node.output()))?.shape();
        let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let axis = long_axes.next().map(|axis| axis + graph.rank(input) - shape.len());
        let numbers = long_axes.next().is_none().then(|| numbers(constant))??;
        let (scale, bias) = match kind {
            Binary::Add => (vec![1.0], numbers),
            Binary::Sub => (vec![1.0], numbers.iter().map(|x| -x).collect()),
            Binary::Mul => (numbers, vec![0.0]),
            _ => (numbers.iter().map(|x| x.recip()).collect(), vec![0.0]),
        };
        Some(Self { input, scale, bias, axis })
    }
}
