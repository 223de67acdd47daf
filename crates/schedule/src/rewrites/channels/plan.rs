//! Chooses the order in which each image's channels are stored.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Graph, Node, NodeId, Op, Value};

use super::roles::{Channel, ChannelRole, channel_count};
use crate::layout::SECTOR_BYTES;

pub struct Plan {
    pub roles: FxHashMap<NodeId, ChannelRole>,
    /// The results of moves that have to be stored, each as channels of other stored values.
    pub assemblies: FxHashMap<Value, Vec<Channel>>,
    families: Families,
    /// For each family, the channel in each slot. Padding repeats a channel. Those in the graph's order are left out.
    slots: FxHashMap<usize, Vec<usize>>,
}

/// Sets of values that are computed from each other channel by channel, and so share an order.
struct Families {
    parents: Vec<usize>,
}

impl Families {
    fn new(graph: &Graph, roles: &FxHashMap<NodeId, ChannelRole>) -> Self {
        let mut families = Self { parents: (0..graph.value_count()).collect() };
        for node in graph.all_nodes() {
            let Some(ChannelRole::Keeps { images, .. }) = roles.get(&node.id) else { continue };
            let members = images.iter().map(|&position| node.inputs[position]).chain([node.output()]);
            let heads = Vec::from_iter(members.map(|member| families.of(member)));
            let oldest = heads.iter().copied().min().unwrap_or_default();
            heads.into_iter().for_each(|head| families.parents[head] = oldest);
        }
        families
    }

    fn of(&self, value: Value) -> usize {
        let mut head = value.index();
        while self.parents[head] != head {
            head = self.parents[head];
        }
        head
    }
}

impl Plan {
    pub fn new(graph: &Graph, lanes: usize) -> Self {
        let nodes = graph.all_nodes();
        let roles = nodes.iter().filter_map(|node| Some((node.id, ChannelRole::of(graph, node)?))).collect();
        let families = Families::new(graph, &roles);
        let mut plan = Self { roles, assemblies: Default::default(), families, slots: Default::default() };
        let (stored, mut settled) = plan.demands(graph, &nodes);
        let takers = plan.find_assemblies(&nodes, &stored, &settled);
        for node in nodes {
            for &result in node.outputs.iter().filter(|result| stored.contains(result)) {
                let family = plan.families.of(result);
                let Some(channels) = channel_count(graph, result).filter(|_| settled.insert(family)) else {
                    continue;
                };
                let slots = match plan.assemblies.get(&result) {
                    Some(parts) => plan.assembled_slots(graph, parts, lanes),
                    None => {
                        slots_by_taker(takers.get(&family), channels, [lanes, sector(graph, result, lanes)])
                    }
                };
                if !slots.iter().copied().eq(0..channels) {
                    plan.slots.insert(family, slots);
                }
            }
        }
        plan
    }

    /// The channel in each slot of `value`, unless they are as the graph has them.
    pub fn slots(&self, value: Value) -> Option<&[usize]> {
        self.slots.get(&self.families.of(value)).map(Vec::as_slice)
    }

    pub fn slots_or_plain(&self, graph: &Graph, value: Value) -> Vec<usize> {
        let plain = || (0..channel_count(graph, value).unwrap_or(0)).collect();
        self.slots(value).map_or_else(plain, <[usize]>::to_vec)
    }

    pub fn changes_nothing(&self) -> bool {
        self.slots.is_empty()
    }

    /// The values that have to be stored, and the families that had better keep the graph's order.
    fn demands(&self, graph: &Graph, nodes: &[&Node]) -> (FxHashSet<Value>, FxHashSet<usize>) {
        let blocks = nodes.iter().flat_map(|node| &node.blocks).chain([graph.main()]);
        let mut stored: FxHashSet<_> = blocks.flat_map(|block| block.results.iter().copied()).collect();
        let mut plain: FxHashSet<_> = stored.iter().map(|&result| self.families.of(result)).collect();
        let mut live = stored.clone();
        for node in nodes.iter().rev().filter(|node| node.op != Op::Shape) {
            if !node.outputs.iter().any(|result| live.contains(result)) {
                continue;
            }
            let role = self.roles.get(&node.id);
            if let Some(ChannelRole::Moves(tables)) = role {
                for (&result, table) in node.outputs.iter().zip(tables) {
                    live.extend(table.iter().map(|&(source, _)| source));
                    if plain.contains(&self.families.of(result)) {
                        plain.extend(table.iter().map(|&(source, _)| self.families.of(source)));
                    }
                }
                continue;
            }
            stored.extend(node.inputs.iter().chain(&node.outputs));
            live.extend(&node.inputs);
            for (position, &input) in node.inputs.iter().enumerate() {
                if !role.is_some_and(|role| role.images().contains(&position)) {
                    plain.insert(self.families.of(input));
                }
            }
        }
        // Reordering what another operator gives would be a copy.
        let has_role =
            |value: Value| graph.producer(value).is_some_and(|node| self.roles.contains_key(&node.id));
        let values = nodes.iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
        plain.extend(values.filter(|&&value| !has_role(value)).map(|&value| self.families.of(value)));
        (stored, plain)
    }

