//! Decides which nodes share a kernel.

use std::fmt;

use rustc_hash::FxHashMap;
use umiak_ir::{Class, Node, Op, Value};

use crate::layout::repeats;
use crate::region::Region;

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

    pub fn first(&self) -> &'a Node {
        self.nodes().next().expect("a group has a node")
    }

    pub fn last(&self) -> &'a Node {
        self.nodes().next_back().expect("a group has a node")
    }

    pub fn result(&self) -> Value {
        self.last().output()
    }
}

impl fmt::Display for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.nodes().map(|node| node.op.name()).collect::<Vec<_>>().join(" + "))
    }
}

/// Whether the node's kernel computes each result once, and so can hand it to pointwise code.
fn takes_epilogue(node: &Node) -> bool {
    match node.op.class() {
        Class::Contraction | Class::Reduction | Class::Sampling | Class::Generator => {
            !matches!(node.op, Op::Rnn { .. })
        }
        // The other movements become views, or write their result in parts.
        Class::Movement => {
            matches!(node.op, Op::Pad(_) | Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd)
        }
        Class::Pointwise
        | Class::PerChannel
        | Class::View
        | Class::Scatter
        | Class::Selection
        | Class::Control
        | Class::Opaque => false,
    }
}

/// Groups in execution order. A node joins its readers if they are all members of one group.
pub fn fuse<'a>(region: &Region<'a>) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    let mut member_of = FxHashMap::default();
    for &node in region.nodes.iter().rev() {
        let value = node.output();
        let mut homes = region.readers(value).iter().map(|reader| member_of.get(&reader.id).copied());
        let shared_home = homes.next().flatten().filter(|&home| homes.all(|other| other == Some(home)));
        let is_member = node.op.is_elementwise();
        let has_room = |&home: &usize| {
            let group: &Group = &groups[home];
            let fits = if is_member {
                group.members.len() < MOST_MEMBERS
            } else {
                takes_epilogue(node) && group.anchor.is_none() && repeats(region, node).is_none()
            };
            fits && !region.is_output(value) && has_shape_of(region, value, group.members[0].output())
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
        if !stays_alone {
            member_of.insert(node.id, home);
        }
    }
    for group in &mut groups {
        group.members.reverse();
    }
    groups.reverse();
    groups
}

/// An axis that is broadcast at most sizes counts as broadcast at all of them, so a batch of one needs no plan of
/// its own.
fn has_shape_of(region: &Region, value: Value, result: Value) -> bool {
    let (own, wanted) = (region.shape(value), region.shape(result));
    own.len() == wanted.len() && own.iter().zip(&wanted).all(|(a, b)| a.is(1) == b.is(1)) && own == wanted
}
