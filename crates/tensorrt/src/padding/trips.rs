//! The most iterations that a loop can make.

use umiak_ir::{Binary, DType, Graph, Node, Op, Result, Unary, Value};

use super::pass::Pass;

/// Float32 counts exactly up to here.
const MAX_COUNT: f64 = (1 << 24) as f64;

fn whole_number(graph: &Graph, value: Value) -> Option<i64> {
    let most = match graph.dtype(value) {
        DType::F16 => 2048.0,
        DType::BF16 => 256.0,
        _ => MAX_COUNT,
    };
    graph
        .uniform_value(value)
        .filter(|number| number.fract() == 0.0 && number.abs() <= most)
        .map(|number| number as i64)
}

/// A single number as `base + offset`, given that the conditions in `holding` are true.
pub fn offset_from(graph: &Graph, mut base: Value, holding: &[Value]) -> (Value, i64) {
    let step = |value: Value| {
        let node = graph.producer(value)?;
        match (&node.op, &node.inputs[..]) {
            (Op::Binary(Binary::Add), &[a, b]) => {
                whole_number(graph, b).map(|added| (a, added)).or_else(|| Some((b, whole_number(graph, a)?)))
            }
            (Op::Binary(Binary::Sub), &[a, b]) => Some((a, -whole_number(graph, b)?)),
            (Op::Where, &[condition, taken, _]) if holding.contains(&condition) => Some((taken, 0)),
            (Op::If, [condition]) if holding.contains(condition) => {
                Some((node.blocks[0].results[node.outputs.iter().position(|&output| output == value)?], 0))
            }
            (Op::Cast(DType::I32 | DType::I64 | DType::F32), &[x]) => Some((x, 0)),
            (op, &[x, ..]) if op.is_view() => Some((x, 0)),
            _ => None,
        }
    };
    let mut offset = 0;
    while let Some((earlier, added)) = step(base) {
        (base, offset) = (earlier, offset + added);
    }
    (base, offset)
}

/// The values that are true whenever `condition` is.
fn implied(graph: &Graph, condition: Value) -> Vec<Value> {
    let (mut all, mut next) = (vec![condition], 0);
    while let Some(&value) = all.get(next) {
        next += 1;
        let Some(node) = graph.producer(value) else { continue };
        let parts = match node.op {
            Op::Binary(Binary::And) if graph.dtype(value) == DType::Bool => node.inputs.clone(),
            // Paddle saves `a and b` as a branch.
            Op::If
                if node.outputs.len() == 1 && graph.uniform_value(node.blocks[1].results[0]) == Some(0.0) =>
            {
                vec![node.inputs[0], node.blocks[0].results[0]]
            }
            _ if node.op.is_view() || matches!(node.op, Op::Cast(_)) => vec![node.inputs[0]],
            _ => continue,
        };
        all.extend(Vec::from_iter(parts.into_iter().filter(|part| !all.contains(part))));
    }
    all
}

/// A condition as `counter < bound + slack`.
fn comparison(graph: &Graph, condition: Value) -> Option<(Value, Value, i64)> {
    let node = graph.producer(condition)?;
    let is_negated = node.op == Op::Unary(Unary::Not);
    let node = if is_negated { graph.producer(node.inputs[0])? } else { node };
    let Op::Binary(kind @ (Binary::Less | Binary::LessEqual)) = node.op else { return None };
    let [counter, bound] = [is_negated, !is_negated].map(|is_second| node.inputs[usize::from(is_second)]);
    Some((counter, bound, i64::from((kind == Binary::LessEqual) != is_negated)))
}

impl Pass<'_, '_> {
    /// From its limit, or from a counter or a growing axis that its condition compares with a bound.
    pub(super) fn most_trips(&mut self, node: &Node) -> Result<Option<Value>> {
        let source = self.source();
        let mut candidates = Vec::new();
        if source.constant_ints(node.inputs[0]) != Some(vec![i64::MAX]) {
            candidates.extend(self.size(node.inputs[0])?.bounds.high);
        }
        let holding = implied(source, node.blocks[0].results[0]);
        for (counter, bound, slack) in holding.iter().filter_map(|&condition| comparison(source, condition)) {
            let Some(bound) = self.outer_bound(node, bound)? else { continue };
            let Some((first, step)) = self.progression(node, counter, &holding)? else { continue };
            // Iteration `n` is followed by another only if `first + n * step < bound + slack`.
            let distance = self.r.sub(bound, first)?;
            let distance = self.r.add(distance, slack + 2 * step - 1)?;
            let trips = self.r.floor_div(distance, step)?;
            candidates.push(self.r.max(trips, 1)?);
        }
        let Some((&first, rest)) = candidates.split_first() else { return Ok(None) };
        let most = rest.iter().try_fold(first, |most, &other| self.r.min(most, other))?;
        // As an extent, it is a number that shape inference can follow.
        let steps = self.r.iota(most)?;
        self.r.extent(steps, 0).map(Some)
    }

    fn outer_bound(&mut self, node: &Node, bound: Value) -> Result<Option<Value>> {
        let source = self.source();
        let is_outer_integer = matches!(source.dtype(bound), DType::I32 | DType::I64)
            && source.ty(bound).count().is(1)
            && source.captures(node).contains(&bound);
        Ok(match whole_number(source, bound) {
            Some(number) => Some(self.r.int(number)),
            None if is_outer_integer && source.constant(bound).is_none() => self.size(bound)?.bounds.high,
            None => None,
        })
    }

    /// The least that `counter` is in the first iteration, and the positive step by which it then grows.
    fn progression(
        &mut self,
        node: &Node,
        counter: Value,
        holding: &[Value],
    ) -> Result<Option<(Value, i64)>> {
        let (source, body) = (self.source(), &node.blocks[0]);
        let (base, offset) = offset_from(source, counter, holding);
        if base == body.params[0] {
            return Ok(Some((self.r.int(offset), 1)));
        }
        let dim =
            source.contents(base).and_then(|mut contents| contents.pop().filter(|_| contents.is_empty())?);
        for ((&param, &next), &initial) in
            body.params[1..].iter().zip(&body.results[1..]).zip(&node.inputs[2..])
        {
            let (previous, step) = offset_from(source, next, holding);
            if let Some(first) =
                whole_number(source, initial).filter(|_| [base, previous] == [param; 2] && step > 0)
            {
                return Ok(Some((self.r.int(first + offset), step)));
            }
            for (axis, (before, after)) in source.shape(param).iter().zip(source.shape(next)).enumerate() {
                let ahead = dim.as_ref().and_then(|dim| (dim - before).known());
                if let Some((ahead, step @ 1..)) = ahead.zip((after - before).known()) {
                    let extent = self.padded(initial)?.extents[axis];
                    let first = if extent.is_padded() { self.r.int(0) } else { extent.capacity };
                    return Ok(Some((self.r.add(first, ahead + offset)?, step)));
                }
            }
        }
        Ok(None)
    }
}
