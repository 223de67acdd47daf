//! Convolves an image before a nearest upsampling rather than after it.

use rustc_hash::FxHashMap;
use umiak_ir::{
    Coordinates, Graph, Interpolation, Node, Op, Padding, Rebuild, Result, Tensor, Uses, Value, Window,
    operands, rebuild,
};

use super::transposed::interleaved;
use super::weights::taken;
use crate::layout::repeats_elements;

/// Channels that are joined to others fill whole sectors, so that those need no copy.
const JOINED_CHANNELS: usize = 16;
/// A pointwise convolution with at most this many filters over all phases is done before they are interleaved.
const FEW_FILTERS: usize = 64;
const MOST_WEIGHTS: usize = 1 << 24;

/// Some of a convolution's input channels.
struct Part {
    /// Before the upsampling, if there is one.
    image: Value,
    is_upsampled: bool,
    first: usize,
    channels: usize,
}

/// A convolution of an upsampled image, or of a concatenation with such images.
struct Upsampled<'a> {
    conv: &'a Node,
    weight: &'a Tensor,
    window: &'a Window,
    factor: usize,
    parts: Vec<Part>,
}

pub fn convolve_before_upsampling(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    // The operators that follow a convolution by phases are rewritten with it, when the last of them is reached.
    let mut by_last = FxHashMap::default();
    for found in graph.all_nodes().into_iter().filter_map(|node| Upsampled::find(&graph, node)) {
        let followers = found.followers(&graph, &uses);
        by_last.insert(followers.last().unwrap_or(&found.conv).id, (found, followers));
    }
    if by_last.is_empty() {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        let result = match by_last.get(&node.id) {
            Some((found, _)) if found.is_pointwise() => found.as_sum(r)?,
            Some((found, followers)) => found.by_phases(r, followers)?,
            None => None,
        };
        Ok(result.map(|result| vec![result]))
    })
}

/// The image of which `value` repeats each pixel, and how often along both axes.
fn upsampling(graph: &Graph, value: Value) -> Option<(Value, usize)> {
    let resize = graph.producer(value).filter(|node| repeats_elements(&node.op))?;
    let (image, target) = (resize.inputs[0], resize.inputs[1]);
    let is_factor = |&factor: &usize| match graph.dtype(target).is_float() {
        true => graph.uniform_value(target) == Some(factor as f64),
        false => (2..4).all(|axis| graph.shape(value)[axis] == &graph.shape(image)[axis] * factor),
    };
    Some((image, [2, 4, 8].into_iter().find(is_factor)?))
}

impl<'a> Upsampled<'a> {
    fn find(graph: &'a Graph, conv: &'a Node) -> Option<Self> {
        let Op::Conv { window, groups: 1 } = &conv.op else { return None };
        let is_plain =
            window.strides == [1, 1] && window.dilations == [1, 1] && window.padding != Padding::Same;
        let has_constants = conv.inputs[1..].iter().all(|&parameter| graph.constant(parameter).is_some());
        let weight = graph
            .constant(conv.inputs[1])
            .filter(|weight| is_plain && has_constants && !weight.is_empty())?;
        let concat = graph.producer(conv.inputs[0]).filter(|node| node.op == Op::Concat { axis: 1 });
        let values = concat.map_or(&conv.inputs[..1], |concat| &concat.inputs);
        let (_, factor) = values.iter().find_map(|&value| upsampling(graph, value))?;
        let (mut parts, mut first) = (Vec::new(), 0);
        for &value in values {
            let low = upsampling(graph, value).filter(|&(_, own)| own == factor);
            let (image, channels) = (low.map_or(value, |(image, _)| image), graph.known_extent(value, 1)?);
            parts.push(Part { image, is_upsampled: low.is_some(), first, channels });
            first += channels;
        }
        Some(Self { conv, weight, window, factor, parts })
    }

    fn is_pointwise(&self) -> bool {
        *self.window == Window::plain(&[1, 1])
    }

