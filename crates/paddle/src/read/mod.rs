//! From files to [`Code`].

mod branches;
mod json;
mod legacy;
mod locate;
mod pir;
mod proto;
mod sniff;
mod weights;

use std::path::Path;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use umiak_ir::{Context, Result, ensure};

use crate::code::Code;
use crate::{Format, Program, limits};
use locate::Store;

pub(crate) fn open(path: &Path) -> Result<Program> {
    let (store, graph) = locate::find(path).context(|| path.display())?;
    from_store(&store, &graph, None)
}

pub(crate) fn from_files(graph: &Path, weights: Option<&Path>) -> Result<Program> {
    from_store(&Store::Disk, graph, weights)
}

pub(crate) fn from_bytes(graph: &Bytes, weights: Option<Bytes>) -> Result<Program> {
    let (format, mut code) = read_graph(graph).context(|| "the graph")?;
    let has_weights = weights.is_some();
    if let Some(weights) = weights {
        weights::attach_combined(&mut code, weights).context(|| "the weights")?;
    }
    let weights_hint = (!has_weights).then(|| "no weights were given".into());
    Ok(Program { format, code, label: "the graph".into(), files: Vec::new(), weights_hint })
}

fn from_store(store: &Store, graph: &Path, weights: Option<&Path>) -> Result<Program> {
    let (format, mut code) =
        store.read(graph).and_then(|file| read_graph(&file)).context(|| graph.display())?;
    let mut files = vec![graph.to_owned()];
    let mut weights_hint = None;
    if let Some(path) = weights.map(Path::to_owned).or_else(|| store.weights_beside(graph)) {
        store
            .read(&path)
            .and_then(|file| weights::attach_combined(&mut code, file))
            .context(|| path.display())?;
        files.push(path);
    } else if graph.extension().is_none() {
        files.extend(weights::attach_separate(&mut code, store, graph)?);
        weights_hint = Some("its folder has neither __params__ nor a file of the parameter's name".into());
    } else {
        let mut hint = format!("{} does not exist", locate::usual_weights(graph).display());
        if store.has(&graph.with_extension("pdparams")) {
            hint += ", and the .pdparams beside the graph is a training checkpoint, which cannot replace it";
        }
        weights_hint = Some(hint);
    }
    if let Store::Archive { path, .. } = store {
        files = vec![path.clone()];
    }
    Ok(Program { format, code, label: graph.display().to_string(), files, weights_hint })
}

fn read_graph(file: &Bytes) -> Result<(Format, Code)> {
    limits::check(file.len(), limits::GRAPH_BYTES, "bytes of graph")?;
    sniff::refuse_foreign(file)?;
    ensure!(!file.starts_with(&[0; 4]), Model, "it is not a graph; it may be weights (.pdiparams), or blank");
    let (format, mut code) = match sniff::json_text(file) {
        Some(text) => (Format::Pir, pir::read(&text?)?),
        None => (Format::Legacy, legacy::read(file)?),
    };
    code.main = branches::merge(code.main);
    check_interface(&code)?;
    Ok((format, code))
}

/// Checks the declared types that the import relies on. Those of other values are only hints.
fn check_interface(code: &Code) -> Result<()> {
    ensure!(
        !code.outputs.is_empty(),
        Model,
        "it has no outputs (no `fetch`), so it is not an inference model; export one with paddle.jit.save"
    );
    let mut names = FxHashSet::default();
    for &id in &code.inputs {
        let input = &code[id];
        ensure!(names.insert(&input.name), Model, "two inputs are named `{}`", input.name);
        ensure!(input.declared.is_some() && !input.is_array, Model, "input `{}` is not a tensor", input.name);
    }
    let parameters = code.variables.iter().filter(|variable| variable.is_parameter);
    for variable in code.inputs.iter().map(|&id| &code[id]).chain(parameters) {
        let dims = variable.declared.as_ref().map_or(&[][..], |declared| &declared.dims);
        limits::check_shape(dims).context(|| format!("`{}`", variable.name))?;
    }
    Ok(())
}