    /// Gives, for the channels of each family, the assemblies that take them.
    fn find_assemblies(
        &mut self,
        nodes: &[&Node],
        stored: &FxHashSet<Value>,
        plain: &FxHashSet<usize>,
    ) -> Takers {
        let (mut unstored, mut takers) = (FxHashMap::<Value, Vec<Channel>>::default(), Takers::default());
        for node in nodes {
            let Some(ChannelRole::Moves(tables)) = self.roles.get(&node.id) else { continue };
            for (&result, table) in node.outputs.iter().zip(tables) {
                let traced =
                    |&(source, at): &Channel| unstored.get(&source).map_or((source, at), |own| own[at]);
                let parts = Vec::from_iter(table.iter().map(traced));
                if !stored.contains(&result) {
                    unstored.insert(result, parts);
                } else if !plain.contains(&self.families.of(result)) {
                    for &(source, at) in &parts {
                        let of_family = takers.entry(self.families.of(source)).or_default();
                        of_family.entry(at).or_default().push((result, source));
                    }
                    self.assemblies.insert(result, parts);
                }
            }
        }
        takers
    }

    /// One source after another, each in the vectors that it is stored in if those hold nothing else. Those
    /// that fill whole sectors come first.
    fn assembled_slots(&self, graph: &Graph, parts: &[Channel], lanes: usize) -> Vec<usize> {
        let (mut pieces, mut seen, mut saves_copy) = (Vec::new(), FxHashSet::default(), false);
        for &(source, _) in parts.iter().filter(|(source, _)| seen.insert(*source)) {
            let own = Vec::from_iter((0..parts.len()).filter(|&channel| parts[channel].0 == source));
            let channel_of: FxHashMap<_, _> =
                own.iter().map(|&channel| (parts[channel].1, channel)).collect();
            let as_own = |vector: &[usize]| -> Option<Vec<usize>> {
                vector.iter().map(|at| channel_of.get(at).copied()).collect()
            };
            let stored = self.slots_or_plain(graph, source);
            let vectors = Vec::from_iter(stored.chunks_exact(lanes).filter_map(as_own).flatten());
            let is_covered =
                stored.len().is_multiple_of(lanes) && FxHashSet::from_iter(&vectors).len() == own.len();
            saves_copy |= is_covered;
            pieces.push(if is_covered { vectors } else { padded(own, lanes) });
        }
        pieces.sort_by_key(|piece| !piece.len().is_multiple_of(sector(graph, parts[0].0, lanes)));
        if saves_copy { pieces.concat() } else { (0..parts.len()).collect() }
    }
}

/// By family and channel: each assembly that takes it, and the value from which it does.
type Takers = FxHashMap<usize, FxHashMap<usize, Vec<(Value, Value)>>>;

/// Channels that go to the same assemblies share vectors. Where there are more than fill one, they fill whole
/// sectors, so that they can be written in place.
fn slots_by_taker(
    takers: Option<&FxHashMap<usize, Vec<(Value, Value)>>>,
    channels: usize,
    [lanes, sector]: [usize; 2],
) -> Vec<usize> {
    let (mut pieces, mut piece_of) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
    for channel in 0..channels {
        let piece = *piece_of.entry(takers.and_then(|takers| takers.get(&channel))).or_insert(pieces.len());
        pieces.resize(pieces.len().max(piece + 1), Vec::new());
        pieces[piece].push(channel);
    }
    let unit = |piece: &[usize]| if takers.is_some() && piece.len() > lanes { sector } else { lanes };
    pieces.iter().flat_map(|piece| padded(piece.clone(), unit(piece))).collect()
}

/// How many elements of `value` fill whole sectors and whole vectors.
fn sector(graph: &Graph, value: Value, lanes: usize) -> usize {
    lanes.max(SECTOR_BYTES / graph.dtype(value).size())
}

fn padded(mut slots: Vec<usize>, lanes: usize) -> Vec<usize> {
    slots.resize(slots.len().next_multiple_of(lanes), slots[slots.len() - 1]);
    slots
}
