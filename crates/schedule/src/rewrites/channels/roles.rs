//! What each operator does with the channels of an image.

use umiak_ir::{Graph, Node, Op, PoolKind, Value};

use crate::rewrites::movement::{MOST_POSITIONS, moved};

/// A channel of a value.
pub type Channel = (Value, usize);

pub enum ChannelRole {
    /// A convolution or product with constant parameters. It reads channels in any order, and writes them in any other.
    Mixes { filter_axis: usize },
    /// Each channel comes from the same one of these operands. Every other operand is the same for all channels,
    /// or is a constant with channels along the given axis.
    Keeps { images: Vec<usize>, constants: Vec<(usize, usize)> },
    /// For each result, the channel that each of its own is a copy of.
    Moves(Vec<Vec<Channel>>),
}

/// The channels of an image, or the columns of a matrix, if they are known.
pub fn channel_count(graph: &Graph, value: Value) -> Option<usize> {
    graph.known_extent(value, 1).filter(|count| (1..MOST_POSITIONS).contains(count))
}

/// Whether both are the same `[batch, channels]`, with or without further axes of one element.
fn are_single_pixels(graph: &Graph, a: Value, b: Value) -> bool {
    let is_pixel =
        |value: Value| graph.rank(value) > 1 && graph.shape(value)[2..].iter().all(|dim| dim.is(1));
    is_pixel(a) && is_pixel(b) && graph.shape(a)[..2] == graph.shape(b)[..2]
}

impl ChannelRole {
    /// `None` for a node that needs its operands' channels as the graph has them.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let channels = channel_count(graph, node.output())?;
        let has_constants = || graph.has_constant_parameters(node);
        let keeps = |constants| Some(Self::Keeps { images: vec![0], constants });
        let by_channel = || (1..node.inputs.len()).map(|position| (position, 0)).collect();
        match &node.op {
            Op::Conv { groups: 1, .. } if has_constants() => Some(Self::Mixes { filter_axis: 0 }),
            Op::ConvTranspose { groups: 1, .. } if has_constants() => Some(Self::Mixes { filter_axis: 1 }),
            Op::MatMul if has_constants() && graph.rank(node.output()) == 2 => {
                Some(Self::Mixes { filter_axis: 1 })
            }
            &Op::Conv { groups, .. } if has_constants() && groups == channels => {
                keeps(by_channel()).filter(|_| channel_count(graph, node.inputs[0]) == Some(groups))
            }
            Op::ChannelAffine { axis: 1 } if has_constants() => keeps(by_channel()),
            Op::Pool { kind, .. } | Op::AdaptivePool { kind, .. } if *kind != PoolKind::MaxIndex => {
                keeps(Vec::new())
            }
            Op::Resize { .. } => keeps(Vec::new()),
            Op::Reduce { axes, .. } if axes[0] > 1 => keeps(Vec::new()),
            op if op.is_pointwise() => Self::of_pointwise(graph, node, channels),
            op if op.is_view() && are_single_pixels(graph, node.inputs[0], node.output()) => {
                keeps(Vec::new())
            }
            _ if graph.rank(node.output()) == 2 => None,
            Op::Concat { axis: 1 } => Self::of_moves(graph, node, &node.inputs),
            Op::Split { axis: 1 } => Self::of_moves(graph, node, &node.inputs[..1]),
            Op::Slice { axes } if axes == &[1] => Self::of_moves(graph, node, &node.inputs[..1]),
            Op::Gather { axis: 1 } if graph.rank(node.inputs[1]) == 1 => {
                Self::of_moves(graph, node, &node.inputs[..1])
            }
            Op::Reshape { .. } => Self::of_shuffle(graph, node),
            _ => None,
        }
    }

    fn of_pointwise(graph: &Graph, node: &Node, channels: usize) -> Option<Self> {
        let (mut images, mut constants) = (Vec::new(), Vec::new());
        for (position, &input) in node.inputs.iter().enumerate() {
            let axis = (graph.rank(input) + 1).checked_sub(graph.rank(node.output()));
            match axis.filter(|&axis| !graph.shape(input)[axis].is(1)) {
                None => {}
                Some(axis) if graph.constant(input).is_some() => constants.push((position, axis)),
                Some(1) if channel_count(graph, input) == Some(channels) => images.push(position),
                Some(_) => return None,
            }
        }
        (!images.is_empty()).then_some(Self::Keeps { images, constants })
    }

    /// `reshape(transpose(reshape(x)))`, which ends in the type of `x`.
    fn of_shuffle(graph: &Graph, last: &Node) -> Option<Self> {
        let transpose =
            graph.producer(last.inputs[0]).filter(|node| matches!(node.op, Op::Transpose { .. }))?;
        let first = graph.producer(transpose.inputs[0]).filter(|node| node.op.is_view())?;
        (graph.ty(first.inputs[0]) == graph.ty(last.output())).then_some(())?;
        Self::of_moves(graph, transpose, &first.inputs[..1])
    }

    fn of_moves(graph: &Graph, node: &Node, sources: &[Value]) -> Option<Self> {
        let own =
            |&source: &Value| Some(Vec::from_iter((0..channel_count(graph, source)?).map(|at| (source, at))));
        let tables: Vec<_> = sources.iter().map(own).collect::<Option<_>>()?;
        let tables = Vec::from_iter(tables.iter().map(Vec::as_slice));
        moved(graph, node, &graph.shape(sources[0])[0], &tables).map(Self::Moves)
    }

    /// The positions of the operands whose channels may come in any order.
    pub fn images(&self) -> &[usize] {
        match self {
            Self::Mixes { .. } => &[0],
            Self::Keeps { images, .. } => images,
            Self::Moves(_) => &[],
        }
    }
}
