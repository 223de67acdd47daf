//! Top-k and non-maximum suppression.

use umiak_gpu::Geometry;
use umiak_ir::{DType, Nms, Node, Result};

use crate::codegen::{Kernel, templates};
use crate::plan::Planner;

pub fn top_k(planner: &mut Planner, node: &Node, axis: usize, largest: bool) -> Result<()> {
    let (x, shape) = (planner.view(node.inputs[0])?, planner.shape(node.output()));
    let order: Vec<_> = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let (length, k) = (x.shape[axis], shape[axis]);
    let rows = x.count() / length;
    let matrix = planner.reshape(&x.permuted(&order), &[rows, length])?;
    let (values, positions) =
        (planner.allocate(x.dtype, &shape, &order)?, planner.allocate(DType::I64, &shape, &order)?);
    // An entry is a key and a position.
    let scratch = planner.scratch(DType::I64, 2 * rows * k.next_power_of_two())?;

    let mut kernel = Kernel::new();
    kernel
        .alias("Element", x.dtype)
        .flag("LARGEST", largest)
        .tensor("x", &matrix)
        .pointer("scratch", &scratch);
    kernel
        .pointer("values", &values)
        .pointer("positions", &positions)
        .int("k", k)
        .int("padded_k", k.next_power_of_two());
    let threads = (length / 2).next_power_of_two().clamp(32, 1024);
    planner.push(kernel.finish("top_k", templates!("top_k.cu"), Geometry::new(rows, threads)));
    planner.define(node.outputs[0], values);
    planner.define(node.outputs[1], positions);
    Ok(())
}

pub fn nms(planner: &mut Planner, node: &Node, settings: Nms) -> Result<()> {
    let (boxes, candidates) = (planner.view(node.inputs[0])?, planner.view(node.inputs[1])?);
    let keeps = planner.row_major_result(node.output())?;
    let scratch = planner.scratch(DType::I32, keeps.count())?;
    let mut kernel = Kernel::new();
    kernel
        .tensor("boxes", &boxes)
        .tensor("candidates", &candidates)
        .pointer("keeps", &keeps)
        .pointer("scratch", &scratch);
    kernel
        .float("threshold", settings.threshold)
        .float("eta", settings.eta)
        .float("empty_overlap", if settings.empty_boxes_overlap { f32::INFINITY } else { 0.0 })
        .float("extra", settings.pixel_offset.into());
    kernel.int("limit", settings.limit.unwrap_or(usize::MAX).min(boxes.shape[1]));
    planner.push(kernel.finish("nms", templates!("nms.cu"), Geometry::new(boxes.shape[0], 128)));
    Ok(())
}
