//! Branches and loops. The variables that their blocks assign to become results and carried values.
//!
//! What those variables hold is known only once a block has been converted. So a block is converted
//! with a guess at their [`Form`]s and [`Role`]s, and again whenever it proves the guess wrong.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Builder, Context, Error, LoopStep, Result, Tensor, Value, bail, error};

use super::carried::{Form, is_placeholder};
use super::driver::Driver;
use crate::code::{Block, Operation, VarId};
use crate::convert::Binding;

/// Guesses only grow more general, so real models need two or three attempts.
const MAX_ATTEMPTS: usize = 16;

/// How a variable gets its value after a loop.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It is carried until a trip shows whether it needs to be.
    Undecided,
    Carried,
    /// A trip leaves it as it was, so a constant stays constant in the body.
    Invariant,
    /// It has no value before the loop, and each trip leaves it equal to this carried variable.
    Twin(VarId),
}

/// A variable that a block assigns to, and that matters after it or in the next trip.
struct Passed {
    id: VarId,
    form: Form,
    role: Role,
    /// Whether a trip can read the value that it had before.
    is_incoming: bool,
}

/// What a branch or loop assigns to.
struct Assigned {
    before: Vec<(VarId, Option<Binding>)>,
    passed: Vec<Passed>,
}

impl Assigned {
    fn carried(&self) -> impl Iterator<Item = &Passed> {
        self.passed.iter().filter(|passed| matches!(passed.role, Role::Undecided | Role::Carried))
    }
}

