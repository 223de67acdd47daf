//! Printing the schedules of a whole graph, with no inputs at hand.

use std::fmt::{Display, Write};

use rustc_hash::FxHashMap;
use umiak_ir::interpreter::Segment;
use umiak_ir::{Graph, Result, Tensor, Value};

use crate::cut::{cut, runs_on_host, size_inputs};
use crate::size::Sizes;
use crate::task::{Output, Schedule};

/// What a free extent is taken to be, apart from a first axis. Every stride of a usual network divides it.
const ASSUMED_EXTENT: usize = 256;

/// The text of each segment's schedule, which `plan` makes inside a trace of the given sizes.
pub fn describe_segments<W: Display>(
    graph: &Graph,
    mut plan: impl FnMut(&Segment, &mut Sizes) -> Result<Schedule<W>>,
) -> String {
    let mut shapes: FxHashMap<Value, Vec<usize>> = FxHashMap::default();
    let (program, mut text) = (cut(graph), String::new());
    let segments = program.segments();
    for (number, &(segment, _)) in (1..).zip(&segments) {
        let first = graph.node(segment.nodes[0]);
        let description = if runs_on_host(&first.op) {
            format!("{}, on the host: {} {}\n", first.op.name(), first.origin.operator, first.origin.output)
        } else {
            let mut sizes = assumed_sizes(graph, segment, &shapes);
            match plan(segment, &mut sizes) {
                Ok(schedule) => {
                    for (&value, output) in segment.outputs.iter().zip(&schedule.outputs) {
                        if let Output::Stored(view) = output {
                            shapes.insert(value, sizes.extents(&view.shape));
                        }
                    }
                    schedule.to_string()
                }
                Err(error) => {
                    format!("Not shown, as it does not take the sizes that were assumed: {error}\n")
                }
            }
        };
        let heading = if segments.len() > 1 {
            format!("Segment {number} of {}\n", segments.len())
        } else {
            String::new()
        };
        write!(text, "{heading}{description}").expect("a string accepts any text");
    }
    text
}

/// Shapes as earlier segments gave them, or else assumed ones. Sizes that only a run can tell are taken to be 1.
fn assumed_sizes(graph: &Graph, segment: &Segment, shapes: &FxHashMap<Value, Vec<usize>>) -> Sizes {
    let mut sizes = Sizes::default();
    for (input, is_size) in segment.inputs.iter().zip(size_inputs(graph, segment)) {
        let assumed = || {
            let axes = graph.shape(*input).iter().enumerate();
            axes.map(|(axis, dim)| dim.extent().unwrap_or(if axis == 0 { 1 } else { ASSUMED_EXTENT }))
                .collect()
        };
        let shape: Vec<_> = shapes.get(input).cloned().unwrap_or_else(assumed);
        if is_size {
            sizes.push_tensor(
                &Tensor::new(&shape, vec![1i64; shape.iter().product()]).cast(graph.dtype(*input)),
            );
        } else {
            sizes.push_shape(&shape);
        }
    }
    sizes
}