    /// The chain of activations and narrow pointwise convolutions after it, which treat all phases alike.
    fn followers(&self, graph: &'a Graph, uses: &Uses) -> Vec<&'a Node> {
        let follows = |node: &&Node| match &node.op {
            Op::Conv { window, groups: 1 } => {
                let filters = graph.known_extent(node.output(), 1).unwrap_or(0);
                *window == Window::plain(&[1, 1])
                    && node.inputs[1..].iter().all(|&parameter| graph.constant(parameter).is_some())
                    && (1..=FEW_FILTERS).contains(&(filters * self.factor * self.factor))
            }
            op => matches!(op, Op::Activation(_)),
        };
        let next = |node: &&'a Node| uses.sole_reader(node.output()).map(|id| graph.node(id)).filter(follows);
        std::iter::successors(Some(self.conv).filter(|_| !self.is_pointwise()), next).skip(1).collect()
    }

    /// `conv(concat(up(a), b))` is `up(conv(a)) + conv(b)`, whose last kernel can load the upsampling.
    fn as_sum(&self, r: &mut Rebuild) -> Result<Option<Value>> {
        let [low, high] = [true, false]
            .map(|kind| Vec::from_iter(self.parts.iter().filter(|part| part.is_upsampled == kind)));
        let (&[low], &[high]) = (&low[..], &high[..]) else { return Ok(None) };
        if self.weight.shape()[0] > 2 * low.channels {
            return Ok(None);
        }
        let mut halves = Vec::new();
        for part in [low, high] {
            let weight =
                taken(self.weight, 1, &Vec::from_iter((part.first..).take(part.channels).map(Some)))?;
            let mut operands = vec![r.mapped(part.image)?, r.tensor(weight)];
            operands.extend(r.mapped_all(&self.conv.inputs[2..])?.into_iter().filter(|_| !part.is_upsampled));
            halves.push(r.op(self.conv.op.clone(), &operands)?);
        }
        let scales = r.tensor(Tensor::vector(&[self.factor as f32; 2]));
        let (interpolation, coordinates) = (Interpolation::NearestFloor, Coordinates::Asymmetric);
        let upsampled = r.op(Op::Resize { interpolation, coordinates }, &[halves[0], scales])?;
        r.add(halves[1], upsampled).map(Some)
    }

    /// Each block of `factor` by `factor` results reads one small window of the image before it is upsampled. So one
    /// convolution with a set of filters for each place in a block gives them all. Other parts bring their blocks as
    /// channels.
    fn by_phases(&self, r: &mut Rebuild, followers: &[&Node]) -> Result<Option<Value>> {
        let [Some(rows), Some(columns)] = [0, 1].map(|axis| Blocks::new(self.window, axis, self.factor))
        else {
            return Ok(None);
        };
        let (phases, mut filters) = (self.factor * self.factor, self.weight.shape()[0]);
        let depth =
            self.parts.iter().map(|part| self.low_channels(part)).sum::<usize>() * rows.taps * columns.taps;
        let pays = 3 * depth <= 2 * self.weight.len() / filters && phases * filters * depth <= MOST_WEIGHTS;
        let Some(weight) = pays.then(|| self.filters_by_phase([&rows, &columns])).flatten() else {
            return Ok(None);
        };

        let parts: Vec<_> = self.parts.iter().map(|part| self.low_image(r, part)).collect::<Result<_>>()?;
        let padding = Padding::Explicit(vec![rows.pads, columns.pads]);
        let window = Window { padding, ..Window::plain(&[rows.taps, columns.taps]) };
        let image = r.concat(&parts, 1)?;
        let mut y = convolve_phases(r, self.conv, window, image, weight, phases)?;
        for follower in followers {
            let Some(weight) = follower.inputs.get(1).and_then(|&weight| r.source.constant(weight)) else {
                r.set_origin(follower.origin.clone());
                y = r.op(follower.op.clone(), &[y])?;
                continue;
            };
            filters = weight.shape()[0];
            y = convolve_phases(
                r,
                follower,
                Window::plain(&[1, 1]),
                y,
                block_diagonal(weight, phases),
                phases,
            )?;
        }
        let mut image = interleaved(r, y, &[self.factor; 2], filters)?;
        for (axis, (before, after)) in [rows.crops, columns.crops].into_iter().enumerate() {
            image = r.slice(image, axis + 2, before, if after == 0 { i64::MAX } else { -after })?;
        }
        Ok(Some(image))
    }

    fn low_channels(&self, part: &Part) -> usize {
        let in_blocks = part.channels * self.factor * self.factor;
        let mut multiples = (1..).map(|copies| copies * in_blocks);
        let filled = multiples.find(|channels| channels.is_multiple_of(JOINED_CHANNELS));
        filled.filter(|_| !part.is_upsampled).unwrap_or(part.channels)
    }

    /// The channels of a block are `(y, x, channel)`, and are repeated to fill their room.
    fn low_image(&self, r: &mut Rebuild, part: &Part) -> Result<Value> {
        let (image, factor) = (r.mapped(part.image)?, self.factor);
        let Some(low) = self.parts.iter().find(|other| other.is_upsampled && !part.is_upsampled) else {
            return Ok(image);
        };
        let (low, in_block) = (r.mapped(low.image)?, part.channels * factor * factor);
        let (images, height, width) = (r.extent(low, 0)?, r.extent(low, 2)?, r.extent(low, 3)?);
        let split = r.reshape(image, &operands![images, part.channels, height, factor, width, factor])?;
        let ordered = r.transpose(split, &[0, 2, 4, 3, 5, 1])?;
        let blocks = r.reshape(ordered, &operands![images, height, width, in_block])?;
        let copies = r.ints(&[1, 1, 1, (self.low_channels(part) / in_block) as i64]);
        let filled = r.op(Op::Tile, &[blocks, copies])?;
        r.transpose(filled, &[0, 3, 1, 2])
    }

    /// `[(phase y, phase x, filter), channel, tap y, tap x]`, unless a sum of taps is out of range.
    fn filters_by_phase(&self, [rows, columns]: [&Blocks; 2]) -> Option<Tensor> {
        let (&[filters, _, height, width], factor) = (self.weight.shape(), self.factor) else { return None };
        let (given, taps) = (self.weight.to_f32s(), rows.taps * columns.taps);
        let mut sums = Vec::new();
        for phase in 0..factor * factor {
            for filter in given.chunks(given.len() / filters) {
                for part in &self.parts {
                    let (start, own) = (sums.len(), &filter[part.first * height * width..]);
                    sums.resize(start + self.low_channels(part) * taps, 0.0);
                    for (tap, weight) in own[..part.channels * height * width].iter().enumerate() {
                        let (y, in_y) = rows.place(phase / factor, tap / width % height);
                        let (x, in_x) = columns.place(phase % factor, tap % width);
                        let in_block = if part.is_upsampled { 0 } else { in_y * factor + in_x };
                        let channel = in_block * part.channels + tap / (height * width);
                        sums[start + channel * taps + y * columns.taps + x] += weight;
                    }
                }
            }
        }
        let largest = self.weight.dtype().range().1 as f32;
        let is_in_range = self.weight.dtype().size() <= 4 && sums.iter().all(|sum| sum.abs() <= largest);
        let shape = [
            factor * factor * filters,
            sums.len() / (factor * factor * filters * taps),
            rows.taps,
            columns.taps,
        ];
        is_in_range.then(|| Tensor::new(&shape, sums).cast(self.weight.dtype()))
    }
}

/// How the blocks of results lie along one axis.
struct Blocks {
    factor: usize,
    /// Where in its first block of inputs a block's first window starts.
    lead: usize,
    taps: usize,
    pads: (usize, usize),
    /// The results of the first and last blocks that lie outside the image.
    crops: (i64, i64),
}

impl Blocks {
    /// They start early if they then read fewer blocks of the input.
    fn new(window: &Window, axis: usize, factor: usize) -> Option<Self> {
        let (kernel, (before, after)) = (window.kernel[axis], window.pads(axis, 0));
        let lead = |early: usize| (early + before).next_multiple_of(factor) - (early + before);
        let taps = |early: usize| (lead(early) + factor - 1 + kernel).div_ceil(factor);
        let early = (0..factor).min_by_key(|&early| taps(early))?;
        let growth = (before + after + 1 + early) as i64 - kernel as i64;
        let added_blocks = -(-growth).div_euclid(factor as i64);
        let first_pad = (early + before).div_ceil(factor);
        let last_pad = usize::try_from(added_blocks + taps(early) as i64 - 1 - first_pad as i64).ok()?;
        let crops = (early as i64, added_blocks * factor as i64 - growth);
        Some(Self { factor, lead: lead(early), taps: taps(early), pads: (first_pad, last_pad), crops })
    }

