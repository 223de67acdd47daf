//! Copies, pointwise chains, concatenation and padding.

use umiak_ir::PadMode;

use super::chain::RangeCheck;
use super::emitter::{BLOCK, Emitter, templates};
use super::map::{Map, map_templates};
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::step::{Step, lanes_along};

pub fn pointwise(mut e: Emitter, step: &Step) -> Launch {
    let output = Matrix::flat(&step.sink, &step.order);
    let lanes = output.widest_lanes();
    let vectors = step.sink.destination.count() / lanes;
    e.constant("LANES", lanes).int("vectors", vectors).divisor("vectors_per_row", output.col_count() / lanes);
    e.output(&output, lanes, RangeCheck::Exact);
    e.finish("pointwise", templates!("pointwise.cu"), Grid::covering(vectors, BLOCK))
}

pub fn literal(mut e: Emitter, step: &Step) -> Launch {
    let known = step.operands[0].known();
    e.elements("elements", known.dtype, &known.elements);
    Map { name: "literal", templates: map_templates!("maps/literal.cuh"), lanes: 1 }.launch(e, step)
}

pub fn concat(mut e: Emitter, step: &Step, axis: usize) -> Launch {
    let (mut names, mut lanes) = (String::new(), usize::MAX);
    for (index, part) in step.operands.iter().enumerate() {
        lanes = lanes.min(lanes_along(part.view(), step.order[step.order.len() - 1]));
        e.tensor(&format!("part{index}"), part.view());
        names += &format!(" X(part{index})");
    }
    e.declare(format_args!("#define FOR_EACH_PART(X){names}"));
    e.constant("AXIS", axis).alias("Element", step.sink.destination.dtype);
    Map { name: "concat", templates: map_templates!("maps/concat.cuh"), lanes }.launch(e, step)
}

pub fn pad(mut e: Emitter, step: &Step, mode: PadMode) -> Launch {
    let (x, filler) = (step.operands[0].view(), step.operands[2].view());
    let (before, after) = step.operands[1].known().elements.split_at(x.rank());
    let unpadded_innermost = step.order.last().filter(|&&axis| before[axis].is(0) && after[axis].is(0));
    let lanes = unpadded_innermost.map_or(1, |&axis| lanes_along(x, axis));
    e.flag("IS_CONSTANT", mode == PadMode::Constant).flag("REFLECTS", mode == PadMode::Reflect);
    e.flag("WRAPS", mode == PadMode::Wrap).tensor("x", x).pointer("filler", filler).ints("before", before);
    Map { name: "pad", templates: map_templates!("maps/pad.cuh"), lanes }.launch(e, step)
}
