//! The steps so far, and the memory that they add.

use std::sync::Arc;

use umiak_ir::{DType, Origin, Result, ensure};
use umiak_schedule::{
    Expression, Operand, Output, Schedule, Sink, Size, Storage, Task, View, product, row_major,
};

use crate::step::{Kernel, Step, Target};

/// Kernels index with 32-bit integers, and need some room above the last element.
const MOST_ELEMENTS: usize = (1 << 31) - (1 << 20);

pub struct Selector {
    pub target: Target,
    pub storage: Storage,
    steps: Vec<Step>,
    origins: Vec<Arc<Origin>>,
}

fn check_limit(dtype: DType, count: Size) -> Result<()> {
    ensure!(
        count <= MOST_ELEMENTS,
        Unsupported,
        "a tensor of {} {dtype} elements is past the CUDA back end's limit of 2^31 elements",
        count.pin()
    );
    Ok(())
}

impl Selector {
    pub fn new(storage: Storage, target: Target) -> Self {
        Self { target, storage, steps: Vec::new(), origins: Vec::new() }
    }

    pub fn begin(&mut self, tasks: &[Task]) {
        self.origins = tasks.iter().flat_map(|task| task.origins.clone()).collect();
    }

    /// Those that fill constants come first, so that the others are next to their neighbours in a run.
    pub fn take_steps(&mut self) -> Vec<Step> {
        self.steps.sort_by_key(|step| !step.fills_constant());
        std::mem::take(&mut self.steps)
    }

    pub fn finish(self, outputs: Vec<Output>) -> Result<Schedule<Kernel>> {
        self.storage.working.iter().try_for_each(|buffer| check_limit(buffer.dtype, buffer.count))?;
        Ok(Schedule { tasks: self.steps, storage: self.storage, outputs })
    }

    pub fn push(&mut self, step: Step) -> Result<()> {
        for view in step.reads().chain(step.writes()) {
            check_limit(view.dtype, view.count())?;
        }
        self.steps.push(step);
        Ok(())
    }

    /// Adds a step with the operands and results of `task`.
    pub fn keep(&mut self, task: Task, work: Kernel) -> Result<()> {
        let Task { origins, operands, sink, order, others, .. } = task;
        self.push(Step { origins, work, operands, sink, order, others })
    }

    /// Adds a step of the current task.
    pub fn add(&mut self, work: Kernel, operands: Vec<Operand>, sink: Sink, order: &[usize]) -> Result<()> {
        self.push(Step { operands, ..Step::new(self.origins.clone(), work, sink, order.to_vec()) })
    }

    pub fn scratch(&mut self, dtype: DType, count: Size) -> View {
        self.storage.allocate(dtype, &[count], &[0])
    }

    pub fn copy(&mut self, expression: Expression, destination: &View) -> Result<()> {
        if product(&destination.shape) == 0 {
            return Ok(());
        }
        let sink = Sink { expression, destination: destination.clone() };
        self.add(Kernel::Pointwise, Vec::new(), sink, &destination.order())
    }

    /// Stores `expression` in new memory: once and for all, if it reads only constants.
    pub fn materialize(&mut self, expression: Expression, shape: &[Size], order: &[usize]) -> Result<View> {
        let view = self.storage.allocate_for(expression.is_constant(), expression.dtype(), shape, order);
        self.copy(expression, &view)?;
        Ok(view)
    }

    /// Where `operand` is in memory, after putting it there if need be.
    pub fn stored(&mut self, operand: &Operand) -> Result<View> {
        match operand {
            Operand::Deferred(source, shape) => {
                self.materialize(source.clone(), shape, &source.order(shape.len()))
            }
            _ => Ok(operand.view().clone()),
        }
    }

    /// `view` under another shape, copied if strides cannot express that.
    pub fn reshape(&mut self, view: &View, shape: &[Size]) -> Result<View> {
        if let Some(reshaped) = view.reshaped(shape) {
            return Ok(reshaped);
        }
        let copy = self.materialize(Expression::load(view.clone()), &view.shape, &row_major(view.rank()))?;
        Ok(View::dense(copy.buffer, copy.dtype, shape, &row_major(shape.len())))
    }
}
