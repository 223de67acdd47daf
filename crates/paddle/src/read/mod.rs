//! From files to [`Code`].

mod archive;
mod branches;
mod json;
mod legacy;
mod locate;
mod pir;
mod proto;
mod release;
mod scan;
mod sniff;
mod weights;

use std::path::Path;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use umiak_ir::{Context, Result, ensure};

use crate::code::Code;
use crate::{Format, Program, limits};
pub(crate) use locate::{Store, find};

pub(crate) fn from_bytes(graph: Bytes, weights: Option<Bytes>) -> Result<Program> {
    let mut program = without_weights(graph, "the graph".into())?;
    match weights {
        Some(weights) => attach_combined(&mut program, weights).context(|| "the weights")?,
        None => program.weights_hint = Some("no weights were given".into()),
    }
    Ok(program)
}

pub(crate) fn from_store(store: &Store, graph: &Path, weights: Option<&Path>) -> Result<Program> {
    let mut program =
        without_weights(store.read(graph).context(|| graph.display())?, graph.display().to_string())?;
    program.files.push(graph.to_owned());
    if let Some(path) = weights.map(Path::to_owned).or_else(|| store.weights_beside(graph)) {
        let file = if weights.is_some() { Store::Disk.read(&path) } else { store.read(&path) };
        file.and_then(|file| attach_combined(&mut program, file)).context(|| path.display())?;
        program.files.push(path);
    } else {
        for (path, tensor) in weights::attach_separate(&mut program.code, store, graph)? {
            program.files.push(path);
            program.stored.push(tensor);
        }
        program.weights_hint = Some(weights_hint(store, graph, program.files.len() > 1));
    }
    if let Store::Archive { path, .. } = store {
        program.files = [path.as_path()].into_iter().chain(weights).map(Path::to_owned).collect();
    }
    program.home = Some((store.clone(), graph.to_owned()));
    Ok(program)
}

/// Why a parameter may be missing, when no file holds them all.
fn weights_hint(store: &Store, graph: &Path, has_separate_files: bool) -> String {
    if has_separate_files || graph.extension().is_none() {
        return "its folder has neither __params__ nor a file of the parameter's name".into();
    }
    let mut hint = format!("{} does not exist", locate::usual_weights(graph).display());
    if store.has(&graph.with_extension("pdparams")) {
        hint += ", and the .pdparams beside the graph is a training checkpoint, which cannot replace it";
    } else {
        hint += "; put the file there, or name it with --weights";
    }
    hint
}

fn without_weights(graph: Bytes, label: String) -> Result<Program> {
    let (format, code) = read_graph(&graph).context(|| &label)?;
    Ok(Program {
        format,
        code,
        label,
        files: Vec::new(),
        graph_file: graph,
        stored: Vec::new(),
        weights_hint: None,
        home: None,
    })
}

fn attach_combined(program: &mut Program, file: Bytes) -> Result<()> {
    program.stored.push(file.clone());
    weights::attach_combined(&mut program.code, file)
}

fn read_graph(file: &Bytes) -> Result<(Format, Code)> {
    limits::check(file.len(), limits::GRAPH_BYTES, "bytes of graph")?;
    sniff::refuse_foreign(file)?;
    ensure!(!file.starts_with(&[0; 4]), Model, "it is not a graph; it may be weights (.pdiparams), or blank");
    let (format, mut code) = match sniff::json_text(file) {
        Some(text) => (Format::Pir, pir::read(&text?)?),
        None => {
            (Format::Legacy, legacy::read(file).map_err(|error| sniff::wrapped_json(file).unwrap_or(error))?)
        }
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
    limits::check(code.inputs.len().max(code.outputs.len()), limits::FIELDS, "inputs or outputs")?;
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
