//! A segment's steps and memory, for all the input sizes that give it the same structure. This needs no GPU.

use umiak_ir::interpreter::Segment;
use umiak_ir::{DType, Graph, Node, Op, Result};
use umiak_schedule::{
    Abilities, Arena, Formulas, Region, Schedule, Sizes, arrange_channels, convolve_before_upsampling, fuse,
    lay_out, merge_projections, merge_row_moves, merge_sibling_convolutions, sum_short_products, trace,
    untranspose_convolutions,
};

use crate::overflow::watched_steps;
use crate::select::{has_fused_attention, select};
use crate::step::{Kernel, Target, alignment};

const ABILITIES: Abilities = Abilities {
    factored_views: true,
    displaced_stores: true,
    shared_sectors: true,
    repeating_attention: false,
};

/// The rewrites that this back end wants, which come before the graph is cut.
pub fn prepare(graph: &Graph) -> Result<Graph> {
    let is_kept = |graph: &Graph, node: &Node| {
        !matches!(node.op, Op::Attention { .. }) || has_fused_attention(graph, node)
    };
    let graph = untranspose_convolutions(umiak_passes::decompose(graph, &is_kept)?)?;
    let graph = sum_short_products(graph, alignment(DType::F16))?;
    // Siblings merge first, so that they share their work before an upsampling too, and again once they are padded.
    let graph = convolve_before_upsampling(merge_sibling_convolutions(graph)?)?;
    let graph = merge_sibling_convolutions(arrange_channels(graph, alignment(DType::F16))?)?;
    merge_row_moves(merge_projections(graph)?)
}

pub struct Plan {
    pub schedule: Schedule<Kernel>,
    /// For each step, whether it has to look for FP16 overflow, if that is wanted.
    pub watched: Vec<bool>,
    pub arena: Arena,
    pub formulas: Formulas,
}

impl Plan {
    /// `sizes` holds what enters the segment, and gets the values of the plan's sizes.
    pub fn new(graph: &Graph, segment: &Segment, sizes: &mut Sizes, target: Target) -> Result<Self> {
        let ((schedule, arena), formulas) = trace(sizes, || {
            let mut region = Region::new(graph, segment)?;
            region.abilities = ABILITIES;
            let schedule = select(lay_out(&region, &fuse(&region))?, target)?;
            let arena = Arena::place(&schedule);
            Ok((schedule, arena))
        })?;
        Ok(Self { watched: watched_steps(&schedule), schedule, arena, formulas })
    }
}
