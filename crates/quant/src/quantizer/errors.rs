//! Measuring what quantization costs, in each layer and at the outputs.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Builder, Evaluator, Executor, Graph, Node, Op, Rebuild, Result, Tensor, Value, Verbatim};
use umiak_passes::Columns;

use super::plan::candidates;
use super::ranges::observe;
use super::{LayerReport, Plan, Progress};
use crate::{Target, place};

/// How many samples a layer's errors are measured on. They only rank the layers.
const SAMPLES_PER_LAYER: usize = 8;

/// The sums of squares behind a relative error.
#[derive(Clone, Copy, Default)]
struct Squares {
    difference: f64,
    expected: f64,
}

impl Squares {
    fn add(&mut self, [found, wanted]: [f32; 2]) {
        self.difference += f64::from(found - wanted).powi(2);
        self.expected += f64::from(wanted).powi(2);
    }

    fn relative(self) -> f64 {
        let ratio = (self.difference / self.expected.max(f64::MIN_POSITIVE)).sqrt();
        if ratio.is_nan() { f64::INFINITY } else { ratio }
    }
}

/// Shows `see` each finite expected element and the actual one. A result of another shape is all wrong.
fn pairs(actual: &Tensor, expected: &Tensor, mut see: impl FnMut(usize, [f32; 2])) {
    let is_comparable = actual.shape() == expected.shape();
    let (actual, expected) = (actual.values::<f32>(), expected.values::<f32>());
    for (position, &wanted) in expected.iter().enumerate().filter(|(_, wanted)| wanted.is_finite()) {
        see(position, [if is_comparable { actual[position] } else { 0.0 }, wanted]);
    }
}

/// Some of `samples`, evenly spread.
fn few_of<T>(samples: &[T]) -> impl Iterator<Item = &T> {
    samples.iter().step_by(samples.len().div_ceil(SAMPLES_PER_LAYER))
}

/// Runs each planned layer in INT8 on the float model's own inputs to it.
pub(super) fn layer_errors(
    graph: &Graph,
    plan: &Plan,
    samples: &[Vec<Tensor>],
    progress: &mut Progress,
) -> Result<Vec<LayerReport>> {
    let mut layers = candidates(graph);
    layers.retain(|layer| plan.layers.contains(&layer.origin.output));
    let by_output: FxHashMap<_, _> = layers.iter().map(|&layer| (layer.output(), layer)).collect();
    let operands: FxHashSet<_> = layers.iter().flat_map(|layer| &layer.inputs).collect();
    let (mut seen, mut squares) = (FxHashMap::default(), FxHashMap::<&str, Squares>::default());
    let samples: Vec<_> = few_of(samples).cloned().collect();
    observe(&Evaluator::new(graph.clone()), &samples, ("layer errors", progress), &mut |value, tensor| {
        if let Some(layer) = by_output.get(&value)
            && let Some(rounded) = run_quantized(graph, layer, plan, &seen)?
        {
            let squares = squares.entry(&layer.origin.output).or_default();
            pairs(&rounded, tensor, |_, pair| squares.add(pair));
        }
        if operands.contains(&value) {
            seen.insert(value, tensor.clone());
        }
        Ok(())
    })?;

    let mut reported = FxHashSet::default();
    let origins = layers.iter().map(|layer| &layer.origin).filter(|origin| reported.insert(&origin.output));
    let reports = origins.map(|origin| LayerReport {
        name: origin.output.clone(),
        operator: origin.operator.clone(),
        error: squares.get(origin.output.as_str()).map_or(0.0, |squares| squares.relative()),
        sensitivity: None,
        is_quantized: true,
    });
    Ok(reports.collect())
}

/// The layer's result in INT8, if all its operands have been `seen`.
fn run_quantized(
    graph: &Graph,
    layer: &Node,
    plan: &Plan,
    seen: &FxHashMap<Value, Tensor>,
) -> Result<Option<Tensor>> {
    let mut b = Builder::new();
    let operands =
        layer.inputs.iter().map(|input| Some(b.tensor(graph.constant(*input).or(seen.get(input))?.clone())));
    let Some(operands) = operands.collect() else { return Ok(None) };
    let Some(result) = plan.quantized_layer(&mut b, graph, layer, operands)? else { return Ok(None) };
    b.output("result", result);
    Ok(Evaluator::new(b.finish()).run(&[])?.pop())
}

