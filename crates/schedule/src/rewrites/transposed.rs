//! Turns a transposed convolution into an ordinary one, which is one matrix product.

use umiak_ir::{Builder, Graph, Node, Op, PadMode, Padding, Rebuild, Result, Value, Window, rebuild};

/// Leaves those that are grouped or dilated, have computed weights, or whose windows tile the result.
pub fn untranspose_convolutions(graph: Graph) -> Result<Graph> {
    let has_any = graph.all_nodes().iter().any(|node| matches!(node.op, Op::ConvTranspose { .. }));
    if has_any { rebuild(&graph, as_phases) } else { Ok(graph) }
}

/// With stride `s`, output `s * q + phase` reads the inputs up to `q`, through every `s`-th tap from `phase` on. So
/// one convolution with a set of filters for each phase computes all outputs, which then need only interleaving.
fn as_phases(r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
    let Op::ConvTranspose { window, groups: 1, output_padding } = &node.op else { return Ok(None) };
    // Windows that tile the result have a better way of their own.
    let tiles = window.kernel == window.strides && window.is_unpadded() && output_padding == &[0, 0];
    let weight_shape = r.source.constant(node.inputs[1]).map(|weight| weight.shape());
    let Some(&[_, filters, _, _]) = weight_shape.filter(|_| !tiles && window.dilations == [1, 1]) else {
        return Ok(None);
    };

    let operands = r.mapped_all(&node.inputs)?;
    let taps = [0, 1].map(|axis| window.kernel[axis].div_ceil(window.strides[axis]));
    let (mut pads, mut crops) = (Vec::new(), Vec::new());
    for axis in 0..2 {
        let (stride, (before, after)) = (window.strides[axis], window.pads(axis, 0));
        let surplus = taps[axis] * stride - window.kernel[axis] + after;
        let extra = output_padding[axis].saturating_sub(surplus).div_ceil(stride);
        pads.push((taps[axis] - 1, taps[axis] - 1 + extra));
        crops.push((before as i64, (surplus + extra * stride - output_padding[axis]) as i64));
    }
    let mut conv_operands = vec![operands[0], filters_by_phase(r, operands[1], window, taps)?];
    if let Some(&bias) = operands.get(2) {
        conv_operands.push(r.concat(&vec![bias; window.strides[0] * window.strides[1]], 0)?);
    }
    let by_phase = Window { padding: Padding::Explicit(pads), ..Window::plain(&taps) };
    let phases = r.op(Op::Conv { window: by_phase, groups: 1 }, &conv_operands)?;

    let mut image = interleaved(r, phases, &window.strides, filters)?;
    for (axis, (before, after)) in crops.into_iter().enumerate() {
        image = r.slice(image, axis + 2, before, if after == 0 { i64::MAX } else { -after })?;
    }
    Ok(Some(vec![image]))
}

/// `[channel, filter, y, x]` as `[(phase y, phase x, filter), channel, tap y, tap x]`.
fn filters_by_phase(b: &mut Builder, weight: Value, window: &Window, taps: [usize; 2]) -> Result<Value> {
    let [channels, filters] = [0, 1].map(|axis| b.known_extent(weight, axis).unwrap_or(0) as i64);
    let [[taps_y, stride_y, kernel_y], [taps_x, stride_x, kernel_x]] =
        [0, 1].map(|axis| [taps[axis], window.strides[axis], window.kernel[axis]].map(|count| count as i64));
    let pads = b.ints(&[0, 0, 0, 0, 0, 0, taps_y * stride_y - kernel_y, taps_x * stride_x - kernel_x]);
    let zero = b.scalar(b.dtype(weight), 0);
    let padded = b.op(Op::Pad(PadMode::Constant), &[weight, pads, zero])?;
    let split = b.reshape(padded, &[channels, filters, taps_y, stride_y, taps_x, stride_x])?;
    let flipped = b.reverse(split, &[2, 4])?;
    let ordered = b.transpose(flipped, &[3, 5, 1, 0, 2, 4])?;
    b.reshape(ordered, &[stride_y * stride_x * filters, channels, taps_y, taps_x])
}

/// `[image, (phase y, phase x, filter), y, x]` as `[image, filter, (y, phase y), (x, phase x)]`, with channels stored last.
pub fn interleaved(b: &mut Builder, phases: Value, strides: &[usize], filters: usize) -> Result<Value> {
    let (images, height, width) = (b.extent(phases, 0)?, b.extent(phases, 2)?, b.extent(phases, 3)?);
    let [stride_y, stride_x, filters] = [strides[0], strides[1], filters].map(|count| b.int(count as i64));
    let split = b.reshape(phases, &[images, stride_y, stride_x, filters, height, width])?;
    let ordered = b.transpose(split, &[0, 4, 1, 5, 2, 3])?;
    let (height, width) = (b.mul(height, stride_y)?, b.mul(width, stride_x)?);
    let stored = b.reshape(ordered, &[images, height, width, filters])?;
    b.transpose(stored, &[0, 3, 1, 2])
}

#[cfg(test)]
mod tests {
    use umiak_ir::{DType, Evaluator, Executor, Tensor};

    use super::*;

    #[test]
    fn phases_give_the_numbers_of_the_transposed_convolution() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..60 {
            let mut pair =
                |range: std::ops::Range<usize>| vec![random.usize(range.clone()), random.usize(range)];
            let (kernel, strides, before, after) = (pair(2..6), pair(1..4), pair(1..3), pair(0..2));
            let output_padding = strides.iter().map(|&stride| random.usize(..stride)).collect();
            let mut whole_numbers = |shape: &[usize]| {
                Tensor::new(shape, (0..shape.iter().product()).map(|_| f32::from(random.i8(-4..4))).collect())
            };
            let mut b = Builder::new();
            let x = b.input("x", DType::F32, &[None, Some(2), None, None])?;
            let (weight, bias) =
                (b.tensor(whole_numbers(&[2, 3, kernel[0], kernel[1]])), b.tensor(whole_numbers(&[3])));
            let padding = Padding::Explicit(before.into_iter().zip(after).collect());
            let window = Window { strides, padding, ..Window::plain(&kernel) };
            let y = b.op(Op::ConvTranspose { window, groups: 1, output_padding }, &[x, weight, bias])?;
            b.output("y", y);

            let (graph, input) = (b.finish(), [whole_numbers(&[2, 2, 4, 5])]);
            let rewritten = rebuild(&graph, as_phases)?;
            assert!(!rewritten.all_nodes().iter().any(|node| matches!(node.op, Op::ConvTranspose { .. })));
            assert_eq!(
                Evaluator::new(rewritten).run(&input)?[0].to_f32s(),
                Evaluator::new(graph).run(&input)?[0].to_f32s()
            );
        }
        Ok(())
    }
}
