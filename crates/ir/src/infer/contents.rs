//! Follows the elements of short integer vectors through shape arithmetic.

use umiak_tensor::{Binary, DType, Reduction, Unary};

use super::slice_range;
use crate::graph::Facts;
use crate::{Dim, Op, Type};

const MAX_LENGTH: usize = 256;

type Contents = Vec<Option<Dim>>;

/// The length of a value whose elements are followed.
fn tracked_length(ty: &Type) -> Option<usize> {
    let is_tracked = matches!(ty.dtype, DType::I32 | DType::I64 | DType::Bool) && ty.rank() <= 1;
    is_tracked.then(|| ty.count().extent())?.filter(|&length| length <= MAX_LENGTH)
}

impl Facts {
    /// Each element as far as it is known, with bools as 0 and 1.
    pub fn elements(&self) -> Option<Contents> {
        let length = tracked_length(&self.ty)?;
        Some(match (&self.constant, &self.contents) {
            (Some(constant), _) => {
                constant.values::<i64>().iter().map(|&number| Some(number.into())).collect()
            }
            (None, Some(contents)) => contents.clone(),
            (None, None) => vec![None; length],
        })
    }

    fn known_elements(&self) -> Option<Vec<i64>> {
        self.elements()?.into_iter().map(|element| element?.known()).collect()
    }
}

pub fn result_contents(op: &Op, operands: &[&Facts], types: &[Type]) -> Option<Contents> {
    let [ty] = types else { return None };
    let length = tracked_length(ty)?;
    if *op == Op::Shape {
        return Some(operands[0].shape().iter().cloned().map(Some).collect());
    }
    let all: Vec<Contents> = operands.iter().map(|operand| operand.elements()).collect::<Option<_>>()?;
    let at =
        |operand: usize, position: usize| all[operand].get(position % all[operand].len().max(1)).cloned()?;
    let each = |element: &dyn Fn(usize) -> Option<Dim>| (0..length).map(element).collect();
    let contents: Contents = match op {
        Op::Cast(DType::Bool) => each(&|i| Some(i64::from(at(0, i)?.known()? != 0).into())),
        Op::Cast(_) | Op::Expand | Op::Tile => each(&|i| at(0, i)),
        _ if op.is_view() => each(&|i| at(0, i)),
        Op::Concat { .. } => all.concat(),
        Op::Unary(Unary::Neg) => each(&|i| Some(at(0, i)? * -1)),
        Op::Unary(Unary::Not) if ty.dtype == DType::Bool => each(&|i| Some(Dim::from(1) - at(0, i)?)),
        Op::Binary(kind) => each(&|i| binary(*kind, at(0, i)?, at(1, i)?)),
        Op::Where => each(&|i| at(if at(0, i)?.known()? != 0 { 1 } else { 2 }, i)),
        Op::Gather { .. } => {
            let count = all[0].len() as i64;
            let pick = |&index: &i64| {
                (-count..count).contains(&index).then(|| at(0, index.rem_euclid(count) as usize))
            };
            operands[1].known_elements()?.iter().map(pick).collect::<Option<_>>()?
        }
        Op::Slice { axes } if axes.len() == 1 => {
            let step = at(3, 0)?.known()?;
            let first = slice_range(&all[0].len().into(), &at(1, 0)?, &at(2, 0)?, step).0.known()?;
            each(&|i| at(0, (first + step * i as i64) as usize))
        }
        Op::Reduce { kind: Reduction::Prod, .. } => {
            vec![all[0].iter().try_fold(Dim::from(1), |product, element| Some(product * element.as_ref()?))]
        }
        _ => return None,
    };
    Some(contents.into_iter().map(|element| element.filter(|dim| !dim.is_lost())).collect())
}

fn binary(kind: Binary, a: Dim, b: Dim) -> Option<Dim> {
    let is_at_least = |a: &Dim, b: &Dim, margin: i64| (a - b - margin).is_nonnegative();
    let decide = |holds: bool, fails: bool| (holds || fails).then(|| i64::from(holds).into());
    match kind {
        Binary::Add => Some(a + b),
        Binary::Sub => Some(a - b),
        Binary::Mul => Some(a * b),
        Binary::FloorDiv => Some(a.floor_div(b)),
        Binary::Div if a.is_nonnegative() && b.is_nonnegative() => Some(a.floor_div(b)),
        Binary::Div => a.exact_div(&b),
        Binary::Mod => Some(&a - a.floor_div(&b) * b),
        Binary::Min => Some(a.smaller(b)),
        Binary::Max => Some(a.larger(b)),
        Binary::Equal => decide(a == b, is_at_least(&a, &b, 1) || is_at_least(&b, &a, 1)),
        Binary::Less => decide(is_at_least(&b, &a, 1), is_at_least(&a, &b, 0)),
        Binary::LessEqual => decide(is_at_least(&b, &a, 0), is_at_least(&a, &b, 1)),
        _ => None,
    }
}
