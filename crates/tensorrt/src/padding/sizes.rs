//! Follows the source's shape arithmetic element by element, so that a vector can mix fixed sizes with others.

use umiak_ir::{Binary, Class, DType, Graph, Node, Op, Reduction, Result, Role, Unary, Value, error};

use super::bounds::{Bounds, Size};
use super::pass::{Extent, Pass};
use crate::sources::Source;

/// Twice the highest rank, for the pads of `Pad`.
const MAX_LENGTH: usize = 16;
/// How many producers back a search goes.
const MAX_DEPTH: usize = 64;

/// The length of an integer scalar or short vector.
fn short_length(graph: &Graph, value: Value) -> Option<usize> {
    let is_integer = matches!(graph.dtype(value), DType::I32 | DType::I64) && graph.rank(value) <= 1;
    graph.ty(value).count().extent().filter(|&length| is_integer && length <= MAX_LENGTH)
}

impl Pass<'_, '_> {
    /// Builds a node that computes with lengths from its elements. Returns whether it is one.
    pub(super) fn follow_sizes(&mut self, node: &Node) -> Result<bool> {
        let reads_lengths = match node.op {
            Op::Shape => self.is_padded(node.inputs[0]),
            _ => node.inputs.iter().any(|input| self.known.from_lengths.contains(input)),
        };
        let Some(elements) = (if reads_lengths { self.traced(node, MAX_DEPTH)? } else { None }) else {
            return Ok(false);
        };
        let (output, ty) = (node.output(), self.source().ty(node.output()));
        let numbers = match &elements[..] {
            [only] if ty.rank() == 0 => only.actual,
            _ => self.r.vector(&Vec::from_iter(elements.iter().map(|size| size.actual)))?,
        };
        let numbers = self.r.cast(numbers, ty.dtype)?;
        self.r.bind(output, numbers);
        if elements.iter().all(|size| size.is_fixed) {
            self.known.sources.set(output, Source::Shapes);
        } else {
            self.known.sources.raise(output, Source::Data);
            self.known.from_lengths.insert(output);
        }
        self.known.elements.insert(output, elements);
        Ok(true)
    }

    /// The elements of an integer scalar or short vector of the source.
    pub(super) fn sizes(&mut self, value: Value) -> Result<Vec<Size>> {
        self.elements(value, MAX_DEPTH)?
            .ok_or_else(|| error!(Unsupported, "its size is no short integer vector"))
    }

    pub(super) fn size(&mut self, value: Value) -> Result<Size> {
        Ok(self.sizes(value)?.remove(0))
    }

    pub(super) fn size_of(&mut self, extent: Extent) -> Size {
        match extent.length {
            Some(length) => Size::bounded(length, Bounds::between(self.r.int(0), extent.capacity)),
            None => Size::fixed(extent.capacity),
        }
    }

    /// An axis of this size, which must have an upper bound.
    pub(super) fn extent_of(&mut self, size: &Size) -> Result<Extent> {
        let high = size
            .bounds
            .high
            .ok_or_else(|| error!(Unsupported, "its size depends on data, and has no bound"))?;
        Ok(Extent { capacity: self.r.max(high, 0)?, length: (!size.is_fixed).then_some(size.actual) })
    }

    fn elements(&mut self, value: Value, depth: usize) -> Result<Option<Vec<Size>>> {
        let Some(length) = short_length(self.source(), value) else { return Ok(None) };
        if let Some(elements) = self.known.elements.get(&value) {
            return Ok(Some(elements.clone()));
        }
        let is_fixed = self.is_fixed(value);
        let producer = self.source().producer(value).filter(|_| depth > 0 && !is_fixed);
        let elements = match producer.map(|node| self.traced(node, depth - 1)).transpose()?.flatten() {
            Some(elements) => elements,
            None => {
                let bounds = if is_fixed { None } else { Some(self.bounds(value, depth)?) };
                let numbers = self.r.mapped(value)?;
                let numbers = self.r.cast(numbers, DType::I64)?;
                let element = |position: usize| {
                    let number = if self.r.rank(numbers) == 0 {
                        numbers
                    } else {
                        self.r.gather(numbers, position, 0)?
                    };
                    Ok(bounds.map_or(Size::fixed(number), |bounds| Size::read(self.r, number, bounds)))
                };
                (0..length).map(element).collect::<Result<_>>()?
            }
        };
        self.known.elements.insert(value, elements.clone());
        Ok(Some(elements))
    }

