//! Writes down the arithmetic and the comparisons that this thread does on symbolic sizes.
//!
//! It is thread-local so that sizes can be `Copy` and use Rust's operators, and so that no comparison can escape it.

use std::cell::RefCell;
use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::Result;

use super::formulas::{Function, Instruction, Number, Operation, Program, Relation};

thread_local! {
    static ACTIVE: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

pub struct Recorder {
    /// The value of each slot at the size that is being traced.
    slots: Vec<i64>,
    program: Program,
    computed: FxHashMap<(Operation, Number, Number), Number>,
    guarded: FxHashSet<(Relation, Number, Number)>,
}

/// Records `work`, and appends what it computes to `slots`.
pub fn record<T>(slots: &mut Vec<i64>, work: impl FnOnce() -> T) -> (T, Program) {
    let recorder = Recorder {
        program: Program { given: slots.len(), instructions: Vec::new() },
        slots: mem::take(slots),
        computed: FxHashMap::default(),
        guarded: FxHashSet::default(),
    };
    let outer = ACTIVE.replace(Some(recorder));
    let result = work();
    let recorder = ACTIVE.replace(outer).expect("a recorder stays until its work ends");
    *slots = recorder.slots;
    (result, recorder.program)
}

pub fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) -> T {
    ACTIVE
        .with_borrow_mut(|active| work(active.as_mut().expect("symbolic sizes are used only inside `trace`")))
}

impl Recorder {
    pub fn value(&self, number: Number) -> i64 {
        number.value(&self.slots)
    }

    fn push(&mut self, value: i64) -> Number {
        self.slots.push(value);
        Number::Slot(self.slots.len() as u32 - 1)
    }

    pub fn compute(&mut self, operation: Operation, a: Number, b: Number) -> Number {
        if let Some(&result) = self.computed.get(&(operation, a, b)) {
            return result;
        }
        let result = self.push(operation.apply(self.value(a), self.value(b)));
        self.program.instructions.push(Instruction::Compute(operation, a, b));
        self.computed.insert((operation, a, b), result);
        result
    }

    pub fn guard(&mut self, relation: Relation, a: Number, b: Number) -> bool {
        let outcome = relation.holds(self.value(a), self.value(b));
        if self.guarded.insert((relation, a, b)) {
            self.program.instructions.push(Instruction::Guard(relation, a, b, outcome));
        }
        outcome
    }

    pub fn call(&mut self, function: Function, operands: Vec<Number>) -> Result<Vec<Number>> {
        let arguments: Vec<_> = operands.iter().map(|&operand| self.value(operand)).collect();
        let results = function(&arguments)?;
        self.program.instructions.push(Instruction::Call(function, operands));
        Ok(results.into_iter().map(|value| self.push(value)).collect())
    }
}
