//! The convolution as a sum of two: of what is upsampled, at the small size, and of the rest, whose kernel adds them.

use umiak_ir::{
    Binary, DType, Graph, Op, Rebuild, Result, Tensor, Uses, Value, Window, evaluate_op, operands,
};

use super::blocks::{Blocks, Channels, filters_by_phase, small_window};
use super::{Convolution, MOST_WEIGHTS, Part, upsampled};
use crate::rewrites::readers::is_shared;
use crate::rewrites::transposed::interleaved;
use crate::rewrites::weights::{rounded_like, taken};

/// A product with fewer filters takes as long as one with this many, since reading its input is what bounds it.
const LEAST_FILTERS: usize = 96;
/// This many multiplications take about as long as writing or reading one element.
const PRODUCTS_PER_ELEMENT: usize = 240;

pub struct Sum<'a> {
    layer: Convolution<'a>,
    /// Where the rest is a pointwise convolution that the upsampling is added to, its input and its weight.
    lateral: Option<(Value, &'a Tensor)>,
    /// For a window of more than one pixel.
    blocks: Option<[Blocks; 2]>,
}

impl<'a> Sum<'a> {
    /// If it is likely to be faster.
    pub fn find(graph: &'a Graph, uses: &Uses, layer: &Convolution<'a>) -> Option<Self> {
        let mut sum = Self { layer: layer.clone(), lateral: None, blocks: None };
        if *layer.window != Window::plain(&[1, 1]) {
            let whole =
                |axis| Blocks::new(layer.window, axis, 2, false).filter(|blocks| blocks.crops == (0, 0));
            sum.blocks = Some([whole(0)?, whole(1)?]);
        }
        let (input, channels) = (layer.node.inputs[0], layer.weight.shape()[1]);
        let addition = graph.producer(input).filter(|node| node.op == Op::Binary(Binary::Add));
        if let Some(addition) = addition.filter(|_| !is_shared(graph, uses, input)) {
            let terms = Vec::from_iter(addition.inputs.iter().filter_map(|&term| Part::new(graph, term, 0)));
            let (top, side) =
                (terms.iter().find(|term| term.factor > 1)?, terms.iter().find(|term| term.factor == 1)?);
            let conv = graph.producer(side.value).filter(|_| !is_shared(graph, uses, side.value))?;
            let (window, weight) = Convolution::parameters(graph, conv)?;
            let is_plain = *window == Window::plain(&[1, 1]) && conv.inputs.len() == 2;
            (is_plain && top.channels == channels && side.channels == channels).then_some(())?;
            (sum.layer.parts, sum.lateral) = (vec![top.clone()], Some((conv.inputs[0], weight)));
        }
        sum.pays().then_some(sum)
    }

    fn parts(&self, are_upsampled: bool) -> impl Iterator<Item = &Part> + Clone {
        self.layer.parts.iter().filter(move |part| (part.factor > 1) == are_upsampled)
    }

    /// Compares times for each pixel of the result, in multiplications.
    fn pays(&self) -> bool {
        let [small, rest] =
            [true, false].map(|kind| self.parts(kind).map(|part| part.channels).sum::<usize>());
        let rest = self.lateral.map_or(rest, |(_, weight)| weight.shape()[1]);
        let (filters, taps) = (self.layer.filters(), self.layer.window.kernel.iter().product::<usize>());
        let (small_taps, small_filters) = match &self.blocks {
            Some([rows, columns]) => (rows.taps * columns.taps, 4 * filters),
            None => (1, filters),
        };
        let before = self.layer.weight.shape()[1] * taps * filters.max(LEAST_FILTERS)
            + 2 * small * PRODUCTS_PER_ELEMENT;
        let at_small_size = small * small_taps * small_filters.max(LEAST_FILTERS)
            + (small + 2 * small_filters) * PRODUCTS_PER_ELEMENT;
        let after = rest * taps * filters.max(LEAST_FILTERS) + at_small_size / 4;
        small > 0
            && rest > 0
            && 20 * after <= 17 * before
            && small * small_taps * small_filters <= MOST_WEIGHTS
    }

