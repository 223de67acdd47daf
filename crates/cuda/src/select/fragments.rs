//! Operands that kernels load straight into the registers of tensor-core instructions.

use umiak_ir::{Op, Result};
use umiak_schedule::{Operand, Sink, Task, View, Work, channels_last, fixed_extents, is_empty, row_major};

use super::selector::Selector;
use crate::step::{FirstLayer, Fragments, Kernel, Plane, SmallLayer};

/// Every warp of `kernels/gemm_direct.cu` and `kernels/first_layer.cu` reads all the weights, and holds sums for all
/// the filters.
const MOST_WEIGHTS: usize = 12_000;
const MOST_FILTERS: usize = 64;

/// Repacks `[batch, head, row, depth...]`, padded to this many rows and this depth, as
/// `[batch, head, row / 16, 16 * depth]`.
pub fn pack(
    selector: &mut Selector,
    from: &View,
    [rows, depth]: [usize; 2],
    order: Fragments,
) -> Result<View> {
    let shape = [from.shape[0], from.shape[1], (rows / 16).into(), (16 * depth).into()];
    let is_constant = from.is_constant() && from.is_fixed();
    let packed = selector.storage.allocate_for(is_constant, from.dtype, &shape, &row_major(4));
    let operands =
        vec![Operand::Stored((from.rank()..6).fold(from.clone(), |view, axis| view.with_unit_axis(axis)))];
    selector.add(Kernel::PackFragments(order), operands, Sink::plain(packed.clone()), &row_major(4))?;
    Ok(packed)
}

/// Whether moving along these axes stays at one element.
pub fn is_uniform_along(view: &View, axes: &[usize]) -> bool {
    axes.iter().all(|&axis| view.strides[axis].is(0) || view.shape[axis].is(1))
}

/// Whether the view of images has the same element for all pixels of a channel.
pub fn is_per_channel(view: &View) -> bool {
    is_uniform_along(view, &[0, 2, 3])
}

/// Only such an epilogue can run before a result has its place in memory.
pub fn depends_on_channel_only(sink: &Sink) -> bool {
    let expression = &sink.expression;
    expression.reshaped_views().next().is_none()
        && expression.views().all(|view| view.is_constant() && is_per_channel(view))
}

/// An ungrouped convolution of images in FP16 or BF16 with constant filters, which is 1x1 or a first layer.
pub struct SmallConv<'a> {
    pub task: &'a Task,
    pub filters: usize,
    pub layer: SmallLayer,
}

impl<'a> SmallConv<'a> {
    pub fn find(task: &'a Task) -> Option<Self> {
        let Work::Operator(Op::Conv { window, groups: 1 }) = &task.work else { return None };
        let (x, weight) = (&task.operands[0], task.operands[1].view());
        let &[filters, channels, height, width] = &fixed_extents(&weight.shape)?[..] else { return None };
        let is_suited = weight.is_constant() && weight.is_fixed() && weight.dtype.is_half();
        if !is_suited || x.source().dtype() != weight.dtype || is_empty(&x.shape()) {
            return None;
        }
        if [height, width] == [1, 1] && window.strides == [1, 1] && window.is_unpadded() {
            let layer = SmallLayer::Pointwise { channels };
            return channels.is_multiple_of(8).then_some(Self { task, filters, layer });
        }
        let is_first = [channels, height, width].iter().all(|&extent| extent <= FirstLayer::SIDE)
            && window.dilations == [1, 1]
            && window.strides.iter().all(|&stride| stride <= 2)
            && x.source().views().all(|view| !view.is_constant() || is_per_channel(view));
        is_first.then(|| {
            let plane = Plane::new(window, &x.shape()[2..], &task.sink.destination.shape[2..]);
            Self { task, filters, layer: SmallLayer::First(FirstLayer { plane, channels }) }
        })
    }

    /// With the filters padded to this many, and the depth to this much.
    pub fn pack(&self, selector: &mut Selector, padded: [usize; 2], order: Fragments) -> Result<View> {
        let weight = self.task.operands[1].view();
        let (weight, order) = match self.layer {
            SmallLayer::Pointwise { .. } => (weight.clone(), order),
            SmallLayer::First(_) => {
                let side = FirstLayer::SIDE;
                (weight.permuted(&channels_last(4)), Fragments { run: side, inner: [side; 2], ..order })
            }
        };
        pack(selector, &weight.with_unit_axis(0).with_unit_axis(0), padded, order)
    }

    /// Whether a GEMM would need a copy of its input first, which a kernel of its own does without.
    pub fn is_best_direct(&self) -> bool {
        let source = self.task.operands[0].source();
        let SmallLayer::Pointwise { channels } = self.layer else {
            return self.filters <= MOST_FILTERS;
        };
        // Unless channels are innermost, the lanes of a load would each touch another cache line.
        source.as_view().is_none()
            && source.views().all(|view| view.strides[1].is(1) || view.strides[1].is(0))
            && self.filters <= MOST_FILTERS
            && self.filters * channels <= MOST_WEIGHTS
    }

    pub fn select_direct(&self, selector: &mut Selector) -> Result<()> {
        let (kernel, depth, run) = match self.layer {
            SmallLayer::Pointwise { channels } => {
                let run = if channels > 16 { 8 } else { 4 };
                (Kernel::Direct { channels, run }, channels.next_multiple_of(4 * run), run)
            }
            SmallLayer::First(layer) => {
                (Kernel::FirstLayer(layer), 16 * self.layer.steps(), FirstLayer::SIDE)
            }
        };
        let order = Fragments { run, shuffles_rows: true, ..Fragments::NATURAL };
        let filters = self.pack(selector, [self.filters.next_multiple_of(32), depth], order)?;
        let operands = vec![self.task.operands[0].clone(), Operand::Stored(filters)];
        selector.add(kernel, operands, self.task.sink.clone(), &channels_last(4))
    }
}
