//! Branches and loops. The variables that their blocks assign to become results and carried values.
//!
//! What those variables hold is known only once a block has been converted. So a block is converted
//! with a guess at their [`Form`]s, and again whenever it proves the guess too narrow.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Builder, Context, LoopStep, Result, Tensor, Value, bail, error};

use super::carried::Form;
use super::driver::Driver;
use crate::code::{Operation, VarId, WHILE};
use crate::convert::Binding;

/// Forms only widen, so real models need two or three attempts.
const MAX_ATTEMPTS: usize = 16;

/// A variable that a block assigns to, and that matters after it or in the next trip.
struct Passed {
    id: VarId,
    form: Form,
}

/// What a branch or loop assigns to.
struct Assigned {
    before: Vec<(VarId, Option<Binding>)>,
    passed: Vec<Passed>,
}

impl<'a> Driver<'a> {
    pub(super) fn branch(&mut self, b: &mut Builder, operation: &'a Operation) -> Result<()> {
        let condition = self.tensor(condition_of(operation)?)?;
        let arm = |taken: bool| operation.blocks.get(usize::from(!taken)).map_or(&[][..], Vec::as_slice);
        if let Some(known) = b.uniform_value(condition) {
            return self.block(b, arm(known != 0.0));
        }
        let mut assigned = self.assigned_by(operation);
        for _ in 0..MAX_ATTEMPTS {
            let mut is_stale = false;
            let results = b.branch(condition, |b, taken| {
                self.reset(&assigned);
                self.block(b, arm(taken))?;
                is_stale = self.admit(b, &mut assigned)? && !taken;
                if is_stale { Err(stale()) } else { self.flatten(b, &assigned) }
            });
            if !is_stale {
                self.restore(b, &assigned, &results?);
                return Ok(());
            }
        }
        Err(stale())
    }

    pub(super) fn repeat(&mut self, b: &mut Builder, operation: &'a Operation) -> Result<()> {
        let flag = condition_of(operation)?;
        let condition = self.tensor(flag)?;
        if b.uniform_value(condition) == Some(0.0) {
            return Ok(());
        }
        let mut assigned = self.assigned_by(operation);
        self.admit(b, &mut assigned)?;
        let earlier_refusals = self.refusals.len();
        for _ in 0..MAX_ATTEMPTS {
            self.reset(&assigned);
            let initial = self.flatten(b, &assigned)?;
            let mut is_stale = false;
            let results = b.repeat(None, condition, &initial, |b, _, carried| {
                self.refusals.truncate(earlier_refusals);
                self.restore(b, &assigned, carried);
                let at_start = self.current(&assigned);
                self.block(b, &operation.blocks[0])?;
                is_stale = self.drop_invariants(&mut assigned, at_start) | self.admit(b, &mut assigned)?;
                if is_stale {
                    return Err(stale());
                }
                Ok(LoopStep {
                    condition: self.tensor(flag)?,
                    carried: self.flatten(b, &assigned)?,
                    scanned: Vec::new(),
                })
            });
            if !is_stale {
                self.restore(b, &assigned, &results?);
                let ended = b.tensor(Tensor::zeros(b.dtype(condition), &vec![1; b.rank(condition)]));
                self.assign(b, flag, ended);
                return Ok(());
            }
        }
        Err(stale())
    }

    fn assigned_by(&self, operation: &'a Operation) -> Assigned {
        let usage = self.setting.usage;
        let (mut written, mut seen, mut inner_reads) =
            (Vec::new(), FxHashSet::default(), FxHashMap::default());
        operation.walk(&mut |inner| {
            if usage.is_live(inner) {
                written.extend(inner.writes().filter(|&id| usage.is_needed(id) && seen.insert(id)));
                inner.reads().for_each(|id| *inner_reads.entry(id).or_insert(0) += 1);
            }
        });
        let is_read_outside =
            |id| usage.is_output(id) || usage.readers(id).len() > *inner_reads.get(&id).unwrap_or(&0);
        let before: Vec<_> = written.into_iter().map(|id| (id, self.bindings[id.index()].clone())).collect();
        // A loop's own condition is known to hold inside it, and not to hold after it.
        let is_own_flag =
            |id| operation.reads().eq([id]) && usage.readers(id).len() == 1 && !usage.is_output(id);
        let is_loop = operation.kind == WHILE;
        let passed = (before.iter())
            .filter(|(id, binding)| {
                (binding.is_some() || is_read_outside(*id)) && !(is_loop && is_own_flag(*id))
            })
            .map(|&(id, _)| Passed { id, form: Form::Blank })
            .collect();
        Assigned { before, passed }
    }

    fn reset(&mut self, assigned: &Assigned) {
        assigned.before.iter().for_each(|(id, binding)| self.bindings[id.index()].clone_from(binding));
    }

    fn current(&self, assigned: &Assigned) -> Vec<Option<Binding>> {
        assigned.passed.iter().map(|passed| self.bindings[passed.id.index()].clone()).collect()
    }

    /// Widens the forms to hold the current values. Returns whether any changed.
    fn admit(&self, b: &Builder, assigned: &mut Assigned) -> Result<bool> {
        let mut changed = false;
        for Passed { id, form } in &mut assigned.passed {
            let admitted = form.admit(b, self.bindings[id.index()].as_ref());
            changed |= admitted.context(|| format!("`{}`", self.setting.code[*id].name))?;
        }
        Ok(changed)
    }

    /// Stops carrying what a trip leaves as it found it, so that constants stay constant in the body.
    fn drop_invariants(&self, assigned: &mut Assigned, at_start: Vec<Option<Binding>>) -> bool {
        let (count, mut at_start) = (assigned.passed.len(), at_start.into_iter());
        let is_changed =
            |passed: &Passed, start| passed.form == Form::Blank || self.bindings[passed.id.index()] != start;
        assigned.passed.retain(|passed| is_changed(passed, at_start.next().flatten()));
        assigned.passed.len() < count
    }

    fn flatten(&self, b: &mut Builder, assigned: &Assigned) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for Passed { id, form } in &assigned.passed {
            form.flatten(b, self.bindings[id.index()].as_ref(), &mut values)?;
        }
        Ok(values)
    }

    fn restore(&mut self, b: &mut Builder, assigned: &Assigned, values: &[Value]) {
        self.reset(assigned);
        let mut values = values.iter().copied();
        for Passed { id, form } in &assigned.passed {
            if let Some(binding) = form.restore(&mut values) {
                self.bind(b, *id, binding);
            }
        }
    }
}

fn condition_of(operation: &Operation) -> Result<VarId> {
    let Some(condition) = operation.reads().next() else { bail!(Model, "it has no condition") };
    Ok(condition)
}

/// Ends an attempt whose guess was wrong.
fn stale() -> umiak_ir::Error {
    error!(Unsupported, "the types of the variables that it assigns to keep changing")
}
