//! Looking at plans without a GPU.

use umiak_gpu::Properties;
use umiak_ir::interpreter::{Segment, Stage, Work};
use umiak_ir::{Graph, Result, bail, ensure};
use umiak_schedule::{Sizes, cut, describe_segments, runs_on_host, size_inputs, trace};

use crate::emit::emit;
use crate::loops::{PlannedLoop, describe_loops};
use crate::plan::{Plan, prepare};
use crate::step::Target;
use crate::variants::{ranked, workload};

/// The steps of each segment, as an H100 would run them.
pub fn schedule(graph: &Graph) -> Result<String> {
    let graph = prepare(graph)?;
    let mut text = describe_segments(&graph, |segment, sizes| {
        Ok(Plan::new(&graph, segment, sizes, Target::new(Properties::H100))?.schedule)
    });
    // A loop that does not take the sizes that were assumed is left out.
    for planned in describe_loops(&graph, 1, Properties::H100).into_iter().flatten().flatten() {
        text += &format!("One kernel in place of its body's segment: {}", planned.description);
    }
    Ok(text)
}

/// For each loop, its kernel if it runs as one when free first axes are `batch` long.
pub fn planned_loops(graph: &Graph, batch: usize, gpu: Properties) -> Result<Vec<Option<PlannedLoop>>> {
    describe_loops(&prepare(graph)?, batch, gpu).into_iter().collect()
}

pub struct PlannedKernel {
    /// Its kind, such as `gemm_hopper`.
    pub name: &'static str,
    /// The whole source text of each variant, the most promising first.
    pub sources: Vec<String>,
}

/// The segment of a graph that has just one, and what enters it for inputs of each set of shapes.
fn only_segment(graph: &Graph, shape_sets: &[Vec<Vec<usize>>]) -> Result<(Segment, Vec<Sizes>)> {
    let program = cut(graph);
    let [Stage { work: Work::Segment(segment, ()), .. }] = &program.stages[..] else {
        bail!(Input, "the graph is not one segment")
    };
    ensure!(!size_inputs(graph, segment).contains(&true), Input, "the graph takes sizes");
    ensure!(!runs_on_host(&graph.node(segment.nodes[0]).op), Input, "the graph runs on the host");
    let entering = |shapes: &Vec<Vec<usize>>| {
        let mut sizes = Sizes::default();
        for input in &segment.inputs {
            let position = graph.inputs().iter().position(|port| port.value == *input);
            sizes.push_shape(&shapes[position.expect("only inputs enter the first segment")]);
        }
        sizes
    };
    Ok((segment.clone(), shape_sets.iter().map(entering).collect()))
}

/// The kernels of one run of a graph that is one segment, on inputs of these shapes.
pub fn planned_kernels(graph: &Graph, shapes: &[Vec<usize>], gpu: Properties) -> Result<Vec<PlannedKernel>> {
    let graph = prepare(graph)?;
    let (segment, mut entering) = only_segment(&graph, &[shapes.to_vec()])?;
    let sizes = &mut entering[0];
    let plan = Plan::new(&graph, &segment, sizes, Target::new(gpu))?;
    let mut kernels = Vec::new();
    for (step, checks_overflow) in
        plan.schedule.tasks.iter().zip(plan.watched).filter(|(step, _)| !step.fills_constant())
    {
        let target = Target { checks_overflow, ..Target::new(gpu) };
        let mut sources = Vec::new();
        for variant in ranked(step, workload(step, sizes), gpu) {
            sources.push(sizes.scoped(|sizes| trace(sizes, || emit(step, variant, target)))?.0.source);
        }
        kernels.push(PlannedKernel {
            name: sources[0].name,
            sources: sources.iter().map(|source| source.text()).collect(),
        });
    }
    Ok(kernels)
}

/// How many plans such a graph needs for inputs of all these sets of shapes.
pub fn plans_needed(graph: &Graph, shape_sets: &[Vec<Vec<usize>>], gpu: Properties) -> Result<usize> {
    let graph = prepare(graph)?;
    let (segment, entering) = only_segment(&graph, shape_sets)?;
    let mut plans: Vec<Plan> = Vec::new();
    for mut sizes in entering {
        if !plans.iter().any(|plan| plan.formulas.evaluate(&mut sizes)) {
            plans.push(Plan::new(&graph, &segment, &mut sizes, Target::new(gpu))?);
        }
    }
    Ok(plans.len())
}
