//! Top-k and NMS.

use umiak_ir::Nms;
use umiak_schedule::Size;

use super::emitter::{Emitter, templates};
use crate::launch::{Grid, Launch};
use crate::step::Step;

/// The shared memory for top-k's chosen entries, and for keys. With the rest, that is within Turing's 64 KiB.
const MOST_ENTRY_BYTES: usize = 16 << 10;
const MOST_KEY_BYTES: usize = 36 << 10;
/// The size of `Shared` in `kernels/top_k.cu`.
const TOP_K_HEADER_BYTES: usize = 144;
const NMS_THREADS: usize = 512;

pub fn top_k(mut e: Emitter, step: &Step, axis: usize, largest: bool) -> Launch {
    let (x, values, scratch) = (step.operands[0].view(), &step.sink.destination, &step.others[1]);
    let [rows, lists, padded_k, entry_words] = scratch.shape[..] else { unreachable!("see `select`") };
    e.alias("Element", x.dtype).flag("LARGEST", largest);
    e.tensor("x", x)
        .pointer("scratch", scratch)
        .pointer("values", values)
        .pointer("positions", &step.others[0]);
    e.int("k", values.shape[axis])
        .int("padded_k", padded_k)
        .int("scratch_per_row", lists * padded_k)
        .counters();
    let threads = (x.shape[1] / 4).next_power_of_two().max(padded_k).min(1024);
    let (entry_bytes, key_bytes) = (entry_words * 8, entry_words * 4);
    let entries = padded_k.min(Size::from(MOST_ENTRY_BYTES) / entry_bytes);
    let keys = x.shape[1].min(Size::from(MOST_KEY_BYTES) / key_bytes);
    e.int("shared_entries", entries).int("shared_keys", keys);
    let shared_bytes = threads * 8 + entries * entry_bytes + keys * key_bytes + TOP_K_HEADER_BYTES;
    let grid = Grid { blocks: [rows, (lists - 1).max(1)], threads, shared_bytes, clustered: false };
    e.finish("top_k", templates!("top_k.cu"), grid)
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
