//! The kernel of a resident loop. Unlike other kernels it is all generated, from the pieces in `kernels/loop.cuh`.

mod parts;
mod writer;

use umiak_ir::{DType, Result};
use umiak_schedule::Size;

use super::emitter::{Emitter, line, templates};
use crate::launch::{Grid, Launch};
use crate::loops::{Job, Part, ResidentLoop};
use crate::step::Step;
use writer::{THREADS, Writer};

pub fn resident(mut e: Emitter, step: &Step, resident: &ResidentLoop) -> Result<Launch> {
    let exchanges = resident.rounds.iter().filter(|round| exchanged_bytes(round).is_some()).count();
    e.declare(format_args!("#define BLOCKS {}", resident.blocks));
    e.constant("THREADS", THREADS).constant("EXCHANGES", exchanges).pointer("report", &step.sink.destination);
    e.element("first_iteration", DType::I64, resident.first_iteration)
        .int("most_iterations", resident.most_iterations);

    let mut w = Writer::new(&mut e, resident);
    let entry = parts::round(&mut w, &resident.entry)?;
    let (mut body, mut exchange) = (String::new(), 0);
    for round in &resident.rounds {
        let code = parts::round(&mut w, round)?;
        let Some(bytes) = exchanged_bytes(round) else {
            line(&mut body, format_args!("{code}  __syncthreads();"));
            continue;
        };
        line(&mut body, format_args!("  {{\n  Exchange exchange({exchange}, trip);"));
        line(&mut body, format_args!("  exchange.expect({});\n{code}", w.number(bytes)));
        line(&mut body, "  __syncthreads();\n  exchange.wait();\n  }");
        exchange += 1;
    }
    // The barrier keeps the next iteration from overwriting the condition.
    let condition = resident
        .condition
        .as_ref()
        .map_or("true".into(), |condition| format!("__syncthreads_or({})", w.load(condition, "0")));
    let exit = parts::round(&mut w, &resident.exit)?;

    if resident.blocks > 1 {
        e.define(include_str!("../../../kernels/hopper/primitives.cuh"));
    }
    e.define(include_str!("../../../kernels/loop.cuh"));
    e.define(format_args!("INLINE void enter(const Params& p, u32 trip) {{\n{entry}}}"));
    e.define(format_args!(
        "INLINE bool iterate(const Params& p, u32 trip) {{\n{body}  return {condition};\n}}"
    ));
    e.define(format_args!("INLINE void leave(const Params& p, u32 trip) {{\n{exit}}}"));
    let grid = Grid {
        blocks: [1.into(), resident.blocks.into()],
        threads: THREADS.into(),
        shared_bytes: resident.shared_bytes,
        clustered: resident.blocks > 1,
    };
    Ok(e.finish("loop", templates!("loop.cu"), grid))
}

/// What each block receives in this round, if anything.
fn exchanged_bytes(round: &[Part]) -> Option<Size> {
    let sent =
        round.iter().filter(|part| matches!(part.work, Job::Exchange)).map(|part| &part.sink.destination);
    sent.map(|view| view.count() * view.dtype.size().max(4)).reduce(|a, b| a + b)
}