    /// The block that a tap of this phase reads, and the place in it.
    fn place(&self, phase: usize, tap: usize) -> (usize, usize) {
        ((self.lead + phase + tap) / self.factor, (self.lead + phase + tap) % self.factor)
    }
}

/// A convolution with the bias of `like` for each phase.
fn convolve_phases(
    r: &mut Rebuild,
    like: &Node,
    window: Window,
    x: Value,
    weight: Tensor,
    phases: usize,
) -> Result<Value> {
    r.set_origin(like.origin.clone());
    let mut operands = vec![x, r.tensor(weight)];
    for bias in r.mapped_all(&like.inputs[2..])? {
        operands.push(r.concat(&vec![bias; phases], 0)?);
    }
    r.op(Op::Conv { window, groups: 1 }, &operands)
}

fn block_diagonal(weight: &Tensor, blocks: usize) -> Tensor {
    let (filters, channels, given) = (weight.shape()[0], weight.shape()[1], weight.to_f32s());
    let mut all = vec![0.0; given.len() * blocks * blocks];
    for row in 0..filters * blocks {
        let start = (row * blocks + row / filters) * channels;
        all[start..start + channels].copy_from_slice(&given[row % filters * channels..][..channels]);
    }
    Tensor::new(&[filters * blocks, channels * blocks, 1, 1], all).cast(weight.dtype())
}

#[cfg(test)]
mod tests {
    use umiak_ir::Builder;

