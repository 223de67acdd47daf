//! Rewrites for the limits of single layers.

use umiak_ir::{
    Binary, Builder, Combine, DType, Graph, Node, Op, PadMode, Padding, Reduction, Result, Value, Window,
    bail,
};

/// The most elements that one TopK layer takes.
pub const TOP_K_LIMIT: i64 = 3840;
/// Past this many rounds of TopK, a model is refused.
pub const MAX_TOP_K: i64 = 64 * TOP_K_LIMIT;

type Rewrite = fn(&mut Builder, &Op, &[Value]) -> Result<Vec<Value>>;

/// The rewrite that `node` needs. None applies to its own results.
pub fn find(graph: &Graph, node: &Node) -> Option<Rewrite> {
    let x = *node.inputs.first()?;
    let has_computed_bias = node.inputs.get(2).is_some_and(|&bias| graph.constant(bias).is_none());
    Some(match &node.op {
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } if graph.rank(x) == 3 => {
            with_unit_height
        }
        Op::Conv { .. } | Op::ConvTranspose { .. } if has_computed_bias => with_separate_bias,
        Op::ConvTranspose { window, .. }
            if exceeds_one(&window.strides) && exceeds_one(&window.dilations) =>
        {
            with_dilated_kernel
        }
        Op::ConvTranspose { window, output_padding, .. }
            if overhang(window, output_padding).iter().any(|&n| n > 0) =>
        {
            with_separate_padding
        }
        // The builder fails on these in bfloat16.
        Op::ConvTranspose { .. } if graph.dtype(x) == DType::BF16 => in_float32,
        Op::Softmax { .. } | Op::TopK { .. } if graph.rank(x) == 1 => as_one_row,
        Op::TopK { axis, .. } if axis + 4 < graph.rank(x) => top_k_on_last_axis,
        Op::TopK { .. } if (TOP_K_LIMIT + 1..=MAX_TOP_K).contains(&upper_bound(graph, node.inputs[1])?) => {
            top_k_in_rounds
        }
        // The layer takes one type, and 16-bit coordinates are too coarse.
        Op::GridSample(_) if graph.dtype(x) != graph.dtype(node.inputs[1]) => in_float32,
        op if graph.dtype(x).is_half() && needs_float32(op) => in_float32,
        Op::Binary(Binary::Equal) if graph.dtype(x) == DType::Bool => on_integers,
        Op::Binary(Binary::PRelu) if graph.shape(x) != graph.shape(node.output()) => prelu_by_selection,
        _ => return None,
    })
}

/// A strongly typed network computes in the type of a layer's inputs, where sums could overflow float16, or stall
/// in bfloat16.
fn needs_float32(op: &Op) -> bool {
    matches!(
        op,
        Op::LayerNorm { .. }
            | Op::GroupNorm { .. }
            | Op::Softmax { .. }
            | Op::Reduce { kind: Reduction::Sum | Reduction::Mean, .. }
    )
}

fn exceeds_one(numbers: &[usize]) -> bool {
    numbers.iter().any(|&number| number > 1)
}

fn window_mut(op: &mut Op) -> Result<&mut Window> {
    match op {
        Op::Conv { window, .. } | Op::ConvTranspose { window, .. } | Op::Pool { window, .. } => Ok(window),
        _ => bail!(Model, "{} has no window", op.name()),
    }
}

/// The layers have two or three spatial axes.
fn with_unit_height(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let (mut op, mut inputs) = (op.clone(), inputs.to_vec());
    let window = window_mut(&mut op)?;
    [&mut window.kernel, &mut window.strides, &mut window.dilations]
        .into_iter()
        .for_each(|list| list.insert(0, 1));
    if let Padding::Explicit(pads) = &mut window.padding {
        pads.insert(0, (0, 0));
    }
    if let Op::ConvTranspose { output_padding, .. } = &mut op {
        output_padding.insert(0, 0);
    }
    for operand in inputs.iter_mut().take(2) {
        *operand = unsqueeze_height(b, *operand)?;
    }
    let result = b.op(op, &inputs)?;
    Ok(vec![b.squeeze(result, &[2])?])
}

