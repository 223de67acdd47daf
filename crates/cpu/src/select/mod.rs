//! Chooses a kernel for each task of a schedule, at one input size.

mod images;
mod moves;
mod products;
mod reductions;
mod selector;

use umiak_ir::{Class, DType, Op, Result, Role, Tensor};
use umiak_schedule::{self as schedule, Work, row_major};

use crate::bound::{Expression, Sink, Term};
use crate::fallback::Fallback;
use crate::pointwise::supports;
use crate::spacing::Binder;
pub use selector::Selector;
use selector::{Operand, Task};

pub fn select(selector: &mut Selector, task: &schedule::Task, binder: &Binder) -> Result<()> {
    let sizes = binder.sizes;
    selector.origins.clone_from(&task.origins);
    let destination = binder.view(&task.sink.destination);
    let mut expression = binder.expression(&task.sink.expression);
    let op = match &task.work {
        Work::Operator(op) => op,
        Work::Pointwise => return selector.pointwise(expression, destination),
        Work::Literal => {
            expression.terms[0].0 = Term::Scalar(task.operands[0].known().at(sizes));
            selector.fall_back(Fallback::Pointwise { expression, destination });
            return Ok(());
        }
    };
    let mut operands = Vec::new();
    for operand in &task.operands {
        let shape = sizes.extents(&operand.shape());
        operands.push(match operand {
            schedule::Operand::Known(known) => Operand::known(known.at(sizes)),
            schedule::Operand::Stored(view) => Operand { source: Expression::load(binder.view(view)), shape },
            schedule::Operand::Deferred(source, _) => {
                let operand = Operand { source: binder.expression(source), shape };
                let is_ready = supports(&operand.source);
                if is_ready {
                    operand
                } else {
                    selector.stored(&operand, &operand.source.order(operand.shape.len()))?
                }
            }
        });
    }
    let others = task.others.iter().map(|view| binder.view(view)).collect();
    let (order, sink) = (&task.order, Sink { expression, destination });
    let mut task = Task { op, operands, sink, others };
    if (task.sink.is_plain() || supports(&task.sink.expression)) && fast(selector, &task)?.is_some() {
        return Ok(());
    }
    if task.sink.is_plain() {
        return evaluated(selector, &task);
    }

    // The operator and its epilogue go separate ways, so that each is as fast as it can be.
    let head = selector.allocate(task.sink.head_dtype(), &task.sink.destination.shape, order)?;
    let Sink { mut expression, destination } = std::mem::replace(&mut task.sink, Sink::plain(head.clone()));
    if fast(selector, &task)?.is_none() {
        evaluated(selector, &task)?;
    }
    expression.terms[0].0 = Term::Load(head);
    selector.pointwise(expression, destination)
}

/// Gives `None` if the task has no fast kernel.
fn fast(selector: &mut Selector, task: &Task) -> Result<Option<()>> {
    match *task.op {
        Op::Concat { axis } => return moves::concat(selector, task, axis).map(Some),
        Op::Pad(mode) => return moves::pad(selector, task, mode),
        _ => {}
    }
    let is_empty =
        task.sink.destination.count() == 0 || task.operands.iter().any(|operand| operand.shape.contains(&0));
    match task.op {
        _ if is_empty => Ok(None),
        Op::ArgExtreme { largest: true, axis, .. } => Ok(reductions::arg_max(selector, task, *axis)),
        _ if task.sink.head_dtype() != DType::F32 => Ok(None),
        Op::MatMul => products::matrix_product(selector, task),
        Op::Attention { scale } => Ok(products::attention(selector, task, *scale)),
        Op::Rnn { cell, direction } => products::recurrent(selector, task, *cell, *direction),
        Op::Conv { window, groups } => images::convolution(selector, task, window, *groups),
        Op::ConvTranspose { window, groups: 1, .. } => images::transposed_convolution(selector, task, window),
        Op::Pool { .. } | Op::AdaptivePool { .. } | Op::Resize { .. } => Ok(images::resample(selector, task)),
        Op::GridSample(settings) => images::grid_sample(selector, task, *settings),
        Op::Reduce { kind, axes, .. } => reductions::reduce(selector, task, *kind, axes),
        Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. } => {
            Ok(reductions::along_rows(selector, task))
        }
        _ => Ok(None),
    }
}

/// Gives the evaluator the IR's operands back, of which the schedule has moved some into the sink.
fn evaluated(selector: &mut Selector, task: &Task) -> Result<()> {
    let head = task.sink.head_dtype();
    let mut operands = Vec::new();
    for (position, operand) in task.operands.iter().enumerate() {
        let dtype = operand.source.dtype();
        let is_levels = dtype == DType::I8
            && matches!(task.op.class(), Class::Contraction | Class::Sampling)
            && matches!(task.op.role(position), Role::Data | Role::Parameter)
            && head != DType::I8;
        let order = row_major(operand.shape.len());
        let is_at_hand =
            operand.tensor().is_some() || operand.source.as_view().is_some_and(|view| view.is_dense(&order));
        let source =
            if is_at_hand { operand.source.clone() } else { selector.stored(operand, &order)?.source };
        operands.push((
            source,
            if !is_levels {
                dtype
            } else if head.is_float() {
                head
            } else {
                DType::F32
            },
        ));
    }
    let shape = &task.operands[0].shape;
    let (parameters, extents): (&[f32], _) = match *task.op {
        Op::LayerNorm { axis, .. } => (&[1.0, 0.0], &shape[axis..]),
        Op::RmsNorm { axis, .. } => (&[1.0], &shape[axis..]),
        Op::GroupNorm { .. } => (&[1.0, 0.0], &shape[1..2]),
        _ => (&[], &[][..]),
    };
    for &value in parameters {
        operands
            .push((Operand::known(Tensor::new(extents, vec![value; extents.iter().product()])).source, head));
    }
    let results = [&task.sink.destination].into_iter().chain(&task.others).cloned().collect();
    selector.fall_back(Fallback::Operator { op: task.op.clone(), operands, results });
    Ok(())
}
