//! One step of a gated recurrent cell, with the gates in ONNX's order.

use crate::math::{sigmoid, tanh};
use crate::vector::Vector;

/// One sequence's step. It is an LSTM's if there is a cell state, else a GRU's.
pub struct CellStep {
    /// Each gate's term from the input, then the same from the hidden state.
    pub terms: [*const f32; 2],
    pub units: usize,
    pub hidden: *mut f32,
    pub cell: Option<*mut f32>,
}

pub(crate) unsafe fn cell_step<V: Vector>(job: &CellStep) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for unit in (0..job.units).step_by(V::LANES) {
                    advance::<V>(job, unit);
                }
            },
        )
    }
}

#[inline(always)]
unsafe fn advance<V: Vector>(job: &CellStep, unit: usize) {
    let mask = V::mask(V::LANES.min(job.units - unit));
    let [mut input, mut recurrent] = [[V::zero(); 4]; 2];
    // SAFETY: the caller vouches for the job, and every access is masked.
    unsafe {
        for gate in 0..if job.cell.is_some() { 4 } else { 3 } {
            input[gate] = V::load_masked(job.terms[0].add(gate * job.units + unit), mask);
            recurrent[gate] = V::load_masked(job.terms[1].add(gate * job.units + unit), mask);
        }
        let (first, second) = (sigmoid(input[0] + recurrent[0]), sigmoid(input[1] + recurrent[1]));
        let hidden = if let Some(cell) = job.cell {
            let kept = sigmoid(input[2] + recurrent[2]) * V::load_masked(cell.add(unit), mask);
            let state = first.mul_add(tanh(input[3] + recurrent[3]), kept);
            state.store_masked(cell.add(unit), mask);
            second * tanh(state)
        } else {
            let candidate = tanh(second.mul_add(recurrent[2], input[2]));
            (V::splat(1.0) - first).mul_add(candidate, first * V::load_masked(job.hidden.add(unit), mask))
        };
        hidden.store_masked(job.hidden.add(unit), mask);
    }
}
