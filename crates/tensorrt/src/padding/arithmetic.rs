//! Operators that compute. They mask the padding of the axes that they sum or search along.

use umiak_ir::{Binary, DType, Graph, Node, Op, Reduction, Result, Value, Window, ensure};

use super::bounds::nonzero;
use super::pass::{Extent, Padded, Pass};

pub fn divides_integers(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Binary(Binary::Div | Binary::FloorDiv | Binary::Mod))
        && !graph.dtype(node.output()).is_float()
}

impl Pass<'_, '_> {
    pub(super) fn operands(&mut self, values: &[Value]) -> Result<Vec<Padded>> {
        values.iter().map(|&value| self.padded(value)).collect()
    }

    /// The extent that two broadcast to.
    pub(super) fn common_extent(&mut self, a: Extent, b: Extent) -> Result<Extent> {
        let constant =
            |pass: &Self, extent: Extent| pass.dim(extent.capacity)?.known().filter(|_| !extent.is_padded());
        Ok(match (constant(self, a), constant(self, b)) {
            _ if a == b => a,
            (Some(1), _) => b,
            (_, Some(_)) if !self.is(b.capacity, 1) => b,
            (Some(_), _) | (_, Some(_)) => a,
            _ => {
                let is_one = self.r.equal(a.actual(), 1)?;
                let actual = self.r.select(is_one, b.actual(), a.actual())?;
                match a.is_padded() || b.is_padded() {
                    true => Extent { capacity: self.r.max(a.capacity, b.capacity)?, length: Some(actual) },
                    false if self.are_equal(a.capacity, b.capacity) => a,
                    false => Extent::fixed(actual),
                }
            }
        })
    }

    /// Makes an axis broadcast to `extent` as it should. A padded one whose length is 1 would not by itself.
    pub(super) fn stretch(&mut self, x: &mut Padded, axis: usize, extent: Extent) -> Result<()> {
        let own = x.extents[axis];
        let broadcasts = !own.is_padded() && (!extent.is_padded() || self.is(own.capacity, 1));
        if broadcasts {
            Ok(())
        } else if self.are_equal(own.actual(), extent.actual()) {
            self.fit(x, axis, extent)
        } else {
            let positions = self.r.iota(extent.capacity)?;
            let positions = self.within(positions, own.actual())?;
            self.pick(x, axis, positions, extent)
        }
    }

    /// Aligns the operands on all but their last `kept` axes, and gives those axes of `result`.
    fn broadcast(&mut self, operands: &mut [Padded], result: Value, kept: usize) -> Result<Vec<Extent>> {
        let dims = self.source().shape(result);
        let mut extents = Vec::new();
        for (axis, dim) in dims[..dims.len() - kept].iter().enumerate() {
            let own_axis = |x: &Padded| x.extents.len().checked_sub(dims.len() - axis);
            let all = Vec::from_iter(operands.iter().filter_map(|x| Some(x.extents[own_axis(x)?])));
            let extent = match self.extent_for(dim).filter(|_| all.iter().any(Extent::is_padded)) {
                Some(extent) => extent,
                None => all[1..].iter().try_fold(all[0], |common, &next| self.common_extent(common, next))?,
            };
            for x in &mut *operands {
                if let Some(axis) = own_axis(x) {
                    self.stretch(x, axis, extent)?;
                }
            }
            extents.push(extent);
        }
        Ok(extents)
    }

    pub(super) fn pointwise(&mut self, node: &Node) -> Result<Padded> {
        let mut operands = self.operands(&node.inputs)?;
        let extents = self.broadcast(&mut operands, node.output(), 0)?;
        let mut inputs = Vec::from_iter(operands.iter().map(|operand| operand.data));
        if divides_integers(self.source(), node) {
            inputs[1] = nonzero(self.r, inputs[1])?;
        }
        Ok(Padded { data: self.r.op(node.op.clone(), &inputs)?, extents })
    }

    /// The node on `data` and its other operands, which must not be padded.
    fn applied_to(&mut self, node: &Node, data: Value) -> Result<Padded> {
        let is_plain = |&input: &Value| !self.is_padded(input);
        let has_fixed_sizes = node.operands(umiak_ir::Role::Size).all(|size| self.is_fixed(size));
        ensure!(
            node.inputs[1..].iter().all(is_plain) && has_fixed_sizes,
            Unsupported,
            "its parameters vary in size"
        );
        let inputs = [vec![data], self.r.mapped_all(&node.inputs[1..])?].concat();
        let result = self.r.op(node.op.clone(), &inputs)?;
        self.whole(result)
    }

