//! Quantizing a float model to INT8 from sample inputs.

mod file;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use umiak_ir::{ErrorKind, Graph, Result, error};
use umiak_paddle::{ImportOptions, Program};
use umiak_passes::fold_for_quantization;
use umiak_quant::{CalibrateOptions, Method, Plan};

pub(crate) use self::file::{is_stored_model, open};
use crate::signature::Signature;
use crate::{Feed, Model, Options};

/// How a tensor's range follows from its values in the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Calibration {
    /// The largest magnitude, so that no sample is clipped
    #[cfg_attr(feature = "cli", value(alias = "minmax"))]
    MinMax,
    /// A percentile of the magnitudes
    Percentile,
    /// The range with the least squared error
    #[default]
    Mse,
}

/// How to quantize. Start from `QuantizeOptions::default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// How to choose the activations' ranges. Weights always get their own range for each channel.
    pub calibration: Calibration,
    /// For [`Calibration::Percentile`]. The default is 99.99.
    pub percentile: f64,
    /// Leaves the most sensitive layers in float, until [`Quantized::error`] is at most this. `None` is
    /// [`Quantized::ACCEPTABLE_ERROR`], and infinity quantizes every layer.
    pub max_error: Option<f64>,
}

impl Default for QuantizeOptions {
    fn default() -> Self {
        Self { calibration: Calibration::default(), percentile: 99.99, max_error: None }
    }
}

/// What quantization does to one convolution or matmul.
///
/// Errors are relative: the norm of the difference from the float result, over that result's norm.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerError {
    /// The name of the Paddle operator's output.
    pub name: String,
    /// Such as `conv2d`.
    pub operator: String,
    /// The error of the layer's own result, on exact inputs.
    pub error: f64,
    /// The error of the model's outputs when only this layer is quantized. It is measured only if layers
    /// have to stay in float.
    pub sensitivity: Option<f64>,
    /// False if the layer was left in float.
    pub quantized: bool,
}

/// A quantized model, with a report on its accuracy.
pub struct Quantized {
    model: Model,
    layers: Vec<LayerError>,
    error: f64,
}

/// What a quantized model has besides its float program.
#[derive(Debug)]
pub(crate) struct Quantization {
    plan: Plan,
    /// The files that the model was read from.
    pub files: Vec<PathBuf>,
}

impl Quantization {
    /// Quantizes the program's graph, exactly as the plan says or not at all.
    pub fn apply(&self, program: &Program, options: &ImportOptions) -> Result<Graph> {
        let graph = fold_for_quantization(&umiak_paddle::import(program, options)?)?;
        let mut fit = self.plan.check_fit(&graph);
        // A cut, or a shape that decides a branch, leaves layers out on purpose.
        if fit.is_err() && !(options.outputs.is_empty() && options.input_shapes.is_empty()) {
            let whole = umiak_paddle::import(program, &ImportOptions::default())?;
            fit = self.plan.check_fit(&fold_for_quantization(&whole)?);
        }
        fit.and_then(|()| self.plan.apply(&graph)).map_err(|cause| match cause.kind() {
            ErrorKind::Model => {
                let file = self.files.first().map(|file| format!("{}: ", file.display())).unwrap_or_default();
                error!(Model, "{file}the quantization plan does not fit: {cause}; quantize the model again")
            }
            _ => cause,
        })
    }
}

impl Model {
    /// Quantizes a float model to INT8. The samples should be like the inputs that it will get; a few
    /// dozen are usually enough. `progress` is told a stage's name, its steps done, and its steps in all.
    ///
    /// ```no_run
    /// # let samples: Vec<umiak::Feed> = Vec::new();
    /// let model = umiak::Model::open("ch_PP-OCRv4_rec_infer")?;
    /// let quantized = model.quantize(&samples, &Default::default(), |_, _, _| ())?;
    /// println!("the outputs are off by {:.1}%", 100.0 * quantized.error());
    /// quantized.save("rec.umiak")?;
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn quantize(
        &self,
        samples: &[Feed],
        options: &QuantizeOptions,
        mut progress: impl FnMut(&str, usize, usize),
    ) -> Result<Quantized> {
        // Weights are rounded after batch norms and parallel branches have been folded into them.
        let graph = fold_for_quantization(&self.import(&Options::default())?)?;
        let samples = Signature::new(self, &graph).arrange_samples(samples)?;
        let method = match options.calibration {
            Calibration::MinMax => Method::MinMax,
            Calibration::Percentile => Method::Percentile(options.percentile),
            Calibration::Mse => Method::Mse,
        };
        let max_error = options.max_error.unwrap_or(Quantized::ACCEPTABLE_ERROR);
        let options = CalibrateOptions { method, max_error };
        let result = umiak_quant::calibrate(&graph, &samples, options, &mut |stage, done, all| {
            progress(stage, done, all)
        })?;

        let layers = result.layers.into_iter().map(|layer| LayerError {
            name: layer.name,
            operator: layer.operator,
            error: layer.error,
            sensitivity: layer.sensitivity,
            quantized: layer.is_quantized,
        });
        let quantization = Some(Arc::new(Quantization { plan: result.plan, files: self.files().to_vec() }));
        let model = Self { quantization, ..self.clone() };
        Ok(Quantized { model, layers: layers.collect(), error: result.error })
    }
}

impl Quantized {
    /// The largest [`Self::error`] of a model that [is fit to ship](Self::is_fit).
    pub const ACCEPTABLE_ERROR: f64 = 0.05;

    /// The model, which converts, builds and runs like any other.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The convolutions and matmuls with constant weights, in execution order.
    pub fn layers(&self) -> &[LayerError] {
        &self.layers
    }

    /// The relative error of the model's worst output on the samples. Where an output is a decision, as
    /// labels and detections are, it is that of the scores behind the decision.
    pub fn error(&self) -> f64 {
        self.error
    }

    /// Whether it is worth shipping: some layer is quantized, and the error is acceptable.
    pub fn is_fit(&self) -> bool {
        self.error <= Self::ACCEPTABLE_ERROR && self.layers.iter().any(|layer| layer.quantized)
    }

    /// Writes one file that [`Model::open`] reads, or leaves an older one whole. If `path` is a folder,
    /// the file is `model.umiak` in it. Gives the file's path.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        file::save(&self.model, path.as_ref())
    }
}

impl fmt::Debug for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantized").field("layers", &self.layers.len()).field("error", &self.error).finish()
    }
}
