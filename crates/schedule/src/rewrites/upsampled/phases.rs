//! The whole convolution at the small size, with the layers after it, for an input that is mostly one upsampling.

use umiak_ir::{Graph, Node, Op, Rebuild, Result, Tensor, Uses, Value, Window, operands};

use super::blocks::{Blocks, Channels, filters_by_phase, small_window};
use super::{Convolution, MOST_WEIGHTS, Part};
use crate::rewrites::transposed::interleaved;

/// Channels that are joined to others fill whole sectors, so that those need no copy.
const JOINED_CHANNELS: usize = 16;
/// A pointwise convolution with at most this many filters over all phases is done before they are interleaved.
const FEW_FILTERS: usize = 64;

pub struct Phases<'a> {
    layer: Convolution<'a>,
    factor: usize,
    blocks: [Blocks; 2],
    /// For each of the layer's parts.
    channels: Vec<Channels>,
    /// Activations and narrow pointwise convolutions, which treat all phases alike.
    followers: Vec<&'a Node>,
}

impl<'a> Phases<'a> {
    /// If it saves a third of the arithmetic.
    pub fn find(graph: &'a Graph, uses: &Uses, layer: &Convolution<'a>) -> Option<Self> {
        let factor = layer.parts.iter().map(|part| part.factor).find(|&factor| factor > 1)?;
        let [rows, columns] = [0, 1].map(|axis| Blocks::new(layer.window, axis, factor, true));
        let (blocks, phases) = ([rows?, columns?], factor * factor);
        let channels_of = |part: &Part| {
            let mut multiples = (1..).map(|copies| copies * part.channels * phases);
            let filled = multiples.find(|channels| channels.is_multiple_of(JOINED_CHANNELS));
            let are_upsampled = part.factor == factor;
            let room = filled.filter(|_| !are_upsampled).unwrap_or(part.channels);
            Channels { first: part.first, count: part.channels, are_upsampled, room }
        };
        let channels = Vec::from_iter(layer.parts.iter().map(channels_of));
        let weights = channels.iter().map(|part| part.room).sum::<usize>()
            * blocks[0].taps
            * blocks[1].taps
            * layer.filters();
        (3 * weights <= 2 * layer.weight.len() && phases * weights <= MOST_WEIGHTS).then_some(())?;

        let follows = |node: &&Node| match Convolution::parameters(graph, node) {
            Some((window, weight)) => {
                *window == Window::plain(&[1, 1]) && weight.shape()[0] * phases <= FEW_FILTERS
            }
            None => matches!(node.op, Op::Activation(_)),
        };
        let next = |node: &&'a Node| uses.sole_reader(node.output()).map(|id| graph.node(id)).filter(follows);
        let followers = std::iter::successors(Some(layer.node), next).skip(1).collect();
        Some(Self { layer: layer.clone(), factor, blocks, channels, followers })
    }

    pub fn last(&self) -> &'a Node {
        self.followers.last().unwrap_or(&self.layer.node)
    }

    /// The result of the last node.
    pub fn build(&self, r: &mut Rebuild) -> Result<Option<Value>> {
        let Some(weight) = filters_by_phase(self.layer.weight, &self.channels, &self.blocks) else {
            return Ok(None);
        };
        let (phases, mut filters) = (self.factor * self.factor, self.layer.filters());
        let parts: Vec<_> =
            (0..self.channels.len()).map(|part| self.small_image(r, part)).collect::<Result<_>>()?;
        let image = r.concat(&parts, 1)?;
        let mut y = convolve_phases(r, self.layer.node, small_window(&self.blocks), image, weight, phases)?;
        for follower in &self.followers {
            let Some((window, weight)) = Convolution::parameters(r.source, follower) else {
                r.set_origin(follower.origin.clone());
                y = r.op(follower.op.clone(), &[y])?;
                continue;
            };
            filters = weight.shape()[0];
            y = convolve_phases(r, follower, window.clone(), y, block_diagonal(weight, phases), phases)?;
        }
        let mut image = interleaved(r, y, &[self.factor; 2], filters)?;
        for (axis, (before, after)) in self.blocks.iter().map(|blocks| blocks.crops).enumerate() {
            image = r.slice(image, axis + 2, before, if after == 0 { i64::MAX } else { -after })?;
        }
        Ok(Some(image))
    }

    /// The blocks of a part that is not upsampled become channels, which are repeated to fill their room.
    fn small_image(&self, r: &mut Rebuild, position: usize) -> Result<Value> {
        let (part, factor) = (&self.layer.parts[position], self.factor);
        let Some(small) =
            self.layer.parts.iter().find(|other| other.factor == factor && part.factor != factor)
        else {
            return r.mapped(part.image);
        };
        let (image, small) = (r.mapped(part.value)?, r.mapped(small.image)?);
        let (images, height, width) = (r.extent(small, 0)?, r.extent(small, 2)?, r.extent(small, 3)?);
        let split = r.reshape(image, &operands![images, part.channels, height, factor, width, factor])?;
        let (ordered, in_block) = (r.transpose(split, &[0, 2, 4, 3, 5, 1])?, part.channels * factor * factor);
        let blocks = r.reshape(ordered, &operands![images, height, width, in_block])?;
        let copies = r.ints(&[1, 1, 1, (self.channels[position].room / in_block) as i64]);
        let filled = r.op(Op::Tile, &[blocks, copies])?;
        r.transpose(filled, &[0, 3, 1, 2])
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
