//! Decides which nodes share a kernel.

use umiak_ir::{Graph, Node, Op, Uses, Value};

/// Bounds the size of a kernel's arguments, and the time to compile it.
const MOST_MEMBERS: usize = 40;

/// Nodes that become one kernel. Only the last one's result is stored.
#[derive(Default)]
pub struct Group<'a> {
    /// The node that is not pointwise.
    pub anchor: Option<&'a Node>,
    /// Pointwise nodes, in order. All have the shape of the anchor's result.
    pub members: Vec<&'a Node>,
}

impl<'a> Group<'a> {
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &'a Node> {
        self.anchor.into_iter().chain(self.members.iter().copied())
    }

    pub fn result(&self) -> Value {
        self.nodes().next_back().expect("a group has a node").output()
    }
}

pub fn is_pointwise(op: &Op) -> bool {
    op.is_pointwise() || matches!(op, Op::ChannelAffine { .. } | Op::Quantize { .. } | Op::Dequantize { .. })
}

/// Whether the operator's kernel hands its results to pointwise code.
fn takes_epilogue(op: &Op) -> bool {
    use Op::*;
    matches!(
        op,
        Conv { .. }
            | ConvTranspose { .. }
            | DeformConv { .. }
            | MatMul
            | Attention { .. }
            | Pool { .. }
            | AdaptivePool { .. }
            | Resize { .. }
            | GridSample(_)
            | RoiAlign(_)
            | Pad(_)
            | Reduce { .. }
            | ArgExtreme { .. }
            | CumSum { .. }
            | Softmax { .. }
            | LogSoftmax { .. }
            | LayerNorm { .. }
            | RmsNorm { .. }
            | GroupNorm { .. }
            | Gather { .. }
            | GatherElements { .. }
            | GatherNd
            | OneHot(_)
            | Range
    )
}

/// Groups in execution order. A node joins its readers if they are all members of one group.
pub fn groups<'a>(graph: &'a Graph, uses: &Uses) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    let mut member_of = vec![None; graph.node_count()];
    for node in graph.nodes(graph.main()).rev() {
        let value = node.output();
        let mut homes = uses.readers(value).iter().map(|reader| member_of[reader.index()]);
        let shared_home = homes.next().flatten().filter(|&home| homes.all(|other| other == Some(home)));
        let is_member = is_pointwise(&node.op);
        let has_room = |&home: &usize| {
            let group: &Group = &groups[home];
            let fits = if is_member {
                group.members.len() < MOST_MEMBERS
            } else {
                takes_epilogue(&node.op) && group.anchor.is_none()
            };
            fits && !uses.is_result(value) && graph.shape(value) == graph.shape(group.members[0].output())
        };
        // An 8-bit value is the cheapest one to store, so a group ends there rather than before it.
        let is_cut = matches!(node.op, Op::Quantize { .. });
        let home = shared_home.filter(|home| !is_cut && has_room(home)).unwrap_or(groups.len());
        if home == groups.len() {
            groups.push(Group::default());
        }
        if !is_member {
            groups[home].anchor = Some(node);
            continue;
        }
        groups[home].members.push(node);
        // A dequantized value is never stored for its own sake: each reader converts the 8-bit one itself.
        let stays_alone = matches!(node.op, Op::Dequantize { .. }) && groups[home].members.len() == 1;
        member_of[node.id.index()] = Some(home).filter(|_| !stays_alone);
    }
    groups.iter_mut().for_each(|group| group.members.reverse());
    groups.reverse();
    groups
}
