//! The activations that are cheap enough to apply while sums are still in registers.

use crate::vector::Vector;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Finish {
    #[default]
    None,
    Clamp {
        low: f32,
        high: f32,
    },
    /// `x * clamp(x * slope + offset, low, high) + shift`: hard swish, and any scale and shift after it.
    Gate {
        slope: f32,
        offset: f32,
        low: f32,
        high: f32,
        shift: f32,
    },
}

impl Finish {
    #[inline(always)]
    pub(crate) fn apply<V: Vector>(&self, sums: &mut [V]) {
        match *self {
            Self::None => {}
            Self::Clamp { low, high } => {
                for sum in sums {
                    *sum = sum.clamp(V::splat(low), V::splat(high));
                }
            }
            Self::Gate { slope, offset, low, high, shift } => {
                for sum in sums {
                    let gate = sum.mul_add(V::splat(slope), V::splat(offset));
                    *sum = sum.mul_add(gate.clamp(V::splat(low), V::splat(high)), V::splat(shift));
                }
            }
        }
    }
}
