//! Names for values and for dynamic extents.

use rustc_hash::FxHashMap;
use umiak_ir::{Dim, Graph, Type};

use crate::proto::{Dimension, TensorShape, TensorType, TypeProto, ValueInfo, data_type};

/// Hands out names that are unique in the whole model, as ONNX requires of nested graphs too.
#[derive(Default)]
pub struct Names {
    /// For each name in use, the last number that was tried after it.
    taken: FxHashMap<String, usize>,
}

impl Names {
    /// `wanted` itself if it is free, else with a number after it.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.taken.contains_key(&name) {
            let repeats = self.taken.entry(wanted.to_owned()).or_default();
            *repeats += 1;
            name = format!("{wanted}.{repeats}");
        }
        self.taken.insert(name.clone(), 0);
        name
    }
}

/// Gives equal extents one name, which lets runtimes reuse buffers and fuse more.
#[derive(Default)]
pub struct Extents {
    named: FxHashMap<Dim, String>,
}

impl Extents {
    /// Names the dynamic axes of the inputs as Paddle2ONNX does, since its callers look for those names.
    pub fn of_inputs(graph: &Graph) -> Self {
        let mut extents = Self::default();
        for dim in graph.inputs().iter().flat_map(|port| graph.shape(port.value)) {
            extents.name(dim, "DynamicDimension.");
        }
        extents
    }

    fn name(&mut self, dim: &Dim, prefix: &str) -> Option<String> {
        let number = self.named.len();
        let name = || self.named.entry(dim.clone()).or_insert_with(|| format!("{prefix}{number}")).clone();
        dim.known().is_none().then(name)
    }

    pub fn describe(&mut self, name: &str, ty: &Type) -> ValueInfo {
        let dimension = |dim: &Dim| Dimension { value: dim.known(), param: self.name(dim, "dim") };
        let shape = TensorShape { dim: ty.shape.iter().map(dimension).collect() };
        let tensor = TensorType { elem_type: data_type(ty.dtype), shape };
        ValueInfo { name: name.into(), value_type: TypeProto { tensor } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_names_avoid_the_models_own() {
        let mut names = Names::default();
        let claimed = ["x", "x.1", "x", "x.2", "x"].map(|wanted| names.claim(wanted));
        assert_eq!(claimed, ["x", "x.1", "x.2", "x.2.1", "x.3"]);
    }
}