    /// For an operator that keeps the elements along some axes apart, and so needs no mask there.
    pub(super) fn apart_on(&mut self, node: &Node, is_apart: impl Fn(usize) -> bool) -> Result<Padded> {
        let x = self.padded(node.inputs[0])?;
        let mut result = self.applied_to(node, x.data)?;
        for (axis, extent) in x.extents.into_iter().enumerate().filter(|(_, extent)| extent.is_padded()) {
            ensure!(is_apart(axis), Unsupported, "the length of its axis {axis} depends on data");
            result.extents[axis] = extent;
        }
        Ok(result)
    }

    pub(super) fn one_hot(&mut self, node: &Node) -> Result<Padded> {
        let mut indices = self.padded(node.inputs[0])?;
        let data = self.masked(&indices, 0..indices.extents.len(), 0.0)?;
        let result = self.applied_to(node, data)?;
        indices.extents.extend(result.extents.last());
        Ok(Padded { data: result.data, ..indices })
    }

    pub(super) fn along_axis(&mut self, node: &Node, axis: usize, neutral: f64) -> Result<Padded> {
        let x = self.padded(node.inputs[0])?;
        let masked = self.masked(&x, [axis], neutral)?;
        Ok(Padded { data: self.r.op(node.op.clone(), &[masked])?, ..x })
    }

    pub(super) fn reduce(
        &mut self,
        node: &Node,
        kind: Reduction,
        axes: &[usize],
        keep_axes: bool,
    ) -> Result<Padded> {
        let x = self.padded(node.inputs[0])?;
        let neutral = match kind {
            Reduction::Sum | Reduction::Mean => 0.0,
            Reduction::Prod => 1.0,
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
        };
        let masked = self.masked(&x, axes.iter().copied(), neutral)?;
        let data = if kind == Reduction::Mean && axes.iter().any(|&axis| x.extents[axis].is_padded()) {
            let (dtype, wide) = (self.r.dtype(masked), self.r.cast(masked, DType::F32)?);
            let count = axes
                .iter()
                .try_fold(self.r.int(1), |count, &axis| self.r.mul(count, x.extents[axis].actual()))?;
            let (sum, count) =
                (self.r.reduce(Reduction::Sum, wide, axes, keep_axes)?, self.r.cast(count, DType::F32)?);
            let mean = self.r.div(sum, count)?;
            self.r.cast(mean, dtype)?
        } else {
            self.r.op(node.op.clone(), &[masked])?
        };
        let reduced = keep_axes.then(|| Extent::fixed(self.r.int(1)));
        let extent = |(axis, extent)| if axes.contains(&axis) { reduced } else { Some(extent) };
        Ok(Padded { data, extents: x.extents.into_iter().enumerate().filter_map(extent).collect() })
    }

    /// Ties keep their order, so a real element comes before padding of the same value.
    pub(super) fn top_k(&mut self, node: &Node, axis: usize, largest: bool) -> Result<Vec<Padded>> {
        let (x, k) = (self.padded(node.inputs[0])?, self.size(node.inputs[1])?);
        let masked = self.masked(&x, [axis], if largest { f64::NEG_INFINITY } else { f64::INFINITY })?;
        let available = x.extents[axis].capacity;
        let capacity = k.bounds.high.map_or(Ok(available), |high| self.r.min(high, available))?;
        let (values, positions) = self.r.top_k(masked, capacity, axis, largest)?;
        let mut extents = x.extents;
        extents[axis] = Extent { capacity, length: (!k.is_fixed).then_some(k.actual) };
        let mut results = [values, positions].map(|data| Padded { data, extents: extents.clone() });
        if k.is_fixed {
            results.iter_mut().try_for_each(|result| self.fit(result, axis, Extent::fixed(k.actual)))?;
        }
        Ok(results.into())
    }

    /// Gives axes of the same length one extent, which is a fixed one if there is any.
    pub(super) fn equalize(&mut self, mut axes: Vec<(&mut Padded, usize)>) -> Result<()> {
        let extents = Vec::from_iter(axes.iter().map(|(x, axis)| x.extents[*axis]));
        if extents.iter().any(Extent::is_padded) {
            let common = *extents.iter().find(|extent| !extent.is_padded()).unwrap_or(&extents[0]);
            axes.iter_mut().try_for_each(|(x, axis)| self.fit(x, *axis, common))?;
        }
        Ok(())
    }

