//! The three attention kernels.

use umiak_gpu::Properties;
use umiak_schedule::{Operand, Size, View};

use super::chain::RangeCheck;
use super::emitter::{Emitter, templates};
use super::matrix::Matrix;
use super::wgmma::{self, Factors};
use crate::launch::{Grid, Launch, TensorMapPlan};
use crate::step::{Attention, Step, dividing_slab};
use crate::variants::attention::Tiling;

const SINGLE_THREADS: usize = 512;

fn matrices(step: &Step) -> [&View; 3] {
    [0, 1, 2].map(|operand| step.operands[operand].view())
}

/// What all kernels start with. Gives the number of heads in the whole batch.
fn declare(e: &mut Emitter, step: &Step, attention: &Attention, lanes: usize) -> Size {
    let ([query, key, value], shape) = (matrices(step), &step.sink.destination.shape);
    let (given_mask, no_mask) =
        (step.operands.get(3).map(Operand::view), query.with_axes(vec![1.into(); 4], vec![0.into(); 4]));
    let mask = given_mask.unwrap_or(&no_mask);
    e.alias("Element", query.dtype).constant("DEPTH", attention.depth).flag("HAS_MASK", given_mask.is_some());
    e.flag("MASK_IS_PACKED", attention.mask_is_packed).flag("MASK_HAS_ROWS", !mask.strides[2].is(0));
    e.tensor("query", query).tensor("key", key).tensor("value", value).tensor("mask", mask);
    e.divisors("operand_batches", &[query, key, value, mask].map(|view| view.shape[0]));
    e.divisors("sharing_heads", &[query, key, value, mask].map(|view| shape[1] / view.shape[1]));
    e.divisor("heads", shape[1]).int("queries", attention.queries).int("keys", attention.keys);
    e.float("scale", attention.scale);
    e.output(&Matrix::output(&step.sink, &[0, 1, 2], &[3]), lanes, RangeCheck::Fast);
    shape[0] * shape[1]
}

/// Gives the number of tiles of queries in the whole batch.
fn declare_tiles(e: &mut Emitter, step: &Step, attention: &Attention, tiling: Tiling) -> Size {
    let (heads, query_tiles) = (declare(e, step, attention, 2), attention.queries.div_ceil(tiling.queries()));
    e.constant("VALUE_DEPTH", step.sink.destination.shape[3].pin() as usize);
    e.constant("KEYS", tiling.keys).divisor("query_tiles", query_tiles);
    heads * query_tiles
}

fn grid(blocks: Size, attention: &Attention, tiling: Tiling) -> Grid {
    Grid { shared_bytes: tiling.shared_bytes(attention).into(), ..Grid::new(blocks, 32 * tiling.warps) }
}

pub fn warps(mut e: Emitter, step: &Step, attention: &Attention, tiling: Tiling) -> Launch {
    let views = matrices(step);
    let grid = grid(declare_tiles(&mut e, step, attention, tiling), attention, tiling);
    e.constant("WARPS", tiling.warps).flag("IS_ALIGNED", views.iter().all(|view| view.has_vectors(3, 8)));
    let templates =
        templates!("tensor_core.cuh", "attention/heads.cuh", "attention/softmax.cuh", "attention/warp.cu");
    e.finish("attention", templates, grid)
}

pub fn hopper(mut e: Emitter, step: &Step, attention: &Attention, tiling: Tiling, gpu: Properties) -> Launch {
    let (views, residents) = (matrices(step), tiling.residents(attention, gpu));
    let dtype = views[0].dtype;
    let slab = dividing_slab(attention.depth * dtype.size());
    let jobs = declare_tiles(&mut e, step, attention, tiling);
    let grid = grid(jobs.min(residents * gpu.multiprocessors), attention, tiling);
    e.constant("WARPGROUPS", tiling.warps / 4)
        .constant("SLAB", slab)
        .constant("BLOCKS_PER_SM", residents)
        .int("jobs", jobs);
    e.declare(wgmma::definition(dtype, tiling.keys, Factors::Shared));
    e.declare(wgmma::definition(dtype, attention.depth, Factors::RegistersByTransposed));
    let maps = views.into_iter().zip([tiling.queries(), tiling.keys, tiling.keys]);
    e.tensor_maps(
        "maps",
        maps.map(|(view, rows)| TensorMapPlan::tiles(view.clone(), &[1, 1, rows], slab)).collect(),
    );
    let templates = templates!(
        "hopper/primitives.cuh",
        "attention/heads.cuh",
        "attention/softmax.cuh",
        "attention/hopper.cu"
    );
    e.finish("attention_hopper", templates, grid)
}

pub fn single(mut e: Emitter, step: &Step, attention: &Attention) -> Launch {
    let heads = declare(&mut e, step, attention, 1);
    e.constant("THREADS", SINGLE_THREADS).constant("SHARERS", (attention.depth / 4).next_power_of_two());
    e.flag("IS_ALIGNED", matrices(step).iter().all(|view| view.has_vectors(3, 4)));
    let templates = templates!("attention/heads.cuh", "attention/single.cu");
    e.finish("attention_single", templates, Grid::new(heads, SINGLE_THREADS))
}
