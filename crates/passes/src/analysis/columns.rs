//! Finding the results that hold quantities of different kinds, such as labels, scores and coordinates.

use rustc_hash::FxHashSet;
use umiak_ir::{Binary, Graph, Node, Op, Role, Value};

/// A longer axis counts positions or classes, not fields.
const MAX_COLUMNS: usize = 128;
/// The most columns that count as different kinds only because each has a factor of its own.
const MAX_SCALED_COLUMNS: usize = 16;

/// Groups of neighbouring columns that the model computes apart, so that each has a scale of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    /// The group of each column.
    groups: Vec<usize>,
    /// How many elements in a row belong to one column.
    run: usize,
}

impl Columns {
    /// The groups of `value`, which has turned out to have `shape`. Most values are one group.
    pub fn of(graph: &Graph, value: Value, shape: &[usize]) -> Self {
        let along = |axis: usize| {
            let from_end = shape.len() - axis;
            let widths = joined_widths(graph, value, from_end, shape[axis])?;
            let groups = widths.iter().enumerate().flat_map(|(group, &width)| vec![group; width]).collect();
            Some(Self { groups, run: shape[axis + 1..].iter().product::<usize>().max(1) })
        };
        let mut axes = (1..shape.len()).rev().filter(|&axis| (2..=MAX_COLUMNS).contains(&shape[axis]));
        axes.find_map(along).unwrap_or(Self { groups: vec![0], run: 1 })
    }

    pub fn group_count(&self) -> usize {
        self.groups.last().map_or(0, |last| last + 1)
    }

    /// The group of the element at a row-major position.
    pub fn group_of(&self, position: usize) -> usize {
        self.groups[position / self.run % self.groups.len()]
    }
}

/// Follows an axis back through what leaves its columns in place, to where they were joined or scaled.
/// Axes count from the end, where the last is 1, since that is how operands are aligned.
fn joined_widths(graph: &Graph, value: Value, from_end: usize, extent: usize) -> Option<Vec<usize>> {
    let extent_of = |value, from_end| graph.known_extent(value, graph.rank(value).checked_sub(from_end)?);
    let (mut pending, mut seen) = (vec![(value, from_end)], FxHashSet::default());
    while let Some((value, from_end)) = pending.pop() {
        let Some(node) = graph.producer(value).filter(|_| seen.insert(value)) else { continue };
        let Some(axis) = graph.rank(value).checked_sub(from_end) else { continue };
        let is_factor = |&operand: &Value| {
            graph.constant(operand).is_some() && extent_of(operand, from_end) == Some(extent)
        };
        let sources: Vec<_> = match &node.op {
            Op::Concat { axis: joined } if *joined == axis => {
                let widths: Option<Vec<_>> =
                    node.inputs.iter().map(|&part| extent_of(part, from_end)).collect();
                return widths.filter(|widths| widths.iter().sum::<usize>() == extent);
            }
            Op::Binary(Binary::Mul | Binary::Div)
                if extent <= MAX_SCALED_COLUMNS && node.inputs.iter().any(is_factor) =>
            {
                return Some(vec![1; extent]);
            }
            Op::ChannelAffine { axis: scaled } if extent <= MAX_SCALED_COLUMNS && *scaled == axis => {
                return Some(vec![1; extent]);
            }
            Op::Transpose { perm } => vec![(node.inputs[0], perm.len() - perm[axis])],
            Op::If => branch_results(node, value).map(|result| (result, from_end)).collect(),
            op if op.is_elementwise() || op.moves_elements() => {
                node.operands(Role::Data).map(|operand| (operand, from_end)).collect()
            }
            _ => Vec::new(),
        };
        pending.extend(sources.into_iter().filter(|&(source, axis)| extent_of(source, axis) == Some(extent)));
    }
    None
}

fn branch_results(node: &Node, output: Value) -> impl Iterator<Item = Value> {
    let position = node.outputs.iter().position(|&other| other == output);
    node.blocks.iter().filter_map(move |block| Some(block.results[position?]))
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType};

    use super::*;

    fn groups(graph: &Graph, value: Value, shape: &[usize]) -> Vec<usize> {
        let columns = Columns::of(graph, value, shape);
        (0..shape.iter().product()).map(|position| columns.group_of(position)).collect()
    }

    #[test]
    fn a_join_is_found_behind_a_selection_and_a_transpose() {
        let mut b = Builder::new();
        let scores = b.input("scores", DType::F32, &[None, Some(1)]).unwrap();
        let boxes = b.input("boxes", DType::F32, &[None, Some(2)]).unwrap();
        let kept = b.input("kept", DType::I64, &[None]).unwrap();
        let table = b.concat(&[scores, boxes], 1).unwrap();
        let rows = b.op(Op::Gather { axis: 0 }, &[table, kept]).unwrap();
        assert_eq!(groups(&b, rows, &[2, 3]), [0, 1, 1, 0, 1, 1]);

        let batch = b.unsqueeze(rows, &[0]).unwrap();
        let turned = b.op(Op::Transpose { perm: vec![0, 2, 1] }, &[batch]).unwrap();
        assert_eq!(groups(&b, turned, &[1, 3, 2]), [0, 0, 1, 1, 1, 1]);

        let mixed = b.op(Op::Softmax { axis: 1 }, &[rows]).unwrap();
        assert_eq!(groups(&b, mixed, &[1, 3]), [0, 0, 0]);
    }
}
