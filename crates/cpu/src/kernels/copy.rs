//! A copy of elements that pointwise programs do not take, such as indices.

use std::ops::Range;

use super::kernel::{Extent, Kernel};
use crate::bound::View;
use crate::space::{Address, Worker};
use crate::strided::Transfer;

pub struct CopyElements([Address; 2], Transfer);

impl CopyElements {
    pub fn new(from: &View, to: &View) -> Self {
        Self([from, to].map(Address::of), Transfer::new(from, to))
    }
}

impl Kernel for CopyElements {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn extent(&self) -> Extent {
        Extent::of_rows(self.1.rows, self.1.rows * self.1.columns)
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.1.some(self.0.map(|address| address.locate(worker)), rows) }
    }
}
