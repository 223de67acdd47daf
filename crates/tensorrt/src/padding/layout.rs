//! Operators that move elements. Where they would start from a length, they gather instead.

use umiak_ir::{Binary, Graph, Node, Op, PadMode, Reduction, Result, Value, error};

use super::bounds::{Size, constant};
use super::pass::{Extent, Padded, Pass};
use super::trips::offset_from;

/// Exporters write "to the end" as a bound of about 2^31 or more.
const ENDLESS: i64 = i32::MAX as i64 - 1;

impl Pass<'_, '_> {
    pub(super) fn trim(&mut self, node: &Node) -> Result<Padded> {
        let mut x = self.padded(node.inputs[0])?;
        x.extents[0].length = Some(self.r.mapped(node.inputs[1])?);
        Ok(x)
    }

    pub(super) fn transpose(&mut self, node: &Node, perm: &[usize]) -> Result<Padded> {
        let x = self.padded(node.inputs[0])?;
        Ok(Padded {
            data: self.r.transpose(x.data, perm)?,
            extents: perm.iter().map(|&axis| x.extents[axis]).collect(),
        })
    }

    pub(super) fn squeeze(&mut self, node: &Node, axes: &[usize]) -> Result<Padded> {
        let (mut x, one) = (self.padded(node.inputs[0])?, self.r.int(1));
        for &axis in axes.iter().rev() {
            if x.extents.remove(axis).is_padded() {
                x.data = self.resize(x.data, axis, one)?;
            }
        }
        Ok(Padded { data: self.r.squeeze(x.data, axes)?, ..x })
    }

    pub(super) fn unsqueeze(&mut self, node: &Node, axes: &[usize]) -> Result<Padded> {
        let (mut x, one) = (self.padded(node.inputs[0])?, Extent::fixed(self.r.int(1)));
        axes.iter().for_each(|&axis| x.extents.insert(axis, one));
        Ok(Padded { data: self.r.unsqueeze(x.data, axes)?, ..x })
    }

