//! Slicing, padding, tiling and broadcasting, which are all TensorRT's slice layer.

use umiak_ir::{DType, Node, PadMode, Tensor, Value};

use super::Lowering;
use super::sizes::Size::{self, Computed, Known};
use crate::plan::ElementWiseOperation::{Less, Max, Min, Prod, Sub, Sum};
use crate::plan::{FillOperation, Kind, SampleMode, TensorId};

/// Exporters write "to the end" as a bound of about 2^31 or more.
const ENDLESS: i64 = i32::MAX as i64 - 1;

/// What a slice layer reads on each axis.
struct Region {
    start: Vec<Size>,
    size: Vec<Size>,
    stride: Vec<Size>,
}

impl Region {
    fn from_origin(size: Vec<Size>) -> Self {
        Self { start: vec![Known(0); size.len()], stride: vec![Known(1); size.len()], size }
    }
}

impl Lowering<'_> {
    pub(super) fn unsqueeze(&mut self, x: TensorId, axes: impl IntoIterator<Item = usize>) -> TensorId {
        let axes: Vec<_> = axes.into_iter().map(|axis| axis as i64).collect();
        if axes.is_empty() {
            return x;
        }
        let axes = self.ints(axes);
        self.add(Kind::Unsqueeze, &[x, axes])
    }

    pub(super) fn on_axes(&mut self, kind: Kind, node: &Node, axes: &[usize]) -> TensorId {
        let inputs = [self.tensor(node.inputs[0]), self.ints(axes.iter().map(|&axis| axis as i64))];
        self.add(kind, &inputs)
    }

    fn read(&mut self, x: TensorId, region: Region, mode: SampleMode, fill: Option<TensorId>) -> TensorId {
        let bounds = [region.start, region.size, region.stride].map(|sizes| self.vector(&sizes));
        self.add(Kind::Slice(mode), &[x].into_iter().chain(bounds).chain(fill).collect::<Vec<_>>())
    }

    pub(super) fn slice(&mut self, node: &Node, axes: &[usize]) -> TensorId {
        let mut region = Region::from_origin(self.extents(node.inputs[0]));
        let [starts, ends, steps] = [1, 2, 3].map(|position| self.elements(node.inputs[position]));
        for (position, &axis) in axes.iter().enumerate() {
            let (extent, step) = (region.size[axis], steps[position]);
            let is_forward = matches!(step, Known(1..));
            let high = if is_forward { extent } else { self.compute(Sub, extent, Known(1)) };
            let start = match starts[position] {
                Known(0) if is_forward => Known(0),
                start => self.resolve(start, extent, 0, high),
            };
            let end = self.resolve(ends[position], extent, if is_forward { 0 } else { -1 }, high);
            // A step that is longer than any axis reads one element, as does any other such step.
            let step = self.clamp(step, Known(-ENDLESS), Known(ENDLESS));
            region.size[axis] = self.steps_between(start, end, step);
            (region.start[axis], region.stride[axis]) = (start, step);
        }
        region.size = self.refined(region.size, node.output());
        let x = self.tensor(node.inputs[0]);
        self.read(x, region, SampleMode::StrictBounds, None)
    }

    /// Counts a negative bound from the end, then clamps it.
    fn resolve(&mut self, bound: Size, extent: Size, low: i64, high: Size) -> Size {
        let from_start = match bound {
            Known(ENDLESS..) => return high,
            Known(bound) if bound <= -ENDLESS => Known(low),
            Known(0..) => bound,
            Known(_) => self.compute(Sum, extent, bound),
            Computed(_) => {
                let minus_one_if_negative = self.clamp(bound, Known(-1), Known(0));
                let shift = self.compute(Prod, minus_one_if_negative, extent);
                self.compute(Sub, bound, shift)
            }
        };
        self.clamp(from_start, Known(low), high)
    }

    pub(super) fn pad(&mut self, node: &Node, mode: PadMode) -> TensorId {
        let mut region = Region::from_origin(self.extents(node.inputs[0]));
        let pads = self.elements(node.inputs[1]);
        let (before, after) = pads.split_at(pads.len() / 2);
        for axis in 0..before.len() {
            let added = self.compute(Sum, before[axis], after[axis]);
            region.start[axis] = self.compute(Sub, Known(0), before[axis]);
            region.size[axis] = self.compute(Sum, region.size[axis], added);
        }
        let (mode, fill) = match mode {
            PadMode::Constant => (SampleMode::Fill, Some(self.tensor(node.inputs[2]))),
            PadMode::Reflect => (SampleMode::Reflect, None),
            PadMode::Edge => (SampleMode::Clamp, None),
            PadMode::Wrap => (SampleMode::Wrap, None),
        };
        let x = self.tensor(node.inputs[0]);
        self.read(x, region, mode, fill)
    }

    pub(super) fn tile(&mut self, node: &Node) -> TensorId {
        let (extents, repeats) = (self.extents(node.inputs[0]), self.elements(node.inputs[1]));
        let sizes = extents
            .into_iter()
            .zip(repeats)
            .map(|(extent, times)| self.compute(Prod, extent, times))
            .collect();
        let x = self.tensor(node.inputs[0]);
        self.read(x, Region::from_origin(sizes), SampleMode::Wrap, None)
    }

    pub(super) fn expand(&mut self, node: &Node) -> TensorId {
        let rank = self.graph.rank(node.output());
        let (extents, target) = (self.extents(node.inputs[0]), self.elements(node.inputs[1]));
        let sizes = with_leading_ones(extents, rank).into_iter().zip(with_leading_ones(target, rank));
        let sizes = sizes.map(|(extent, wanted)| self.broadcast_size(extent, wanted)).collect();
        let sizes = self.refined(sizes, node.output());
        self.broadcast_to(node.inputs[0], sizes)
    }

    pub(super) fn broadcast_size(&mut self, a: Size, b: Size) -> Size {
        if a == Known(1) || b == Known(1) {
            return if a == Known(1) { b } else { a };
        }
        let (larger, smaller) = (self.compute(Max, a, b), self.compute(Min, a, b));
        let zero_if_empty = self.compute(Min, smaller, Known(1));
        self.compute(Prod, larger, zero_if_empty)
    }

    /// An axis of extent 1 is repeated by a stride of 0.
    pub(super) fn broadcast_to(&mut self, value: Value, sizes: Vec<Size>) -> TensorId {
        let (x, extents) = (self.with_rank(value, sizes.len()), self.extents(value));
        let stride = |extent: Size| {
            let last = self.compute(Sub, extent, Known(1));
            self.clamp(last, Known(0), Known(1))
        };
        let stride = with_leading_ones(extents, sizes.len()).into_iter().map(stride).collect();
        self.read(x, Region { stride, ..Region::from_origin(sizes) }, SampleMode::StrictBounds, None)
    }

    /// The first `count` of `rows`, as `result`.
    pub(super) fn trim(&mut self, result: Value, rows: TensorId, count: TensorId) -> TensorId {
        self.padded.insert(result, (rows, count));
        let mut sizes = self.extents_of(rows, result);
        // The builder needs an upper bound for a size that comes from data.
        let count = Computed(self.unsqueeze(count, [0]));
        sizes[0] = self.compute(Min, count, sizes[0]);
        self.read(rows, Region::from_origin(sizes), SampleMode::StrictBounds, None)
    }

    /// `rows`, with `fill` from row `count` on.
    pub(super) fn fill_padding(
        &mut self,
        rows: TensorId,
        count: TensorId,
        rank: usize,
        fill: TensorId,
    ) -> TensorId {
        let shape = self.add(Kind::Shape, &[rows]);
        let length = self.element(shape, 0);
        let inputs = [self.vector(&[length]), self.constant(Tensor::scalar(0i64)), self.ints([1])];
        let positions = self.add(Kind::Fill { operation: FillOperation::Linspace, to: DType::I64 }, &inputs);
        let count = self.unsqueeze(count, [0]);
        let is_real = self.element_wise(Less, positions, count);
        let is_real = self.unsqueeze(is_real, 1..rank);
        self.add(Kind::Select, &[is_real, rows, fill])
    }
}

fn with_leading_ones(sizes: Vec<Size>, rank: usize) -> Vec<Size> {
    [vec![Known(1); rank - sizes.len()], sizes].concat()
}