/// Compares quantized versions of a graph with the float one.
pub(super) struct OutputError<'a> {
    graph: Graph,
    /// Each sample, and the float graph's outputs for it.
    runs: Vec<(&'a Vec<Tensor>, Vec<Tensor>)>,
}

impl<'a> OutputError<'a> {
    pub fn new(graph: &Graph, samples: &'a [Vec<Tensor>], progress: &mut Progress) -> Result<Self> {
        let graph = before_decisions(graph)?;
        let (evaluator, mut runs) = (Evaluator::new(graph.clone()), Vec::new());
        for sample in samples {
            runs.push((sample, evaluator.run(sample)?));
            progress("float outputs", runs.len(), samples.len());
        }
        Ok(Self { graph, runs })
    }

    /// The relative error of the worst output over all samples, for the worst target, as each rounds other
    /// tensors. Once it is above `enough`, no further target is tried.
    pub fn of(&self, plan: &Plan, enough: f64) -> Result<f64> {
        let mut worst = 0.0f64;
        for target in [Target::OnnxRuntime, Target::TensorRt, Target::Exact] {
            if worst <= enough {
                worst = worst.max(self.measure(plan, target, self.runs.iter())?);
            }
        }
        Ok(worst)
    }

    /// As [`Self::of`], on a few samples and for the target that rounds most often.
    pub fn estimate(&self, plan: &Plan) -> Result<f64> {
        self.measure(plan, Target::OnnxRuntime, few_of(&self.runs))
    }

    fn measure<'r>(
        &self,
        plan: &Plan,
        target: Target,
        runs: impl Iterator<Item = &'r (&'r Vec<Tensor>, Vec<Tensor>)>,
    ) -> Result<f64> {
        let evaluator = Evaluator::new(place(plan.apply(&self.graph)?, target.into())?);
        // By output and group of columns, so that coordinates do not drown scores.
        let mut squares = vec![Vec::new(); self.graph.outputs().len()];
        for (sample, expected) in runs {
            let outputs = self.graph.outputs().iter().zip(evaluator.run(sample)?).zip(expected);
            for (groups, ((port, actual), expected)) in squares.iter_mut().zip(outputs) {
                let columns = Columns::of(&self.graph, port.value, expected.shape());
                groups.resize(groups.len().max(columns.group_count()), Squares::default());
                pairs(&actual, expected, |position, pair| groups[columns.group_of(position)].add(pair));
            }
        }
        Ok(squares.into_iter().flatten().map(Squares::relative).fold(0.0, f64::max))
    }
}

/// Labels and the rows of a detector cannot be compared number by number. Where an output is such a
/// decision, the graph is cut to give the scores that it is made from.
fn before_decisions(graph: &Graph) -> Result<Graph> {
    let layers: FxHashSet<_> = candidates(graph).iter().map(|layer| layer.id).collect();
    // What depends on a layer, split by whether it also depends on a decision.
    let (mut scores, mut decided, mut cuts) = (FxHashSet::default(), FxHashSet::default(), Vec::new());
    for node in graph.nodes(graph.main()).filter(|node| node.op != Op::Shape) {
        let reads = graph.reads(node);
        let scored: Vec<_> = reads.iter().copied().filter(|value| scores.contains(value)).collect();
        let gives_floats = node.outputs.iter().all(|&output| graph.dtype(output).is_float());
        if reads.iter().any(|value| decided.contains(value))
            || (!scored.is_empty() && !gives_floats && node.blocks.is_empty())
        {
            decided.extend(node.outputs.iter().copied());
            cuts.extend(scored);
        } else if !scored.is_empty() || !node.blocks.is_empty() || layers.contains(&node.id) {
            scores.extend(node.outputs.iter().copied().filter(|&output| graph.dtype(output).is_float()));
        }
    }
    cuts.extend(graph.main().results.iter().filter(|result| scores.contains(result)));
    cuts.sort_unstable();
    cuts.dedup();

    let mut r = Rebuild::new(graph);
    let inputs = r.copy_inputs()?;
    let results = r.copy_block(graph.main(), &inputs, &mut Verbatim)?;
    for value in if cuts.is_empty() { results } else { r.mapped_all(&cuts)? } {
        r.output(&format!("{value:?}"), value);
    }
    Ok(r.finish())
}
