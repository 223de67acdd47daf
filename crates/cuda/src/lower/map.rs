//! The frame for kernels that compute each result from its position (`kernels/map.cu`).

use umiak_gpu::Geometry;
use umiak_ir::DType;

use super::BLOCK;
use crate::codegen::{Kernel, Launch, Layout};
use crate::plan::expression::Sink;
use crate::plan::view::View;

/// The templates of a map kernel, from the files in `kernels/maps/` that define its `compute`.
macro_rules! map_templates {
    ($($file:literal),+) => {
        $crate::codegen::templates!("maps/lanes.cuh", $($file,)+ "map.cu")
    };
}
pub(super) use map_templates;

pub struct Map<'a> {
    pub name: &'static str,
    pub templates: &'static [&'static str],
    /// The order in which threads walk over the result's axes.
    pub order: &'a [usize],
    /// How many results along the last axis of `order` one thread computes.
    pub lanes: usize,
    /// The type in which `compute` gives them.
    pub result: DType,
}

impl Map<'_> {
    pub fn launch(&self, mut kernel: Kernel, sink: &Sink) -> Launch {
        let (rows, cols) = self.order.split_at(self.order.len().saturating_sub(1));
        let layout = Layout::output(sink, rows, cols);
        let extents: Vec<_> = self.order.iter().map(|&axis| sink.destination.shape[axis]).collect();
        let vectors = sink.destination.count() / self.lanes;
        kernel
            .constant("RANK", self.order.len())
            .constants("ORDER", self.order)
            .constant("LANES", self.lanes);
        kernel.alias("Result", self.result).int("vectors", vectors).divisors("extents", &extents);
        kernel.divisor("vectors_per_row", layout.col_count() / self.lanes).output(&layout, self.lanes);
        kernel.finish(self.name, self.templates, Geometry::new(vectors.div_ceil(BLOCK), BLOCK))
    }
}

/// The widest vectors in which `x` can be read along `axis`.
pub fn lanes_along(x: &View, axis: usize) -> usize {
    [8, 4, 2].into_iter().find(|&lanes| x.has_vectors(axis, lanes)).unwrap_or(1)
}

/// An order and a number of lanes for an operator that treats all the channels of the image `x` alike.
pub fn over_channels(x: &View) -> (Vec<usize>, usize) {
    use crate::plan::view::{channels_last, row_major};
    if x.strides[1] == 1 && x.shape[1] > 1 {
        (channels_last(x.rank()), lanes_along(x, 1))
    } else {
        (row_major(x.rank()), 1)
    }
}