    pub(super) fn expand(&mut self, node: &Node) -> Result<Padded> {
        let (mut x, sizes) = (self.padded(node.inputs[0])?, self.sizes(node.inputs[1])?);
        let (dims, one) = (self.source().shape(node.output()), Extent::fixed(self.r.int(1)));
        x.data = self.r.with_rank(x.data, dims.len())?;
        x.extents.splice(..0, vec![one; dims.len() - x.extents.len()]);
        let mut extents = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            let extent = match (self.extent_for(dim), (axis + sizes.len()).checked_sub(dims.len())) {
                (Some(extent), _) => extent,
                (None, Some(position)) => {
                    let wanted = self.extent_of(&sizes[position])?;
                    self.common_extent(x.extents[axis], wanted)?
                }
                (None, None) => x.extents[axis],
            };
            self.stretch(&mut x, axis, extent)?;
            extents.push(extent);
        }
        Ok(Padded { data: self.r.expand(x.data, &capacities(&extents))?, extents })
    }

    pub(super) fn tile(&mut self, node: &Node) -> Result<Padded> {
        let mut x = self.padded(node.inputs[0])?;
        for (axis, times) in self.sizes(node.inputs[1])?.iter().enumerate() {
            if times.is_fixed && self.is(times.actual, 1) {
                continue;
            }
            let own = self.size_of(x.extents[axis]);
            let size = own.binary(self.r, Binary::Mul, times)?;
            let extent = self.extent_of(&size)?;
            let (positions, period) = (self.r.iota(extent.capacity)?, self.r.max(own.actual, 1)?);
            let positions = self.r.modulo(positions, period)?;
            self.pick(&mut x, axis, positions, extent)?;
        }
        Ok(x)
    }

    /// Joins the parts with their padding, then closes the gaps.
    pub(super) fn concat(&mut self, node: &Node, axis: usize) -> Result<Padded> {
        let mut parts = self.operands(&node.inputs)?;
        for other in (0..parts[0].extents.len()).filter(|&other| other != axis) {
            self.equalize(parts.iter_mut().map(|part| (part, other)).collect())?;
        }
        let data = self.r.concat(&Vec::from_iter(parts.iter().map(|part| part.data)), axis)?;
        let (mut end, mut capacity, mut gaps) = (self.r.int(0), self.r.int(0), Vec::new());
        for (index, extent) in parts.iter().map(|part| part.extents[axis]).enumerate() {
            (end, capacity) = (self.r.add(end, extent.actual())?, self.r.add(capacity, extent.capacity)?);
            if extent.is_padded() && index + 1 < parts.len() {
                gaps.push((end, self.r.sub(extent.capacity, extent.actual())?));
            }
        }
        let extent = Extent {
            capacity,
            length: parts.iter().any(|part| part.extents[axis].is_padded()).then_some(end),
        };
        let mut joined = Padded { data, ..parts[0].clone() };
        joined.extents[axis] = extent;
        let extent = Extent {
            capacity: self
                .spliced_capacity(node, axis, &parts)?
                .filter(|_| extent.is_padded())
                .unwrap_or(capacity),
            ..extent
        };
        if !gaps.is_empty() || extent.capacity != capacity {
            let places = self.r.iota(extent.capacity)?;
            let mut positions = places;
            for (start, width) in gaps {
                let is_before = self.r.less(places, start)?;
                let shift = self.r.select(is_before, 0, width)?;
                positions = self.r.add(positions, shift)?;
            }
            self.pick(&mut joined, axis, positions, extent)?;
        }
        Ok(joined)
    }

    /// `x[:a]`, new items and `x[b:]` with `a <= b`, as in a write to a tensor array, hold no more than `x` and the items.
    fn spliced_capacity(&mut self, node: &Node, axis: usize, parts: &[Padded]) -> Result<Option<Value>> {
        let ([first, .., last], source) = (&node.inputs[..], self.source()) else { return Ok(None) };
        let Some(([x, start, a], [same, b, end])) =
            sliced(source, *first, axis).zip(sliced(source, *last, axis))
        else {
            return Ok(None);
        };
        let is_whole = x == same
            && source.uniform_value(start) == Some(0.0)
            && source.uniform_value(end) >= Some(ENDLESS as f64);
        if !is_whole || !self.is_in_order(a, b)? {
            return Ok(None);
        }
        let capacity = self.padded(x)?.extents[axis].capacity;
        parts[1..parts.len() - 1]
            .iter()
            .try_fold(capacity, |sum, item| self.r.add(sum, item.extents[axis].capacity))
            .map(Some)
    }

    /// Whether `0 <= a <= b`: as `i` and `i + 1` are, or the sizes of a tensor array's items summed up to those.
    fn is_in_order(&mut self, a: Value, b: Value) -> Result<bool> {
        let source = self.source();
        let ((from, low), (to, high)) = (offset_from(source, a, &[]), offset_from(source, b, &[]));
        let prefix = |total: Value| {
            let sum = source
                .producer(total)
                .filter(|node| matches!(node.op, Op::Reduce { kind: Reduction::Sum, .. }))?;
            let [sizes, start, count] = sliced(source, sum.inputs[0], 0)?;
            let column = source.producer(sizes).filter(|node| node.op == Op::Gather { axis: 1 })?;
            [start, column.inputs[1]]
                .iter()
                .all(|&zero| source.uniform_value(zero) == Some(0.0))
                .then_some((sizes, count))
        };
        match prefix(from).zip(prefix(to)) {
            Some(((sizes, i), (same, j))) if sizes == same && (low, high) == (0, 0) => self.is_in_order(i, j),
            _ => Ok(from == to && low <= high && self.size(a)?.bounds.is_nonnegative(self.r)),
        }
    }

    pub(super) fn slice(&mut self, node: &Node, axes: &[usize]) -> Result<Padded> {
        let mut x = self.padded(node.inputs[0])?;
        let (starts, ends) = (self.sizes(node.inputs[1])?, self.sizes(node.inputs[2])?);
        let steps = self.source().constant_ints(node.inputs[3]);
        let steps = steps.ok_or_else(|| error!(Unsupported, "its steps are computed at run time"))?;
        for (((&axis, start), end), step) in axes.iter().zip(&starts).zip(&ends).zip(steps) {
            if start.is_fixed && end.is_fixed && !x.extents[axis].is_padded() {
                let bounds =
                    [self.r.vector(&[start.actual])?, self.r.vector(&[end.actual])?, self.r.ints(&[step])];
                x.data = self.r.op(Op::Slice { axes: vec![axis] }, &[&[x.data], &bounds[..]].concat())?;
                x.extents[axis] = Extent::fixed(self.r.extent(x.data, axis)?);
            } else {
                self.slice_axis(&mut x, axis, start, end, step.clamp(-ENDLESS, ENDLESS))?;
            }
        }
        Ok(x)
    }

    fn slice_axis(&mut self, x: &mut Padded, axis: usize, start: &Size, end: &Size, step: i64) -> Result<()> {
        let (length, is_forward) = (self.size_of(x.extents[axis]), step > 0);
        let last = length.with_number(self.r, Binary::Sub, i64::from(!is_forward))?;
        let first = self.resolve(start, &length, 0, &last)?;
        let past = self.resolve(end, &length, if is_forward { 0 } else { -1 }, &last)?;
        let (low, high) = if is_forward { (&first, &past) } else { (&past, &first) };
        let mut span = high.binary(self.r, Binary::Sub, low)?.with_number(self.r, Binary::Max, 0)?;
        span = span.binary(self.r, Binary::Min, &length)?;
        if let Some(most) = widest(self.r, start, end).filter(|_| is_forward) {
            span = span.with_number(self.r, Binary::Min, most)?;
        }
        let count = span.with_number(self.r, Binary::Add, step.abs() - 1)?;
        let count = count.with_number(self.r, Binary::FloorDiv, step.abs())?;
        let mut extent = self.extent_of(&count)?;
        // A plain number makes it evident that a loop which appends such slices grows evenly.
        if let Some(most) = widest(self.r, start, end).filter(|_| step == 1 && extent.is_padded())
            && self.r.constant(extent.capacity).is_none()
        {
            extent.capacity = self.r.int(most);
        }
        if step == 1 && start.is_fixed && self.is(start.actual, 0) {
            return self.fit(x, axis, extent);
        }
        let places = self.r.iota(extent.capacity)?;
        let offsets = self.r.mul(places, step)?;
        let positions = self.r.add(offsets, first.actual)?;
        self.pick(x, axis, positions, extent)
    }

    /// Counts a negative bound from the end, then clamps it.
    fn resolve(&mut self, bound: &Size, length: &Size, low: i64, high: &Size) -> Result<Size> {
        let from_start = match constant(self.r, bound.is_fixed.then_some(bound.actual)) {
            Some(ENDLESS..) => return Ok(high.clone()),
            Some(back @ ..0) => length.with_number(self.r, Binary::Add, back.max(-ENDLESS))?,
            _ if bound.bounds.is_nonnegative(self.r) => bound.clone(),
            _ => {
                let (is_negative, wrapped) =
                    (self.r.less(bound.actual, 0)?, bound.binary(self.r, Binary::Add, length)?);
                wrapped.or_else(self.r, is_negative, bound)?
            }
        };
        from_start.with_number(self.r, Binary::Max, low)?.binary(self.r, Binary::Min, high)
    }

    pub(super) fn pad(&mut self, node: &Node, mode: PadMode) -> Result<Padded> {
        let (mut x, pads) = (self.padded(node.inputs[0])?, self.sizes(node.inputs[1])?);
        let (leading, trailing) = pads.split_at(x.extents.len());
        for (axis, (before, after)) in leading.iter().zip(trailing).enumerate() {
            if [before, after].iter().all(|pad| pad.is_fixed && self.is(pad.actual, 0)) {
                continue;
            }
            let own = self.size_of(x.extents[axis]);
            let extent = match self.extent_for(&self.source().shape(node.output())[axis]) {
                Some(extent) => extent,
                None => {
                    let size = own.binary(self.r, Binary::Add, before)?.binary(self.r, Binary::Add, after)?;
                    self.extent_of(&size)?
                }
            };
            let places = self.r.iota(extent.capacity)?;
            let positions = self.r.sub(places, before.actual)?;
            let sources = self.source_positions(positions, own.actual, mode)?;
            self.pick(&mut x, axis, sources, extent)?;
            if mode == PadMode::Constant {
                let (has_begun, has_not_ended) =
                    (self.r.less(-1, positions)?, self.r.less(positions, own.actual)?);
                let is_inside = self.r.and(has_begun, has_not_ended)?;
                let (is_inside, fill) =
                    (self.r.align_to_axis(is_inside, x.data, axis)?, self.r.mapped(node.inputs[2])?);
                x.data = self.r.select(is_inside, x.data, fill)?;
            }
        }
        Ok(x)
    }

    fn source_positions(&mut self, positions: Value, length: Value, mode: PadMode) -> Result<Value> {
        match mode {
            PadMode::Constant | PadMode::Edge => self.within(positions, length),
            PadMode::Wrap => {
                let period = self.r.max(length, 1)?;
                self.r.modulo(positions, period)
            }
            PadMode::Reflect => {
                let last = self.r.sub(length, 1)?;
                let period = self.r.mul(last, 2)?;
                let period = self.r.max(period, 1)?;
                let phase = self.r.modulo(positions, period)?;
                let returning = self.r.sub(period, phase)?;
                self.r.min(phase, returning)
            }
        }
    }
}

/// The tensor, start and end of a plain slice along one axis.
fn sliced(graph: &Graph, value: Value, axis: usize) -> Option<[Value; 3]> {
    let node = graph.producer(value).filter(|node| node.op == Op::Slice { axes: vec![axis] })?;
    (graph.uniform_value(node.inputs[3]) == Some(1.0))
        .then(|| [node.inputs[0], node.inputs[1], node.inputs[2]])
}

pub fn capacities(extents: &[Extent]) -> Vec<Value> {
    extents.iter().map(|extent| extent.capacity).collect()
}

/// The most that `start..end` spans, if that is plain from its form: `i..i + n`, or `-n..`.
fn widest(graph: &Graph, start: &Size, end: &Size) -> Option<i64> {
    if start.is_fixed {
        return graph.constant_ints(start.actual)?[0].checked_neg().filter(|&count| count > 0);
    }
    let ((from, low), (to, high)) =
        (offset_from(graph, start.actual, &[]), offset_from(graph, end.actual, &[]));
    (from == to && graph.constant(from).is_none() && high >= low).then_some(high - low)
}
