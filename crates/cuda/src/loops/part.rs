//! The pieces of work in the kernel of a resident loop, and an estimate of their time.

use std::fmt;

use umiak_ir::{Activation, Binary, Op, Reduction, Unary};
use umiak_schedule::{Expression, Function, Size, Task, Term, View, product};

/// What a multiprocessor does in one cycle: instructions of single threads, and bytes that it gets from L2.
const INSTRUCTIONS_PER_CYCLE: usize = 96;
const BYTES_PER_CYCLE: usize = 40;
/// For a barrier and a first load, and for an exchange between blocks.
const PART_CYCLES: usize = 200;
const EXCHANGE_CYCLES: usize = 600;

pub type Part = Task<Job>;

/// Every block does all of a job, on its own copy of the data, unless the job says otherwise.
#[derive(Clone, Debug)]
pub enum Job {
    Pointwise,
    Literal,
    Operator(Op),
    /// Reduces those axes of its one operand that come after the destination's. A matrix product is one too. If it
    /// is spread, each block computes only its share of the results.
    Fold {
        kind: Reduction,
        is_spread: bool,
    },
    /// Pointwise, on each block's share of a spread fold, with the results sent to all blocks.
    Exchange,
    /// Pointwise, to global memory, by one block. The destination moves on by `advance` elements each iteration.
    Save {
        advance: Size,
    },
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator(op) => f.write_str(&op.name()),
            Self::Fold { kind, is_spread } => {
                write!(f, "{kind:?}{}", if *is_spread { ", spread" } else { "" })
            }
            Self::Save { .. } => f.write_str("Save"),
            _ => write!(f, "{self:?}"),
        }
    }
}

/// Roughly how many instructions one element takes.
pub fn instructions(expression: &Expression) -> usize {
    let of_term = |(term, _): &(Term, _)| match term {
        Term::Apply(Function::Activation(Activation::Relu | Activation::Clip { .. }), _)
        | Term::Apply(Function::Unary(Unary::Neg | Unary::Not | Unary::Abs), _) => 1,
        Term::Apply(Function::Activation(_) | Function::Unary(_), _)
        | Term::Apply(Function::Binary(Binary::Div | Binary::FloorDiv | Binary::Mod | Binary::Pow), _) => 20,
        _ => 1,
    };
    expression.terms.iter().map(of_term).sum()
}

/// `is_global` tells which views are not in shared memory.
pub fn cycles(part: &Part, blocks: usize, is_global: impl Fn(&View) -> bool) -> Size {
    let (results, finishing) = (part.sink.destination.count(), instructions(&part.sink.expression));
    let operand = || (part.operands[0].shape(), instructions(&part.operands[0].source()));
    // Finding an element's place takes about ten instructions.
    let work = match &part.work {
        Job::Fold { .. } => product(&operand().0) * operand().1 + results * 100,
        // A warp has a whole row, so one row takes as long as several.
        Job::Operator(op) if op.class() == umiak_ir::Class::Reduction => {
            product(&operand().0) * (operand().1 + 20) * 8
        }
        // At worst, one thread makes all updates.
        Job::Operator(Op::ScatterElements { .. } | Op::ScatterNd { .. }) => {
            part.operands[2].view().count() * 20 * INSTRUCTIONS_PER_CYCLE
        }
        _ => results * (finishing + 10),
    };
    let bytes = |view: &View| {
        let moving = view.shape.iter().zip(&view.strides).filter(|(_, stride)| !stride.is(0));
        moving.fold(Size::from(view.dtype.size()), |bytes, (&extent, _)| bytes * extent)
    };
    let fetched = match part.work {
        Job::Fold { .. } => {
            part.reads().filter(|view| is_global(view)).fold(0.into(), |sum: Size, view| sum + bytes(view))
        }
        _ => 0.into(),
    };
    let busy = (work / INSTRUCTIONS_PER_CYCLE).max(fetched / BYTES_PER_CYCLE);
    match part.work {
        Job::Fold { is_spread: true, .. } => busy / blocks + PART_CYCLES,
        Job::Exchange => busy + EXCHANGE_CYCLES,
        _ => busy + PART_CYCLES,
    }
}