/// A dequantize stays next to the layer, where TensorRT fuses it.
fn unsqueeze_height(b: &mut Builder, x: Value) -> Result<Value> {
    match b.producer(x).cloned() {
        Some(Node { op: op @ Op::Dequantize { axis: None | Some(0 | 1) }, mut inputs, .. }) => {
            inputs[0] = b.unsqueeze(inputs[0], &[2])?;
            b.op(op, &inputs)
        }
        _ => b.unsqueeze(x, &[2]),
    }
}

fn add_bias(b: &mut Builder, x: Value, bias: Option<&Value>) -> Result<Vec<Value>> {
    let Some(&bias) = bias else { return Ok(vec![x]) };
    let bias = b.align_to_axis(bias, x, 1)?;
    Ok(vec![b.add(x, bias)?])
}

fn with_separate_bias(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let result = b.op(op.clone(), &inputs[..2])?;
    add_bias(b, result, inputs.get(2))
}

/// TensorRT-RTX has no deconvolution that is both strided and dilated, so the kernel gets the gaps.
fn with_dilated_kernel(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let (mut op, mut inputs) = (op.clone(), inputs.to_vec());
    let window = window_mut(&mut op)?;
    for axis in 0..window.rank() {
        let places = b.iota(window.span(axis))?;
        let (taps, gaps) =
            (b.floor_div(places, window.dilations[axis])?, b.modulo(places, window.dilations[axis])?);
        let (spread, is_tap) = (b.gather(inputs[1], taps, 2 + axis)?, b.equal(gaps, 0)?);
        let is_tap = b.align_to_axis(is_tap, spread, 2 + axis)?;
        inputs[1] = b.select(is_tap, spread, 0)?;
        (window.kernel[axis], window.dilations[axis]) = (window.span(axis), 1);
    }
    b.apply(op, &inputs)
}

/// The output padding that less cropping cannot provide.
fn overhang(window: &Window, output_padding: &[usize]) -> Vec<usize> {
    output_padding
        .iter()
        .enumerate()
        .map(|(axis, extra)| extra.saturating_sub(window.pads(axis, 0).1))
        .collect()
}

fn with_separate_padding(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let mut op = op.clone();
    let Op::ConvTranspose { window, output_padding, .. } = &mut op else {
        bail!(Model, "not a deconvolution")
    };
    let overhang = overhang(window, output_padding);
    output_padding.iter_mut().zip(&overhang).for_each(|(padding, overhang)| *padding -= overhang);
    let result = b.op(op, &inputs[..2])?;
    let (pads, dtype) = ([vec![0; b.rank(result) + 2], overhang].concat(), b.dtype(result));
    let (pads, zero) = (b.vector(&pads)?, b.scalar(dtype, 0));
    let padded = b.op(Op::Pad(PadMode::Constant), &[result, pads, zero])?;
    add_bias(b, padded, inputs.get(2))
}

fn on_axis(op: &Op, axis: usize) -> Op {
    match *op {
        Op::TopK { largest, .. } => Op::TopK { axis, largest },
        _ => Op::Softmax { axis },
    }
}

/// These layers need two axes.
fn as_one_row(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let row = b.unsqueeze(inputs[0], &[0])?;
    let results = b.apply(on_axis(op, 1), &[&[row], &inputs[1..]].concat())?;
    results.into_iter().map(|result| b.squeeze(result, &[0])).collect()
}

/// TopK works on one of the last four axes.
fn top_k_on_last_axis(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let Op::TopK { axis, .. } = *op else { bail!(Model, "not a TopK") };
    let last = b.rank(inputs[0]) - 1;
    let moved = b.move_axis(inputs[0], axis, last)?;
    let results = b.apply(on_axis(op, last), &[moved, inputs[1]])?;
    results.into_iter().map(|result| b.move_axis(result, last, axis)).collect()
}

