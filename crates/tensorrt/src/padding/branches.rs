//! Branches whose sizes depend on data. Both sides are computed, and the condition selects.

use umiak_ir::{Binary, Block, Class, Graph, Node, Op, Result, Role, Tensor, Value, ensure};

use super::pass::{Extent, Padded, Pass};

/// Recognises `if count > 0 { trim(rows, count) } else { constant }`, by which old detectors say that
/// they found nothing, and gives the trimmed rows and the constant.
pub fn rows_or_placeholder(graph: &Graph, value: Value) -> Option<(Value, Tensor)> {
    let choice = graph.producer(value).filter(|node| node.op == Op::If && node.outputs.len() == 1)?;
    let [rows, placeholder] = [0, 1].map(|side| choice.blocks[side].results[0]);
    let trim =
        graph.producer(rows).filter(|node| node.op == Op::Trim && choice.blocks[0].nodes.is_empty())?;
    let test = graph.producer(choice.inputs[0]).filter(|node| node.op == Op::Binary(Binary::Less))?;
    let has_rows = graph.uniform_value(test.inputs[0]) == Some(0.0) && test.inputs[1] == trim.inputs[1];
    Some((rows, graph.constant(placeholder).filter(|_| has_rows)?.clone()))
}

impl Pass<'_, '_> {
    pub(super) fn must_flatten(&self, node: &Node) -> bool {
        let source = self.source();
        let inner = Vec::from_iter(node.blocks.iter().flat_map(|block| source.nodes_within(block)));
        let reads_lengths = |value: Value| self.is_padded(value) || self.known.from_lengths.contains(&value);
        let makes_lengths = |node: &&Node| {
            let has_free_shape = |&output: &Value| source.ty(output).fixed_shape().is_none();
            let is_control = node.op == Op::Trim || !node.blocks.is_empty();
            (is_control || node.operands(Role::Size).any(|size| !self.is_fixed(size)))
                && node.outputs.iter().any(has_free_shape)
        };
        let mut results = node.blocks[0].results.iter().zip(&node.blocks[1].results);
        let shapes_differ = results.any(|(&a, &b)| source.shape(a) != source.shape(b));
        let is_cheap =
            inner.iter().all(|node| !matches!(node.op.class(), Class::Contraction) && node.op != Op::Loop);
        let draws = inner.iter().any(|node| matches!(node.op, Op::Random { .. }));
        // A condition on shapes may be what keeps a reshape from failing.
        let may_be_guarded = |node: &&Node| match &node.op {
            Op::Reshape { .. } => source.ty(node.inputs[0]).fixed_shape().is_none(),
            Op::Squeeze { axes } => {
                axes.iter().any(|&axis| source.known_extent(node.inputs[0], axis).is_none())
            }
            _ => false,
        };
        // The builder crashes on sides that differ in shape, and cannot infer the shape of a loop's value in a branch.
        (shapes_differ && (!self.is_fixed(node.inputs[0]) || (is_cheap && !inner.iter().any(may_be_guarded))))
            || (!self.known.iterations.is_empty() && (is_cheap || draws))
            || inner.iter().any(makes_lengths)
            || source.captures(node).into_iter().any(reads_lengths)
    }

    /// Visits the nodes of a block whose parameters are bound, and gives its results.
    pub(super) fn inline(&mut self, block: &Block) -> Result<Vec<Padded>> {
        self.source().nodes(block).try_for_each(|node| self.visit(node))?;
        self.operands(&block.results)
    }

    pub(super) fn flatten_branch(&mut self, node: &Node) -> Result<Vec<Padded>> {
        let source = self.source();
        let is_placeholder = source.main().results.contains(&node.output())
            && rows_or_placeholder(source, node.output()).is_some()
            && source.uses().readers(node.output()).is_empty();
        ensure!(!is_placeholder, Unsupported, "its placeholder for no rows is added outside the engine");

        let condition = self.r.mapped(node.inputs[0])?;
        let opposite = self.r.not(condition)?;
        let (taken, other) =
            (self.speculate(&node.blocks[0], condition)?, self.speculate(&node.blocks[1], opposite)?);
        self.r.set_origin(node.origin.clone());
        let is_fixed = self.is_fixed(node.inputs[0]);
        taken.into_iter().zip(other).map(|(a, b)| self.choose(condition, is_fixed, a, b)).collect()
    }

    fn speculate(&mut self, block: &Block, is_taken: Value) -> Result<Vec<Padded>> {
        self.scoped(|pass| {
            pass.known.guard =
                Some(pass.known.guard.map_or(Ok(is_taken), |outer| pass.r.and(outer, is_taken))?);
            pass.inline(block)
        })
    }

    fn choose(&mut self, condition: Value, is_fixed: bool, mut a: Padded, mut b: Padded) -> Result<Padded> {
        for axis in 0..a.extents.len() {
            let (first, second) = (a.extents[axis], b.extents[axis]);
            if first.length == second.length && self.are_equal(first.capacity, second.capacity) {
                continue;
            }
            let actual = self.r.select(condition, first.actual(), second.actual())?;
            let extent = match is_fixed && !first.is_padded() && !second.is_padded() {
                true => Extent::fixed(actual),
                false => {
                    Extent { capacity: self.r.max(first.capacity, second.capacity)?, length: Some(actual) }
                }
            };
            self.fit(&mut a, axis, extent)?;
            self.fit(&mut b, axis, extent)?;
        }
        Ok(Padded { data: self.r.select(condition, a.data, b.data)?, ..a })
    }
}
