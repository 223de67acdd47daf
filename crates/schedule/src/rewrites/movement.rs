//! Follows the channels of an image, or the rows of a sequence, through operators that only move them.

use umiak_ir::{Dim, Graph, Node, Op, Role, Tensor, evaluate_op};

/// Tables are built while a model loads, so a hostile shape must not make them huge.
pub const MOST_POSITIONS: usize = 1 << 20;

/// Sees each tensor as `[outer, position, inner]`, and takes a table with an entry for each position of each of the
/// node's data operands. Gives the same for its results, if it moves whole positions and does so alike for every
/// outer index.
pub fn moved<T: Copy>(graph: &Graph, node: &Node, outer: &Dim, tables: &[&[T]]) -> Option<Vec<Vec<T>>> {
    let (axes, op) = match &node.op {
        op if op.is_view() => return Some(vec![tables[0].to_vec()]),
        Op::Transpose { perm } => {
            let is_moved = |&axis: &usize| perm[axis] != axis;
            let (first, last) = ((0..perm.len()).find(is_moved)?, (0..perm.len()).rfind(is_moved)?);
            let inside = perm[first..=last].iter().map(|axis| axis - first + 1);
            let perm = [0].into_iter().chain(inside).chain([last - first + 2]).collect();
            (first..last + 1, Op::Transpose { perm })
        }
        Op::Slice { axes } => {
            let (first, last) = (*axes.iter().min()?, *axes.iter().max()?);
            (first..last + 1, Op::Slice { axes: axes.iter().map(|axis| axis - first + 1).collect() })
        }
        &Op::Split { axis } => (axis..axis + 1, Op::Split { axis: 1 }),
        &Op::Gather { axis } => (axis..axis + 1, Op::Gather { axis: 1 }),
        &Op::Concat { axis } => (axis..axis + 1, Op::Concat { axis: 1 }),
        _ => return None,
    };
    let (mut operands, mut entries) = (Vec::new(), Vec::new());
    for (position, &input) in node.inputs.iter().enumerate() {
        if node.op.role(position) != Role::Data {
            operands.push(graph.constant(input)?.clone());
            continue;
        }
        let (shape, table) = (graph.shape(input), tables[position]);
        let mut extents = vec![Dim::product(&shape[..axes.start]).exact_div(outer)?.extent()?];
        for dim in &shape[axes.clone()] {
            extents.push(dim.extent()?);
        }
        // Parts that are joined along their inner axis are joined position by position.
        let joins_inner = matches!(op, Op::Concat { .. }) && axes.end == shape.len();
        extents.truncate(if joins_inner { 1 } else { extents.len() });
        let covered = extents.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent))?;
        extents.push(
            table.len().checked_div(covered).filter(|rest| *rest > 0 && rest * covered == table.len())?,
        );
        operands.push(Tensor::new(&extents, Vec::from_iter((entries.len() as i64..).take(table.len()))));
        entries.extend(table);
    }
    let repeats = operands[1..].iter().filter(|_| matches!(op, Op::Gather { .. })).map(Tensor::len).product();
    (entries.len().checked_mul(repeats)? <= MOST_POSITIONS).then_some(())?;
    let results = evaluate_op(&op, &Vec::from_iter(&operands)).ok()?;
    let look_up = |result: &Tensor| result.to_i64s().into_iter().map(|at| entries[at as usize]).collect();
    Some(results.iter().map(look_up).collect())
}
