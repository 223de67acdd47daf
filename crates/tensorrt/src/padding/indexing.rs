//! Gathers, scatters and generated tensors. Indices in the padding are made harmless.

use umiak_ir::{Binary, DType, Node, Result, Value, ensure, error};

use super::layout::capacities;
use super::pass::{Extent, Padded, Pass};

impl Pass<'_, '_> {
    /// Int64 indices that count from the start and lie within the capacities. Their last axis holds one index for each
    /// of several `extents`.
    fn safe_indices(&mut self, indices: &Padded, extents: &[Extent]) -> Result<Value> {
        let lengths = Vec::from_iter(extents.iter().map(|extent| extent.actual()));
        let (lengths, capacities) = match extents {
            [only] => (only.actual(), only.capacity),
            _ => (self.r.vector(&lengths)?, self.r.vector(&capacities(extents))?),
        };
        let given = self.r.cast(indices.data, DType::I64)?;
        let (is_negative, wrapped) = (self.r.less(given, 0)?, self.r.add(given, lengths)?);
        let from_start = self.r.select(is_negative, wrapped, given)?;
        self.within(from_start, capacities)
    }

    /// The data with at least one element on these axes, so that any clamped index finds one.
    fn readable(&mut self, x: &Padded, axes: std::ops::Range<usize>) -> Result<Value> {
        let one = self.r.int(1);
        let empty = Vec::from_iter(axes.filter(|&axis| self.is(x.extents[axis].capacity, 0)));
        empty.into_iter().try_fold(x.data, |data, axis| self.resize(data, axis, one))
    }

    pub(super) fn gather(&mut self, node: &Node, axis: usize) -> Result<Padded> {
        let (x, indices) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        let (data, safe) =
            (self.readable(&x, axis..axis + 1)?, self.safe_indices(&indices, &[x.extents[axis]])?);
        let extents = [&x.extents[..axis], &indices.extents, &x.extents[axis + 1..]].concat();
        Ok(Padded { data: self.r.gather(data, safe, axis)?, extents })
    }

    /// The data, at least as large as `indices` on every axis but one.
    fn covering(&mut self, x: &Padded, indices: &Padded, axis: usize) -> Result<Value> {
        let mut data = x.data;
        for (other, (own, theirs)) in x.extents.iter().zip(&indices.extents).enumerate() {
            if other != axis && theirs.is_padded() {
                let capacity = self.r.max(own.capacity, theirs.capacity)?;
                data = self.resize(data, other, capacity)?;
            }
        }
        Ok(data)
    }

    pub(super) fn gather_elements(&mut self, node: &Node, axis: usize) -> Result<Padded> {
        let (x, indices) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        let (data, safe) =
            (self.covering(&x, &indices, axis)?, self.safe_indices(&indices, &[x.extents[axis]])?);
        Ok(Padded { data: self.r.gather_elements(data, safe, axis)?, ..indices })
    }

    /// How many axes each tuple of `indices` indexes.
    fn tuple_length(&self, indices: Value) -> Result<usize> {
        let length = self.source().shape(indices).last().and_then(|dim| dim.extent());
        length
            .filter(|&length| length > 0)
            .ok_or_else(|| error!(Unsupported, "its index tuples have no fixed length"))
    }

    pub(super) fn gather_nd(&mut self, node: &Node) -> Result<Padded> {
        let (x, indices) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        let depth = self.tuple_length(node.inputs[1])?;
        let inputs = [self.readable(&x, 0..depth)?, self.safe_indices(&indices, &x.extents[..depth])?];
        let extents = [&indices.extents[..indices.extents.len() - 1], &x.extents[depth..]].concat();
        Ok(Padded { data: self.r.op(node.op.clone(), &inputs)?, extents })
    }

