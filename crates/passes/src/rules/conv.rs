//! What convolutions absorb.

use std::sync::Arc;

use umiak_ir::threads::for_each_chunk;
use umiak_ir::{Builder, DType, Node, Op, Origin, PadMode, Padding, Result, Tensor, Value, Window, operands};

use super::patterns::{Affine, either_order, require_cheaper_product, weight_shape};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// A convolution, taken apart so that a rule can change it and [`build`](Self::build) it again.
#[derive(Clone)]
struct Conv {
    input: Value,
    weight: Value,
    bias: Option<Value>,
    window: Window,
    groups: usize,
    /// The output padding of a transposed convolution.
    transposed: Option<Vec<usize>>,
    origin: Arc<Origin>,
}

impl Conv {
    fn of(node: &Node) -> Matched<Self> {
        let (window, groups, transposed) = match &node.op {
            Op::Conv { window, groups } => (window, groups, None),
            Op::ConvTranspose { window, groups, output_padding } => {
                (window, groups, Some(output_padding.clone()))
            }
            _ => return None.matched(),
        };
        Ok(Self {
            input: node.inputs[0],
            weight: node.inputs[1],
            bias: node.inputs.get(2).copied(),
            window: window.clone(),
            groups: *groups,
            transposed,
            origin: node.origin.clone(),
        })
    }

    /// The plain convolution that makes `value` for one reader.
    fn behind(r: &Rewriter, value: Value) -> Matched<Self> {
        let conv = Self::of(r.sole_producer(value)?)?;
        matches(conv.transposed.is_none())?;
        Ok(conv)
    }

    fn build(self, b: &mut Builder) -> Result<Value> {
        let Self { window, groups, .. } = self;
        let op = match self.transposed {
            Some(output_padding) => Op::ConvTranspose { window, groups, output_padding },
            None => Op::Conv { window, groups },
        };
        let bias = self.bias.filter(|&bias| b.uniform_value(bias) != Some(0.0));
        b.set_origin(self.origin);
        b.op(op, &Vec::from_iter([self.input, self.weight].into_iter().chain(bias)))
    }

    fn add_bias(&mut self, b: &mut Builder, extra: Value) -> Result<()> {
        self.bias = Some(self.bias.map_or(Ok(extra), |bias| b.add(bias, extra))?);
        Ok(())
    }

    /// The weight times one factor for each group and index of its second axis, as
    /// `[groups, first axis / groups, second axis, taps]`.
    fn times_second_axis(&self, b: &mut Builder, shape: &[usize], factors: Value) -> Result<Value> {
        let grouped =
            b.reshape(self.weight, &operands![self.groups, shape[0] / self.groups, shape[1], -1])?;
        let factors = b.reshape(factors, &operands![self.groups, 1, shape[1], 1])?;
        b.mul(grouped, factors)
    }

    fn scale_second_axis(&mut self, b: &mut Builder, shape: &[usize], factors: Value) -> Result<()> {
        let scaled = self.times_second_axis(b, shape, factors)?;
        self.weight = b.reshape(scaled, shape)?;
        Ok(())
    }

    /// Adds to the bias what each filter makes of an input that is `offsets[channel]` everywhere.
    fn absorb_input_offsets(&mut self, b: &mut Builder, shape: &[usize], offsets: Value) -> Result<()> {
        let products = self.times_second_axis(b, shape, offsets)?;
        let sums = b.reduce(umiak_ir::Reduction::Sum, products, &[2, 3], false)?;
        let sums = b.flatten(sums)?;
        self.add_bias(b, sums)
    }

    fn is_pointwise(&self) -> bool {
        self.window == Window::plain(&vec![1; self.window.rank()])
    }
}

