//! What a back end wants of the passes.

use umiak_ir::{Graph, Result};
use umiak_passes::OptimizeOptions;
use umiak_quant::PlaceOptions;

/// The form in which a back end runs a graph fastest.
#[derive(Clone, Copy, Debug)]
pub struct Wants {
    /// The rewrite rules, or `None` for none.
    pub rules: Option<umiak_passes::Target>,
    pub quantization: PlaceOptions,
}

impl Wants {
    /// The rules that help everywhere, and only the quantization that the model itself has.
    pub const EXACT: Self = Self::new(umiak_passes::Target::Any, umiak_quant::Target::Exact);
    pub const TENSORRT: Self = Self::new(umiak_passes::Target::Any, umiak_quant::Target::TensorRt);
    pub const ONNX_RUNTIME: Self =
        Self::new(umiak_passes::Target::OnnxRuntime, umiak_quant::Target::OnnxRuntime);

    pub const fn new(rules: umiak_passes::Target, target: umiak_quant::Target) -> Self {
        Self { rules: Some(rules), quantization: PlaceOptions { target, before_opset_13: false } }
    }

    /// Optimises the graph and places its quantization. Converting to FP16 comes after this.
    pub fn apply(self, mut graph: Graph) -> Result<Graph> {
        if let Some(target) = self.rules {
            graph = umiak_passes::optimize(&graph, &OptimizeOptions { target })?;
        }
        umiak_quant::place(graph, self.quantization)
    }
}