    /// Updates in the padding go to an extra row, which is then cut off.
    pub(super) fn scatter_elements(&mut self, node: &Node, axis: usize) -> Result<Padded> {
        let (x, mut indices) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        let (mut updates, rank) = (self.padded(node.inputs[2])?, x.extents.len());
        (0..rank).try_for_each(|axis| self.equalize(vec![(&mut indices, axis), (&mut updates, axis)]))?;
        let (mut data, mut safe) =
            (self.covering(&x, &indices, axis)?, self.safe_indices(&indices, &[x.extents[axis]])?);
        if let Some(is_real) = self.is_real(&indices, 0..rank)? {
            let spare = x.extents[axis].capacity;
            let rows = self.r.add(spare, 1)?;
            (data, safe) = (self.resize(data, axis, rows)?, self.r.select(is_real, safe, spare)?);
        }
        data = self.r.op(node.op.clone(), &[data, safe, updates.data])?;
        for (axis, extent) in x.extents.iter().enumerate() {
            data = self.resize(data, axis, extent.capacity)?;
        }
        Ok(Padded { data, ..x })
    }

    /// As [`Self::scatter_elements`].
    pub(super) fn scatter_nd(&mut self, node: &Node) -> Result<Padded> {
        let (mut x, mut indices) = (self.padded(node.inputs[0])?, self.padded(node.inputs[1])?);
        let (mut updates, depth) = (self.padded(node.inputs[2])?, self.tuple_length(node.inputs[1])?);
        let outer = indices.extents.len() - 1;
        (0..outer).try_for_each(|axis| self.equalize(vec![(&mut indices, axis), (&mut updates, axis)]))?;
        for axis in depth..x.extents.len() {
            self.equalize(vec![(&mut x, axis), (&mut updates, outer + axis - depth)])?;
        }
        let (mut data, mut safe) = (x.data, self.safe_indices(&indices, &x.extents[..depth])?);
        if let Some(is_real) = self.is_real(&indices, 0..outer)? {
            let mut spare = vec![self.r.int(0); depth];
            spare[0] = x.extents[0].capacity;
            let (rows, spare) = (self.r.add(spare[0], 1)?, self.r.vector(&spare)?);
            (data, safe) = (self.resize(data, 0, rows)?, self.r.select(is_real, safe, spare)?);
        }
        data = self.r.op(node.op.clone(), &[data, safe, updates.data])?;
        Ok(Padded { data: self.resize(data, 0, x.extents[0].capacity)?, ..x })
    }

    pub(super) fn range(&mut self, node: &Node) -> Result<Padded> {
        let (start, end) = (self.size(node.inputs[0])?, self.size(node.inputs[1])?);
        let step = self.source().constant_ints(node.inputs[2]).map_or(0, |steps| steps[0]);
        ensure!(step != 0 && step != i64::MIN, Unsupported, "its step is computed at run time");
        let (low, high) = if step > 0 { (&start, &end) } else { (&end, &start) };
        let span = high.binary(self.r, Binary::Sub, low)?.with_number(self.r, Binary::Max, 0)?;
        let count = span.with_number(self.r, Binary::Add, step.abs() - 1)?;
        let count = count.with_number(self.r, Binary::FloorDiv, step.abs())?;
        let known = self.extent_for(&self.source().shape(node.output())[0]);
        let extent = known.map_or_else(|| self.extent_of(&count), Ok)?;
        let places = self.r.iota(extent.capacity)?;
        let offsets = self.r.mul(places, step)?;
        let (numbers, dtype) = (self.r.add(offsets, start.actual)?, self.source().dtype(node.output()));
        Ok(Padded { data: self.r.cast(numbers, dtype)?, extents: vec![extent] })
    }

    /// TensorRT computes what reads nothing of a loop only once, so the numbers of all iterations are drawn together.
    pub(super) fn random(&mut self, node: &Node) -> Result<Padded> {
        let extents = self
            .sizes(node.inputs[0])?
            .iter()
            .map(|size| self.extent_of(size))
            .collect::<Result<Vec<_>>>()?;
        let (iterations, trips): (Vec<_>, Vec<_>) = self.known.iterations.iter().copied().unzip();
        let trips = trips
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| error!(Unsupported, "its loop has no bound"))?;
        let shape = self.r.vector(&[trips, capacities(&extents)].concat())?;
        let all = self.r.op(node.op.clone(), &[shape])?;
        let data = iterations
            .into_iter()
            .try_fold(all, |numbers, iteration| self.r.gather(numbers, iteration, 0))?;
        Ok(Padded { data, extents })
    }
}
