//! Turns a variable that passes through a branch or a loop into plain values, and back.

use umiak_ir::{Builder, DType, Result, Tensor, Value, bail, ensure};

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
        dtype: DType,
        rank: usize,
        has_offsets: bool,
    },
    Array(ItemType),
}

fn is_placeholder(b: &Builder, value: Value) -> bool {
    b.ty(value).count().is(1) && b.uniform_value(value).is_some_and(|x| (x / PLACEHOLDER - 1.0).abs() < 1e-6)
}

impl Form {
    /// Widens this to hold `binding` too. Returns whether that changed it.
    pub fn admit(&mut self, b: &Builder, binding: Option<&Binding>) -> Result<bool> {
        let other = match binding {
            Some(Binding::Tensor(Operand { value, offsets })) if !is_placeholder(b, *value) => {
                Self::Tensor { dtype: b.dtype(*value), rank: b.rank(*value), has_offsets: offsets.is_some() }
            }
            Some(Binding::Array(array)) => array.item_type(b)?.map_or(Self::Blank, Self::Array),
            _ => Self::Blank,
        };
        let merged = self.merge(other)?;
        Ok(std::mem::replace(self, merged) != *self)
    }

    fn merge(&self, other: Self) -> Result<Self> {
        Ok(match (self, other) {
            (_, Self::Blank) => self.clone(),
            (Self::Blank, other) => other,
            (Self::Array(item), Self::Array(other)) => Self::Array(item.merge(&other)?),
            (
                &Self::Tensor { dtype, rank, has_offsets },
                Self::Tensor { dtype: d, rank: r, has_offsets: o },
            ) => {
                // Counters and flags are freely mixed as scalars and as vectors of one.
                ensure!(rank == r || rank.max(r) == 1, Unsupported, "its rank changes from {rank} to {r}");
                Self::Tensor { dtype: dtype.max(d), rank: rank.max(r), has_offsets: has_offsets && o }
            }
            _ => bail!(Unsupported, "it changes between a tensor and a tensor array"),
        })
    }

    /// Appends the values that stand for `binding`, which this form must admit.
    pub fn flatten(&self, b: &mut Builder, binding: Option<&Binding>, values: &mut Vec<Value>) -> Result<()> {
        match (self, binding) {
            (Self::Blank, _) => {}
            (
                &Self::Tensor { dtype, rank, has_offsets },
                Some(&Binding::Tensor(Operand { value, offsets })),
            ) if !is_placeholder(b, value) => {
                let value = b.cast(value, dtype)?;
                values.push(b.with_rank(value, rank)?);
                values.extend(offsets.filter(|_| has_offsets));
            }
            (&Self::Tensor { dtype, rank, has_offsets }, _) => {
                values.push(b.tensor(Tensor::zeros(dtype, &vec![1; rank])));
                values.extend(has_offsets.then(|| b.ints(&[0, 1])));
            }
            (Self::Array(item), binding) => {
                let empty = TensorArray::Items(Vec::new());
                let packed =
                    if let Some(Binding::Array(array)) = binding { array } else { &empty }.pack(b, item)?;
                values.extend([packed.elements, packed.table]);
            }
        }
        Ok(())
    }

    /// Takes back what [`Self::flatten`] appended. A blank form has nothing to give.
    pub fn restore(&self, values: &mut impl Iterator<Item = Value>) -> Option<Binding> {
        Some(match self {
            Self::Blank => return None,
            &Self::Tensor { has_offsets, .. } => Binding::Tensor(Operand {
                value: values.next()?,
                offsets: if has_offsets { values.next() } else { None },
            }),
            Self::Array(item) => {
                let (elements, table) = (values.next()?, values.next()?);
                Binding::Array(TensorArray::Packed(Packed { elements, table, item: item.clone() }))
            }
        })
    }
}
