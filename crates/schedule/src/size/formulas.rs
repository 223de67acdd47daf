//! The arithmetic that a plan's sizes follow from, and the guards under which the plan holds.

use std::sync::Arc;

use umiak_ir::Result;

/// A number, or the position of one among the results so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Number {
    Fixed(i64),
    Slot(u32),
}

impl Number {
    pub fn value(self, slots: &[i64]) -> i64 {
        match self {
            Self::Fixed(value) => value,
            Self::Slot(slot) => slots[slot as usize],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    /// Of the first operand.
    NextPowerOfTwo,
}

impl Operation {
    /// Never panics. A size that saturates is refused by the limit on tensors.
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Sub => a.saturating_sub(b),
            Self::Mul => a.saturating_mul(b),
            Self::Div => a.checked_div_euclid(b).unwrap_or(0),
            Self::Rem => a.checked_rem_euclid(b).unwrap_or(a),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::NextPowerOfTwo => (a.clamp(1, 1 << 62) as u64).next_power_of_two() as i64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    Less,
}

impl Relation {
    pub fn holds(self, a: i64, b: i64) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
        }
    }
}

pub type Function = Arc<dyn Fn(&[i64]) -> Result<Vec<i64>> + Send + Sync>;

#[derive(Clone)]
pub enum Instruction {
    Compute(Operation, Number, Number),
    /// A comparison that the plan depends on, with the outcome that it had.
    Guard(Relation, Number, Number, bool),
    /// Always gives the same number of results, or fails.
    Call(Function, Vec<Number>),
}

#[derive(Clone)]
pub struct Program {
    /// How many slots are filled before it starts.
    pub given: usize,
    pub instructions: Vec<Instruction>,
}

impl Program {
    /// Appends its results to the given slots, unless a guard or a call fails.
    pub fn run(&self, slots: &mut Vec<i64>) -> bool {
        let mut arguments = Vec::new();
        for instruction in &self.instructions {
            match instruction {
                Instruction::Compute(operation, a, b) => {
                    slots.push(operation.apply(a.value(slots), b.value(slots)));
                }
                Instruction::Guard(relation, a, b, outcome) => {
                    if relation.holds(a.value(slots), b.value(slots)) != *outcome {
                        return false;
                    }
                }
                Instruction::Call(function, operands) => {
                    arguments.clear();
                    arguments.extend(operands.iter().map(|operand| operand.value(slots)));
                    let Ok(results) = function(&arguments) else { return false };
                    slots.extend(results);
                }
            }
        }
        true
    }
}
