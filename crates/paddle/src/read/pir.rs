//! Reads the JSON graph of Paddle 3, whose form is called PIR.

use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use umiak_ir::{Context, Result, bail, ensure, error};

use super::json::{self, Definition, List, NamedAttribute, Tagged, Type};
use super::scan;
use crate::code::{Attribute, Block, Code, IF, Operation, Slot, VarId, Variable, WHILE};
use crate::convert::is_bookkeeping;
use crate::limits;

/// The version that Paddle 3.3 writes.
const NEWEST_VERSION: i64 = 4;
/// The kind of a parameter in its compact form.
const PARAMETER: &str = "p";
const YIELD: &str = "cf.yield";

pub(super) fn read(text: &str) -> Result<Code> {
    scan::check_limits(text)?;
    let json::File { base_code: Some(base), program: Some(program) } = json::parse_file(text)? else {
        bail!(
            Model,
            "it is JSON, but not a Paddle program; the graph is usually named inference.json or model.json"
        );
    };
    ensure!(base.magic == "pir", Model, "it is not a Paddle program: its magic word is `{}`", base.magic);
    if base.version > NEWEST_VERSION {
        log::warn!(
            "the model is in PIR version {}, and Umiak knows versions up to {NEWEST_VERSION}; check the results",
            base.version
        );
    }
    let [region] = program.regions.0[..] else { bail!(Model, "a program needs exactly one region") };
    let mut reader = Reader::default();
    reader.code.main = reader.region(region)?.operations;
    let Reader { mut code, mut fetches, .. } = reader;
    fetches.sort_by_key(|&(column, _)| column);
    code.outputs = fetches.into_iter().map(|(_, output)| output).collect();
    // Each release from 3.0 on has raised the format's version by one.
    code.release = (3, base.version.saturating_sub(1));
    Ok(code)
}

#[derive(Default)]
struct Reader<'a> {
    code: Code,
    /// The variables behind each value. A list has any number, and an in-place result shares its operand's.
    values: FxHashMap<i64, Vec<VarId>>,
    parameters: FxHashMap<String, VarId>,
    types: FxHashMap<&'a str, Type>,
    fetches: Vec<(i64, (String, VarId))>,
    blocks_read: usize,
    /// Counted because each use of a list repeats all of its items.
    operands_read: usize,
    depth: usize,
}

#[derive(Default)]
struct Region {
    arguments: Vec<VarId>,
    operations: Block,
    yielded: Vec<VarId>,
}

impl<'a> Reader<'a> {
    fn region(&mut self, region: &'a RawValue) -> Result<Region> {
        limits::check(self.depth, limits::NESTING, "levels of nested blocks")?;
        let block: json::Block = match json::parse::<json::Region>(region.get())?.blocks.0[..] {
            [] => json::Block::default(),
            [block] => json::parse(block.get())?,
            _ => bail!(Model, "a region has more than one block"),
        };
        let index = self.blocks_read;
        self.blocks_read += 1;
        self.depth += 1;
        let mut region = Region::default();
        for argument in &block.args.0 {
            region.arguments.extend(self.define(argument, "argument")?);
        }
        for (position, op) in block.ops.0.iter().enumerate() {
            let read = json::parse(op.get()).and_then(|op| self.op(op, (index, position), &mut region));
            read.context(|| format!("block {index}, operator {position}"))?;
        }
        self.depth -= 1;
        Ok(region)
    }

    fn op(&mut self, op: json::Op<'a>, place: (usize, usize), region: &mut Region) -> Result<()> {
        if op.kind == PARAMETER {
            return self.compact_parameter(&op, place, &mut region.operations);
        }
        limits::check(op.kind.len(), limits::KIND_BYTES, "bytes in an operator's name")?;
        let mut operation = Operation { kind: operator_name(&op.kind), place, ..Operation::default() };
        operation.attributes = attributes(op.attributes)?;
        for input in &op.inputs.0 {
            ensure!(
                input.id == 0 || self.values.contains_key(&input.id),
                Model,
                "`{}` reads value {}, which nothing before it defines",
                operation.kind,
                input.id
            );
            let variables = self.values.get(&input.id).cloned().unwrap_or_default();
            self.operands_read += variables.len();
            limits::check(self.operands_read, limits::OPERANDS, "operands")?;
            operation.inputs.push(Slot::positional(variables));
        }
        let results = json::parse::<List<Definition>>(op.outputs.get())?.0;
        match operation.kind.as_str() {
            "data" | "feed" | "builtin.parameter" => self.source(&operation, &op, &results),
            "fetch" | "builtin.shadow_output" => self.fetch(&operation, &results),
            "builtin.combine" | "builtin.split" | "builtin.slice" => self.regroup(&operation, &results),
            YIELD => {
                region.yielded = operation.reads().collect();
                Ok(())
            }
            IF => self.branch(operation, &op.regions.0, &results, &mut region.operations),
            WHILE => self.repeat(operation, &op.regions.0, &results, &mut region.operations),
            _ => {
                self.add_results(&mut operation, &results)?;
                region.operations.push(operation);
                Ok(())
            }
        }
    }

