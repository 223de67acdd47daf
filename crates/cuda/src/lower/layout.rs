//! Operators that only move elements. Most become views and need no kernel.

use umiak_ir::{Node, PadMode, Result};

use super::map::{Map, lanes_along, map_templates};
use crate::codegen::{Kernel, widened};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Sink};
use crate::plan::fusion::Group;
use crate::plan::view::View;

/// The most operands of a concatenation that one kernel takes.
const MOST_PARTS: usize = 16;

fn define_view(
    planner: &mut Planner,
    node: &Node,
    change: impl FnOnce(&View, &[usize]) -> View,
) -> Result<()> {
    let view = change(&planner.view(node.inputs[0])?, &planner.shape(node.output()));
    planner.define(node.output(), view);
    Ok(())
}

pub fn reshape(planner: &mut Planner, node: &Node) -> Result<()> {
    let x = planner.view(node.inputs[0])?;
    let view = planner.reshape(&x, &planner.shape(node.output()))?;
    planner.define(node.output(), view);
    Ok(())
}

pub fn transpose(planner: &mut Planner, node: &Node, perm: &[usize]) -> Result<()> {
    define_view(planner, node, |x, _| x.permuted(perm))
}

pub fn expand(planner: &mut Planner, node: &Node) -> Result<()> {
    define_view(planner, node, View::broadcast)
}

pub fn trim(planner: &mut Planner, node: &Node) -> Result<()> {
    define_view(planner, node, |x, shape| x.sliced(0, 0, shape[0], 1))
}

pub fn slice(planner: &mut Planner, node: &Node, axes: &[usize]) -> Result<()> {
    let (starts, steps) =
        (planner.known(node.inputs[1])?.to_i64s(), planner.known(node.inputs[3])?.to_i64s());
    define_view(planner, node, |x, shape| {
        axes.iter().zip(starts).zip(steps).fold(x.clone(), |view, ((&axis, start), step)| {
            // The result is not empty, so its first element lies within the axis.
            let extent = x.shape[axis] as i64;
            let first = if start < 0 { start + extent } else { start }.clamp(0, extent - 1);
            view.sliced(axis, first as usize, shape[axis], step as isize)
        })
    })
}

pub fn split(planner: &mut Planner, node: &Node, axis: usize) -> Result<()> {
    let x = planner.view(node.inputs[0])?;
    let mut first = 0;
    for &part in &node.outputs {
        let count = planner.shape(part)[axis];
        planner.define(part, x.sliced(axis, first, count, 1));
        first += count;
    }
    Ok(())
}

pub fn concat(planner: &mut Planner, node: &Node, axis: usize) -> Result<()> {
    let parts: Vec<_> = node.inputs.iter().map(|&part| planner.source(part)).collect::<Result<_>>()?;
    let counts: Vec<_> = node.inputs.iter().map(|&part| planner.shape(part)[axis]).collect();
    let largest = (0..parts.len()).max_by_key(|&part| counts[part]).unwrap_or(0);
    let order = parts[largest].order(planner.graph.rank(node.output()));
    let mostly_stored = 2 * parts.iter().filter(|part| part.as_view().is_some()).count() > parts.len();
    let is_one_pass = mostly_stored && parts.len() <= MOST_PARTS && !planner.is_reserved(node.output());
    let whole = planner.destination(node.output(), &order)?;
    planner.define(node.output(), whole.clone());
    if is_one_pass {
        return concat_in_one_pass(planner, node, axis, &order, whole);
    }
    let mut first = 0;
    for (part, count) in parts.into_iter().zip(counts) {
        let place = whole.sliced(axis, first, count, 1);
        if part.as_view() != Some(&place) {
            planner.copy(part, &place);
        }
        first += count;
    }
    Ok(())
}

fn concat_in_one_pass(
    planner: &mut Planner,
    node: &Node,
    axis: usize,
    order: &[usize],
    whole: View,
) -> Result<()> {
    let (mut kernel, mut names, mut lanes) = (Kernel::new(), String::new(), usize::MAX);
    for (index, &part) in node.inputs.iter().enumerate() {
        let part = planner.view(part)?;
        lanes = lanes.min(lanes_along(&part, order[order.len() - 1]));
        kernel.tensor(&format!("part{index}"), &part);
        names += &format!(" X(part{index})");
    }
    kernel
        .declare(format_args!("#define FOR_EACH_PART(X){names}"))
        .constant("AXIS", axis)
        .alias("Element", whole.dtype);
    let map = Map {
        name: "concat",
        templates: map_templates!("maps/concat.cuh"),
        order,
        lanes,
        result: widened(whole.dtype),
    };
    planner.push(map.launch(kernel, &Sink::plain(whole)));
    Ok(())
}

pub fn tile(planner: &mut Planner, node: &Node) -> Result<()> {
    let mut x = planner.view(node.inputs[0])?;
    let whole = planner.destination(node.output(), &x.order())?;
    let mut copies = whole.clone();
    for axis in (0..x.rank()).rev() {
        copies = copies.split_axis(axis, x.shape[axis]);
        x = x.split_axis(axis, x.shape[axis]);
    }
    planner.copy(Expression::load(x.broadcast(&copies.shape)), &copies);
    planner.define(node.output(), whole);
    Ok(())
}

pub fn pad(planner: &mut Planner, group: &Group, node: &Node, mode: PadMode) -> Result<()> {
    let (x, filler) = (planner.view(node.inputs[0])?, planner.view(node.inputs[2])?);
    let pads = planner.known(node.inputs[1])?.to_i64s();
    let (before, after) = pads.split_at(x.rank());
    let order = x.order();
    let unpadded_innermost = order.last().filter(|&&axis| before[axis] == 0 && after[axis] == 0);
    let lanes = unpadded_innermost.map_or(1, |&axis| lanes_along(&x, axis));

    let mut kernel = Kernel::new();
    kernel.flag("IS_CONSTANT", mode == PadMode::Constant).flag("REFLECTS", mode == PadMode::Reflect);
    kernel
        .flag("WRAPS", mode == PadMode::Wrap)
        .tensor("x", &x)
        .pointer("filler", &filler)
        .ints("before", before);
    let sink = planner.sink(group, Expression::head(x.dtype), &order)?;
    let map = Map {
        name: "pad",
        templates: map_templates!("maps/pad.cuh"),
        order: &order,
        lanes,
        result: widened(x.dtype),
    };
    planner.push(map.launch(kernel, &sink));
    Ok(())
}
