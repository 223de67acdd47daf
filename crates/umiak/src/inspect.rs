//! What a model holds, and what each back end makes of it.

use std::collections::BTreeMap;

use serde::Serialize;
use umiak_ir::{Result, Unsupported};
use umiak_paddle::Declaration;

use crate::model::import_options;
use crate::{Backend, DType, Model, Options, TensorInfo};

/// A description of a model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// `legacy` for the protobuf of Paddle 1 and 2, or `pir` for the JSON of Paddle 3.
    pub format: String,
    /// Whether the weights were found.
    pub has_weights: bool,
    /// Whether PaddleSlim or Umiak has quantized it.
    pub is_quantized: bool,
    /// In feed order.
    pub inputs: Vec<TensorInfo>,
    /// In fetch order.
    pub outputs: Vec<TensorInfo>,
    /// How often each Paddle operator occurs.
    pub operators: BTreeMap<String, usize>,
    /// The lowest opset at which the model converts to ONNX, if it converts.
    pub lowest_opset: Option<u32>,
    /// What each of `cpu`, `cuda`, `onnx` and `tensorrt` cannot handle.
    pub unsupported: BTreeMap<String, Vec<Refusal>>,
}

/// An operator that a back end cannot handle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The Paddle operator, such as `conv2d`.
    pub operator: String,
    /// The name of its first output.
    pub output: String,
    /// Where it stands in the model.
    pub place: String,
    /// Why it is refused.
    pub reason: String,
}

impl Model {
    /// Describes the model. This needs no native library, and works without the weights.
    ///
    /// ```
    /// # let model = umiak::Model::open("../../examples/stripes")?;
    /// let inspection = model.inspect(&Default::default())?;
    /// assert_eq!(inspection.operators["conv2d"], 2);
    /// assert!(inspection.unsupported["tensorrt"].is_empty());
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn inspect(&self, options: &Options) -> Result<Inspection> {
        let program = &self.program;
        let options = Options { seeded_weights: !program.has_weights(), ..options.clone() };
        let unconverted = refusals(&umiak_paddle::unsupported(program, &import_options(&options)?)?);
        let operators = program.operator_counts();
        let mut inspection = Inspection {
            format: program.format().to_string(),
            has_weights: program.has_weights(),
            is_quantized: self.quantization.is_some()
                || operators.keys().any(|name| name.contains("quantize")),
            inputs: declared(program.inputs()),
            outputs: declared(program.outputs()),
            operators,
            lowest_opset: None,
            unsupported: Backend::listed().map(|(name, _)| (name.to_string(), unconverted.clone())).collect(),
        };
        if !unconverted.is_empty() {
            return Ok(inspection);
        }

        let imported = self.import(&options)?;
        inspection.inputs = TensorInfo::list(&imported, imported.inputs());
        inspection.outputs = TensorInfo::list(&imported, imported.outputs());
        for (name, backend) in Backend::listed() {
            let graph = self.prepare(imported.clone(), &options, backend.wants())?;
            inspection
                .unsupported
                .insert(name.into(), refusals(&backend.implementation().unsupported(&graph)));
            if backend == Backend::OnnxRuntime {
                inspection.lowest_opset = umiak_onnx::lowest_opset(&graph);
            }
        }
        Ok(inspection)
    }

    /// Describes how a back end would run the model: which operators share a kernel, and in which layout. The text is
    /// for people, and may change. This needs no GPU, library or weights.
    pub fn schedule(&self, backend: Backend, options: &Options) -> Result<String> {
        let options = Options { seeded_weights: !self.program.has_weights(), ..options.clone() };
        backend.implementation().schedule(&self.compile(&options, backend.wants())?, &options.settings())
    }
}

fn refusals(found: &[Unsupported]) -> Vec<Refusal> {
    let describe = |Unsupported { origin, reason }: &Unsupported| Refusal {
        operator: origin.operator.clone(),
        output: origin.output.clone(),
        place: origin.place.clone(),
        reason: reason.clone(),
    };
    let mut refusals: Vec<_> = found.iter().map(describe).collect();
    refusals.dedup();
    refusals
}

/// Leaves out those of a type that Umiak lacks, which are among the refusals.
fn declared(declarations: Vec<Declaration>) -> Vec<TensorInfo> {
    let describe = |Declaration { name, dtype, shape }| {
        Some(TensorInfo { name, dtype: DType::from_name(&dtype)?, shape })
    };
    declarations.into_iter().filter_map(describe).collect()
}
