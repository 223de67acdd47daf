//! A segment as the scheduler sees it: the nodes that are left for the device, and the sizes of their values.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::interpreter::Segment;
use umiak_ir::{Error, ErrorKind, Graph, Node, Result, Value};

use crate::cut::size_inputs;
use crate::extents::Extents;
use crate::known::Known;
use crate::size::Size;

/// What a device's kernels can do beyond loading and storing views.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// Sinks may have [reshaped loads](crate::Term::Reshaped), and a grid sample's images a batch of two axes.
    pub factored_views: bool,
    /// Sinks may end in a [displacement](crate::Function::Displace).
    pub displaced_stores: bool,
    /// A grid sample may have several images, each with its grid, and then weights. It gives the weighted sum of all
    /// their points. Every batch then has two axes.
    pub sampled_sums: bool,
    /// A softmax may have a vector as a second operand, and then gives the mean of that under each distribution.
    pub expectations: bool,
    /// An attention's mask may have a batch that divides the result's, and is then tiled. Its keys and values may
    /// have heads that divide the queries', and each then serves that many neighbours.
    pub repeating_attention: bool,
}

pub struct Region<'a> {
    /// None, unless a back end sets them.
    pub abilities: Abilities,
    pub graph: &'a Graph,
    pub segment: &'a Segment,
    /// In order, without shape arithmetic and whatever only that reads.
    pub nodes: Vec<&'a Node>,
    extents: Extents<'a>,
    producers: FxHashMap<Value, &'a Node>,
    readers: FxHashMap<Value, Vec<&'a Node>>,
    outputs: FxHashSet<Value>,
}

/// The builder accepted the graph, so shapes that clash now come from the inputs.
fn blame_input(error: Error) -> Error {
    if error.kind() == ErrorKind::Model { error.with_kind(ErrorKind::Input) } else { error }
}

impl<'a> Region<'a> {
    /// This starts a [`trace`](crate::trace) whose sizes hold the segment's inputs, in order.
    pub fn new(graph: &'a Graph, segment: &'a Segment) -> Result<Self> {
        let mut extents = Extents::new(graph);
        for (&input, is_size) in segment.inputs.iter().zip(size_inputs(graph, segment)) {
            extents.enter(input, is_size)?;
        }
        let mut nodes: Vec<_> = segment.nodes.iter().map(|&id| graph.node(id)).collect();
        for node in &nodes {
            extents.visit(node).map_err(|error| node.blame(blame_input(error)))?;
        }

        let outputs: FxHashSet<_> = segment.outputs.iter().copied().collect();
        let mut live = outputs.clone();
        nodes.reverse();
        nodes.retain(|node| {
            let is_needed = extents.known(node.output()).is_none()
                && node.outputs.iter().any(|output| live.contains(output));
            if is_needed {
                live.extend(&node.inputs);
            }
            is_needed
        });
        nodes.reverse();

        let (mut producers, mut readers) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for &node in &nodes {
            producers.extend(node.outputs.iter().map(|&output| (output, node)));
            for &input in &node.inputs {
                readers.entry(input).or_default().push(node);
            }
        }
        Ok(Self {
            abilities: Abilities::default(),
            graph,
            segment,
            nodes,
            extents,
            producers,
            readers,
            outputs,
        })
    }

    pub fn shape(&self, value: Value) -> Vec<Size> {
        self.extents.shape(value)
    }

    /// The elements of a value that follows from shapes. Constants do not count.
    pub fn known(&self, value: Value) -> Option<&Known> {
        self.extents.known(value)
    }

    /// The node that computes `value`, if it is one of the region's.
    pub fn producer(&self, value: Value) -> Option<&'a Node> {
        self.producers.get(&value).copied()
    }

    /// One entry for each operand in the region that is `value`.
    pub fn readers(&self, value: Value) -> &[&'a Node] {
        self.readers.get(&value).map_or(&[], Vec::as_slice)
    }

    /// Whether something after the segment reads `value`.
    pub fn is_output(&self, value: Value) -> bool {
        self.outputs.contains(&value)
    }

    /// The node that reads `value`, if that is its only use.
    pub fn sole_reader(&self, value: Value) -> Option<&'a Node> {
        match self.readers(value) {
            &[reader] if !self.is_output(value) => Some(reader),
            _ => None,
        }
    }
}
