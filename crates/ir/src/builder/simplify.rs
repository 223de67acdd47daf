//! Local identities and canonical forms, which hold for every graph and every back end.

use umiak_tensor::{Binary, Padding, PoolKind, Reduction, Result, Window};

use crate::{Builder, Dim, Op, Type, Value};

impl Builder {
    /// A simpler value for the (only) result of `op`, which has type `ty`.
    pub(super) fn simplify(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Result<Option<Value>> {
        if let Some(operand) = self.unchanged_operand(op, inputs, ty) {
            return Ok(Some(operand));
        }
        let simpler = match op {
            Op::Transpose { perm } => self.merged_transpose(inputs[0], perm),
            Op::Concat { axis } => self.concat_without_empty_parts(inputs, *axis),
            Op::AdaptivePool { kind, size } => self.regular_pool(inputs[0], *kind, size),
            Op::Conv { .. } | Op::Pool { .. } => self.with_decided_window(op, inputs),
            _ if op.is_view() => self.simpler_view(op, inputs, ty),
            _ => None,
        };
        simpler.map(|(op, inputs)| self.op(op, &inputs)).transpose()
    }

    fn unchanged_operand(&self, op: &Op, inputs: &[Value], ty: &Type) -> Option<Value> {
        let is = |position: usize, number: f64| self.uniform_value(inputs[position]) == Some(number);
        let position = match op {
            Op::Cast(_) | Op::Expand | Op::Tile | Op::Trim => 0,
            Op::Concat { .. } if inputs.len() == 1 => 0,
            Op::Split { .. } if self.known_extent(inputs[1], 0) == Some(1) => 0,
            Op::Transpose { perm } if perm.is_sorted() => 0,
            Op::Slice { axes } if axes.is_empty() || is(3, 1.0) => 0,
            Op::Pad(_) if is(1, 0.0) => 0,
            Op::Binary(Binary::Add | Binary::Sub) if is(1, 0.0) => 0,
            Op::Binary(Binary::Mul | Binary::Div | Binary::Pow) if is(1, 1.0) => 0,
            Op::Binary(Binary::Add) if is(0, 0.0) => 1,
            Op::Binary(Binary::Mul) if is(0, 1.0) => 1,
            Op::Where if is(0, 1.0) => 1,
            Op::Where if is(0, 0.0) => 2,
            _ if op.is_view() => return self.views_behind(inputs[0]).find(|&value| self.ty(value) == ty),
            _ => return None,
        };
        Some(inputs[position]).filter(|&operand| self.ty(operand) == ty)
    }

    /// `value`, and the nearest values that it is a view of.
    fn views_behind(&self, value: Value) -> impl Iterator<Item = Value> {
        let source =
            |&value: &Value| self.producer(value).filter(|node| node.op.is_view()).map(|node| node.inputs[0]);
        std::iter::successors(Some(value), source).take(4)
    }

    fn merged_transpose(&self, x: Value, perm: &[usize]) -> Option<(Op, Vec<Value>)> {
        let inner = self.producer(x)?;
        let Op::Transpose { perm: first } = &inner.op else { return None };
        Some((Op::Transpose { perm: perm.iter().map(|&axis| first[axis]).collect() }, inner.inputs.clone()))
    }

    fn concat_without_empty_parts(&self, parts: &[Value], axis: usize) -> Option<(Op, Vec<Value>)> {
        let filled: Vec<_> = parts.iter().copied().filter(|&part| !self.shape(part)[axis].is(0)).collect();
        (!filled.is_empty() && filled.len() < parts.len()).then_some((Op::Concat { axis }, filled))
    }

    /// Replaces a computed reshape target by a constant, which frees the shape arithmetic behind it.
    fn simpler_view(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Option<(Op, Vec<Value>)> {
        let Op::Reshape { zero_copies } = *op else { return None };
        // A target that only the data decides says more than the result's type does.
        self.contents(inputs[1])?.iter().all(Option::is_some).then_some(())?;
        let sources: Vec<_> = self.views_behind(inputs[0]).collect();
        let (source, target) =
            sources.iter().rev().find_map(|&x| Some((x, constant_target(self.shape(x), ty)?)))?;
        let copies = target.contains(&0) && ty.fixed_shape().is_none();
        let target = self.ints(&target);
        let is_new = (source, target, copies) != (inputs[0], inputs[1], zero_copies);
        is_new.then_some((Op::Reshape { zero_copies: copies }, vec![source, target]))
    }

    fn regular_pool(&self, x: Value, kind: PoolKind, size: &[usize]) -> Option<(Op, Vec<Value>)> {
        if kind != PoolKind::MaxIndex && size.iter().all(|&extent| extent == 1) {
            let kind = if kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean };
            return Some((Op::Reduce { kind, axes: (2..self.rank(x)).collect(), keep_axes: true }, vec![x]));
        }
        let bin =
            |(dim, &bins): (&Dim, &usize)| dim.extent().filter(|&n| n > 0 && n % bins == 0).map(|n| n / bins);
        let kernel: Vec<_> = self.shape(x)[2..].iter().zip(size).map(bin).collect::<Option<_>>()?;
        let window = Window { strides: kernel.clone(), ..Window::plain(&kernel) };
        Some((Op::Pool { kind, window, ceil: false }, vec![x]))
    }

    /// Makes `Same` padding explicit, and drops `ceil`, where the extents or the strides decide them.
    fn with_decided_window(&self, op: &Op, inputs: &[Value]) -> Option<(Op, Vec<Value>)> {
        let mut decided = op.clone();
        let (Op::Conv { window, .. } | Op::Pool { window, .. }) = &mut decided else { return None };
        // With stride 1 every extent behaves alike.
        let extent = |axis: usize| {
            self.known_extent(inputs[0], 2 + axis)
                .or((window.strides[axis] == 1).then_some(window.span(axis)))
        };
        let extents: Vec<_> = (0..window.rank()).map(extent).collect::<Option<_>>()?;
        let pads: Vec<_> =
            extents.iter().enumerate().map(|(axis, &extent)| window.pads(axis, extent)).collect();
        let ends_evenly = (0..window.rank()).all(|axis| {
            let room = (extents[axis] + pads[axis].0 + pads[axis].1).checked_sub(window.span(axis));
            room.is_some_and(|room| room % window.strides[axis] == 0)
        });
        let can_round_up = !ends_evenly && window.padding != Padding::Same;
        window.padding = Padding::Explicit(pads);
        if let Op::Pool { ceil, .. } = &mut decided {
            *ceil &= can_round_up;
        }
        (decided != *op).then(|| (decided, inputs.to_vec()))
    }
}

/// Spells `result` with known extents, zeros that copy from `source`, and at most one -1.
fn constant_target(source: &[Dim], result: &Type) -> Option<Vec<i64>> {
    if result.fixed_shape().is_some() {
        return result.shape.iter().map(Dim::known).collect();
    }
    let is_only_unknown = result.shape.iter().filter(|dim| dim.known().is_none()).count() == 1;
    let entry = |(axis, dim): (usize, &Dim)| match dim.known() {
        Some(0) => None,
        Some(extent) => Some(extent),
        None if !is_only_unknown && source.get(axis) == Some(dim) => Some(0),
        None => Some(-1),
    };
    let target: Vec<_> = result.shape.iter().enumerate().map(entry).collect::<Option<_>>()?;
    (target.iter().filter(|&&entry| entry == -1).count() <= 1).then_some(target)
}