    /// The elements of the node's result, from those of its operands.
    fn traced(&mut self, node: &Node, depth: usize) -> Result<Option<Vec<Size>>> {
        let source = self.source();
        let Some(length) = short_length(source, node.output()).filter(|_| node.blocks.is_empty()) else {
            return Ok(None);
        };
        if node.op == Op::Shape {
            let extents = self.padded(node.inputs[0])?.extents;
            return Ok(Some(extents.into_iter().map(|extent| self.size_of(extent)).collect()));
        }
        let operands = node.operands(Role::Data).map(|input| self.elements(input, depth));
        let Some(all) = operands.collect::<Result<Option<Vec<_>>>>()?.filter(|all| !all.is_empty()) else {
            return Ok(None);
        };
        let at = |operand: usize, position: usize| &all[operand][position % all[operand].len()];
        let constant = |operand: usize| source.constant_ints(node.inputs[operand]);
        let picked = |positions: Vec<i64>| {
            let count = all[0].len() as i64;
            let pick = |position: i64| {
                all[0].get((position + if position < 0 { count } else { 0 }) as usize).cloned()
            };
            positions.into_iter().map(pick).collect::<Option<Vec<_>>>()
        };
        Ok(match node.op {
            Op::Cast(_) | Op::Expand => Some((0..length).map(|position| at(0, position).clone()).collect()),
            _ if node.op.is_view() => Some(all[0].clone()),
            Op::Concat { .. } => Some(all.concat()),
            Op::Gather { .. } => constant(1).and_then(picked),
            Op::Slice { .. } => constant(1).filter(|_| constant(3) == Some(vec![1])).and_then(|starts| {
                let first = starts[0].max(-(all[0].len() as i64));
                picked((0..length as i64).map(|offset| first + offset).collect())
            }),
            Op::Binary(kind) => {
                let elements =
                    (0..length).map(|position| at(0, position).binary(self.r, kind, at(1, position)));
                Some(elements.collect::<Result<_>>()?)
            }
            Op::Unary(Unary::Neg) => Some(
                all[0].iter().map(|size| size.with_number(self.r, Binary::Mul, -1)).collect::<Result<_>>()?,
            ),
            Op::Reduce { kind: Reduction::Prod, .. } => Some(vec![self.product(&all[0])?]),
            _ => None,
        })
    }

    pub(super) fn product(&mut self, sizes: &[Size]) -> Result<Size> {
        let one = Size::fixed(self.r.int(1));
        sizes.iter().try_fold(one, |product, size| product.binary(self.r, Binary::Mul, size))
    }

    /// Bounds on all the real elements of a tensor of the source.
    fn bounds(&mut self, value: Value, depth: usize) -> Result<Bounds> {
        if let Some(&bounds) = self.known.bounds.get(&value) {
            return Ok(bounds);
        }
        let source = self.source();
        let bounds = match (source.dtype(value), source.producer(value)) {
            (DType::Bool, _) => Bounds::between(self.r.int(0), self.r.int(1)),
            (dtype, _) if dtype.is_float() => Bounds::default(),
            _ if source.constant(value).is_some() => {
                let numbers = source.constant_ints(value).unwrap_or_default();
                let [low, high] = [numbers.iter().min(), numbers.iter().max()].map(|end| *end.unwrap_or(&0));
                Bounds::between(self.r.int(low), self.r.int(high))
            }
            _ if short_length(source, value).is_some()
                && (self.is_fixed(value) || self.known.elements.contains_key(&value)) =>
            {
                let elements = self.sizes(value)?;
                self.union(elements.iter().map(|size| size.bounds).collect())?
            }
            (_, Some(node)) if depth > 0 => self.bounds_of_result(node, value, depth - 1)?,
            _ => Bounds::default(),
        };
        self.known.bounds.insert(value, bounds);
        Ok(bounds)
    }

    fn bounds_of_result(&mut self, node: &Node, result: Value, depth: usize) -> Result<Bounds> {
        let zero = self.r.int(0);
        match node.op {
            Op::TopK { axis, .. } if result == node.outputs[1] => {
                let capacity = self.padded(node.inputs[0])?.extents[axis].capacity;
                Ok(Bounds::between(zero, self.r.sub(capacity, 1)?))
            }
            Op::Binary(kind) => {
                let (x, y) = (self.bounds(node.inputs[0], depth)?, self.bounds(node.inputs[1], depth)?);
                Bounds::of_binary(self.r, kind, x, y)
            }
            Op::Reduce { kind: Reduction::Sum, ref axes, .. } => {
                self.bounds_of_sum(node.inputs[0], axes, depth)
            }
            Op::CumSum { axis, .. } => self.bounds_of_sum(node.inputs[0], &[axis], depth),
            Op::Range => {
                let (start, end) = (self.bounds(node.inputs[0], depth)?, self.bounds(node.inputs[1], depth)?);
                start.union(self.r, end)
            }
            // Each element is one of an operand's.
            _ if node.op.moves_elements()
                || node.op.class() == Class::Scatter
                || matches!(
                    node.op,
                    Op::Where
                        | Op::TopK { .. }
                        | Op::Cast(DType::I32 | DType::I64)
                        | Op::Reduce { kind: Reduction::Min | Reduction::Max, .. }
                ) =>
            {
                let all = node
                    .operands(Role::Data)
                    .map(|input| self.bounds(input, depth))
                    .collect::<Result<_>>()?;
                self.union(all)
            }
            _ => Ok(Bounds::default()),
        }
    }

    fn bounds_of_sum(&mut self, terms: Value, axes: &[usize], depth: usize) -> Result<Bounds> {
        let (mut bounds, extents) = (self.bounds(terms, depth)?, self.padded(terms)?.extents);
        for &axis in axes {
            let count = Bounds::between(self.r.int(0), extents[axis].capacity);
            bounds = Bounds::of_binary(self.r, Binary::Mul, bounds, count)?;
        }
        Ok(bounds)
    }

    fn union(&mut self, all: Vec<Bounds>) -> Result<Bounds> {
        let Some((&first, rest)) = all.split_first() else { return Ok(Bounds::default()) };
        rest.iter().try_fold(first, |union, &bounds| union.union(self.r, bounds))
    }
}
