//! Tensor arrays, which the IR does not have.
//!
//! An array is a list of values for as long as its length and indices are constant. Otherwise it is
//! packed into two tensors, which can pass through branches and loops whatever the items' shapes.

use umiak_ir::{
    Builder, DType, LoopStep, Op, PadMode, Reduction, Result, Tensor, Value, bail, ensure, operands,
};

/// A longer array is packed, since every write copies the list.
const MAX_LISTED: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TensorArray {
    Items(Vec<Value>),
    Packed(Packed),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Packed {
    /// The elements of all items, one after another.
    pub elements: Value,
    /// One int64 row for each item: its number of elements, then its extents.
    pub table: Value,
    pub item: ItemType,
}

/// What several tensors, such as the items of an array, have in common.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ItemType {
    pub dtype: DType,
    pub extents: Vec<Option<usize>>,
}

impl ItemType {
    pub fn of(b: &Builder, item: Value) -> Self {
        Self { dtype: b.dtype(item), extents: b.shape(item).iter().map(|dim| dim.extent()).collect() }
    }

    pub fn merge(&self, other: &Self) -> Result<Self> {
        ensure!(
            self.dtype == other.dtype && self.extents.len() == other.extents.len(),
            Unsupported,
            "the items of a tensor array differ in type or rank"
        );
        let extents = self.extents.iter().zip(&other.extents).map(|(a, b)| a.filter(|_| a == b)).collect();
        Ok(Self { dtype: self.dtype, extents })
    }
}

impl TensorArray {
    /// `None` for an array that is known to be empty.
    pub fn item_type(&self, b: &Builder) -> Result<Option<ItemType>> {
        match self {
            Self::Packed(packed) => Ok(Some(packed.item.clone())),
            Self::Items(items) => items.iter().try_fold(None, |common: Option<ItemType>, &item| {
                let item = ItemType::of(b, item);
                Ok(Some(common.map_or(Ok(item.clone()), |common| common.merge(&item))?))
            }),
        }
    }

    /// Packs the array, as one whose items have the type `item`.
    pub fn pack(&self, b: &mut Builder, item: &ItemType) -> Result<Packed> {
        let items = match self {
            Self::Packed(packed) => return Ok(Packed { item: item.clone(), ..*packed }),
            Self::Items(items) => items,
        };
        let mut elements = vec![b.tensor(Tensor::zeros(item.dtype, &[0]))];
        let mut rows = vec![b.tensor(Tensor::zeros(DType::I64, &[0, 1 + item.extents.len()]))];
        for &value in items {
            elements.push(b.flatten(value)?);
            rows.push(table_row(b, value)?);
        }
        Ok(Packed { elements: b.concat(&elements, 0)?, table: b.concat(&rows, 0)?, item: item.clone() })
    }

    fn packed(&self, b: &mut Builder) -> Result<Packed> {
        let Some(item) = self.item_type(b)? else { bail!(Model, "the tensor array is empty") };
        self.pack(b, &item)
    }

    /// The number of items, as an int64 scalar.
    pub fn length(&self, b: &mut Builder) -> Result<Value> {
        match self {
            Self::Items(items) => Ok(b.int(items.len() as i64)),
            Self::Packed(packed) => b.extent(packed.table, 0),
        }
    }

    /// The item at an int64 scalar `index`, which counts from the end if it is negative.
    pub fn read(&self, b: &mut Builder, index: Value) -> Result<Value> {
        let index = self.position(b, index)?;
        if let (Self::Items(items), Some(position)) = (self, b.uniform_value(index)) {
            ensure!(
                (0.0..items.len() as f64).contains(&position),
                Model,
                "index {position} is outside an array of {} tensors",
                items.len()
            );
            return Ok(items[position as usize]);
        }
        self.packed(b)?.read(b, index)
    }

    /// The array with `value` at `index`, grown as needed.
    pub fn write(&self, b: &mut Builder, index: Value, value: Value) -> Result<Self> {
        if let (Self::Items(items), Some(position)) = (self, b.uniform_value(index))
            && (0.0..=items.len().min(MAX_LISTED) as f64).contains(&position)
        {
            let (before, rest) = items.split_at(position as usize);
            return Ok(Self::Items([before, &[value], rest.get(1..).unwrap_or_default()].concat()));
        }
        let new = ItemType::of(b, value);
        let item = self.item_type(b)?.map_or(Ok(new.clone()), |old| old.merge(&new))?;
        self.pack(b, &item)?.write(b, index, value).map(Self::Packed)
    }

    /// The items `start..end`, with Python's rules for the bounds.
    pub fn slice(&self, b: &mut Builder, start: Value, end: Value) -> Result<Self> {
        if let (Self::Items(items), Some(start), Some(end)) =
            (self, b.uniform_value(start), b.uniform_value(end))
        {
            let count = items.len() as f64;
            let [start, end] =
                [start, end].map(|x| if x < 0.0 { x + count } else { x }.clamp(0.0, count) as usize);
            return Ok(Self::Items(items[start..end.max(start)].to_vec()));
        }
        let packed = self.packed(b)?;
        let (first, last) = (packed.offset(b, start)?, packed.offset(b, end)?);
        let (elements, table) =
            (b.slice(packed.elements, 0, first, last)?, b.slice(packed.table, 0, start, end)?);
        Ok(Self::Packed(Packed { elements, table, item: packed.item }))
    }

