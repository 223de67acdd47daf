//! Looking at the plans of loops without a GPU.

use umiak_gpu::Properties;
use umiak_ir::{Graph, Node, Result, Tensor};
use umiak_schedule::{Sizes, trace};

use super::loops;
use super::plan::{plan_loop, resident_segment};
use crate::emit::emit;
use crate::step::{Kernel, Target};
use crate::variants::Variant;

/// What a free extent is taken to be, apart from a first axis.
const ASSUMED_EXTENT: usize = 256;

/// A loop that runs as one kernel.
pub struct PlannedLoop {
    /// The parts of each round.
    pub description: String,
    pub blocks: usize,
    pub source: String,
}

/// For each loop of a prepared graph, its kernel if it has one when free first axes are `batch` long.
pub fn describe_loops(graph: &Graph, batch: usize, gpu: Properties) -> Vec<Result<Option<PlannedLoop>>> {
    loops(graph).map(|node| describe(graph, node, batch, Target::new(gpu))).collect()
}

fn describe(graph: &Graph, node: &Node, batch: usize, target: Target) -> Result<Option<PlannedLoop>> {
    let Some((segment, is_size)) = resident_segment(graph, node) else { return Ok(None) };
    let assumed = |dims: &[_]| {
        let of_axis = |(axis, known): (usize, &Option<usize>)| {
            known.unwrap_or(if axis == 0 { batch } else { ASSUMED_EXTENT })
        };
        Vec::from_iter(dims.iter().enumerate().map(of_axis))
    };
    let mut sizes = Sizes::default();
    for (&input, is_size) in segment.inputs.iter().zip(is_size) {
        let shape = assumed(&Vec::from_iter(graph.shape(input).iter().map(|dim| dim.extent())));
        if !is_size {
            sizes.push_shape(&shape);
            continue;
        }
        let contents = graph.contents(input).unwrap_or_else(|| vec![None; shape.iter().product()]);
        let elements = assumed(&Vec::from_iter(contents.into_iter().map(|dim| dim?.extent())));
        sizes.push_tensor(
            &Tensor::new(&shape, elements.into_iter().map(|x| x as i64).collect()).cast(graph.dtype(input)),
        );
    }
    sizes.push_tensor(&Tensor::vector(&[0, i64::MAX]));
    let planned = trace(&mut sizes, || {
        let Some(step) = plan_loop(graph, node, target)?.tasks.pop() else { return Ok(None) };
        let Kernel::Loop(resident) = &step.work else { unreachable!("the loop is the last step") };
        let mut description = format!("{resident}: {} {}\n", node.origin.operator, node.origin.output);
        for (number, round) in (1..).zip(&resident.rounds) {
            description.extend(round.iter().map(|part| format!("{number}. {part}")));
        }
        let source = emit(&step, Variant::Only, target)?.source.text();
        Ok(Some(PlannedLoop { description, blocks: resident.blocks, source }))
    });
    Ok(planned?.0)
}
