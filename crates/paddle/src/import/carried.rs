//! Turns a variable that passes through a branch or a loop into plain values, and back.

use umiak_ir::{Builder, DType, Result, Value, bail, ensure};

use crate::array::{ItemType, Packed, TensorArray};
use crate::convert::{Binding, Operand};

/// What dynamic-to-static conversion stores in a variable that has no value yet.
const PLACEHOLDER: f64 = 1.77113e27;

/// What all the values of one such variable have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Form {
    /// So far it has had no value, or has been an empty array, so there is nothing to pass.
    #[default]
    Blank,
    Tensor {
        ty: ItemType,
        has_offsets: bool,
    },
    Array(ItemType),
}

pub(super) fn is_placeholder(b: &Builder, value: Value) -> bool {
    b.ty(value).count().is(1) && b.uniform_value(value).is_some_and(|x| (x / PLACEHOLDER - 1.0).abs() < 1e-6)
}

impl Form {
    /// Widens this to hold `binding` too. Returns whether values flattened before no longer fit.
    pub fn admit(&mut self, b: &Builder, binding: Option<&Binding>) -> Result<bool> {
        let other = match binding {
            Some(&Binding::Tensor(Operand { value, offsets })) if !is_placeholder(b, value) => {
                Self::Tensor { ty: ItemType::of(b, value), has_offsets: offsets.is_some() }
            }
            Some(Binding::Array(array)) => array.item_type(b)?.map_or(Self::Blank, Self::Array),
            _ => Self::Blank,
        };
        let merged = self.merge(other)?;
        let still_fits = match (&*self, &merged) {
            // The builder widens the extents of tensors itself.
            (Self::Tensor { ty, has_offsets }, Self::Tensor { ty: new, has_offsets: keeps_offsets }) => {
                (ty.dtype, ty.extents.len(), has_offsets) == (new.dtype, new.extents.len(), keeps_offsets)
            }
            (old, new) => old == new,
        };
        *self = merged;
        Ok(!still_fits)
    }

    fn merge(&self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (_, Self::Blank) => self.clone(),
            (Self::Blank, other) => other,
            (Self::Array(item), Self::Array(other)) => Self::Array(item.merge(&other)?),
            (Self::Tensor { ty, has_offsets }, Self::Tensor { ty: other, has_offsets: other_has }) => {
                let dtype = ty.dtype.promote(other.dtype);
                let rank = ty.extents.len().max(other.extents.len());
                let ty = raised(ty, rank, dtype)?.merge(&raised(&other, rank, dtype)?)?;
                Self::Tensor { ty, has_offsets: *has_offsets && other_has }
            }
            _ => bail!(Unsupported, "it changes between a tensor and a tensor array"),
        })
    }

    /// Appends the values that stand for `binding`, which this form must admit.
    pub fn flatten(&self, b: &mut Builder, binding: Option<&Binding>, values: &mut Vec<Value>) -> Result<()> {
        match (self, binding) {
            (Self::Blank, _) => {}
            (Self::Tensor { ty, has_offsets }, Some(&Binding::Tensor(Operand { value, offsets })))
                if !is_placeholder(b, value) =>
            {
                let value = b.cast(value, ty.dtype)?;
                values.push(b.with_rank(value, ty.extents.len())?);
                values.extend(offsets.filter(|_| *has_offsets));
            }
            (Self::Tensor { ty, has_offsets }, _) => {
                let shape: Vec<usize> = ty.extents.iter().map(|extent| extent.unwrap_or(1)).collect();
                values.push(b.full(ty.dtype, &shape, 0)?);
                values.extend(has_offsets.then(|| b.ints(&[0, 1])));
            }
            (Self::Array(item), binding) => {
                let empty = TensorArray::Items(Vec::new());
                let array = if let Some(Binding::Array(array)) = binding { array } else { &empty };
                let packed = array.pack(b, item)?;
                values.extend([packed.elements, packed.table]);
            }
        }
        Ok(())
    }

    /// Takes back what [`Self::flatten`] appended. A blank form has nothing to give.
    pub fn restore(&self, values: &mut impl Iterator<Item = Value>) -> Option<Binding> {
        Some(match self {
            Self::Blank => return None,
            &Self::Tensor { has_offsets, .. } => {
                let value = values.next()?;
                Binding::Tensor(Operand { value, offsets: if has_offsets { values.next() } else { None } })
            }
            Self::Array(item) => {
                let (elements, table) = (values.next()?, values.next()?);
                Binding::Array(TensorArray::Packed(Packed { elements, table, item: item.clone() }))
            }
        })
    }
}

/// A single number may take on a higher rank, as the first value of an accumulator does.
fn raised(ty: &ItemType, rank: usize, dtype: DType) -> Result<ItemType> {
    let own = ty.extents.len();
    let is_single = ty.extents.iter().all(|&extent| extent == Some(1));
    ensure!(own == rank || is_single, Unsupported, "its rank changes between {own} and {rank}");
    Ok(ItemType { dtype, extents: if own == rank { ty.extents.clone() } else { vec![Some(1); rank] } })
}
