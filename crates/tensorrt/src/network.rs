//! A graph in the form that TensorRT takes, by its layers or through ONNX.

use std::borrow::Cow;

use umiak_ir::{Graph, Result, Unsupported};

use crate::interface::{Exposure, Scalars, expose};
use crate::legalize::{self, bound_sorts, is_open_sort};
use crate::{Plan, Profile, lower, padding, turing};

#[derive(Clone)]
pub struct Network {
    /// Every node has a layer, and the inputs and outputs are the engine's.
    graph: Graph,
    exposures: Vec<Exposure>,
    /// The graph from before its sorts were rewritten, if any of them depends on the inputs' ranges.
    with_open_sorts: Option<Graph>,
}

impl Network {
    /// Fails with everything that TensorRT cannot build, and where to cut the model instead.
    pub fn new(source: &Graph, scalars: Scalars) -> Result<Self> {
        let network = Self::unchecked(source, scalars)?;
        legalize::refuse(source, &legalize::refusals(&network.graph))?;
        Ok(network)
    }

    fn unchecked(source: &Graph, scalars: Scalars) -> Result<Self> {
        let (exposed, exposures) = expose(&padding::pad(&legalize::decompose(source)?)?, scalars)?;
        let graph = legalize::legalize(&exposed)?;
        let has_open_sorts = exposed.all_nodes().into_iter().any(|node| is_open_sort(&exposed, node));
        Ok(Self { graph, exposures, with_open_sorts: has_open_sorts.then_some(exposed) })
    }

    /// The network for inputs within these ranges, which decide how many layers a sort needs.
    pub fn within(&self, profiles: &[Profile]) -> Result<Cow<'_, Self>> {
        let Some(open) = &self.with_open_sorts else { return Ok(Cow::Borrowed(self)) };
        let graph = legalize::legalize(&bound_sorts(open, profiles)?)?;
        Unsupported::refuse("TensorRT", &legalize::refusals(&graph))?;
        Ok(Cow::Owned(Self { graph, exposures: self.exposures.clone(), with_open_sorts: None }))
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn plan(&self) -> Result<Plan> {
        lower::lower(&self.graph, &self.exposures)
    }

    /// Refuses what TensorRT-RTX does not build for one of these compute capabilities.
    pub fn check_rtx_gpus(&self, capabilities: &[u32]) -> Result<()> {
        if capabilities.contains(&75) { turing::refuse(&self.graph) } else { Ok(()) }
    }
}

/// What TensorRT cannot build.
pub fn unsupported(graph: &Graph) -> Vec<Unsupported> {
    match Network::unchecked(graph, Scalars::default()) {
        Ok(network) => legalize::refusals(&network.graph),
        Err(error) => vec![Unsupported { origin: Default::default(), reason: error.to_string() }],
    }
}
