//! From a [`Program`] to a [`Graph`].

mod carried;
mod control;
mod custom;
mod driver;
mod seeded;

use umiak_ir::{Builder, Context, Graph, Result, Unsupported, Value, bail, ensure, error};

use crate::code::{Code, VarId};
use crate::convert::Setting;
use crate::usage::Usage;
use crate::{Program, limits};
pub use custom::CustomOp;
use driver::Driver;

/// Changes to make to a model while importing it.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// New shapes for some inputs, by name. `None` is a free axis.
    pub input_shapes: Vec<(String, Vec<Option<usize>>)>,
    /// Values to end the graph at, instead of its own outputs. Inputs that they do not need are dropped.
    pub outputs: Vec<String>,
    /// Operators to pass through instead of converting.
    pub custom_ops: Vec<CustomOp>,
    /// Makes up realistic values for parameters whose weights are missing.
    pub seeded_weights: bool,
}

/// What to do about a parameter that has no weights.
#[derive(Clone, Copy, PartialEq)]
enum MissingWeights {
    Refuse,
    MakeUp,
    /// Makes up only the small ones, whose values converters may need.
    Sketch,
}

/// Converts a model. The error lists all unsupported operators at once.
pub fn import(program: &Program, options: &ImportOptions) -> Result<Graph> {
    let missing = if options.seeded_weights { MissingWeights::MakeUp } else { MissingWeights::Refuse };
    let converted = convert(program, options, missing);
    let refuse = |(graph, found): (Graph, Vec<_>)| Unsupported::refuse("Umiak", &found).map(|()| graph);
    converted.and_then(refuse).context(|| &program.label)
}

/// The operators that [`import`] would refuse. It needs no weights.
pub fn unsupported(program: &Program, options: &ImportOptions) -> Result<Vec<Unsupported>> {
    Ok(convert(program, options, MissingWeights::Sketch).context(|| &program.label)?.1)
}

fn convert(
    program: &Program,
    options: &ImportOptions,
    missing: MissingWeights,
) -> Result<(Graph, Vec<Unsupported>)> {
    let code = &program.code;
    let outputs = chosen_outputs(code, &options.outputs)?;
    let usage = Usage::new(code, &outputs.iter().map(|&(_, id)| id).collect::<Vec<_>>());
    let mut driver =
        Driver::new(Setting { format: program.format, code, usage: &usage }, &options.custom_ops);
    let mut b = Builder::new();

    check_input_names(code, options)?;
    for &id in code.inputs.iter().filter(|&&id| options.outputs.is_empty() || usage.is_needed(id)) {
        let value = input(&mut b, code, id, options).context(|| format!("input `{}`", code[id].name))?;
        driver.assign(&mut b, id, value);
    }
    let is_read = |&id: &VarId| code[id].is_parameter && usage.is_needed(id) && !code.inputs.contains(&id);
    let parameters: Vec<VarId> = code.variable_ids().filter(is_read).collect();
    if missing == MissingWeights::MakeUp {
        seeded::check_size(code, &parameters)?;
    }
    for id in parameters {
        let value = parameter(&mut b, program, &usage, id, missing);
        let value = value.context(|| format!("parameter `{}`", code[id].name))?;
        driver.assign(&mut b, id, value);
    }

    driver.block(&mut b, &code.main)?;
    if !driver.has_refusals() {
        for (name, id) in outputs {
            ensure!(
                !code[id].is_complex(),
                Unsupported,
                "output `{name}` is complex, which is not supported"
            );
            let value = driver.tensor(id).context(|| format!("output `{name}`"))?;
            b.output(name, value);
        }
    }
    Ok((b.finish(), driver.into_refusals()))
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn chosen_outputs<'a>(code: &'a Code, names: &'a [String]) -> Result<Vec<(&'a str, VarId)>> {
    if names.is_empty() {
        return Ok(code.outputs.iter().map(|(name, id)| (name.as_str(), *id)).collect());
    }
    let find = |(position, name): (usize, &'a String)| {
        ensure!(!names[..position].contains(name), Input, "the output `{name}` is asked for twice");
        let fetched = code.outputs.iter().find(|(fetched, _)| fetched == name).map(|&(_, id)| id);
        let id = fetched.or_else(|| code.variable_ids().find(|&id| code[id].name == *name));
        let unknown = || {
            let outputs = listed(code.outputs.iter().map(|(name, _)| name));
            error!(
                Input,
                "the model has no value named `{name}`; its outputs are {outputs}{}",
                similar(code, name)
            )
        };
        Ok((name.as_str(), id.ok_or_else(unknown)?))
    };
    names.iter().enumerate().map(find).collect()
}

/// Mentions the last few values whose names contain what `name` starts with.
fn similar(code: &Code, name: &str) -> String {
    let stem = name.split(['.', '/']).next().unwrap_or(name).trim_end_matches(|c: char| !c.is_alphabetic());
    let names =
        code.variables.iter().rev().filter(|x| !x.is_parameter && x.name.contains(stem)).map(|x| &x.name);
    match listed(names.take(8)) {
        found if found.is_empty() => found,
        found => format!(", and values with similar names include {found}"),
    }
}

fn check_input_names(code: &Code, options: &ImportOptions) -> Result<()> {
    let names = || code.inputs.iter().map(|&id| &code[id].name);
    for (position, (name, _)) in options.input_shapes.iter().enumerate() {
        let is_input = names().any(|input| input == name);
        ensure!(is_input, Input, "the model has no input named `{name}`; its inputs are {}", listed(names()));
        let is_repeated = options.input_shapes[..position].iter().any(|(earlier, _)| earlier == name);
        ensure!(!is_repeated, Input, "the shape of `{name}` is given twice");
    }
    Ok(())
}

fn input(b: &mut Builder, code: &Code, id: VarId, options: &ImportOptions) -> Result<Value> {
    let (name, declared) = (&code[id].name, code[id].declared()?);
    let mut shape = declared.shape();
    if let Some((_, given)) = options.input_shapes.iter().find(|(input, _)| input == name) {
        let (rank, dims) = (given.len(), &declared.dims);
        ensure!(rank == shape.len(), Input, "the given shape has {rank} axes, but the model's is {dims:?}");
        shape.clone_from(given);
    }
    b.input(name, declared.element.dtype()?, &shape)
}

fn parameter(
    b: &mut Builder,
    program: &Program,
    usage: &Usage,
    id: VarId,
    missing: MissingWeights,
) -> Result<Value> {
    let variable = &program.code[id];
    if let Some(weights) = &variable.weights {
        return Ok(b.weight(weights.clone()));
    }
    let declared = variable.declared()?;
    let dtype = declared.element.dtype()?;
    let shape: Vec<usize> = declared.shape().into_iter().map(|extent| extent.unwrap_or(1)).collect();
    match missing {
        MissingWeights::Refuse => {
            let hint =
                program.weights_hint.as_deref().unwrap_or("they are stored in a type that is not supported");
            bail!(Model, "its weights are missing: {hint}")
        }
        MissingWeights::Sketch if shape.iter().product::<usize>() > limits::SKETCHED_ELEMENTS => {
            custom::stand_in(b, declared)
        }
        _ => Ok(b.weight(seeded::weights(&program.code, usage, id, dtype, &shape)?)),
    }
}
