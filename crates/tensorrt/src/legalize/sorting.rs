//! What TopK layers do not give by themselves: a defined order of ties, and more than 3,840 elements of a dynamic axis.

use rustc_hash::FxHashMap;
use umiak_ir::{
    Builder, DType, Graph, Node, NodeId, Op, Rebuild, Reduction, Result, Tensor, Type, Value, rebuild,
};

use super::rewrites::{TOP_K_LIMIT, upper_bound};
use crate::Profile;

/// Whether only the inputs' ranges can tell how many elements the node takes.
pub fn is_open_sort(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::TopK { .. }) && upper_bound(graph, node.inputs[1]).is_none()
}

/// States the bound of each open sort that can take more than one layer does within these ranges.
pub fn bound_sorts(graph: &Graph, profiles: &[Profile]) -> Result<Graph> {
    let mut longest = FxHashMap::default();
    for profile in profiles {
        // Ranges whose greatest shapes do not go together are for the builder to report.
        drop(measure(graph, profile, &mut longest));
    }
    rebuild(graph, |r, node| {
        let Some(&most) = longest.get(&node.id).filter(|&&most| most > TOP_K_LIMIT) else { return Ok(None) };
        let (x, k) = (r.mapped(node.inputs[0])?, r.mapped(node.inputs[1])?);
        let k = r.min(k, (most as usize).next_multiple_of(TOP_K_LIMIT as usize))?;
        r.apply(node.op.clone(), &[x, k]).map(Some)
    })
}

/// Records the `k` of each open sort for the profile's greatest inputs.
fn measure(graph: &Graph, profile: &Profile, longest: &mut FxHashMap<NodeId, i64>) -> Result<()> {
    let (mut r, mut inputs) = (Rebuild::new(graph), Vec::new());
    for port in graph.inputs() {
        let ty = graph.ty(port.value);
        let greatest =
            profile.shapes.get(&port.name).map(|range| range.max.iter().map(|&n| n as usize).collect());
        let shape: Vec<usize> = greatest.or_else(|| ty.fixed_shape()).unwrap_or_default();
        let values =
            profile.values.get(&port.name).filter(|range| range.max.len() == shape.iter().product::<usize>());
        inputs.push(match values {
            Some(range) => r.tensor(Tensor::new(&shape, range.max.clone()).cast(ty.dtype)),
            None => r.typed_input(&port.name, Type::fixed(ty.dtype, &shape))?,
        });
    }
    let mut record = |r: &mut Rebuild, node: &Node| {
        if let Op::TopK { axis, .. } = node.op
            && is_open_sort(graph, node)
        {
            let (x, k) = (r.mapped(node.inputs[0])?, r.mapped(node.inputs[1])?);
            let most = upper_bound(r, k).or_else(|| r.shape(x)[axis].known());
            let entry = longest.entry(node.id).or_default();
            *entry = most.unwrap_or(0).max(*entry);
        }
        Ok(None)
    };
    r.copy_block(graph.main(), &inputs, &mut record).map(drop)
}

/// Makes equal elements keep their order in every TopK whose positions are used.
pub fn order_ties(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |r, node| {
        let Op::TopK { axis, largest } = node.op else { return Ok(None) };
        if uses.count(node.outputs[1]) == 0 {
            return Ok(None);
        }
        let (x, k) = (r.mapped(node.inputs[0])?, r.mapped(node.inputs[1])?);
        let (values, positions) = r.top_k(x, k, axis, largest)?;
        let positions = with_first_at_the_end(r, x, values, positions, k, axis)?;
        Ok(Some(vec![values, in_order_within_ties(r, values, positions, k, axis)?]))
    })
}

/// The positions along `axis`, shaped to broadcast against `x`.
fn places(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let places = b.iota(extent)?;
    b.align_to_axis(places, x, axis)
}

/// The `k` smallest integers, and where they are.
fn smallest(b: &mut Builder, keys: Value, k: Value, axis: usize) -> Result<(Value, Value)> {
    let keys = b.cast(keys, DType::I32)?;
    let (keys, positions) = b.top_k(keys, k, axis, false)?;
    Ok((b.cast(keys, DType::I64)?, positions))
}

/// Of the elements that equal the last value, only some may fit: takes the first ones.
fn with_first_at_the_end(
    b: &mut Builder,
    x: Value,
    values: Value,
    positions: Value,
    k: Value,
    axis: usize,
) -> Result<Value> {
    let (extent, count) = (b.extent(x, axis)?, b.extent(values, axis)?);
    if extent == count {
        return Ok(positions);
    }
    // An element of `x` stands in when `k` is 0.
    let any = b.slice(x, axis, 0, 1)?;
    let listed = b.concat(&[any, values], axis)?;
    let last = b.slice(listed, axis, -1, i64::MAX)?;
    let (is_candidate, all) = (b.equal(x, last)?, places(b, x, axis)?);
    let keys = b.select(is_candidate, all, extent)?;
    let (firsts, _) = smallest(b, keys, k, axis)?;

    let (is_last, slots) = (b.equal(values, last)?, places(b, values, axis)?);
    let own_slots = b.select(is_last, slots, count)?;
    let first_slot = b.reduce(Reduction::Min, own_slots, &[axis], true)?;
    let ranks = b.sub(slots, first_slot)?;
    let ranks = b.max(ranks, 0)?;
    let replacements = b.gather_elements(firsts, ranks, axis)?;
    b.select(is_last, replacements, positions)
}

/// Sorts by position, and then by which run of equal values each belongs to, with keys that are all distinct.
fn in_order_within_ties(
    b: &mut Builder,
    values: Value,
    positions: Value,
    k: Value,
    axis: usize,
) -> Result<Value> {
    if b.known_extent(values, axis) == Some(1) {
        return Ok(positions);
    }
    let (count, slots) = (b.extent(values, axis)?, places(b, values, axis)?);
    let earlier = b.iota(count)?;
    let earlier = b.sub(earlier, 1)?;
    let earlier = b.max(earlier, 0)?;
    let previous = b.gather(values, earlier, axis)?;
    let starts_run = b.not_equal(values, previous)?;
    let starts_run = b.cast(starts_run, DType::I64)?;
    let runs = b.cumsum(starts_run, axis)?;

    let (ascending, old_slots) = smallest(b, positions, k, axis)?;
    let runs = b.gather_elements(runs, old_slots, axis)?;
    let run_starts = b.mul(runs, count)?;
    let keys = b.add(run_starts, slots)?;
    let (_, order) = smallest(b, keys, k, axis)?;
    b.gather_elements(ascending, order, axis)
}