    pub(super) fn matmul(&mut self, node: &Node) -> Result<Padded> {
        let mut operands = [self.padded(node.inputs[0])?, self.padded(node.inputs[1])?];
        let mut extents = self.broadcast(&mut operands, node.output(), 2)?;
        let [mut left, mut right] = operands;
        let (columns, rows) = (left.extents.len() - 1, right.extents.len() - 2);
        self.equalize(vec![(&mut left, columns), (&mut right, rows)])?;
        extents.extend([left.extents[columns - 1], right.extents[rows + 1]]);
        let (left, right) = (self.masked(&left, [columns], 0.0)?, self.masked(&right, [rows], 0.0)?);
        Ok(Padded { data: self.r.matmul(left, right)?, extents })
    }

    pub(super) fn attention(&mut self, node: &Node) -> Result<Padded> {
        let (mut query, mut key) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        let mut value = self.padded(node.inputs[2])?;
        for axis in 0..2 {
            self.equalize(vec![(&mut query, axis), (&mut key, axis), (&mut value, axis)])?;
        }
        self.equalize(vec![(&mut key, 2), (&mut value, 2)])?;
        ensure!(
            !query.extents[3].is_padded() && !key.extents[3].is_padded(),
            Unsupported,
            "its heads vary in size"
        );

        let scores = [query.extents[0], query.extents[1], query.extents[2], key.extents[2]];
        let dtype = self.r.dtype(query.data);
        let zero = self.r.scalar(dtype, 0);
        let mut mask = match node.inputs.get(3) {
            Some(&mask) => self.padded(mask)?,
            None => self.whole(zero)?,
        };
        for (axis, &extent) in scores[4 - mask.extents.len()..].iter().enumerate() {
            self.stretch(&mut mask, axis, extent)?;
        }
        let mut inputs = vec![query.data, self.masked(&key, [2], 0.0)?, self.masked(&value, [2], 0.0)?];
        let mask = Padded { data: self.r.with_rank(mask.data, 4)?, extents: scores.into() };
        if node.inputs.len() > 3 || key.extents[2].is_padded() {
            inputs.push(self.masked(&mask, [3], f64::NEG_INFINITY)?);
        }
        query.extents[3] = value.extents[3];
        Ok(Padded { data: self.r.op(node.op.clone(), &inputs)?, ..query })
    }

    /// Zeros past the lengths are the convolution's own padding.
    pub(super) fn convolve(&mut self, node: &Node, window: &Window) -> Result<Padded> {
        let mut x = self.padded(node.inputs[0])?;
        if let Some(channels) =
            self.source().known_extent(node.inputs[1], 1).filter(|_| x.extents[1].is_padded())
        {
            let Op::Conv { groups, .. } = node.op else { unreachable!("only convolutions come here") };
            let channels = Extent::fixed(self.r.int((channels * groups) as i64));
            self.fit(&mut x, 1, channels)?;
        }
        let masked = self.masked(&x, 2..x.extents.len(), 0.0)?;
        let mut result = self.applied_to(node, masked)?;
        result.extents[0] = x.extents[0];
        for (axis, extent) in x.extents[2..].iter().enumerate() {
            let Some(length) = extent.length else { continue };
            let ((before, after), stride) = (window.pads(axis, 0), window.strides[axis]);
            let reach = self.r.add(length, (before + after + stride) as i64 - window.span(axis) as i64)?;
            result.extents[2 + axis].length = Some(self.r.floor_div(reach, stride)?);
        }
        Ok(result)
    }

    pub(super) fn grid_sample(&mut self, node: &Node) -> Result<Padded> {
        let (mut x, mut grid) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        ensure!(!x.extents[2..].iter().any(Extent::is_padded), Unsupported, "its image varies in size");
        self.equalize(vec![(&mut x, 0), (&mut grid, 0)])?;
        let points = self.masked(&grid, 0..grid.extents.len(), 0.0)?;
        let extents = [&x.extents[..2], &grid.extents[1..grid.extents.len() - 1]].concat();
        Ok(Padded { data: self.r.op(node.op.clone(), &[x.data, points])?, extents })
    }
}
