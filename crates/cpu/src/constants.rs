//! The elements of a schedule's constants.

use std::sync::OnceLock;

use umiak_ir::{Result, Tensor};
use umiak_schedule::{Buffer, Constant, Schedule, Sizes};

use crate::bound::{Expression, View};
use crate::fallback::{self, Fallback};
use crate::memory::{Words, aligned, copied};
use crate::spacing::Binder;

pub struct Constants {
    tensors: Vec<Tensor>,
    /// Made only for those that a run reads as they are, which packed weights are not.
    aligned: Vec<OnceLock<Tensor>>,
}

impl Constants {
    /// Also runs the tasks that fill constants, all of which are pointwise.
    pub fn new(schedule: &Schedule, sizes: &Sizes) -> Result<Self> {
        let mut constants = Self { tensors: Vec::new(), aligned: Vec::new() };
        let mut fillers = schedule.tasks.iter().filter(|task| task.fills_constant());
        for constant in &schedule.storage.constants {
            let tensor = match *constant {
                Constant::Given(ref tensor) => tensor.clone(),
                Constant::Computed { dtype, count } => {
                    let sink = &fillers.next().expect("a task fills each computed constant").sink;
                    let destination = View::bind(&sink.destination, sizes);
                    let (buffer, mut words) = (destination.buffer, Words::new(count * dtype.size())?);
                    let start = words.start();
                    let filler = Fallback::Pointwise {
                        expression: Binder::plain(sizes).expression(&sink.expression),
                        destination,
                    };
                    // SAFETY: it reads earlier constants, and writes all of this one.
                    let bytes = unsafe {
                        filler.run(&|other| if other == buffer { start } else { constants.base(other) })?;
                        words.into_bytes()
                    };
                    Tensor::from_bytes(dtype, &[count], bytes)?
                }
            };
            constants.tensors.push(tensor);
        }
        constants.aligned.resize_with(constants.tensors.len(), OnceLock::new);
        Ok(constants)
    }

    pub fn count(&self) -> usize {
        self.tensors.len()
    }

    pub fn get(&self, buffer: Buffer) -> Option<&Tensor> {
        if let Buffer::Constant(index) = buffer { Some(&self.tensors[index]) } else { None }
    }

    fn base(&self, buffer: Buffer) -> *mut u8 {
        self.get(buffer).expect("only constants are read").bytes().as_ptr().cast_mut()
    }

    /// An address that is valid while these constants live.
    pub fn aligned_base(&self, index: usize) -> Result<*mut u8> {
        let tensor = match self.aligned[index].get() {
            Some(tensor) => tensor,
            None => {
                let made = aligned(&self.tensors[index])?;
                self.aligned[index].get_or_init(|| made)
            }
        };
        Ok(tensor.bytes().as_ptr().cast_mut())
    }

    /// The first elements of a view along one axis, if it is constant.
    pub fn along(&self, view: &View, axis: usize) -> Option<Vec<f32>> {
        self.get(view.buffer)?;
        // SAFETY: the view is within a constant, which outlives the tensor.
        unsafe {
            fallback::load(&view.permuted(&[axis]), &|buffer| self.base(buffer))
                .ok()
                .map(|line| line.to_f32s())
        }
    }

    /// Whether the expression reads only constants.
    pub fn hold(&self, expression: &Expression) -> bool {
        expression.views().all(|view| self.get(view.buffer).is_some())
    }

    /// The row-major elements of an expression that they [hold](Self::hold).
    pub fn evaluate(&self, expression: &Expression, shape: &[usize]) -> Result<Tensor> {
        let whole =
            expression.as_view().filter(|view| view.is_dense(&umiak_schedule::row_major(view.rank())));
        if let Some(view) = whole.filter(|view| view.shape == shape) {
            let (size, tensor) = (view.dtype.size(), self.get(view.buffer).expect("the view is constant"));
            let first = view.offset as usize * size;
            return Tensor::from_bytes(
                view.dtype,
                shape,
                tensor.bytes().slice(first..first + view.count() * size),
            );
        }
        // SAFETY: the views are within constants, and what may borrow them is copied.
        let tensor = copied(&unsafe { fallback::evaluate(expression, &|buffer| self.base(buffer))? })?;
        let extents = Tensor::vector(&Vec::from_iter(shape.iter().map(|&extent| extent as i64)));
        Ok(umiak_ir::evaluate_op(&umiak_ir::Op::Expand, &[&tensor, &extents])?.swap_remove(0))
    }
}
