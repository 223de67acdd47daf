//! Reshaping, which has to move elements when padding lies between them.

use umiak_ir::{Binary, Node, Result, Value};

use super::bounds::{Bounds, Size};
use super::layout::capacities;
use super::pass::{Extent, Padded, Pass};

impl Pass<'_, '_> {
    /// The axes that stay the same at either end are left alone. Those between become one, and are then split again.
    pub(super) fn reshape(&mut self, node: &Node, zero_copies: bool) -> Result<Padded> {
        let x = self.padded(node.inputs[0])?;
        let extents = self.reshaped_extents(node, &x.extents, zero_copies)?;
        let is_same =
            |(a, b): &(&Extent, &Extent)| a.length == b.length && self.are_equal(a.capacity, b.capacity);
        let leading = x.extents.iter().zip(&extents).take_while(is_same).count();
        let (from, to) = (&x.extents[leading..], &extents[leading..]);
        let trailing = from.iter().rev().zip(to.iter().rev()).take_while(is_same).count();
        let (from, to) = (&from[..from.len() - trailing], &to[..to.len() - trailing]);

        let (joined, wanted) = (self.joined(from)?, self.joined(to)?);
        let flat = [&x.extents[..leading], &[joined], &x.extents[leading + from.len()..]].concat();
        let mut flat = Padded { data: self.r.reshape(x.data, &capacities(&flat))?, extents: flat };
        if self.is_dense(from) && self.is_dense(to) {
            self.fit(&mut flat, leading, wanted)?;
        } else {
            let places = self.r.iota(wanted.capacity)?;
            let order = self.convert(places, to, |extent| extent.capacity, Extent::actual)?;
            let positions = self.convert(order, from, Extent::actual, |extent| extent.capacity)?;
            self.pick(&mut flat, leading, positions, wanted)?;
        }
        Ok(Padded { data: self.r.reshape(flat.data, &capacities(&extents))?, extents })
    }

    /// One axis with room for all of these.
    fn joined(&mut self, extents: &[Extent]) -> Result<Extent> {
        extents
            .iter()
            .try_fold(self.r.int(1), |product, extent| self.r.mul(product, extent.capacity))
            .map(Extent::fixed)
    }

    /// Whether the real elements come before all the padding.
    fn is_dense(&self, extents: &[Extent]) -> bool {
        !extents.iter().skip_while(|extent| self.is(extent.capacity, 1)).skip(1).any(Extent::is_padded)
    }

    /// Turns row-major positions in one shape into those of the same coordinates in another.
    fn convert(
        &mut self,
        mut rest: Value,
        extents: &[Extent],
        from: fn(Extent) -> Value,
        to: fn(Extent) -> Value,
    ) -> Result<Value> {
        if self.is_dense(extents) {
            return Ok(rest);
        }
        let (mut position, mut stride) = (self.r.int(0), self.r.int(1));
        for &extent in extents.iter().rev() {
            let size = self.r.max(from(extent), 1)?;
            let coordinate = self.r.modulo(rest, size)?;
            let offset = self.r.mul(coordinate, stride)?;
            (position, rest) = (self.r.add(position, offset)?, self.r.floor_div(rest, size)?);
            stride = self.r.mul(stride, to(extent))?;
        }
        Ok(position)
    }

    fn reshaped_extents(&mut self, node: &Node, input: &[Extent], zero_copies: bool) -> Result<Vec<Extent>> {
        let input_sizes = Vec::from_iter(input.iter().map(|&extent| self.size_of(extent)));
        let (mut sizes, mut inferred) = (self.sizes(node.inputs[1])?, Vec::new());
        let mut extents =
            Vec::from_iter(self.source().shape(node.output()).iter().map(|dim| self.extent_for(dim)));
        for (axis, size) in sizes.iter_mut().enumerate() {
            let copied = input_sizes.get(axis).filter(|_| zero_copies);
            *size = match (extents[axis], copied) {
                (Some(extent), _) => self.size_of(extent),
                (_, Some(copied))
                    if size.actual == copied.actual || (size.is_fixed && self.is(size.actual, 0)) =>
                {
                    extents[axis] = Some(input[axis]);
                    copied.clone()
                }
                (_, Some(copied)) if !size.is_fixed => {
                    let is_zero = self.r.equal(size.actual, 0)?;
                    copied.or_else(self.r, is_zero, size)?
                }
                _ => size.clone(),
            };
            if (size.is_fixed && self.is(size.actual, -1))
                || !(size.is_fixed || size.bounds.is_nonnegative(self.r))
            {
                inferred.push(axis);
            }
        }

        // Any size that may be negative may be the -1 that stands for the rest.
        let total = self.product(&input_sizes)?;
        let positive = |pass: &mut Self, size: &Size| size.with_number(pass.r, Binary::Max, 1);
        let factors = sizes.iter().map(|size| positive(self, size)).collect::<Result<Vec<_>>>()?;
        let rest = self.product(&factors)?;
        let rest = total.binary(self.r, Binary::FloorDiv, &rest)?;
        let fixed_part =
            self.product(&Vec::from_iter(factors.iter().filter(|size| size.is_fixed).cloned()))?;
        let most = total.binary(self.r, Binary::FloorDiv, &fixed_part)?.bounds.high;
        let extent = |(axis, (known, size)): (usize, (Option<Extent>, Size))| {
            if let Some(extent) =
                known.or_else(|| input.iter().copied().find(|own| own.length == Some(size.actual)))
            {
                return Ok(extent);
            }
            let size = match inferred.contains(&axis) {
                true if size.is_fixed => rest.clone(),
                true => {
                    let is_rest = self.r.less(size.actual, 0)?;
                    rest.or_else(self.r, is_rest, &size)?
                }
                false => size,
            };
            if size.is_fixed {
                return Ok(Extent::fixed(size.actual));
            }
            let bounds =
                Bounds::of_binary(self.r, Binary::Min, size.bounds, Bounds { low: None, high: most })?;
            self.extent_of(&Size::bounded(size.actual, bounds))
        };
        extents.into_iter().zip(sizes).enumerate().map(extent).collect()
    }
}