    /// The array without the item at `index`.
    pub fn remove(&self, b: &mut Builder, index: Value) -> Result<Self> {
        let (index, zero, end) = (self.position(b, index)?, b.int(0), b.int(i64::MAX));
        let next = b.add(index, 1)?;
        match (self.slice(b, zero, index)?, self.slice(b, next, end)?) {
            (Self::Items(before), Self::Items(after)) => Ok(Self::Items([before, after].concat())),
            (before, after) => {
                let (before, after) = (before.packed(b)?, after.packed(b)?);
                let elements = b.concat(&[before.elements, after.elements], 0)?;
                Ok(Self::Packed(Packed {
                    elements,
                    table: b.concat(&[before.table, after.table], 0)?,
                    ..before
                }))
            }
        }
    }

    /// The rank of the items.
    pub fn rank(&self, b: &Builder) -> Result<usize> {
        let Some(item) = self.item_type(b)? else { bail!(Model, "the tensor array is empty") };
        Ok(item.extents.len())
    }

    pub fn stack(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        match self {
            Self::Items(items) => b.stack(items, axis),
            Self::Packed(packed) => packed.stack(b, axis),
        }
    }

    pub fn concat(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        match self {
            Self::Items(items) => b.concat(items, axis),
            Self::Packed(packed) => packed.concat(b, axis),
        }
    }

    /// The extent of each item on one axis, as an int64 vector.
    pub fn extents(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        let table = self.packed(b)?.table;
        b.gather(table, 1 + axis, 1)
    }

    fn position(&self, b: &mut Builder, index: Value) -> Result<Value> {
        let (length, is_negative) = (self.length(b)?, b.less(index, 0)?);
        let from_end = b.add(index, length)?;
        b.select(is_negative, from_end, index)
    }
}

fn table_row(b: &mut Builder, item: Value) -> Result<Value> {
    let shape = b.shape_of(item)?;
    let count = b.reduce_all(Reduction::Prod, shape)?;
    let row = b.vector(&[count, shape])?;
    b.unsqueeze(row, &[0])
}

impl Packed {
    /// How many elements the items before `index` have.
    fn offset(&self, b: &mut Builder, index: Value) -> Result<Value> {
        let counts = b.gather(self.table, 0, 1)?;
        let earlier = b.slice(counts, 0, 0, index)?;
        b.reduce_all(Reduction::Sum, earlier)
    }

    /// The extents of one item, as int64 scalars.
    fn shape_at(&self, b: &mut Builder, index: Value) -> Result<Vec<Value>> {
        let row = b.gather(self.table, index, 0)?;
        let extent = |(axis, known): (usize, &Option<usize>)| match *known {
            Some(extent) => b.index_scalar(extent),
            None => b.gather(row, 1 + axis, 0),
        };
        self.item.extents.iter().enumerate().map(extent).collect()
    }

    fn read(&self, b: &mut Builder, index: Value) -> Result<Value> {
        let next = b.add(index, 1)?;
        let (start, end) = (self.offset(b, index)?, self.offset(b, next)?);
        let (elements, shape) = (b.slice(self.elements, 0, start, end)?, self.shape_at(b, index)?);
        b.reshape(elements, &shape)
    }

    fn write(self, b: &mut Builder, index: Value, value: Value) -> Result<Self> {
        let (elements, row) = (b.flatten(value)?, table_row(b, value)?);
        let length = b.extent(self.table, 0)?;
        let gap = b.sub(index, length)?;
        if b.uniform_value(gap) == Some(0.0) {
            let (elements, table) =
                (b.concat(&[self.elements, elements], 0)?, b.concat(&[self.table, row], 0)?);
            return Ok(Self { elements, table, ..self });
        }
        let (next, gap, zero) = (b.add(index, 1)?, b.max(gap, 0)?, b.int(0));
        let (start, end) = (self.offset(b, index)?, self.offset(b, next)?);
        let pads = b.vector(&operands![0, 0, gap, 0])?;
        let table = b.op(Op::Pad(PadMode::Constant), &[self.table, pads, zero])?;
        let mut splice = |all, start, end, new| {
            let (before, after) = (b.slice(all, 0, 0, start)?, b.slice(all, 0, end, i64::MAX)?);
            b.concat(&[before, new, after], 0)
        };
        let (elements, table) =
            (splice(self.elements, start, end, elements)?, splice(table, index, next, row)?);
        Ok(Self { elements, table, ..self })
    }

    fn stack(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        let first = b.int(0);
        let shape = [vec![b.extent(self.table, 0)?], self.shape_at(b, first)?].concat();
        let stacked = b.reshape(self.elements, &shape)?;
        b.move_axis(stacked, 0, axis)
    }

    fn concat(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        let (first, extents) = (b.int(0), b.gather(self.table, 1 + axis, 1)?);
        let mut shape = self.shape_at(b, first)?;
        shape[axis] = b.reduce_all(Reduction::Sum, extents)?;
        let in_order = match self.item.extents[axis] {
            _ if axis == 0 => self.elements,
            Some(_) => self.stack(b, axis)?,
            None => self.concat_ragged(b, axis)?,
        };
        b.reshape(in_order, &shape)
    }

    /// Items that differ on an inner axis are joined one at a time.
    fn concat_ragged(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        let (first, length, always) = (b.int(0), b.extent(self.table, 0)?, b.scalar(DType::Bool, 1));
        let (first, others) = (self.read(b, first)?, b.sub(length, 1)?);
        let joined = b.repeat(Some(others), always, &[first], |b, trip, joined| {
            let index = b.add(trip, 1)?;
            let item = self.read(b, index)?;
            Ok(LoopStep {
                condition: always,
                carried: vec![b.concat(&[joined[0], item], axis)?],
                scanned: Vec::new(),
            })
        })?;
        Ok(joined[0])
    }
}
