//! The frame for kernels that compute each result from its position (`kernels/map.cu`).

use umiak_ir::{DType, Window};
use umiak_schedule::{Size, pads, widened};

use super::chain::RangeCheck;
use super::emitter::{BLOCK, Emitter};
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::step::Step;

/// The templates of a map kernel, from the files in `kernels/maps/` that define its `compute`.
macro_rules! map_templates {
    ($($file:literal),+) => {
        $crate::emit::emitter::templates!("maps/lanes.cuh", $($file,)+ "map.cu")
    };
}
pub(super) use map_templates;

/// The type in which a kernel gives the head of its sink.
pub fn head_type(step: &Step) -> DType {
    widened(step.sink.expression.terms[0].1)
}

pub struct Map {
    pub name: &'static str,
    pub templates: &'static [&'static str],
    /// How many results along the last axis of the step's order one thread computes.
    pub lanes: usize,
}

impl Map {
    pub fn launch(&self, e: Emitter, step: &Step) -> Launch {
        self.launch_in(e, step, head_type(step))
    }

    /// `result` is the type in which `compute` gives its results.
    pub fn launch_in(&self, mut e: Emitter, step: &Step, result: DType) -> Launch {
        let (order, destination) = (&step.order, &step.sink.destination);
        let output = Matrix::by_last_axis(&step.sink, order);
        let extents: Vec<_> = order.iter().map(|&axis| destination.shape[axis]).collect();
        let vectors = destination.count() / self.lanes;
        e.constant("RANK", order.len()).constants("ORDER", order).constant("LANES", self.lanes);
        e.alias("Result", result).int("vectors", vectors).divisors("extents", &extents);
        e.divisor("vectors_per_row", output.col_count() / self.lanes).output(
            &output,
            self.lanes,
            RangeCheck::Exact,
        );
        e.finish(self.name, self.templates, Grid::covering(vectors, BLOCK))
    }
}

/// Declares a window's constants, and the padding `p.before` of images of these spatial extents.
pub fn declare_window(e: &mut Emitter, window: &Window, extents: &[Size]) {
    e.constants("WINDOW", &window.kernel).constants("STRIDE", &window.strides);
    e.constants("DILATION", &window.dilations).ints("before", &pads(window, extents).0);
}
