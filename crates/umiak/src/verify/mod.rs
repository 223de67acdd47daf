//! Comparing a back end with a reference, and finding the first layer at which they part.

pub(crate) mod detections;
pub(crate) mod difference;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde::Serialize;
use umiak_ir::{DType, Evaluator, Executor, Graph, Op, Rebuild, Result, Tensor, Value, Verbatim, ensure};
use umiak_passes::Columns;

pub use difference::Difference;

use crate::signature::Signature;
use crate::{Backend, Feed, Model, Options, Precision, TensorInfo, samples};

const FP32_TOLERANCE: f64 = 1e-3;
const FP16_TOLERANCE: f64 = 2e-2;
/// BF16 has three bits fewer than FP16.
const BF16_TOLERANCE: f64 = 8.0 * FP16_TOLERANCE;
/// One rounding that goes the other way moves an activation by a whole step.
const INT8_TOLERANCE: f64 = 1e-1;

/// What to verify. Start from `VerifyOptions::default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// The back end under test.
    pub backend: Backend,
    /// The inputs. When empty, inputs are made up, in two sizes if any axis is dynamic.
    pub inputs: Feed,
    /// Paddle's own results for `inputs`, by name: outputs, and any inner values. When empty, the
    /// reference is the graph without rewrites, on the CPU evaluator.
    pub expected: Feed,
    /// The largest [`Difference::error`] that passes. By default 0.001, or 0.02 in FP16, or 0.1 for a
    /// quantized model, or 0.16 in BF16 and for a model that rounds to bfloat16 itself.
    pub tolerance: Option<f64>,
}

/// The outcome of [`Model::verify`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether every output of every trial is within the tolerance.
    pub passed: bool,
    /// The tolerance that was applied.
    pub tolerance: f64,
    /// One for each set of inputs.
    pub trials: Vec<Trial>,
}

/// The comparison on one set of inputs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The inputs, with the shapes that were tried.
    pub inputs: Vec<TensorInfo>,
    /// The outputs that have a reference, in fetch order.
    pub outputs: Vec<Difference>,
    /// If an output failed, the named values outside loops and branches, in Paddle's order. Values
    /// that a rewrite removed are absent.
    pub layers: Vec<Difference>,
}

impl Trial {
    /// The first layer that is outside the tolerance.
    pub fn first_divergence(&self) -> Option<&Difference> {
        self.layers.iter().find(|layer| !layer.passed)
    }
}

impl Model {
    /// Compares a back end's results with a reference. A mismatch is an outcome, not an error.
    ///
    /// ```
    /// # let model = umiak::Model::open("../../examples/stripes")?;
    /// let mut options = umiak::Options::default();
    /// options.precision = umiak::Precision::Fp16;
    ///
    /// let outcome = model.verify(&options, &Default::default())?;
    /// assert!(outcome.passed, "{:?}", outcome.trials[0].first_divergence());
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn verify(&self, options: &Options, verify: &VerifyOptions) -> Result<Verification> {
        ensure!(verify.tolerance.is_none_or(|most| most >= 0.0), Input, "the tolerance must be zero or more");
        let reference = self.import(options)?;
        let compiled = self.prepare(reference.clone(), options, verify.backend.wants())?;
        let has = |is_wanted: fn(&Op) -> bool| reference.all_nodes().iter().any(|node| is_wanted(&node.op));
        ensure!(
            !has(|op| matches!(op, Op::Random { .. })),
            Unsupported,
            "the model draws random numbers, so no two runs agree; cut it before them with --outputs"
        );
        let tolerance = verify.tolerance.unwrap_or(match options.precision {
            Precision::Bf16 => BF16_TOLERANCE,
            _ if has(|op| *op == Op::Cast(DType::BF16)) => BF16_TOLERANCE,
            _ if has(|op| matches!(op, Op::Quantize { .. })) => INT8_TOLERANCE,
            Precision::Fp16 => FP16_TOLERANCE,
            Precision::Fp32 => FP32_TOLERANCE,
        });
        let signature = Signature::new(self, &reference);
        let input_sets = if verify.inputs.is_empty() && !reference.inputs().is_empty() {
            ensure!(verify.expected.is_empty(), Input, "expected results need the inputs that gave them");
            samples::two_sizes(&reference)?
        } else {
            vec![signature.arrange(&verify.inputs)?]
        };
        let expected =
            verify.expected.iter().map(|(name, tensor)| (name.clone(), tensor.0.clone())).collect();
        let start =
            |graph: Graph| Ok(Box::new(self.start(verify.backend, graph, options)?) as Box<dyn Executor>);
        Comparison { reference, compiled, expected, tolerance, start: &start }.run(&input_sets)
    }
}

type Named = HashMap<String, Tensor>;

struct Comparison<'a> {
    reference: Graph,
    compiled: Graph,
    expected: Named,
    tolerance: f64,
    /// Readies a graph on the back end under test.
    start: &'a dyn Fn(Graph) -> Result<Box<dyn Executor>>,
}

