//! A schedule that is reused at another size is the one that would have been made there.

use std::fmt::Write;

use umiak_ir::interpreter::Segment;
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor};
use umiak_random_graphs::{Case, Style, seeds};
use umiak_schedule::*;

fn entered(graph: &Graph, segment: &Segment, feed: &[Tensor]) -> Sizes {
    let mut sizes = Sizes::default();
    for (input, is_size) in segment.inputs.iter().zip(size_inputs(graph, segment)) {
        let tensor = &feed[graph.inputs().iter().position(|port| port.value == *input).unwrap()];
        if is_size { sizes.push_tensor(tensor) } else { sizes.push_shape(tensor.shape()) }
    }
    sizes
}

fn schedule(graph: &Graph, segment: &Segment, sizes: &mut Sizes) -> Result<(Schedule, Formulas)> {
    trace(sizes, || {
        let region = Region::new(graph, segment)?;
        lay_out(&region, &fuse(&region))
    })
}

fn spelled(schedule: &Schedule, sizes: &Sizes) -> String {
    let mut text = schedule.to_string();
    for view in schedule.tasks.iter().flat_map(|task| task.reads().chain(task.writes())) {
        writeln!(text, "{}", view.at(sizes)).unwrap();
    }
    text
}

fn output_shapes(schedule: &Schedule, sizes: &Sizes) -> Vec<Vec<usize>> {
    let shape = |output: &Output| match output {
        Output::Known(known) => known.shape.clone(),
        Output::Stored(view) => sizes.extents(&view.shape),
    };
    schedule.outputs.iter().map(shape).collect()
}

#[test]
fn where_the_guards_hold_the_schedule_and_the_shapes_are_those_of_that_size() {
    let (mut tried, mut reused) = (0, 0);
    let cases =
        seeds(600).map(|seed| Case::new(if seed % 6 == 0 { Style::Layers } else { Style::Mixed }, seed));
    for case in cases {
        let (graph, program) = (&case.graph, cut(&case.graph));
        let [(segment, _)] = program.segments()[..] else { continue };
        if program.stages.len() > 1 || runs_on_host(&graph.node(segment.nodes[0]).op) {
            continue;
        }
        let (first, formulas) = schedule(graph, segment, &mut entered(graph, segment, &case.feed)).unwrap();
        let feed = case.resized_feed();
        let mut sizes = entered(graph, segment, &feed);
        let mut own_sizes = sizes.clone();
        tried += 1;
        if !formulas.evaluate(&mut sizes) {
            continue;
        }
        reused += 1;
        let (own, _) = schedule(graph, segment, &mut own_sizes).unwrap();
        assert_eq!(spelled(&first, &sizes), spelled(&own, &own_sizes), "seed {}", case.seed);

        let expected = match Evaluator::new(graph.clone()).run(&feed) {
            Ok(outputs) => outputs,
            // Only a run can find these.
            Err(error)
                if ["out of range", "has length"].iter().any(|cause| error.to_string().contains(cause)) =>
            {
                continue;
            }
            Err(error) => panic!("seed {}: {error}", case.seed),
        };
        for (value, shape) in segment.outputs.iter().zip(output_shapes(&first, &sizes)) {
            let position = graph.outputs().iter().position(|port| port.value == *value).unwrap();
            assert_eq!(shape, expected[position].shape(), "seed {}", case.seed);
        }
    }
    assert!(reused > 200 && reused < tried, "{reused} of {tried}");
}