impl<'a> Driver<'a> {
    pub(super) fn branch(&mut self, b: &mut Builder, operation: &'a Operation) -> Result<()> {
        let condition = self.tensor(condition_of(operation)?)?;
        let arm = |taken: bool| operation.blocks.get(usize::from(!taken)).map_or(&[][..], Vec::as_slice);
        if let Some(known) = b.uniform_value(condition) {
            return self.block(b, arm(known != 0.0));
        }
        let mut assigned = self.assigned_by(operation, &FxHashSet::default());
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
        let (flag, body) = (condition_of(operation)?, &operation.blocks[0]);
        let condition = self.tensor(flag)?;
        if b.uniform_value(condition) == Some(0.0) {
            return Ok(());
        }
        let overwritten = overwritten_before_read(body);
        self.forget_placeholders(b, &overwritten);
        let mut assigned = self.assigned_by(operation, &overwritten);
        // The condition is known to hold inside the loop, and not to hold after it.
        assigned.passed.retain(|passed| passed.id != flag);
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
                self.block(b, body)?;
                is_stale = self.review_roles(&mut assigned, &at_start) | self.admit(b, &mut assigned)?;
                if is_stale {
                    return Err(stale());
                }
                let carried = self.flatten(b, &assigned)?;
                Ok(LoopStep { condition: self.tensor(flag)?, carried, scanned: Vec::new() })
            });
            if !is_stale {
                self.restore(b, &assigned, &results?);
                if assigned.before.iter().any(|&(id, _)| id == flag) {
                    let ended = b.tensor(Tensor::zeros(b.dtype(condition), &vec![1; b.rank(condition)]));
                    self.assign(b, flag, ended);
                }
                return Ok(());
            }
        }
        Err(stale())
    }

    /// A Python variable that a loop defines is given a number before it, just so that it exists.
    fn forget_placeholders(&mut self, b: &Builder, overwritten: &FxHashSet<VarId>) {
        for &id in overwritten {
            let Ok(value) = self.tensor(id) else { continue };
            let declared_rank =
                self.setting.code[id].declared.as_ref().map_or(0, |declared| declared.dims.len());
            let is_filler = b.ty(value).count().is(1)
                && b.constant(value).is_some()
                && declared_rank > b.rank(value).max(1);
            if is_filler || is_placeholder(b, value) {
                self.bindings[id.index()] = None;
            }
        }
    }

    /// The earlier values of the variables in `overwritten` do not matter to the blocks.
    fn assigned_by(&self, operation: &'a Operation, overwritten: &FxHashSet<VarId>) -> Assigned {
        let usage = self.setting.usage;
        let (mut written, mut seen, mut inner_reads) =
            (Vec::new(), FxHashSet::default(), FxHashMap::default());
        operation.walk(&mut |inner| {
            if usage.is_live(inner) {
                written.extend(inner.writes().filter(|&id| usage.is_needed(id) && seen.insert(id)));
                inner.reads().for_each(|id| *inner_reads.entry(id).or_insert(0) += 1);
            }
        });
        let before: Vec<_> = written.into_iter().map(|id| (id, self.bindings[id.index()].clone())).collect();
        let pass = |(id, binding): &(VarId, Option<Binding>)| {
            let is_incoming = binding.is_some() && !overwritten.contains(id);
            let is_outgoing =
                usage.is_output(*id) || usage.readers(*id).len() > *inner_reads.get(id).unwrap_or(&0);
            (is_incoming || is_outgoing).then_some(Passed {
                id: *id,
                form: Form::Blank,
                role: Role::Undecided,
                is_incoming,
            })
        };
        Assigned { passed: before.iter().filter_map(pass).collect(), before }
    }

    fn reset(&mut self, assigned: &Assigned) {
        assigned.before.iter().for_each(|(id, binding)| self.bindings[id.index()].clone_from(binding));
    }

    fn current(&self, assigned: &Assigned) -> Vec<Option<Binding>> {
        assigned.passed.iter().map(|passed| self.bindings[passed.id.index()].clone()).collect()
    }

    /// Widens the forms to hold the current values. Returns whether values flattened before no longer fit.
    fn admit(&self, b: &Builder, assigned: &mut Assigned) -> Result<bool> {
        let mut changed = false;
        for Passed { id, form, .. } in &mut assigned.passed {
            let admitted = form.admit(b, self.bindings[id.index()].as_ref());
            changed |= admitted.context(|| format!("`{}`", self.setting.code[*id].name))?;
        }
        Ok(changed)
    }

    /// Compares the end of a trip with its start. Returns whether what is carried has to change.
    fn review_roles(&self, assigned: &mut Assigned, at_start: &[Option<Binding>]) -> bool {
        let unset: FxHashSet<VarId> = assigned.before.iter().filter(|x| x.1.is_none()).map(|x| x.0).collect();
        let holders: FxHashMap<Value, VarId> = (assigned.passed.iter().rev())
            .filter(|passed| passed.is_incoming)
            .filter_map(|passed| Some((self.tensor(passed.id).ok()?, passed.id)))
            .collect();
        let mut changed = false;
        for (passed, start) in assigned.passed.iter_mut().zip(at_start) {
            let twin = self.tensor(passed.id).ok().and_then(|value| holders.get(&value));
            let observed = match twin {
                Some(&twin) if unset.contains(&passed.id) => Role::Twin(twin),
                _ if self.bindings[passed.id.index()] == *start => Role::Invariant,
                _ => Role::Carried,
            };
            let role = if passed.role == Role::Undecided || passed.role == observed {
                observed
            } else {
                Role::Carried
            };
            changed |= role != passed.role && (passed.role, role) != (Role::Undecided, Role::Carried);
            passed.role = role;
        }
        changed
    }

    fn flatten(&self, b: &mut Builder, assigned: &Assigned) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for Passed { id, form, .. } in assigned.carried() {
            form.flatten(b, self.bindings[id.index()].as_ref(), &mut values)?;
        }
        Ok(values)
    }

    fn restore(&mut self, b: &mut Builder, assigned: &Assigned, values: &[Value]) {
        self.reset(assigned);
        let mut values = values.iter().copied();
        for Passed { id, form, .. } in assigned.carried() {
            if let Some(binding) = form.restore(&mut values) {
                self.bind(b, *id, binding);
            }
        }
        for passed in &assigned.passed {
            if let Role::Twin(twin) = passed.role {
                self.bindings[passed.id.index()] = self.bindings[twin.index()].clone();
            }
        }
    }
}

/// The variables that every run of a block assigns to before it reads them.
fn overwritten_before_read(block: &Block) -> FxHashSet<VarId> {
    let (mut read, mut overwritten) = (FxHashSet::default(), FxHashSet::default());
    for operation in block {
        operation.walk(&mut |inner| read.extend(inner.reads()));
        overwritten.extend(operation.writes().filter(|id| !read.contains(id)));
    }
    overwritten
}

fn condition_of(operation: &Operation) -> Result<VarId> {
    let Some(condition) = operation.reads().next() else { bail!(Model, "it has no condition") };
    Ok(condition)
}

/// Ends an attempt whose guess was wrong.
fn stale() -> Error {
    error!(Unsupported, "the types of the variables that it assigns to keep changing")
}
