//! From a [`Program`] to a [`Graph`].

mod bfloat16;
mod carried;
mod complex;
mod control;
mod custom;
mod driver;
mod offsets;
mod optional_axes;
mod seeded;

use umiak_ir::{Builder, Context, Graph, Port, Result, Tensor, Unsupported, Value, bail, ensure, error};

use crate::code::{Code, VarId};
use crate::convert::{Binding, FromAttribute, Operand, Setting, WEIGHT_SCALE_SUFFIX};
use crate::ops::NEEDS_OFFSETS;
use crate::usage::Usage;
use crate::{Program, limits};
pub use custom::CustomOp;
use driver::Driver;
pub use offsets::OFFSETS_SUFFIX;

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

/// The graph of a model that converts, for comparing it with another. It needs no weights.
pub(crate) fn sketch(program: &Program) -> Option<Graph> {
    let (graph, refusals) = convert(program, &ImportOptions::default(), MissingWeights::Sketch).ok()?;
    refusals.is_empty().then_some(graph)
}

/// Only converting shows which inputs' sequence offsets matter, so a model that has some is converted twice.
fn convert(
    program: &Program,
    options: &ImportOptions,
    missing: MissingWeights,
) -> Result<(Graph, Vec<Unsupported>)> {
    let code = &program.code;
    let with_levels = |levels: usize| {
        let has_rows =
            |id: VarId| code[id].declared.as_ref().is_some_and(|declared| !declared.dims.is_empty());
        Vec::from_iter(
            code.inputs.iter().copied().filter(|&id| code[id].sequence_levels == levels && has_rows(id)),
        )
    };
    let mut sequences = with_levels(1);
    let (mut graph, mut refusals) = convert_with(program, options, missing, &sequences)?;
    // Paddle lets any input have offsets, and PIR does not say which do.
    if sequences.is_empty() && refusals.iter().any(|refusal| refusal.reason.contains(NEEDS_OFFSETS)) {
        sequences = with_levels(0);
        (graph, refusals) = convert_with(program, options, missing, &sequences)?;
    }
    let used = offsets::in_use(&graph, code, &sequences);
    if refusals.is_empty() && used != sequences {
        convert_with(program, options, missing, &used)
    } else {
        Ok((graph, refusals))
    }
}

/// The inputs in `sequences` get a companion for their offsets.
fn convert_with(
    program: &Program,
    options: &ImportOptions,
    missing: MissingWeights,
    sequences: &[VarId],
) -> Result<(Graph, Vec<Unsupported>)> {
    let code = &program.code;
    let outputs = chosen_outputs(code, &options.outputs)?;
    let usage = Usage::new(code, &outputs.iter().map(|output| output.variable).collect::<Vec<_>>());
    let mut driver =
        Driver::new(Setting { format: program.format, code, usage: &usage }, &options.custom_ops);
    let mut b = Builder::new();

    check_input_names(code, options)?;
    let is_kept = |id: &&VarId| options.outputs.is_empty() || usage.is_needed(**id);
    for &id in code.inputs.iter().filter(is_kept) {
        let value = input(&mut b, code, id, options).context(|| format!("input `{}`", code[id].name))?;
        driver.assign(&mut b, id, value);
    }
    for &id in sequences.iter().filter(is_kept) {
        let value = driver.tensor(id)?;
        let offsets = Some(offsets::companion(&mut b, &code[id].name, value, &options.input_shapes)?);
        driver.bind(&mut b, id, Binding::Tensor(Operand { value, offsets }));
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
        for output in outputs {
            declare_output(&mut b, &driver, &output).context(|| format!("output `{}`", output.name))?;
        }
    }
    Ok((b.finish(), driver.into_refusals()))
}

struct Output<'a> {
    name: &'a str,
    variable: VarId,
    /// Whether it is the variable's sequence offsets, and not its elements.
    is_offsets: bool,
}

fn declare_output(b: &mut Builder, driver: &Driver, output: &Output) -> Result<()> {
    let &Output { name, variable, is_offsets } = output;
    let value = driver.tensor(variable)?;
    if is_offsets {
        let &Binding::Tensor(Operand { offsets: Some(offsets), .. }) = driver.binding(variable)? else {
            bail!(Input, "that value is not split into sequences");
        };
        b.output(name, offsets);
        return Ok(());
    }
    ensure!(
        !driver.setting.code[variable].is_complex(),
        Unsupported,
        "it is complex, which is not supported"
    );
    let squeezed = driver.squeezed.get(&variable).cloned();
    let value = squeezed.as_ref().map_or(value, |wide| wide.value);
    let value = bfloat16::stored(b, &driver.setting.code[variable], value)?;
    match squeezed {
        Some(wide) => {
            b.output_as(&Port { name: name.into(), value, optional_axes: wide.optional_axes }, value)
        }
        None => b.output(name, value),
    }
    Ok(())
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn chosen_outputs<'a>(code: &'a Code, names: &'a [String]) -> Result<Vec<Output<'a>>> {
    if names.is_empty() {
        return Ok(code
            .outputs
            .iter()
            .map(|(name, id)| Output { name, variable: *id, is_offsets: false })
            .collect());
    }
    let named = |name: &str| {
        let fetched = code.outputs.iter().find(|(fetched, _)| fetched == name).map(|&(_, id)| id);
        fetched.or_else(|| code.variable_ids().find(|&id| code[id].name == name))
    };
    let find = |(position, name): (usize, &'a String)| {
        ensure!(!names[..position].contains(name), Input, "the output `{name}` is asked for twice");
        let (elements, offsets) = (named(name), name.strip_suffix(OFFSETS_SUFFIX).and_then(named));
        let unknown = || {
            let outputs = listed(code.outputs.iter().map(|(name, _)| name));
            error!(
                Input,
                "the model has no value named `{name}`; its outputs are {outputs}{}",
                similar(code, name)
            )
        };
        Ok(Output {
            name,
            variable: elements.or(offsets).ok_or_else(unknown)?,
            is_offsets: elements.is_none(),
        })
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
        let is_input =
            names().any(|input| input == name || Some(input.as_str()) == name.strip_suffix(OFFSETS_SUFFIX));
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
    let given = b.input(name, declared.element.stored()?, &shape)?;
    bfloat16::held_input(b, name, given)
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
        let stored = b.weight(bfloat16::held_weights(weights));
        return dequantized(b, program, usage, id, stored);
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

/// A model that quantizes only its weights stores their levels, and the steps in the operator that reads them.
fn dequantized(b: &mut Builder, program: &Program, usage: &Usage, id: VarId, stored: Value) -> Result<Value> {
    let variable = &program.code[id];
    if !b.dtype(stored).is_integer() {
        return Ok(stored);
    }
    let name = format!("{}{WEIGHT_SCALE_SUFFIX}", variable.name);
    let Some((reader, steps)) =
        usage.readers(id).iter().find_map(|reader| Some((reader, reader.attribute(&name)?)))
    else {
        return Ok(stored);
    };
    let dtype = variable.declared()?.element.dtype()?;
    let steps = b.tensor(Tensor::vector(&Vec::<f64>::from_attribute(steps)?).cast(dtype));
    let steps = if reader.kind.contains("conv") { b.align_to_axis(steps, stored, 0)? } else { steps };
    let levels = b.cast(stored, dtype)?;
    b.mul(levels, steps)
}
