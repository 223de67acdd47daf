//! Top-k and NMS.

use umiak_ir::Nms;

use super::emitter::{Emitter, templates};
use crate::launch::{Grid, Launch};
use crate::step::Step;

const NMS_THREADS: usize = 512;

pub fn top_k(mut e: Emitter, step: &Step, axis: usize, largest: bool) -> Launch {
    let (x, values) = (step.operands[0].view(), &step.sink.destination);
    let k = values.shape[axis];
    e.alias("Element", x.dtype).flag("LARGEST", largest).tensor("x", x).pointer("scratch", &step.others[1]);
    e.pointer("values", values).pointer("positions", &step.others[0]);
    e.int("k", k).int("padded_k", k.next_power_of_two());
    let threads = (x.shape[1] / 2).next_power_of_two().max(32).min(1024);
    e.finish("top_k", templates!("top_k.cu"), Grid::new(x.shape[0], threads))
}

pub fn nms(mut e: Emitter, step: &Step, settings: &Nms) -> Launch {
    let (boxes, candidates) = (step.operands[0].view(), step.operands[1].view());
    e.tensor("boxes", boxes).tensor("candidates", candidates);
    e.pointer("keeps", &step.sink.destination).pointer("scratch", &step.others[0]);
    e.float("threshold", settings.threshold).float("eta", settings.eta);
    e.float("empty_overlap", if settings.empty_boxes_overlap { f32::INFINITY } else { 0.0 });
    e.float("extra", settings.pixel_offset.into());
    e.int("limit", step.others[0].shape[1]).constant("THREADS", NMS_THREADS);
    e.finish("nms", templates!("nms.cu"), Grid::new(boxes.shape[0], NMS_THREADS))
}