/// `conv(x, w, b) * s + t` becomes `conv(x, w * s, b * s + t)`. This is how batch norm and biases go.
pub fn fold_affine_into_conv(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let affine = Affine::of_node(r, node).matched()?;
    let mut conv = Conv::of(r.sole_producer(affine.input)?)?;
    require(affine.is_along(1), "the constant is not per channel")?;
    require(conv.bias.is_none_or(|bias| r.constant(bias).is_some()), "the bias is computed or quantized")?;
    let filters = r.known_extent(affine.input, 1).matched()?;
    // A uniform affine is spread over the filters, so their count must be backed by real data.
    if affine.has_scale() || affine.axis.is_none() {
        weight_shape(r, conv.weight)?;
    }
    let (scale, bias) = affine.vectors(r, filters);
    if affine.has_scale() {
        let shape = weight_shape(r, conv.weight)?;
        match conv.transposed {
            Some(_) => conv.scale_second_axis(r, &shape, scale)?,
            None => {
                let (weight, factors) = r.constant(conv.weight).zip(r.constant(scale)).matched()?;
                let scaled = scale_filters(weight, &factors.to_f32s())?;
                conv.weight = r.tensor(scaled);
            }
        }
        conv.bias = conv.bias.map(|bias| r.mul(bias, scale)).transpose()?;
    }
    conv.add_bias(r, bias)?;
    Ok(conv.build(r)?)
}

/// A float32 weight times one factor for each filter. This is most of the time that converting a CNN
/// takes, so it reads the unaligned bytes of the mapped file in place, and uses all cores.
fn scale_filters(weight: &Tensor, factors: &[f32]) -> Result<Tensor> {
    const ELEMENTS_PER_TASK: usize = 1 << 15;
    let (stored, _) = weight.bytes().as_chunks();
    let filter_size = stored.len() / factors.len();
    Tensor::filled(weight.shape(), |scaled: &mut [f32]| {
        let filters_per_task = ELEMENTS_PER_TASK.div_ceil(filter_size);
        for_each_chunk(scaled, filters_per_task * filter_size, |task, scaled| {
            for (filter, scaled) in (task * filters_per_task..).zip(scaled.chunks_mut(filter_size)) {
                let factor = factors[filter];
                for (scaled, &bytes) in scaled.iter_mut().zip(&stored[filter * filter_size..]) {
                    *scaled = f32::from_le_bytes(bytes) * factor;
                }
            }
        });
    })
}

/// `conv(x * s + t, w, b)` becomes `conv(x, w * s, b + sum(w * t))`.
pub fn fold_affine_into_next_conv(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let mut conv = Conv::of(node)?;
    let affine = Affine::behind(r, conv.input);
    matches(affine.steps > 0 && affine.is_along(1))?;
    require(!affine.has_bias() || conv.window.is_unpadded(), "the zero padding would get the bias too")?;
    let shape = weight_shape(r, conv.weight)?;
    let (scale, bias) = affine.vectors(r, shape[1] * conv.groups);
    if affine.has_bias() {
        conv.absorb_input_offsets(r, &shape, bias)?;
    }
    conv.scale_second_axis(r, &shape, scale)?;
    Ok(Conv { input: affine.input, ..conv }.build(r)?)
}

/// Zero padding of the spatial axes becomes the convolution's own.
pub fn fold_pad_into_conv(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let mut conv = Conv::of(node)?;
    let pad = r.producer(conv.input).filter(|pad| pad.op == Op::Pad(PadMode::Constant)).matched()?;
    matches(r.uniform_value(pad.inputs[2]) == Some(0.0))?;
    let amounts = r.constant_ints(pad.inputs[1]).matched()?;
    let (before, after) = amounts.split_at(amounts.len() / 2);
    let is_spatial = before[..2] == [0, 0] && after[..2] == [0, 0];
    require(is_spatial && amounts.iter().all(|&amount| amount >= 0), "it crops, or pads other axes")?;
    let Padding::Explicit(pads) = &mut conv.window.padding else { return None.matched() };
    for (axis, pad) in pads.iter_mut().enumerate() {
        *pad = (pad.0 + before[2 + axis] as usize, pad.1 + after[2 + axis] as usize);
    }
    Ok(Conv { input: pad.inputs[0], ..conv }.build(r)?)
}

