//! A segment's steps and memory, for all the input sizes that give it the same structure. This needs no GPU.

use umiak_ir::interpreter::Segment;
use umiak_ir::{DType, Graph, Node, Op, Result};
use umiak_schedule::{
    Abilities, Arena, Formulas, Region, Schedule, Sizes, fuse, lay_out, rearranged_for_vectors, trace,
};

use crate::loops::{Append, append_in_place, flatten_branches, grow_outermost, plan_loop};
use crate::overflow::watched_steps;
use crate::select::{has_fused_attention, select};
use crate::step::{Kernel, Target, alignment};

const ABILITIES: Abilities = Abilities {
    factored_views: true,
    displaced_stores: true,
    sampled_sums: true,
    expectations: true,
    repeating_attention: true,
};

/// The rewrites that this back end wants, which come before the graph is cut.
pub fn prepare(graph: &Graph) -> Result<Graph> {
    let is_kept = |graph: &Graph, node: &Node| {
        !matches!(node.op, Op::Attention { .. }) || has_fused_attention(graph, node)
    };
    let graph = grow_outermost(flatten_branches(umiak_passes::decompose(graph, &is_kept)?)?)?;
    rearranged_for_vectors(graph, alignment(DType::F16))
}

pub struct Plan {
    pub schedule: Schedule<Kernel>,
    /// For each step, whether it has to look for FP16 overflow, if that is wanted.
    pub watched: Vec<bool>,
    pub appends: Vec<Append>,
    pub arena: Arena,
    pub formulas: Formulas,
}

impl Plan {
    /// `sizes` holds what enters the segment, and gets the values of the plan's sizes.
    pub fn new(graph: &Graph, segment: &Segment, sizes: &mut Sizes, target: Target) -> Result<Self> {
        let mut appends = Vec::new();
        let ((schedule, arena), formulas) = trace(sizes, || {
            let first = graph.node(segment.nodes[0]);
            let schedule = if first.op == Op::Loop {
                plan_loop(graph, first, target)?
            } else {
                let mut region = Region::new(graph, segment)?;
                region.abilities = ABILITIES;
                let mut schedule = lay_out(&region, &fuse(&region))?;
                appends = append_in_place(graph, segment, &mut schedule);
                select(schedule, target)?
            };
            let arena = Arena::place(&schedule);
            Ok((schedule, arena))
        })?;
        Ok(Self { watched: watched_steps(&schedule), schedule, appends, arena, formulas })
    }
}
