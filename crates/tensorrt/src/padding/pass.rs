//! Padded tensors, and what the pass knows of the source's values.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{DType, Dim, Graph, Op, PadMode, Rebuild, Result, Value};

use super::bounds::{Bounds, Size};
use crate::sources::{Source, Sources};

/// One axis. Both numbers are int64 scalars.
#[derive(Clone, Copy, PartialEq)]
pub struct Extent {
    /// Follows from the inputs' shapes.
    pub capacity: Value,
    /// How much of that is real, if it depends on data.
    pub length: Option<Value>,
}

impl Extent {
    pub fn fixed(capacity: Value) -> Self {
        Self { capacity, length: None }
    }

    pub fn actual(self) -> Value {
        self.length.unwrap_or(self.capacity)
    }

    pub fn is_padded(&self) -> bool {
        self.length.is_some()
    }
}

/// `data` has the shape of the capacities.
#[derive(Clone)]
pub struct Padded {
    pub data: Value,
    pub extents: Vec<Extent>,
}

/// Keys are the source's values and extents.
#[derive(Clone)]
pub struct Knowledge {
    pub sources: Sources,
    /// Of the values that have a padded axis.
    extents: FxHashMap<Value, Vec<Extent>>,
    /// Axes that the source knows to be equal get one capacity, so they need no fitting to each other.
    by_dim: FxHashMap<Dim, Extent>,
    pub elements: FxHashMap<Value, Vec<Size>>,
    pub bounds: FxHashMap<Value, Bounds>,
    /// The short integer vectors that are computed from a padded tensor's shape.
    pub from_lengths: FxHashSet<Value>,
    /// Inside a branch that is computed whether or not it is taken: whether it is.
    pub guard: Option<Value>,
    /// The iteration of each enclosing loop, and the most that it can make.
    pub iterations: Vec<(Value, Option<Value>)>,
}

impl Knowledge {
    pub fn of(graph: &Graph) -> Self {
        let (extents, by_dim, elements, bounds, from_lengths) = Default::default();
        let sources = Sources::of(graph);
        Self { sources, extents, by_dim, elements, bounds, from_lengths, guard: None, iterations: Vec::new() }
    }
}

pub struct Pass<'p, 'g> {
    pub r: &'p mut Rebuild<'g>,
    pub known: &'p mut Knowledge,
}

