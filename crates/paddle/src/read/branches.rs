//! Rebuilds two-armed branches. The legacy format spells `out = c ? t : f` as
//!
//! ```text
//! if c { t = ... }
//! n = logical_not(c)
//! if n { f = ... }
//! out = select_input(cast(c), [f, t])
//! ```

use rustc_hash::FxHashSet;

use crate::code::{Block, IF, Operation, Slot, VarId};

pub(super) fn merge(block: Block) -> Block {
    let mut merged = Block::with_capacity(block.len());
    let mut open: Option<OpenBranch> = None;
    for mut operation in block {
        operation.blocks = operation.blocks.into_iter().map(merge).collect();
        let Some(operation) = (match &mut open {
            Some(branch) => branch.absorb(operation, &mut merged),
            None => Some(operation),
        }) else {
            continue;
        };
        open = OpenBranch::start(&operation, merged.len());
        merged.push(selection_as_branch(&operation).unwrap_or(operation));
    }
    merged
}

/// The latest `if`, for as long as only its own pattern has followed it.
struct OpenBranch {
    position: usize,
    condition: VarId,
    negated: Option<VarId>,
    mask: Option<VarId>,
    /// What has been assigned since, and so cannot be read inside the branch instead.
    assigned: FxHashSet<VarId>,
}

impl OpenBranch {
    fn start(operation: &Operation, position: usize) -> Option<Self> {
        let condition = operation.reads().next().filter(|_| operation.kind == IF)?;
        (!assigns(operation, condition)).then(|| Self {
            position,
            condition,
            negated: None,
            mask: None,
            assigned: FxHashSet::default(),
        })
    }

    /// Takes an operation that continues the pattern, and returns any other.
    fn absorb(&mut self, mut operation: Operation, block: &mut Block) -> Option<Operation> {
        let reads: Vec<VarId> = operation.reads().collect();
        let result = operation.writes().next();
        let arms = &mut block[self.position].blocks;
        match (operation.kind.as_str(), &reads[..]) {
            _ if assigns(&operation, self.condition) => return Some(operation),
            ("logical_not", &[x]) if x == self.condition && self.assigned.is_empty() => self.negated = result,
            ("cast", &[x]) if x == self.condition && arms.len() == 2 => self.mask = result,
            (IF, &[x]) if Some(x) == self.negated && arms.len() == 1 && operation.blocks.len() == 1 => {
                if operation.blocks[0].iter().any(|inner| uses(inner, x)) {
                    return Some(operation);
                }
                arms.append(&mut operation.blocks);
                return None;
            }
            ("select_input", _) => {
                let (Some((mask, [if_false, if_true])), Some(result)) = (selection(&operation), result)
                else {
                    return Some(operation);
                };
                if Some(mask) != self.mask
                    || [if_false, if_true, result].iter().any(|x| self.assigned.contains(x))
                {
                    return Some(operation);
                }
                arms[0].push(Operation::copy(vec![if_true], vec![result], operation.place));
                arms[1].push(Operation::copy(vec![if_false], vec![result], operation.place));
                return None;
            }
            _ => return Some(operation),
        }
        self.assigned.extend(result);
        block.push(operation);
        None
    }
}

/// A `select_input` that follows no such pattern is a branch of its own.
fn selection_as_branch(operation: &Operation) -> Option<Operation> {
    let (mask, [if_false, if_true]) = (operation.kind == "select_input").then(|| selection(operation))??;
    let arm =
        |choice| vec![Operation::copy(vec![choice], operation.writes().take(1).collect(), operation.place)];
    let (inputs, blocks) = (vec![Slot::positional(vec![mask])], vec![arm(if_true), arm(if_false)]);
    Some(Operation { kind: IF.into(), place: operation.place, inputs, blocks, ..Operation::default() })
}

/// The mask and the two choices of a `select_input`.
fn selection(operation: &Operation) -> Option<(VarId, [VarId; 2])> {
    let (mask, choices): (Vec<_>, Vec<_>) = operation
        .inputs
        .iter()
        .enumerate()
        .partition(|(i, slot)| slot.name == "Mask" || (slot.name.is_empty() && *i == 0));
    let choices: Vec<VarId> = choices.iter().flat_map(|(_, slot)| slot.variables.clone()).collect();
    Some((*mask.first()?.1.variables.first()?, choices.try_into().ok()?))
}

fn assigns(operation: &Operation, variable: VarId) -> bool {
    let mut found = false;
    operation.walk(&mut |inner| found |= inner.writes().any(|x| x == variable));
    found
}

fn uses(operation: &Operation, variable: VarId) -> bool {
    let mut found = assigns(operation, variable);
    operation.walk(&mut |inner| found |= inner.reads().any(|x| x == variable));
    found
}