    fn weight(&self, of_upsampled: bool) -> Result<Tensor> {
        let channels = self.parts(of_upsampled).flat_map(|part| (part.first..).take(part.channels).map(Some));
        taken(self.layer.weight, 1, &Vec::from_iter(channels))
    }

    /// The layer's weight times the lateral one, unless that is out of range.
    fn through(&self, lateral: &Tensor) -> Result<Option<Tensor>> {
        let (shape, channels) = (self.layer.weight.shape(), lateral.shape()[1]);
        let first = lateral.cast(DType::F32).reshaped(&[shape[1], channels])?;
        let first = evaluate_op(&Op::Transpose { perm: vec![1, 0] }, &[&first])?.remove(0);
        let second =
            self.layer.weight.cast(DType::F32).reshaped(&[shape[0], shape[1], shape[2] * shape[3]])?;
        let product = evaluate_op(&Op::MatMul, &[&first, &second])?.remove(0);
        Ok(rounded_like(&product.reshaped(&[shape[0], channels, shape[2], shape[3]])?, self.layer.weight))
    }

    pub fn build(&self, r: &mut Rebuild) -> Result<Option<Value>> {
        let Some(enlarged) = self.of_upsampled(r)? else { return Ok(None) };
        let (image, weight) = match self.lateral {
            Some((image, lateral)) => {
                let Some(weight) = self.through(lateral)? else { return Ok(None) };
                // The addition may have broadcast it.
                let (image, top) = (r.mapped(image)?, r.mapped(self.layer.parts[0].value)?);
                let plane = r.extents(top, 2..4)?;
                (r.expand(image, &operands![1, 1, plane])?, weight)
            }
            None => {
                let parts = r.mapped_all(&Vec::from_iter(self.parts(false).map(|part| part.value)))?;
                let image = r.concat(&parts, 1)?;
                (self.unless_smaller(r, image)?, self.weight(false)?)
            }
        };
        let operands = [vec![image, r.tensor(weight)], r.mapped_all(&self.layer.node.inputs[2..])?].concat();
        let rest = r.op(self.layer.node.op.clone(), &operands)?;
        r.add(rest, enlarged).map(Some)
    }

    /// `image`, or an error at a size where it is smaller than the upsampled parts. The concatenation would have
    /// refused that, but the sum would broadcast an extent of one.
    fn unless_smaller(&self, r: &mut Rebuild, image: Value) -> Result<Value> {
        let part = self.parts(true).next().expect("a sum has an upsampled part");
        let small = r.mapped(part.image)?;
        let (own, small_plane) = (r.extents(image, 2..4)?, r.extents(small, 2..4)?);
        let enlarged = r.mul(small_plane, part.factor as i64)?;
        let (outer, plane) = (r.extents(image, 0..2)?, r.binary(Binary::Max, own, enlarged)?);
        r.reshape(image, &operands![outer, plane])
    }

    /// What the upsampled parts add to the result.
    fn of_upsampled(&self, r: &mut Rebuild) -> Result<Option<Value>> {
        let mut parts = Vec::new();
        for part in self.parts(true) {
            let image = r.mapped(part.image)?;
            parts.push(if part.factor == 2 { image } else { upsampled(r, image, part.factor / 2)? });
        }
        let (image, weight) = (r.concat(&parts, 1)?, self.weight(true)?);
        let Some(blocks) = &self.blocks else {
            let operands = [image, r.tensor(weight)];
            let small = r.op(self.layer.node.op.clone(), &operands)?;
            return upsampled(r, small, 2).map(Some);
        };
        let count = weight.shape()[1];
        let channels = [Channels { first: 0, count, are_upsampled: true, room: count }];
        let Some(weight) = filters_by_phase(&weight, &channels, blocks) else { return Ok(None) };
        let operands = [image, r.tensor(weight)];
        let phases = r.op(Op::Conv { window: small_window(blocks), groups: 1 }, &operands)?;
        interleaved(r, phases, &[2, 2], self.layer.filters()).map(Some)
    }
}