/// The most that an integer scalar can be, as far as constants and minimums decide it.
pub fn upper_bound(graph: &Graph, mut value: Value) -> Option<i64> {
    loop {
        if let Some(numbers) = graph.constant_ints(value) {
            return numbers.into_iter().max();
        }
        let node = graph.producer(value)?;
        match node.op {
            Op::Binary(Binary::Min) => {
                return node
                    .inputs
                    .iter()
                    .filter_map(|&bound| graph.constant_ints(bound)?.into_iter().max())
                    .min();
            }
            Op::Cast(_) => value = node.inputs[0],
            _ if node.op.is_view() => value = node.inputs[0],
            _ => return None,
        }
    }
}

/// Takes as many as one layer can, removes them, and goes on with the rest. The layer's `k` must be
/// positive, so a round that has nothing left to do takes one element, which is cut off at the end.
fn top_k_in_rounds(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let Op::TopK { axis, largest } = *op else { bail!(Model, "not a TopK") };
    let (mut rest, k) = (inputs[0], inputs[1]);
    let mut places = positions_like(b, rest, axis)?;
    let (mut all_values, mut all_places) = (Vec::new(), Vec::new());
    for taken in (0..upper_bound(b, k).unwrap_or(MAX_TOP_K)).step_by(TOP_K_LIMIT as usize) {
        let (wanted, available) = (b.sub(k, taken)?, b.extent(rest, axis)?);
        let least = b.min(available, 1)?;
        let count = b.clamp(wanted, least, TOP_K_LIMIT)?;
        let (values, chosen) = b.top_k(rest, count, axis, largest)?;
        all_values.push(values);
        all_places.push(b.gather_elements(places, chosen, axis)?);
        let others = other_positions(b, rest, chosen, axis)?;
        (rest, places) = (b.gather_elements(rest, others, axis)?, b.gather_elements(places, others, axis)?);
    }
    let joined = [b.concat(&all_values, axis)?, b.concat(&all_places, axis)?];
    joined.into_iter().map(|result| b.slice(result, axis, 0, k)).collect()
}

fn positions_like(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let positions = b.iota(extent)?;
    let positions = b.align_to_axis(positions, x, axis)?;
    b.expand_like(positions, x)
}

/// The positions along `axis` of `x` that are not among `chosen`, in order. If all are, it gives one
/// of them.
fn other_positions(b: &mut Builder, x: Value, chosen: Value, axis: usize) -> Result<Value> {
    let assign = Op::ScatterElements { axis, combine: Combine::Assign };
    let (shape, chosen_shape) = (b.shape_of(x)?, b.shape_of(chosen)?);
    let (zeros, ones) = (b.full(DType::I64, &[shape], 0)?, b.full(DType::I64, &[chosen_shape], 1)?);
    let marks = b.op(assign.clone(), &[zeros, chosen, ones])?;
    let (extent, count) = (b.extent(x, axis)?, b.extent(chosen, axis)?);
    let (marks_so_far, positions) = (b.cumsum(marks, axis)?, positions_like(b, x, axis)?);
    let (at_back, at_front) = (b.sub(extent, marks_so_far)?, b.sub(positions, marks_so_far)?);
    let is_chosen = b.equal(marks, 1)?;
    let destinations = b.select(is_chosen, at_back, at_front)?;
    let (order, left) = (b.op(assign, &[zeros, destinations, positions])?, b.sub(extent, count)?);
    let length = b.max(left, 1)?;
    b.slice(order, axis, 0, length)
}

fn cast_all(b: &mut Builder, values: &[Value], to: DType) -> Result<Vec<Value>> {
    values.iter().map(|&value| b.cast(value, to)).collect()
}

/// The result keeps the type of the first operand.
fn in_float32(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let (dtype, operands) = (b.dtype(inputs[0]), cast_all(b, inputs, DType::F32)?);
    let results = b.apply(op.clone(), &operands)?;
    cast_all(b, &results, dtype)
}

/// Only the logical operations take bool.
fn on_integers(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let operands = cast_all(b, inputs, DType::I32)?;
    let results = b.apply(op.clone(), &operands)?;
    cast_all(b, &results, DType::Bool)
}

/// The layer broadcasts only the slope.
fn prelu_by_selection(b: &mut Builder, _: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let (is_positive, leaked) = (b.less(0, inputs[0])?, b.mul(inputs[0], inputs[1])?);
    Ok(vec![b.select(is_positive, inputs[0], leaked)?])
}