    use super::*;
    use crate::rewrites::testing::*;

    fn upsampled(b: &mut Builder, x: Value, factor: usize) -> Result<Value> {
        let scales = b.tensor(Tensor::vector(&[factor as f32; 2]));
        let (interpolation, coordinates) = (Interpolation::NearestFloor, Coordinates::Asymmetric);
        b.op(Op::Resize { interpolation, coordinates }, &[x, scales])
    }

    #[test]
    fn phases_give_the_numbers_of_any_window() -> Result<()> {
        let (mut random, mut rewritten) = (fastrand::Rng::with_seed(3), 0);
        for _ in 0..60 {
            let kernel = [random.usize(2..7), random.usize(1..7)];
            let pads = kernel.map(|taps| (random.usize(taps / 2..taps), random.usize(taps / 2..=taps)));
            let window = Window { padding: Padding::Explicit(pads.into()), ..Window::plain(&kernel) };
            let graph = image_network(3, |n, x| {
                let operands = [
                    upsampled(&mut n.b, x, 2 << random.usize(..2))?,
                    n.numbers(&[2, 3, kernel[0], kernel[1]]),
                ];
                n.b.op(Op::Conv { window, groups: 1 }, &operands)
            })?;
            let by_phases = convolve_before_upsampling(graph.clone())?;
            rewritten += usize::from(channels_of(&by_phases, "Resize").is_empty());
            assert_same_results(&graph, &by_phases)?;
        }
        assert!(rewritten > 40, "{rewritten}");
        Ok(())
    }

    fn joined_with_full_size_image(
        channels: usize,
        tail: impl Fn(&mut Network, Value) -> Result<Value>,
    ) -> Result<Graph> {
        image_network(40, |n, x| {
            let other = n.conv(x, channels, 1, 1)?;
            let scales = n.b.tensor(Tensor::vector(&[2f32; 2]));
            let (interpolation, coordinates) = (Interpolation::Linear, Coordinates::HalfPixel);
            let parts = [
                n.b.op(Op::Resize { interpolation, coordinates }, &[other, scales])?,
                upsampled(&mut n.b, x, 2)?,
            ];
            let joined = n.b.concat(&parts, 1)?;
            tail(n, joined)
        })
    }

    #[test]
    fn a_narrow_part_and_a_narrow_last_layer_join_the_phases() -> Result<()> {
        for (last_filters, expected) in [(1, [2, 24, 4]), (20, [2, 24, 20])] {
            let graph = joined_with_full_size_image(2, |n, joined| {
                let y = n.conv(joined, 6, 3, 1)?;
                let y = n.b.relu(y)?;
                n.conv(y, last_filters, 1, 1)
            })?;
            let by_phases = convolve_before_upsampling(graph.clone())?;
            assert_eq!(channels_of(&by_phases, "Conv"), expected);
            assert_same_results(&graph, &by_phases)?;
        }
        Ok(())
    }

    #[test]
    fn a_pointwise_convolution_of_a_wide_concatenation_becomes_a_sum() -> Result<()> {
        let graph = joined_with_full_size_image(24, |n, joined| n.conv(joined, 6, 1, 1))?;
        let sum = convolve_before_upsampling(graph.clone())?;
        assert!(channels_of(&sum, "Concat").is_empty());
        assert_same_results(&graph, &sum)
    }
}
