//! The layer plan: a TensorRT network as plain data, in TensorRT's own terms.

mod boundary;
pub mod calls;
mod layer;
mod text;

use std::sync::Arc;

use umiak_ir::{DType, Origin, Tensor};

pub use layer::*;

/// A tensor of the network, below [`Plan::tensor_count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorId(pub usize);

/// Everything that is handed to the builder. Its `Display` form lists the layers.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) inputs: Vec<Input>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) tensor_count: usize,
}

/// A tensor under the name by which the runtime finds it.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: String,
    pub tensor: TensorId,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub binding: Binding,
    pub dtype: DType,
    /// `None` is a dynamic axis.
    pub shape: Vec<Option<usize>>,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub binding: Binding,
    /// The model's type, which the engine may have narrowed.
    pub dtype: DType,
    /// An int64 scalar that says how many rows are real, when the rest are padding.
    pub count: Option<Binding>,
    /// What the model gives instead of no rows.
    pub placeholder: Option<Tensor>,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub kind: Kind,
    /// In the positions of TensorRT's `setInput`.
    pub inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
    pub origin: Arc<Origin>,
}

/// The inside of a loop or of one branch.
#[derive(Clone, Debug)]
pub struct Body {
    pub params: Vec<TensorId>,
    pub layers: Vec<Layer>,
    pub results: Vec<TensorId>,
}

impl Plan {
    /// The engine's outputs in order: each result, followed by its count if it has one.
    pub(crate) fn output_bindings(&self) -> impl Iterator<Item = &Binding> {
        self.outputs.iter().flat_map(|output| [&output.binding].into_iter().chain(&output.count))
    }

    /// Drops the layers that no output depends on.
    pub(crate) fn prune(&mut self) {
        let mut is_live = vec![false; self.tensor_count];
        self.output_bindings().for_each(|binding| is_live[binding.tensor.0] = true);
        prune(&mut self.layers, &mut is_live);
    }
}

fn prune(layers: &mut Vec<Layer>, is_live: &mut [bool]) {
    layers.reverse();
    layers.retain_mut(|layer| {
        if !layer.outputs.iter().any(|output| is_live[output.0]) {
            return false;
        }
        layer.inputs.iter().flatten().for_each(|input| is_live[input.0] = true);
        for body in layer.kind.bodies_mut() {
            body.results.iter().for_each(|result| is_live[result.0] = true);
            prune(&mut body.layers, is_live);
        }
        true
    });
    layers.reverse();
}