    /// Makes the variables of a new value. PIR values have no names, so they are called `KIND.ID`.
    fn define(&mut self, value: &Definition<'a>, kind: &str) -> Result<Vec<VarId>> {
        let ty = match self.types.get(value.ty.get()) {
            Some(ty) => ty.clone(),
            None => {
                let ty = json::parse::<Tagged>(value.ty.get())?.to_type()?;
                self.types.insert(value.ty.get(), ty.clone());
                ty
            }
        };
        let name = format!("{kind}.{}", value.id.unsigned_abs());
        let mut add = |name, declared, is_array| {
            self.code.add_variable(Variable { name, declared, is_array, ..Variable::default() })
        };
        let variables = match ty {
            Type::Tensor(declared) => vec![add(name, declared, false)?],
            Type::Array(declared) => vec![add(name, declared, true)?],
            Type::Vector(items) => (items.into_iter().enumerate())
                .map(|(index, declared)| add(format!("{name}.{index}"), declared, false))
                .collect::<Result<_>>()?,
        };
        self.alias(value, variables.clone())?;
        Ok(variables)
    }

    fn alias(&mut self, value: &Definition, variables: Vec<VarId>) -> Result<()> {
        let is_new = value.id == 0 || self.values.insert(value.id, variables).is_none();
        ensure!(is_new, Model, "value {} is defined twice", value.id);
        Ok(())
    }

    fn define_named(&mut self, value: &Definition<'a>, name: String) -> Result<VarId> {
        limits::check(name.len(), limits::NAME_BYTES, "bytes in a name")?;
        let [id] = self.define(value, "")?[..] else { bail!(Model, "`{name}` is a list, not a tensor") };
        self.code[id].name = name;
        Ok(id)
    }

    fn parameter(&mut self, value: &Definition<'a>, name: String) -> Result<()> {
        if let Some(&id) = self.parameters.get(&name) {
            return self.alias(value, vec![id]);
        }
        let id = self.define_named(value, name.clone())?;
        self.code[id].is_parameter = true;
        self.parameters.insert(name, id);
        Ok(())
    }

    fn compact_parameter(
        &mut self,
        op: &json::Op<'a>,
        place: (usize, usize),
        block: &mut Block,
    ) -> Result<()> {
        let (.., name): (IgnoredAny, IgnoredAny, IgnoredAny, String) = json::parse(op.attributes.get())?;
        let value = json::parse(op.outputs.get())?;
        let flags: List<i64> = json::parse(op.output_attributes.map_or("[]", RawValue::get))?;
        let is_persistable = flags.0.first() != Some(&0);
        if is_persistable {
            return self.parameter(&value, name);
        }
        // The others, such as the dropout state of an LSTM, have no stored value.
        let outputs = vec![Slot::positional(vec![self.define_named(&value, name)?])];
        let attributes = vec![("shape".into(), Attribute::Ints(vec![0]))];
        block.push(Operation { kind: "empty".into(), place, outputs, attributes, ..Operation::default() });
        Ok(())
    }

