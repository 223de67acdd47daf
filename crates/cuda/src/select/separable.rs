//! Gives a depthwise convolution and its neighbours one kernel, so that the tensors between them stay on the chip.

use umiak_ir::{Op, Result};
use umiak_schedule::{Operand, Task, Work, channels_last, is_empty};

use super::conv::depthwise_operands;
use super::fragments::{SmallConv, depends_on_channel_only};
use super::gemm::aligned_input;
use super::links::Links;
use super::selector::Selector;
use crate::step::{Fragments, Kernel, Plane, Separable, SmallLayer};
use crate::variants::separable::tilings;

/// The kernel is unrolled over its window, and keeps a register for each tap.
const LARGEST_WINDOW: usize = 7;
/// Tiles are 16 pixels wide.
const NARROWEST_IMAGE: i64 = 10;
/// Each block keeps the weights of its 1x1 layers in shared memory. With more, a GEMM of their own is faster.
const MOST_WEIGHTS: usize = 20_000;

/// The depthwise convolution that `task` is, if tensor cores can do it.
pub fn alone(task: &Task) -> Option<Separable> {
    let Work::Operator(Op::Conv { window, groups }) = &task.work else { return None };
    let (x, shape) = (task.operands[0].shape(), &task.sink.destination.shape);
    let channels = *groups;
    if window.rank() != 2 || !channels.is_multiple_of(8) || x[1] != channels || shape[1] != channels {
        return None;
    }
    let dtype = task.sink.destination.dtype;
    let plane = Plane::new(window, &x[2..], &shape[2..]);
    let axis_fits = |axis: usize| {
        plane.kernel[axis] <= LARGEST_WINDOW && plane.strides[axis] <= 2 && plane.dilations[axis] == 1
    };
    let is_suited = dtype.is_half()
        && task.operands.iter().all(|operand| operand.source().dtype() == dtype)
        && task.operands[1].source().is_constant()
        && (0..2).all(axis_fits)
        && plane.out[1].fixed().is_none_or(|width| width >= NARROWEST_IMAGE)
        && depends_on_channel_only(&task.sink)
        && !is_empty(&x);
    is_suited.then_some(Separable {
        plane,
        pixels: [x[0], x[2], x[3]],
        channels,
        expansion: None,
        projection: None,
    })
}

/// Two or three successive tasks.
pub struct Block<'a> {
    expansion: Option<SmallConv<'a>>,
    depthwise: &'a Task,
    projection: Option<SmallConv<'a>>,
    layer: Separable,
}

impl<'a> Block<'a> {
    /// The block with which `tasks` start.
    pub fn find(tasks: &'a [Task], links: &Links, selector: &Selector) -> Option<Self> {
        let expansion = SmallConv::find(&tasks[0]);
        let (depthwise, rest) = tasks[usize::from(expansion.is_some())..].split_first()?;
        let expands =
            |conv: &SmallConv| links.joins(conv.task, depthwise) && depends_on_channel_only(&conv.task.sink);
        let projects = |conv: &SmallConv| {
            links.joins(depthwise, conv.task) && matches!(conv.layer, SmallLayer::Pointwise { .. })
        };
        let projection = rest.first().and_then(SmallConv::find).filter(projects);
        let layer = Separable {
            expansion: expansion.as_ref().map(|conv| conv.layer),
            projection: projection.as_ref().map(|conv| conv.filters),
            ..alone(depthwise)?
        };
        let is_block = expansion.as_ref().map_or(projection.is_some(), expands);
        let weights = layer.channels
            * (layer.expansion.map_or(0, |layer| layer.depth()) + layer.projection.unwrap_or(0));
        (is_block && weights <= MOST_WEIGHTS && tilings(&layer, selector.target.gpu).next().is_some())
            .then_some(Self { expansion, depthwise, projection, layer })
    }

    pub fn task_count(&self) -> usize {
        1 + usize::from(self.expansion.is_some()) + usize::from(self.projection.is_some())
    }

    pub fn select(&self, selector: &mut Selector) -> Result<()> {
        let channels = self.layer.channels.next_multiple_of(Separable::LARGEST_CHUNK);
        let mut operands = Vec::from(depthwise_operands(selector, self.depthwise, 8)?.map(Operand::Stored));
        let mut sink = &self.depthwise.sink;
        if let Some(conv) = &self.expansion {
            let (input, depth) = (&conv.task.operands[0], 16 * conv.layer.steps());
            let filters = conv.pack(selector, [channels, depth], Fragments::NATURAL)?;
            operands[0] = match conv.layer {
                SmallLayer::First(_) => input.clone(),
                SmallLayer::Pointwise { .. } => {
                    let order = channels_last(4);
                    Operand::Stored(
                        aligned_input(selector, input.source(), &input.shape(), &order)?.permuted(&order),
                    )
                }
            };
            operands.extend([Operand::epilogue(&conv.task.sink), Operand::Stored(filters)]);
        }
        if let Some(conv) = &self.projection {
            let order = Fragments { shuffles_rows: true, is_depth_major: true, ..Fragments::NATURAL };
            let filters = conv.pack(selector, [conv.filters.next_multiple_of(32), channels], order)?;
            operands.extend([Operand::epilogue(&self.depthwise.sink), Operand::Stored(filters)]);
            sink = &conv.task.sink;
        }
        selector.add(Kernel::Separable(self.layer), operands, sink.clone(), &channels_last(4))
    }
}