impl<'g> Pass<'_, 'g> {
    pub fn source(&self) -> &'g Graph {
        self.r.source
    }

    pub fn is_padded(&self, value: Value) -> bool {
        self.known.extents.contains_key(&value)
    }

    /// Whether TensorRT can take a size from its elements.
    pub fn is_fixed(&self, value: Value) -> bool {
        self.known.sources.get(value) <= Source::IntegerInputs
    }

    pub fn forget(&mut self, value: Value) {
        self.known.extents.remove(&value);
    }

    /// What a value of the source has become.
    pub fn padded(&mut self, value: Value) -> Result<Padded> {
        let data = self.r.mapped(value)?;
        match self.known.extents.get(&value) {
            Some(extents) => Ok(Padded { data, extents: extents.clone() }),
            None => self.whole(data),
        }
    }

    /// A new value, all of which is real.
    pub fn whole(&mut self, data: Value) -> Result<Padded> {
        let extents = (0..self.r.rank(data)).map(|axis| self.r.extent(data, axis).map(Extent::fixed));
        Ok(Padded { data, extents: extents.collect::<Result<_>>()? })
    }

    /// The extent that an axis of the source is known to have.
    pub fn extent_for(&mut self, dim: &Dim) -> Option<Extent> {
        match dim.known() {
            Some(known) => Some(Extent::fixed(self.r.int(known))),
            None => self.known.by_dim.get(dim).copied(),
        }
    }

    pub fn bind(&mut self, value: Value, mut result: Padded) -> Result<()> {
        for (axis, dim) in self.source().shape(value).iter().enumerate() {
            if result.extents[axis].is_padded() {
                let extent = self.extent_for(dim).unwrap_or(result.extents[axis]);
                self.known.by_dim.insert(dim.clone(), extent);
                self.fit(&mut result, axis, extent)?;
            }
        }
        self.r.bind(value, result.data);
        self.forget(value);
        if result.extents.iter().any(Extent::is_padded) {
            self.known.sources.raise(value, Source::Data);
            self.known.extents.insert(value, result.extents);
        }
        Ok(())
    }

    /// What is known of a new int64 scalar.
    pub fn dim(&self, scalar: Value) -> Option<Dim> {
        self.r.contents(scalar)?.pop()?
    }

    pub fn are_equal(&self, a: Value, b: Value) -> bool {
        a == b || self.dim(a).is_some_and(|dim| Some(dim) == self.dim(b))
    }

    pub fn is(&self, scalar: Value, number: i64) -> bool {
        self.r.uniform_value(scalar) == Some(number as f64)
    }

    /// Crops or pads an axis.
    pub fn resize(&mut self, data: Value, axis: usize, capacity: Value) -> Result<Value> {
        let current = self.r.extent(data, axis)?;
        if self.are_equal(current, capacity) {
            return Ok(data);
        }
        let (rank, dtype) = (self.r.rank(data), self.r.dtype(data));
        let mut pads = vec![self.r.int(0); 2 * rank];
        pads[rank + axis] = self.r.sub(capacity, current)?;
        let operands = [data, self.r.vector(&pads)?, self.r.scalar(dtype, 0)];
        self.r.op(Op::Pad(PadMode::Constant), &operands)
    }

    /// Gives an axis an extent of the same length.
    pub fn fit(&mut self, x: &mut Padded, axis: usize, extent: Extent) -> Result<()> {
        if !self.are_equal(x.extents[axis].capacity, extent.capacity) {
            x.data = self.resize(x.data, axis, extent.capacity)?;
        }
        x.extents[axis] = extent;
        Ok(())
    }

    /// Gives an axis a new extent, whose elements come from `positions`. Those outside the data are arbitrary.
    pub fn pick(&mut self, x: &mut Padded, axis: usize, positions: Value, extent: Extent) -> Result<()> {
        if self.is(x.extents[axis].capacity, 0) {
            return self.fit(x, axis, extent);
        }
        let positions = self.within(positions, x.extents[axis].capacity)?;
        (x.data, x.extents[axis]) = (self.r.gather(x.data, positions, axis)?, extent);
        Ok(())
    }

    /// Clamps positions to an axis.
    pub fn within(&mut self, positions: Value, capacity: Value) -> Result<Value> {
        let last = self.r.sub(capacity, 1)?;
        let below = self.r.min(positions, last)?;
        self.r.max(below, 0)
    }

    /// Whether each element is real, as far as these axes decide, shaped to broadcast. `None` if all are.
    pub fn is_real(&mut self, x: &Padded, axes: impl IntoIterator<Item = usize>) -> Result<Option<Value>> {
        let mut all = None;
        for axis in axes {
            let Extent { capacity, length: Some(length) } = x.extents[axis] else { continue };
            let positions = self.r.iota(capacity)?;
            let is_real = self.r.less(positions, length)?;
            let is_real = self.r.align_to_axis(is_real, x.data, axis)?;
            all = Some(all.map_or(Ok(is_real), |all| self.r.and(all, is_real))?);
        }
        Ok(all)
    }

    /// The data, with `fill` past the lengths of these axes. An infinity stands for an integer type's limit.
    pub fn masked(&mut self, x: &Padded, axes: impl IntoIterator<Item = usize>, fill: f64) -> Result<Value> {
        let Some(is_real) = self.is_real(x, axes)? else { return Ok(x.data) };
        let dtype = self.r.dtype(x.data);
        let fill = match dtype {
            DType::Bool => self.r.scalar(dtype, i64::from(fill > 0.0)),
            _ if dtype.is_float() => self.r.scalar(dtype, fill),
            _ => self.r.scalar(dtype, fill.clamp(dtype.range().0, dtype.range().1) as i64),
        };
        self.r.select(is_real, x.data, fill)
    }

    /// Gives `work` the knowledge so far, and discards what it adds, which may not be valid outside its block.
    pub fn scoped<T>(&mut self, work: impl FnOnce(&mut Pass<'_, 'g>) -> T) -> T {
        work(&mut Pass { r: self.r, known: &mut self.known.clone() })
    }
}
