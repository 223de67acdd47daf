//! Opening a model, which may have been saved in both formats under one name.

use std::path::Path;

use bytes::Bytes;
use umiak_ir::{Context, Graph, Node, Op, Result, ensure};

use crate::{Program, import, read};

impl Program {
    /// Reads the model at a graph file, a path prefix, a folder or a tar archive.
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_files(path, None)
    }

    /// The same, with a weights file in place of the one beside the graph.
    pub fn from_files(path: &Path, weights: Option<&Path>) -> Result<Self> {
        let (store, graph) = read::find(path).context(|| path.display())?;
        let (found, twin) = (read::from_store(&store, &graph, weights), graph.with_extension("pdmodel"));
        if graph == path || graph.extension().is_none_or(|extension| extension != "json") || !store.has(&twin)
        {
            return found;
        }
        // PaddleX ships some models in both formats, but a new export also leaves the other format's old
        // graph behind. File times do not survive copying, so the contents decide.
        match (found, read::from_store(&store, &twin, weights)) {
            (Ok(pir), Ok(legacy)) => {
                ensure!(
                    outline(&pir) == outline(&legacy),
                    Model,
                    "{} and {} are different models, so one is left from an earlier export; name the file \
                     that you mean, or delete the other",
                    graph.display(),
                    twin.display()
                );
                Ok(pir)
            }
            (Err(_), Ok(legacy)) if legacy.has_weights() => Ok(legacy),
            (found, _) => found,
        }
    }

    /// Reads the contents of a graph file and of its combined weights file.
    pub fn from_bytes(graph: Bytes, weights: Option<Bytes>) -> Result<Self> {
        read::from_bytes(graph, weights)
    }
}

/// What two exports of one model have in common: the interface and the steps on real numbers, in any order.
/// They differ in their names, copies and shape arithmetic.
fn outline(program: &Program) -> Option<Vec<String>> {
    let graph = import::sketch(program)?;
    let inputs = graph.inputs().iter().map(|port| format!("{} {}", port.name, graph.ty(port.value)));
    let outputs = graph.outputs().iter().map(|port| graph.dtype(port.value).to_string());
    let mut steps: Vec<_> = graph.all_nodes().into_iter().filter_map(|node| step(&graph, node)).collect();
    steps.extend(inputs.chain(outputs));
    steps.sort_unstable();
    Some(steps)
}

/// An operator with its settings and its scalar constants.
fn step(graph: &Graph, node: &Node) -> Option<String> {
    let is_plumbing = node.op.is_view() || matches!(node.op, Op::Expand | Op::Cast(_) | Op::If | Op::Loop);
    let reals = || node.inputs.iter().filter(|&&operand| graph.dtype(operand).is_float());
    let scalars = reals().filter(|&&operand| graph.ty(operand).count().is(1));
    let scalars: Vec<_> = scalars.filter_map(|&operand| Some(graph.uniform_value(operand)? as f32)).collect();
    (!is_plumbing && reals().next().is_some()).then(|| format!("{:?} {scalars:?}", node.op))
}