impl Comparison<'_> {
    fn run(&self, input_sets: &[Vec<Tensor>]) -> Result<Verification> {
        let executor = (self.start)(self.compiled.clone())?;
        let trials: Vec<_> =
            input_sets.iter().map(|inputs| self.trial(&*executor, inputs)).collect::<Result<_>>()?;
        let passed = trials.iter().flat_map(|trial| &trial.outputs).all(|output| output.passed);
        Ok(Verification { passed, tolerance: self.tolerance, trials })
    }

    fn trial(&self, executor: &dyn Executor, inputs: &[Tensor]) -> Result<Trial> {
        let mut found = by_name(&self.compiled, executor.run(inputs)?);
        let wanted = if self.expected.is_empty() {
            by_name(&self.reference, Evaluator::new(self.reference.clone()).run(inputs)?)
        } else {
            self.expected.clone()
        };
        detections::align(&self.reference, &mut found, &wanted)?;
        let ports = self.reference.outputs().iter().map(|port| (port.name.as_str(), port.value));
        let unchecked: Vec<_> =
            ports.clone().map(|(name, _)| name).filter(|&name| !wanted.contains_key(name)).collect();
        let (outputs, unchecked) = (self.compare(ports, &found, &wanted), unchecked.join(", "));
        ensure!(
            !outputs.is_empty(),
            Input,
            "no expected result is named after an output of the model: {unchecked}"
        );
        if !unchecked.is_empty() {
            log::warn!("these outputs have no expected result, so they are not checked: {unchecked}");
        }
        let layers =
            if outputs.iter().all(|output| output.passed) { Vec::new() } else { self.layers(inputs)? };
        Ok(Trial { inputs: TensorInfo::as_given(&self.reference, inputs), outputs, layers })
    }

    /// Runs both graphs again, with the values that they both name as outputs.
    fn layers(&self, inputs: &[Tensor]) -> Result<Vec<Difference>> {
        let compiled_values: HashMap<_, _> = named_values(&self.compiled).into_iter().collect();
        let mut shared = named_values(&self.reference);
        shared.retain(|(name, _)| compiled_values.contains_key(name));
        if shared.is_empty() {
            return Ok(Vec::new());
        }
        let probes: Vec<_> = shared.iter().map(|&(name, _)| (name, compiled_values[name])).collect();
        let probed = with_outputs(&self.compiled, &probes)?;
        let found = by_name(&probed, (self.start)(probed.clone())?.run(inputs)?);
        let mut wanted =
            by_name(&probed, Evaluator::new(with_outputs(&self.reference, &shared)?).run(inputs)?);
        wanted.extend(self.expected.clone());
        Ok(self.compare(shared.into_iter(), &found, &wanted))
    }

    /// `values` belong to the reference graph.
    fn compare<'a>(
        &self,
        values: impl Iterator<Item = (&'a str, Value)>,
        found: &Named,
        wanted: &Named,
    ) -> Vec<Difference> {
        let compare = |(name, value): (&str, Value)| {
            let operator =
                self.reference.producer(value).map(|node| node.origin.to_string()).unwrap_or_default();
            let tensors = [found.get(name)?, wanted.get(name)?];
            let columns = Columns::of(&self.reference, value, tensors[1].shape());
            Some(Difference::new(name, operator, tensors, &columns, self.tolerance))
        };
        values.filter_map(compare).collect()
    }
}

fn by_name(graph: &Graph, outputs: Vec<Tensor>) -> Named {
    graph.outputs().iter().map(|port| port.name.clone()).zip(outputs).collect()
}

/// The main block's results, in order, whose names no other value has. Eight-bit levels are left out,
/// since a back end may shift them.
fn named_values(graph: &Graph) -> Vec<(&str, Value)> {
    let results = graph.nodes(graph.main()).flat_map(|node| &node.outputs);
    let comparable = results.filter(|&&value| !matches!(graph.dtype(value), DType::I8 | DType::U8));
    let mut named: Vec<_> = comparable.filter_map(|&value| Some((graph.name(value)?, value))).collect();
    let mut counts = HashMap::new();
    let names =
        named.iter().map(|&(name, _)| name).chain(graph.inputs().iter().map(|port| port.name.as_str()));
    names.for_each(|name| *counts.entry(name).or_insert(0) += 1);
    named.retain(|(name, _)| counts[name] == 1);
    named
}

fn with_outputs(graph: &Graph, outputs: &[(&str, Value)]) -> Result<Graph> {
    let mut rebuild = Rebuild::new(graph);
    let inputs = rebuild.copy_inputs()?;
    rebuild.copy_block(graph.main(), &inputs, &mut Verbatim)?;
    for &(name, value) in outputs {
        let value = rebuild.mapped(value)?;
        rebuild.output(name, value);
    }
    Ok(rebuild.finish())
}