/// Results that are cropped off the start are never computed, if the padding is what made them. EfficientNet pads
/// unevenly so.
pub fn fold_crop_into_conv(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let Op::Slice { axes } = &node.op else { return None.matched() };
    let (whole, mut conv) = (node.inputs[0], Conv::behind(r, node.inputs[0])?);
    matches(r.uniform_value(node.inputs[3]) == Some(1.0))?;
    let (starts, ends) = r.constant_ints(node.inputs[1]).zip(r.constant_ints(node.inputs[2])).matched()?;
    let Window { strides, padding: Padding::Explicit(pads), .. } = &mut conv.window else {
        return None.matched();
    };
    for ((&axis, start), end) in axes.iter().zip(starts).zip(ends) {
        // A dynamic axis might be cropped to nothing, which no convolution gives.
        let extent = r.known_extent(whole, axis).or_decline("the image's size is not known")? as i64;
        matches(axis > 1 && (0..extent).contains(&start) && end >= extent)?;
        let pad = pads[axis - 2].0.checked_sub(start as usize * strides[axis - 2]);
        pads[axis - 2].0 = pad.or_decline("it crops more than the padding")?;
    }
    Ok(conv.build(r)?)
}

/// `conv(x, w) + conv(x, v)` becomes `conv(x, w + v)`, with the smaller kernel padded. The second
/// branch may also be `x` or an affine of it, as in RepVGG blocks that were exported unmerged.
pub fn merge_parallel_convs(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (mut conv, branch, pads) = either_order(node, |main, side| {
        let conv = Conv::behind(r, main)?;
        matches(r.ty(main) == r.ty(side))?;
        let shape = weight_shape(r, conv.weight)?;
        let branch = match Conv::behind(r, side) {
            Ok(branch) if branch.input == conv.input => branch,
            _ => as_pointwise_conv(r, side, &conv, &shape)?,
        };
        weight_shape(r, branch.weight)?;
        matches(branch.groups == conv.groups)?;
        let pads = kernel_pads(&branch.window, &conv.window).or_decline("the windows are not aligned")?;
        Ok((conv, branch, pads))
    })?;
    let operands = [branch.weight, r.ints(&pads), r.scalar(DType::F32, 0.0)];
    let padded = r.op(Op::Pad(PadMode::Constant), &operands)?;
    conv.weight = r.add(conv.weight, padded)?;
    weight_shape(r, conv.weight)?;
    if let Some(bias) = branch.bias {
        conv.add_bias(r, bias)?;
    }
    Ok(conv.build(r)?)
}

/// An affine of the input of `like`, as a 1x1 convolution with as many groups.
fn as_pointwise_conv(r: &mut Rewriter, value: Value, like: &Conv, shape: &[usize]) -> Matched<Conv> {
    let affine = if value == like.input { Affine::identity(value) } else { Affine::behind(r, value) };
    let (filters, group_size) = (shape[0], shape[1]);
    matches(affine.input == like.input && affine.is_along(1) && filters == group_size * like.groups)?;
    let mut diagonal = vec![0.0; filters * group_size];
    for (filter, (scale, _)) in affine.spread(filters).enumerate() {
        diagonal[filter * group_size + filter % group_size] = scale as f32;
    }
    let kernel = vec![1; like.window.rank()];
    let weight = r.tensor(Tensor::new(&[&shape[..2], &kernel].concat(), diagonal));
    let bias = Some(affine.vectors(r, filters).1);
    Ok(Conv { weight, bias, window: Window::plain(&kernel), ..like.clone() })
}

/// The pads that make a weight for `small` into one for `large` that reads the same input elements.
fn kernel_pads(small: &Window, large: &Window) -> Option<Vec<i64>> {
    let (Padding::Explicit(small_pads), Padding::Explicit(large_pads)) = (&small.padding, &large.padding)
    else {
        return None;
    };
    let (mut before, mut after) = (vec![0, 0], vec![0, 0]);
    for axis in 0..large.rank() {
        let dilation = large.dilations[axis];
        let spare_taps = large.kernel[axis].checked_sub(small.kernel[axis])?;
        let lead = large_pads[axis].0.checked_sub(small_pads[axis].0)?;
        let trail = large_pads[axis].1.checked_sub(small_pads[axis].1)?;
        let steps_alike = small.strides[axis] == large.strides[axis]
            && (small.kernel[axis] == 1 || small.dilations[axis] == dilation);
        (steps_alike && lead % dilation == 0 && lead + trail == spare_taps * dilation).then_some(())?;
        before.push((lead / dilation) as i64);
        after.push((trail / dilation) as i64);
    }
    Some([before, after].concat())
}

