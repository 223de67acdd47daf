//! Work that has no fast kernel is done by the evaluator's, on tensors that are copied from views and back.

use umiak_ir::{Activation, Binary, Bytes, DType, Op, Result, Tensor, Unary, evaluate_op};
use umiak_schedule::{Buffer, Function, row_major};

use crate::bound::{Expression, Term, View};
use crate::memory::Words;
use crate::strided::Transfer;

/// Gives the address of a buffer.
pub type Bases<'a> = dyn Fn(Buffer) -> *mut u8 + 'a;

pub enum Fallback {
    /// Each operand is read as the type beside it.
    Operator {
        op: Op,
        operands: Vec<(Expression, DType)>,
        results: Vec<View>,
    },
    Pointwise {
        expression: Expression,
        destination: View,
    },
}

impl Fallback {
    /// # Safety
    /// The buffers must hold the views, and no other thread may use them.
    pub unsafe fn run(&self, bases: &Bases) -> Result<()> {
        // SAFETY: the caller vouches for the views, and the borrowed tensors end with this call.
        unsafe {
            match self {
                Self::Pointwise { expression, destination } => {
                    store(&evaluate(expression, bases)?, destination, bases)
                }
                Self::Operator { op, operands, results } => {
                    let mut tensors = Vec::with_capacity(operands.len());
                    for (operand, dtype) in operands {
                        let loaded = operand.as_view().map(|view| load(view, bases));
                        tensors.push(loaded.unwrap_or_else(|| evaluate(operand, bases))?.cast(*dtype));
                    }
                    for (tensor, view) in evaluate_op(op, &Vec::from_iter(&tensors))?.iter().zip(results) {
                        store(tensor, view, bases);
                    }
                }
            }
        }
        Ok(())
    }
}

fn start(view: &View, bases: &Bases) -> *mut u8 {
    bases(view.buffer).wrapping_offset(view.offset * view.dtype.size() as isize)
}

fn row_major_like(view: &View, shape: &[usize]) -> View {
    View::dense(view.buffer, view.dtype, shape, &row_major(shape.len()))
}

/// # Safety
/// The buffer must hold the view, and stay unchanged while the tensor, which may borrow it, or any clone lives.
pub unsafe fn load(view: &View, bases: &Bases) -> Result<Tensor> {
    let size = view.count() * view.dtype.size();
    // SAFETY: the caller vouches for the view, and the copy fills all the new words.
    let bytes = unsafe {
        if size == 0 {
            Bytes::new()
        } else if view.is_dense(&row_major(view.rank())) {
            Bytes::from_static(std::slice::from_raw_parts(start(view, bases), size))
        } else {
            let mut words = Words::new(size)?;
            Transfer::new(view, &row_major_like(view, &view.shape)).all([start(view, bases), words.start()]);
            words.into_bytes()
        }
    };
    Tensor::from_bytes(view.dtype, &view.shape, bytes)
}

/// Broadcasts the tensor to the view.
///
/// # Safety
/// The buffer must hold the view, and no part of the tensor.
pub unsafe fn store(tensor: &Tensor, view: &View, bases: &Bases) {
    let fits = tensor
        .shape()
        .iter()
        .rev()
        .zip(view.shape.iter().rev())
        .all(|(&own, &wanted)| own == wanted || own == 1);
    assert!(fits && tensor.dtype() == view.dtype, "{tensor:?} was planned as {}{:?}", view.dtype, view.shape);
    let (from, to) = (tensor.bytes().as_ptr().cast_mut(), start(view, bases));
    // SAFETY: the caller vouches for the view, and the tensor has been seen to fit it.
    unsafe {
        if view.count() == 0 || from == to {
            // An operator that changes nothing may have handed back its destination.
        } else if tensor.len() == view.count() && view.is_dense(&row_major(view.rank())) {
            to.copy_from_nonoverlapping(from, tensor.bytes().len());
        } else {
            Transfer::new(&row_major_like(view, tensor.shape()).broadcast(&view.shape), view).all([from, to]);
        }
    }
}

/// An expression without a head. Along an axis on which all its views repeat, the result has one element.
///
/// # Safety
/// As for [`load`].
pub unsafe fn evaluate(expression: &Expression, bases: &Bases) -> Result<Tensor> {
    let mut values: Vec<Tensor> = Vec::with_capacity(expression.terms.len());
    for (term, dtype) in &expression.terms {
        values.push(match term {
            Term::Head => unreachable!("a head is stored before the evaluator continues it"),
            // SAFETY: the caller's promise is the same.
            Term::Load(view) => unsafe { load(&view.without_repeats(), bases)? },
            Term::Scalar(value) => value.clone(),
            Term::Apply(function, operands) => {
                apply(*function, &Vec::from_iter(operands.iter().map(|&operand| &values[operand])), *dtype)?
            }
        });
    }
    Ok(values.swap_remove(expression.result()))
}

fn apply(function: Function, operands: &[&Tensor], dtype: DType) -> Result<Tensor> {
    let call = |op: Op, operands: &[&Tensor]| Ok(evaluate_op(&op, operands)?.swap_remove(0));
    // A zero point or a scale need not have the type of what it is applied to.
    let arithmetic = |kind: Binary, a: &Tensor, b: &Tensor, dtype| {
        call(Op::Binary(kind), &[&a.cast(dtype), &b.cast(dtype)])
    };
    match function {
        Function::Unary(kind) => call(Op::Unary(kind), operands),
        Function::Activation(kind) => call(Op::Activation(kind), operands),
        Function::Binary(kind) if kind.is_comparison() => call(Op::Binary(kind), operands),
        Function::Binary(kind) => arithmetic(kind, operands[0], operands[1], dtype),
        Function::Scale => arithmetic(Binary::Mul, operands[0], operands[1], dtype),
        Function::Where => call(Op::Where, operands),
        Function::Cast => Ok(operands[0].cast(dtype)),
        Function::Displace => unreachable!("the CPU does not ask for these"),
        Function::Quantize => {
            let mut level: Tensor = call(Op::Unary(Unary::Round), &operands[..1])?;
            if let Some(zero) = operands.get(1) {
                level = arithmetic(Binary::Add, &level, zero, level.dtype())?;
            }
            let (min, max) = (dtype.range().0 as f32, dtype.range().1 as f32);
            Ok(call(Op::Activation(Activation::Clip { min, max }), &[&level])?.cast(dtype))
        }
    }
}
