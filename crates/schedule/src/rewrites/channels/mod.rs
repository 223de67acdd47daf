//! Stores the channels of each image in whole vectors, and in the order that spares its readers a copy.
//!
//! A convolution can read and write channels in any order, since that only reorders its weights. So odd counts are
//! padded, shuffles vanish, and splits and concatenations move whole vectors. Padding repeats a real channel, so it
//! overflows only where that one does, and its readers give it weights of zero.

mod plan;
mod roles;
#[cfg(test)]
mod tests;

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Graph, Node, Op, Rebuild, Result, Value, rebuild};

use super::weights::taken;
use plan::Plan;
use roles::{Channel, ChannelRole};

/// An image that would have more pieces than this is gathered instead.
const MOST_PIECES: usize = 64;

pub fn arrange_channels(graph: Graph, lanes: usize) -> Result<Graph> {
    let plan = Plan::new(&graph, lanes);
    if plan.changes_nothing() {
        return Ok(graph);
    }
    let mut arranger = Arranger { plan, lanes, arranged: FxHashMap::default() };
    rebuild(&graph, |r, node| arranger.rewrite(r, node))
}

struct Arranger {
    plan: Plan,
    lanes: usize,
    /// The stored form of each source value that has slots. The rebuild maps the value to its plain form, which is
    /// dropped unless some other operator reads it.
    arranged: FxHashMap<Value, Value>,
}

/// Slots of a stored value.
enum Piece {
    Run(Range<usize>),
    Scattered(Vec<usize>),
}

impl Arranger {
    fn rewrite(&mut self, r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        let Some(role) = self.plan.roles.get(&node.id) else { return Ok(None) };
        let mut operands = r.mapped_all(&node.inputs)?;
        for &position in role.images() {
            operands[position] = self.stored(r, node.inputs[position])?;
        }
        let (mut op, slots) = (node.op.clone(), self.plan.slots(node.output()));
        let all_slots = slots.map(|slots| Vec::from_iter(slots.iter().copied().map(Some)));
        let mut changes = Vec::new();
        match role {
            ChannelRole::Moves(_) => return self.assemble_results(r, node, &operands).map(Some),
            &ChannelRole::Mixes { filter_axis } => {
                changes.push((1, 1 - filter_axis, self.plan.slots(node.inputs[0]).map(without_padding)));
                changes.push((1, filter_axis, all_slots.clone()));
                changes.extend(node.inputs.get(2).map(|_| (2, 0, all_slots.clone())));
            }
            ChannelRole::Keeps { constants, .. } => {
                changes.extend(constants.iter().map(|&(position, axis)| (position, axis, all_slots.clone())));
                match (&mut op, slots) {
                    (Op::Conv { groups, .. }, Some(slots)) => *groups = slots.len(),
                    (Op::Reshape { .. }, Some(slots)) => {
                        let units = vec![1; r.source.rank(node.output()) - 2];
                        operands[1] = r.ints(&[&[-1, slots.len() as i64], &units[..]].concat());
                    }
                    _ => {}
                }
            }
        }
        for (position, axis, indices) in changes {
            if let Some((indices, constant)) = indices.zip(r.constant(operands[position])) {
                let changed = taken(constant, axis, &indices)?;
                operands[position] = r.tensor(changed);
            }
        }
        let result = r.op(op, &operands)?;
        let Some(slots) = slots else { return Ok(Some(vec![result])) };
        self.arranged.insert(node.output(), result);
        let channels = r.source.known_extent(node.output(), 1).unwrap_or(0);
        Ok(Some(vec![Piece::find(slots, &Vec::from_iter(0..channels), 1).of(r, result)?]))
    }

    fn stored(&self, r: &mut Rebuild, value: Value) -> Result<Value> {
        self.arranged.get(&value).map_or_else(|| r.mapped(value), |&arranged| Ok(arranged))
    }

    fn assemble_results(&mut self, r: &mut Rebuild, node: &Node, operands: &[Value]) -> Result<Vec<Value>> {
        let mut results = r.apply(node.op.clone(), operands)?;
        for (&old, plain) in node.outputs.iter().zip(&mut results) {
            let slots = self.plan.slots_or_plain(r.source, old);
            let assembled = match self.plan.assemblies.get(&old) {
                Some(parts) => {
                    self.assembled(r, &Vec::from_iter(slots.iter().map(|&channel| parts[channel])))?
                }
                None => None,
            };
            if self.plan.slots(old).is_none() {
                *plain = assembled.unwrap_or(*plain);
            } else {
                let arranged = assembled.map_or_else(|| Piece::Scattered(slots).of(r, *plain), Ok)?;
                self.arranged.insert(old, arranged);
            }
        }
        Ok(results)
    }

    /// These channels side by side, if each vector of them has one source.
    fn assembled(&self, r: &mut Rebuild, channels: &[Channel]) -> Result<Option<Value>> {
        let mut parts = Vec::new();
        for group in channels.chunk_by(|a, b| a.0 == b.0) {
            if !group.len().is_multiple_of(self.lanes) || parts.len() > MOST_PIECES {
                return Ok(None);
            }
            let source = group[0].0;
            let (slots, stored) = (self.plan.slots_or_plain(r.source, source), self.stored(r, source)?);
            let wanted = Vec::from_iter(group.iter().map(|&(_, channel)| channel));
            for piece in Piece::runs(&slots, &wanted, self.lanes) {
                parts.push(piece.of(r, stored)?);
            }
        }
        r.concat(&parts, 1).map(Some)
    }
}

impl Piece {
    /// Where the `wanted` channels are among the `slots`. A run starts at a whole vector.
    fn find(slots: &[usize], wanted: &[usize], lanes: usize) -> Self {
        if let Some(start) = (0..slots.len()).step_by(lanes).find(|&start| slots[start..].starts_with(wanted))
        {
            return Self::Run(start..start + wanted.len());
        }
        let slot_of: FxHashMap<_, _> = slots.iter().zip(0..).collect();
        Self::Scattered(wanted.iter().map(|channel| slot_of[channel]).collect())
    }

    /// The same as runs of whole vectors, or else as one piece.
    fn runs(slots: &[usize], wanted: &[usize], lanes: usize) -> Vec<Self> {
        let start_of: FxHashMap<_, _> = slots.chunks(lanes).zip((0..).step_by(lanes)).collect();
        let starts: Option<Vec<usize>> =
            wanted.chunks(lanes).map(|vector| start_of.get(vector).copied()).collect();
        let Some(starts) = starts else { return vec![Self::find(slots, wanted, lanes)] };
        let runs = starts.chunk_by(|a, b| a + lanes == *b);
        runs.map(|run| Self::Run(run[0]..run[0] + run.len() * lanes)).collect()
    }

    fn of(self, r: &mut Rebuild, image: Value) -> Result<Value> {
        match self {
            Self::Run(run) => r.slice(image, 1, run.start, run.end),
            Self::Scattered(slots) => {
                let indices = r.ints(&Vec::from_iter(slots.into_iter().map(|slot| slot as i64)));
                r.gather(image, indices, 1)
            }
        }
    }
}

/// Each channel in its first slot only.
fn without_padding(slots: &[usize]) -> Vec<Option<usize>> {
    let mut seen = FxHashSet::default();
    slots.iter().map(|&channel| seen.insert(channel).then_some(channel)).collect()
}