    /// An input, or a parameter that is spelled out. A persistable `data` is a stored buffer.
    fn source(&mut self, operation: &Operation, op: &json::Op, results: &[Definition<'a>]) -> Result<()> {
        let name = operation.attribute("name").or(operation.attribute("parameter_name"));
        let (Some(Attribute::Text(name)), [result]) = (name, results) else {
            bail!(Model, "a `{}` needs a name and one result", operation.kind);
        };
        let flags = op.output_attributes.map(attributes).transpose()?.unwrap_or_default();
        let is_stored = flags.contains(&("persistable".into(), Attribute::Ints(vec![1])));
        if operation.kind == "builtin.parameter" || (operation.kind == "data" && is_stored) {
            return self.parameter(result, name.clone());
        }
        let id = self.define_named(result, name.clone())?;
        self.code.inputs.push(id);
        Ok(())
    }

    fn fetch(&mut self, operation: &Operation, results: &[Definition]) -> Result<()> {
        let name = operation.attribute("name").or(operation.attribute("output_name"));
        let (Some(Attribute::Text(name)), Some(variable)) = (name, operation.reads().next()) else {
            bail!(Model, "a `{}` needs a name and an operand", operation.kind);
        };
        let column = match operation.attribute("col") {
            Some(&Attribute::Int(column)) => column,
            _ => self.fetches.len() as i64,
        };
        self.fetches.push((column, (name.clone(), variable)));
        results.iter().try_for_each(|result| self.alias(result, vec![variable]))
    }

    /// Packing tensors into a list and unpacking them computes nothing.
    fn regroup(&mut self, operation: &Operation, results: &[Definition]) -> Result<()> {
        let items: Vec<VarId> = operation.reads().collect();
        match (operation.kind.as_str(), results, operation.attribute("index")) {
            ("builtin.combine", [list], _) if items.len() == operation.inputs.len() => {
                self.alias(list, items)
            }
            ("builtin.slice", [item], Some(&Attribute::Int(index))) if (index as usize) < items.len() => {
                self.alias(item, vec![items[index as usize]])
            }
            ("builtin.split", _, _) if results.len() == items.len() => {
                results.iter().zip(items).try_for_each(|(result, item)| self.alias(result, vec![item]))
            }
            (kind, ..) => bail!(Model, "the operands and results of a `{kind}` do not match"),
        }
    }

    fn add_results(&mut self, operation: &mut Operation, results: &[Definition<'a>]) -> Result<()> {
        let mut overwritten =
            overwritten_operand(&operation.kind).and_then(|index| operation.inputs.get(index));
        for result in results {
            let variables = match overwritten.take() {
                Some(operand) => {
                    self.alias(result, operand.variables.clone()).map(|()| operand.variables.clone())
                }
                None => self.define(result, &operation.kind),
            };
            operation.outputs.push(Slot::positional(variables?));
        }
        Ok(())
    }

    /// Each branch ends by assigning what it yields to the results.
    fn branch(
        &mut self,
        mut operation: Operation,
        regions: &[&'a RawValue],
        results: &[Definition<'a>],
        block: &mut Block,
    ) -> Result<()> {
        ensure!(
            regions.len() == 2 && operation.reads().count() == 1,
            Model,
            "an `if` needs a condition and two regions"
        );
        let mut branches = vec![self.region(regions[0])?, self.region(regions[1])?];
        // Paddle's translator gives a legacy `conditional_block` an else branch of dummy values.
        if operation.attribute("fake_false_branch") == Some(&Attribute::Bool(true)) {
            branches.pop();
        }
        let mut targets = Vec::new();
        for result in results {
            targets.extend(self.define(result, IF)?);
        }
        for Region { mut operations, yielded, .. } in branches {
            ensure!(
                yielded.len() == targets.len(),
                Model,
                "a branch of an `if` yields the wrong number of values"
            );
            operations.push(Operation::copy(yielded, targets.clone(), operation.place));
            operation.blocks.push(operations);
        }
        block.push(operation);
        Ok(())
    }

    /// The condition and the body's arguments become variables, assigned before the loop and by each trip.
    fn repeat(
        &mut self,
        mut operation: Operation,
        regions: &[&'a RawValue],
        results: &[Definition],
        block: &mut Block,
    ) -> Result<()> {
        let Region { arguments, mut operations, yielded } =
            self.region(regions.first().ok_or_else(|| error!(Model, "a `while` has no body"))?)?;
        let initial: Vec<VarId> = operation.reads().collect();
        ensure!(
            [initial.len(), yielded.len()] == [arguments.len() + 1; 2] && results.len() == arguments.len(),
            Model,
            "the operands, arguments, yielded values and results of a `while` differ in number"
        );
        for (result, &argument) in results.iter().zip(&arguments) {
            self.alias(result, vec![argument])?;
            self.code[argument].name = format!("{WHILE}.{}", result.id);
        }
        let name = format!("{}.condition", self.code[initial[0]].name);
        let condition = self.code.add_variable(Variable { name, ..Variable::default() })?;
        let carried: Vec<VarId> = [condition].into_iter().chain(arguments).collect();
        block.push(Operation::copy(initial, carried.clone(), operation.place));
        operations.push(Operation::copy(yielded, carried, operation.place));
        operation.inputs = vec![Slot::positional(vec![condition])];
        operation.blocks = vec![operations];
        block.push(operation);
        Ok(())
    }
}

/// Spells out the dialect number, except that of Paddle's own operators.
fn operator_name(kind: &str) -> String {
    match kind.split_once('.') {
        Some(("1" | "pd_op", name)) => name.into(),
        Some(("0", name)) => format!("builtin.{name}"),
        Some(("2", name)) => format!("cf.{name}"),
        Some(("3", name)) => format!("custom_op.{name}"),
        _ => kind.into(),
    }
}

/// The operand that the first result of an in-place operator is written over.
fn overwritten_operand(kind: &str) -> Option<usize> {
    // These update only their running statistics in place, and not in inference.
    let keeps_statistics =
        ["batch_norm", "quantize", "moving_average", "rnn"].iter().any(|x| kind.contains(x));
    match kind {
        "assign_out_" => Some(1),
        "array_pop" => Some(0),
        "share_data_" => None,
        _ => (kind.ends_with('_') && !keeps_statistics).then_some(0),
    }
}

fn attributes(list: &RawValue) -> Result<Vec<(String, Attribute)>> {
    let list = json::parse::<List<NamedAttribute, { limits::FIELDS }>>(list.get())?.0;
    (list.into_iter().filter(|attribute| !is_bookkeeping(&attribute.name)))
        .map(|attribute| Ok((attribute.name.into_owned(), attribute.value.to_attribute()?)))
        .collect()
}
