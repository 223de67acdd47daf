//! What a server serves.

use std::sync::Arc;

use umiak_ir::{DType, Result, Tensor};
use umiak_pipelines::{Ocr, Predictor};

/// Fails if the hardware that the models run on no longer works.
pub type Probe = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Loaded and warmed up.
#[derive(Default)]
pub struct Services {
    pub ocr: Option<Arc<Ocr>>,
    pub models: Vec<ServedModel>,
    /// How many pages or runs to work on at once.
    pub workers: usize,
    pub probe: Option<Probe>,
}

pub struct ServedModel {
    pub name: String,
    pub tensors: Arc<dyn TensorModel>,
    /// If the model's folder says how to prepare an image for it.
    pub predictor: Option<Arc<Predictor>>,
}

/// A model that several threads can run at once.
pub trait TensorModel: Send + Sync {
    fn inputs(&self) -> Vec<Port>;
    fn outputs(&self) -> Vec<Port>;
    /// Gives the outputs in their order. Inputs that do not suit the model are an error of the kind `Input`.
    fn run(&self, inputs: Vec<(String, Tensor)>) -> Result<Vec<Tensor>>;
}

/// An input or an output.
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// `None` is a dynamic axis.
    pub shape: Vec<Option<usize>>,
}
