//! Gives each value a place in memory, and each group that needs a kernel a task.
//!
//! Convolutions write channels-last, and other operators keep the order of their input, so a network converts its
//! layout once.

mod displaced;
mod expectations;
mod factored;
mod indexing;
mod layers;
mod moves;
mod places;
mod pointwise;
mod quantized;
mod reductions;
mod sampled_sums;
mod state;

use rustc_hash::FxHashMap;
use umiak_ir::{Op, Result};

use crate::fuse::Group;
use crate::region::Region;
use crate::size::is_empty;
use crate::task::Schedule;
pub(crate) use factored::{repeats, repeats_elements};
pub(crate) use places::SECTOR_BYTES;
use sampled_sums::SampledSum;
use state::State;

pub fn lay_out(region: &Region, groups: &[Group]) -> Result<Schedule> {
    let mut state = State::new(region);
    let has_elements = |group: &&Group| !is_empty(&region.shape(group.result()));
    let sums =
        groups.iter().filter(|group| matches!(group.first().op, Op::Reduce { .. })).filter(has_elements);
    let sums = Vec::from_iter(sums.filter_map(|group| SampledSum::find(region, group)));
    let sum_of: FxHashMap<_, _> =
        sums.iter().flat_map(|sum| sum.nodes.iter().map(move |node| (node.id, sum))).collect();
    for group in groups {
        state.begin(group.nodes());
        match sum_of.get(&group.last().id) {
            Some(sum) if sum.nodes[0].id == group.last().id => sum.add(&mut state),
            Some(_) => {}
            None => add(&mut state, group).map_err(|error| group.first().blame(error))?,
        }
    }
    Ok(state.finish())
}

fn add(state: &mut State, group: &Group) -> Result<()> {
    let results = &group.last().outputs;
    if results.iter().all(|&result| is_empty(&state.shape(result))) {
        results.iter().for_each(|&result| drop(state.row_major_result(result)));
        return Ok(());
    }
    // The task that made its operand may have written it in place.
    if results.iter().all(|&result| state.is_defined(result)) {
        return Ok(());
    }
    let Some(node) = group.anchor else {
        pointwise::chain(state, group);
        return Ok(());
    };
    if expectations::bins(state.region, node).is_some() || expectations::add(state, group, node).is_some() {
        return Ok(());
    }
    if let Some(counts) = repeats(state.region, node) {
        moves::repeat(state, node, &counts, false);
        return Ok(());
    }
    match &node.op {
        Op::Reshape { .. } | Op::Squeeze { .. } | Op::Unsqueeze { .. } => moves::reshape(state, node),
        Op::Transpose { perm } => moves::transpose(state, node, perm),
        Op::Expand => moves::define_view(state, node, |x, shape| x.broadcast(shape)),
        Op::Trim => moves::define_view(state, node, |x, shape| x.sliced(0, 0, shape[0])),
        Op::Slice { axes } => moves::slice(state, node, axes),
        Op::Split { axis } => moves::split(state, node, *axis),
        Op::Concat { axis } => moves::concat(state, node, *axis),
        Op::Tile => moves::tile(state, node),
        Op::Pad(_) => moves::pad(state, group, node),

        Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd => indexing::gather(state, group, node),
        Op::OneHot(_) | Op::Range => indexing::row_major_task(state, group, node),
        Op::ScatterElements { .. } | Op::ScatterNd { .. } => indexing::scatter(state, node),
        Op::TopK { axis, .. } => indexing::top_k(state, node, *axis),

        Op::Reduce { axes, .. } => reductions::reduce(state, group, node, axes),
        Op::ArgExtreme { axis, .. } => reductions::reduce(state, group, node, &[*axis]),
        Op::CumSum { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } => {
            reductions::along_axes(state, group, node, 0);
        }
        Op::LayerNorm { axis, .. } | Op::RmsNorm { axis, .. } => {
            reductions::along_axes(state, group, node, *axis)
        }
        Op::GroupNorm { .. } => reductions::along_axes(state, group, node, 1),

        Op::MatMul => layers::product(state, group, node),
        Op::Conv { .. } | Op::ConvTranspose { .. } => layers::convolution(state, group, node),
        Op::DeformConv { .. } => layers::deformable_convolution(state, group, node),
        Op::Attention { .. } => layers::attention(state, group, node)?,
        Op::Rnn { .. } => layers::recurrent(state, node),
        Op::Pool { .. }
        | Op::AdaptivePool { .. }
        | Op::Resize { .. }
        | Op::GridSample(_)
        | Op::RoiAlign(_) => {
            layers::sampling(state, group, node)?;
        }
        _ => state.push_with_dense_results(node, |_| None),
    }
    Ok(())
}
