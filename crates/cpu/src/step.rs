//! One unit of a plan's work, with the memory that it touches.

use std::sync::Arc;

use umiak_ir::{Error, ErrorKind, Origin};

use crate::bound::View;
use crate::fallback::Fallback;
use crate::kernels::Kernel;

pub enum Action {
    Kernel(Box<dyn Kernel>),
    Fallback(Fallback),
}

pub struct Step {
    pub action: Action,
    /// The source operators whose work it does, the main one first.
    pub origins: Vec<Arc<Origin>>,
    /// The views of a kernel's first operand.
    pub input: Vec<View>,
    /// All else that it reads.
    pub reads: Vec<View>,
    pub writes: Vec<View>,
}

impl Step {
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.input.iter().chain(&self.reads).chain(&self.writes)
    }

    pub fn kernel(&self) -> Option<&dyn Kernel> {
        if let Action::Kernel(kernel) = &self.action { Some(&**kernel) } else { None }
    }
}

/// Names the main source operator. The builder accepted the graph, so what fails now comes from the inputs.
pub fn blame(origins: &[Arc<Origin>], error: Error) -> Error {
    let error = if error.kind() == ErrorKind::Model { error.with_kind(ErrorKind::Input) } else { error };
    match origins.first().filter(|origin| !origin.operator.is_empty()) {
        Some(origin) => error.context(origin),
        None => error,
    }
}