/// A convolution and the 1x1 convolution right after it become one, where that is less arithmetic.
pub fn merge_consecutive_convs(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let mut second = Conv::of(node)?;
    let first = Conv::behind(r, second.input)?;
    matches(second.is_pointwise() && second.groups == 1 && first.groups == 1)?;
    let (mut shape, second_shape) = (weight_shape(r, first.weight)?, weight_shape(r, second.weight)?);
    let (middle, filters, depth) = (shape[0], second_shape[0], shape[1..].iter().product::<usize>());
    require_cheaper_product(filters, middle, depth)?;
    if let Some(bias) = first.bias {
        second.absorb_input_offsets(r, &second_shape, bias)?;
    }
    let factors = (r.reshape(second.weight, &[filters, middle])?, r.reshape(first.weight, &[middle, depth])?);
    let product = r.matmul(factors.0, factors.1)?;
    shape[0] = filters;
    let weight = r.reshape(product, &shape)?;
    Ok(Conv { weight, bias: second.bias, ..first }.build(r)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn batch_norm(b: &mut Builder, x: Value) -> Result<Value> {
        let channels = [b.known_extent(x, 1).unwrap()];
        let operands = [x, weights(b, &channels), weights(b, &channels)];
        b.op(Op::ChannelAffine { axis: 1 }, &operands)
    }

    #[test]
    fn bias_batch_norm_and_scalars_fold_backwards() {
        for groups in [1, 2, 4] {
            let graph = graph_of(&[ANY, 4, ANY, 6], |b, x| {
                let y = conv(b, x, 8, 3, groups)?;
                let bias = weights(b, &[1, 8, 1, 1]);
                let y = b.add(y, bias)?;
                let y = batch_norm(b, y)?;
                let y = b.mul(1.5, y)?;
                b.sub(y, 0.25)
            });
            assert_rewrites(&graph, "fold_affine_into_conv", &["Conv"]);
        }
    }

    #[test]
    fn batch_norm_folds_into_a_grouped_transposed_conv() {
        let graph = graph_of(&[1, 4, 5, 5], |b, x| {
            let window = Window { strides: vec![2, 2], ..Window::plain(&[2, 2]) };
            let operands = [x, weights(b, &[4, 3, 2, 2])];
            let y = b.op(Op::ConvTranspose { window, groups: 2, output_padding: vec![1, 0] }, &operands)?;
            batch_norm(b, y)
        });
        assert_rewrites(&graph, "fold_affine_into_conv", &["ConvTranspose"]);
    }

    #[test]
    fn a_constant_along_the_width_is_not_a_bias() {
        let graph = graph_of(&[1, 4, 4, 4], |b, x| {
            let (y, columns) = (conv(b, x, 4, 3, 1)?, weights(b, &[4]));
            b.add(y, columns)
        });
        assert_declines(&graph, "fold_affine_into_conv");
    }

    #[test]
    fn quantized_weights_are_not_rescaled() {
        let graph = graph_of(&[1, 2, 4, 4], |b, x| {
            let stored =
                [b.tensor(Tensor::new(&[2, 2, 1, 1], vec![1i8, -2, 3, 4])), b.scalar(DType::F32, 0.1)];
            let weight = b.op(Op::Dequantize { axis: None }, &stored)?;
            let y = b.op(Op::Conv { window: Window::plain(&[1, 1]), groups: 1 }, &[x, weight])?;
            batch_norm(b, y)
        });
        assert_declines(&graph, "fold_affine_into_conv");
    }

    #[test]
    fn an_affine_folds_forwards_into_an_unpadded_conv() {
        for groups in [1, 2] {
            let graph = graph_of(&[ANY, 4, 5, 5], |b, x| {
                let y = batch_norm(b, x)?;
                conv(b, y, 6, 1, groups)
            });
            assert_rewrites(&graph, "fold_affine_into_next_conv", &["Conv"]);
        }
    }

    #[test]
    fn only_a_scale_folds_forwards_through_zero_padding() {
        let with_bias = graph_of(&[1, 4, 5, 5], |b, x| {
            let y = batch_norm(b, x)?;
            conv(b, y, 4, 3, 4)
        });
        assert_declines(&with_bias, "fold_affine_into_next_conv");
        let scaled = graph_of(&[1, 4, 5, 5], |b, x| {
            let y = b.div(x, 255.0)?;
            conv(b, y, 4, 3, 4)
        });
        assert_rewrites(&scaled, "fold_affine_into_next_conv", &["Conv"]);
    }

    #[test]
    fn only_zero_padding_joins_the_conv() {
        let padded_with = |value: f32| {
            graph_of(&[1, 2, ANY, 5], |b, x| {
                let operands = [x, b.ints(&[0, 0, 1, 0, 0, 0, 2, 1]), b.scalar(DType::F32, value)];
                let y = b.op(Op::Pad(PadMode::Constant), &operands)?;
                conv(b, y, 3, 3, 1)
            })
        };
        assert_rewrites(&padded_with(0.0), "fold_pad_into_conv", &["Conv"]);
        assert_declines(&padded_with(1.0), "fold_pad_into_conv");
    }

    #[test]
    fn only_a_crop_within_the_padding_joins_the_conv() {
        let cropped_by = |rows: i64| {
            graph_of(&[ANY, 2, 9, 8], |b, x| {
                let padding = Padding::Explicit(vec![(2, 2); 2]);
                let window = Window { strides: vec![2, 2], padding, ..Window::plain(&[3, 3]) };
                let operands = [x, weights(b, &[2, 2, 3, 3])];
                let y = b.op(Op::Conv { window, groups: 1 }, &operands)?;
                let y = b.slice(y, 2, rows, i64::MAX)?;
                batch_norm(b, y)
            })
        };
        assert_rewrites(&cropped_by(1), "fold_crop_into_conv", &["Conv"]);
        assert_declines(&cropped_by(2), "fold_crop_into_conv");
    }

    #[test]
    fn a_rep_vgg_block_becomes_one_conv() {
        for groups in [1, 2, 4] {
            let graph = graph_of(&[ANY, 4, ANY, ANY], |b, x| {
                let mut sum = batch_norm(b, x)?;
                for kernel in [1, 5, 3] {
                    let branch = conv(b, x, 4, kernel, groups)?;
                    let branch = batch_norm(b, branch)?;
                    sum = b.add(sum, branch)?;
                }
                b.add(x, sum)
            });
            assert_rewrites(&graph, "merge_parallel_convs", &["Conv"]);
        }
    }

    #[test]
    fn branches_whose_windows_are_shifted_stay_apart() {
        let graph = graph_of(&[1, 2, 6, 6], |b, x| {
            let centred = conv(b, x, 2, 3, 1)?;
            let window = Window { padding: Padding::Explicit(vec![(2, 0); 2]), ..Window::plain(&[3, 3]) };
            let operands = [x, weights(b, &[2, 2, 3, 3])];
            let shifted = b.op(Op::Conv { window, groups: 1 }, &operands)?;
            b.add(centred, shifted)
        });
        assert_declines(&graph, "merge_parallel_convs");
    }

    #[test]
    fn consecutive_convs_merge_unless_they_are_a_bottleneck() {
        let through = |middle: usize| {
            graph_of(&[1, 8, 5, 5], |b, x| {
                let y = conv(b, x, middle, 3, 1)?;
                let y = batch_norm(b, y)?;
                conv(b, y, 8, 1, 1)
            })
        };
        assert_rewrites(&through(16), "merge_consecutive_convs", &["Conv"]);
        assert_declines(&through(2), "merge_consecutive_convs");
    }
}
