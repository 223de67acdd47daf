//! One operation of a model, as its converter sees it.

use std::cell::{Cell, RefCell};

use umiak_ir::{Builder, Context, DType, Result, Tensor, Value, bail, ensure, error};

use super::bookkeeping::is_inert;
use super::operator::{Spellings, same_name};
use super::{FromAttribute, Operator, Signature};
use crate::array::TensorArray;
use crate::code::{Attribute, Code, Declared, Operation, Slot, VarId, Variable};
use crate::usage::Usage;
use crate::{Format, limits};

/// The current value of a variable that holds a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand {
    pub value: Value,
    /// The int64 offsets `[sequences + 1]` that split its rows into sequences, which Paddle calls its LoD.
    pub offsets: Option<Value>,
}

/// The current value of a variable.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Binding {
    Tensor(Operand),
    Array(TensorArray),
}

/// An operand slot, with its tensors' values where they are constant.
struct Input<'a> {
    slot: &'a Slot,
    /// Its entry in the signature, and which of that entry's spellings it has.
    entry: Option<(usize, usize)>,
    operands: Vec<(Operand, Option<Tensor>)>,
    array: Option<TensorArray>,
    is_read: Cell<bool>,
}

/// The sequence offsets of each tensor of a list.
type OffsetsOfEach = Vec<Option<Value>>;

/// The surroundings of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub format: Format,
    pub code: &'a Code,
    pub usage: &'a Usage<'a>,
}

/// Gives operands and attributes by the names in the operator's signature, whatever the file calls
/// them, and notes which were read.
pub(crate) struct PaddleOp<'a> {
    operation: &'a Operation,
    signature: &'a Signature,
    setting: Setting<'a>,
    inputs: Vec<Input<'a>>,
    is_attribute_read: Vec<Cell<bool>>,
    output_offsets: RefCell<Vec<(&'static str, OffsetsOfEach)>>,
}

/// An operation that reads a result of the one being converted.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    operation: &'a Operation,
    usage: &'a Usage<'a>,
}

impl<'a> Reader<'a> {
    /// As [`PaddleOp::kind`].
    pub fn kind(&self) -> &'a str {
        self.operation.kind.trim_end_matches('_')
    }

    /// The operations that read any of this one's results.
    pub fn readers(&self) -> Vec<Self> {
        readers_of(self.operation.writes(), self.usage)
    }
}

fn readers_of<'a>(variables: impl Iterator<Item = VarId>, usage: &'a Usage<'a>) -> Vec<Reader<'a>> {
    variables.flat_map(|id| usage.readers(id)).map(|&operation| Reader { operation, usage }).collect()
}

/// The entry that a slot stands for, and which of its spellings the slot has.
fn entry_of(slot: &Slot, position: usize, entries: &[Spellings]) -> Option<(usize, usize)> {
    if slot.name.is_empty() {
        return (position < entries.len()).then_some((position, 0));
    }
    let spelling = |spellings: &Spellings| spellings.iter().rposition(|name| same_name(name, &slot.name));
    entries.iter().enumerate().find_map(|(index, spellings)| Some((index, spelling(spellings)?)))
}

/// What converters call.
impl<'a> PaddleOp<'a> {
    /// The operator's name in the file, without the `_` of an in-place form.
    pub fn kind(&self) -> &'a str {
        self.operation.kind.trim_end_matches('_')
    }

    /// Whether the file has the legacy format, which Paddle 3 can write too. For what a kernel computes, ask
    /// [`Self::is_before`].
    pub fn is_legacy(&self) -> bool {
        self.setting.format == Format::Legacy
    }

    /// Whether this is the first version of an operator whose legacy successor ends in `_v2`. PIR gives
    /// the plain name to the successor, and calls this one `legacy_`.
    pub fn is_first_version(&self) -> bool {
        self.kind().starts_with("legacy_") || (self.is_legacy() && !self.kind().ends_with("_v2"))
    }

    /// Whether a release of Paddle older than `major.minor` saved the file.
    pub fn is_before(&self, major: i64, minor: i64) -> bool {
        self.setting.code.release < (major, minor)
    }

    pub fn input(&self, name: &str) -> Result<Value> {
        self.optional_input(name)?
            .ok_or_else(|| error!(Model, "its operand `{}` is missing", self.spelling(name)))
    }

    pub fn optional_input(&self, name: &str) -> Result<Option<Value>> {
        match self.inputs(name)[..] {
            [] if self.slot(name).is_some() => bail!(Unsupported, "its operand `{name}` is a tensor array"),
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => bail!(Model, "its operand `{name}` is a list, not one tensor"),
        }
    }

    /// A list of tensors, which is empty if the operand is absent.
    pub fn inputs(&self, name: &str) -> Vec<Value> {
        self.operands(name).iter().map(|(operand, _)| operand.value).collect()
    }

    pub fn array(&self, name: &str) -> Result<&TensorArray> {
        self.operands(name);
        let array = self.slot(name).and_then(|input| input.array.as_ref());
        array.ok_or_else(|| error!(Model, "its operand `{name}` is not a tensor array"))
    }

    /// A setting that must be known before the model runs. It may be saved as an attribute, as a
    /// constant tensor, or as a list of those.
    pub fn attr<T: FromAttribute>(&self, name: &str) -> Result<T> {
        self.optional_attr(name)?.ok_or_else(|| error!(Model, "its attribute `{name}` is missing"))
    }

    /// As [`Self::attr`], for those that some releases do not save.
    pub fn attr_or<T: FromAttribute>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional_attr(name)?.unwrap_or(default))
    }

    pub fn optional_attr<T: FromAttribute>(&self, name: &str) -> Result<Option<T>> {
        let (attribute, operands) = (self.attribute(name), self.operands(name));
        let value = if operands.is_empty() {
            attribute.map(T::from_attribute)
        } else {
            let Some(tensors) = operands.iter().map(|(_, constant)| constant.as_ref()).collect() else {
                bail!(Unsupported, "`{name}` is computed at run time, but must be a constant");
            };
            Some(attribute_of(tensors).and_then(|numbers| T::from_attribute(&numbers)))
        };
        value.transpose().context(|| format!("`{name}`"))
    }

    /// Whether [`Self::attr`] can give `name`: it is absent, an attribute, or made of constants.
    pub fn is_constant(&self, name: &str) -> bool {
        self.slot(name).is_none_or(|input| input.operands.iter().all(|(_, constant)| constant.is_some()))
    }

    /// Integers that may be computed at run time, as an int64 vector, whichever way they are saved.
    pub fn int_vector(&self, b: &mut Builder, name: &str) -> Result<Value> {
        self.optional_int_vector(b, name)?.ok_or_else(|| error!(Model, "its `{name}` is missing"))
    }

    pub fn optional_int_vector(&self, b: &mut Builder, name: &str) -> Result<Option<Value>> {
        if self.is_constant(name) {
            return Ok(self.optional_attr::<Vec<i64>>(name)?.map(|numbers| b.ints(&numbers)));
        }
        self.attribute(name);
        // Each entry of a list is one number, though its variable may be declared as `[-1]`.
        let (parts, is_list) = (self.inputs(name), self.is_list(name));
        let as_vector = |part: Value| {
            let is_open = b.ty(part).count().known().is_none();
            b.reshape(part, &[if is_list && is_open { 1 } else { -1 }])
        };
        let parts: Vec<Value> = parts.into_iter().map(as_vector).collect::<Result<_>>()?;
        b.vector(&parts).map(Some)
    }

    /// The same integers, each as an int64 scalar. How many there are must be known.
    pub fn int_list(&self, b: &mut Builder, name: &str) -> Result<Vec<Value>> {
        let vector = self.int_vector(b, name)?;
        let Some(count) = b.known_extent(vector, 0) else {
            bail!(Unsupported, "the length of `{name}` is known only at run time");
        };
        limits::check(count, limits::FIELDS, &format!("entries in `{name}`"))?;
        (0..count).map(|position| b.gather(vector, position, 0)).collect()
    }

    /// One number that may be computed at run time, as a scalar of `dtype`, whichever way it is saved.
    pub fn scalar(&self, b: &mut Builder, name: &str, dtype: DType) -> Result<Value> {
        self.optional_scalar(b, name, dtype)?.ok_or_else(|| error!(Model, "its `{name}` is missing"))
    }

    pub fn optional_scalar(&self, b: &mut Builder, name: &str, dtype: DType) -> Result<Option<Value>> {
        let tensor = match (self.attribute(name), self.optional_input(name)?) {
            (_, Some(tensor)) => tensor,
            (Some(&Attribute::Int(number)), None) => b.tensor(Tensor::scalar(number)),
            (Some(other), None) => b.tensor(Tensor::scalar(f64::from_attribute(other).context(|| name)?)),
            (None, None) => return Ok(None),
        };
        let scalar = b.squeeze(tensor, &Vec::from_iter(0..b.rank(tensor))).context(|| format!("`{name}`"))?;
        b.cast(scalar, dtype).map(Some)
    }

    /// Marks operands and attributes as read, where this form of the operator does not use them.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.attribute(name);
            self.operands(name);
        }
    }

    /// Whether the operator runs in test mode. Paddle 2's predictor forces that, whatever the file says.
    pub fn is_inference(&self) -> Result<bool> {
        Ok(self.attr_or("is_test", true)? || self.is_legacy())
    }

    /// Whether an operand is complex, and so is held as real numbers with a last axis of 2.
    pub fn is_complex(&self, name: &str) -> bool {
        self.variable(name).is_some_and(Variable::is_complex)
    }

    /// If an operand is a sparse table, the int64 number of each row that it stores.
    pub fn row_numbers(&self, name: &str) -> Option<&'a Tensor> {
        self.variable(name)?.row_numbers.as_ref()
    }

    /// The sequence offsets of an operand, if it has been split into sequences.
    pub fn offsets(&self, name: &str) -> Option<Value> {
        self.operands(name).first()?.0.offsets
    }

    /// The same for each tensor of a list.
    pub fn all_offsets(&self, name: &str) -> Vec<Option<Value>> {
        self.operands(name).iter().map(|(operand, _)| operand.offsets).collect()
    }

    /// Splits a result into sequences, or not. Otherwise it has the offsets of the first operand that
    /// has any.
    pub fn set_offsets(&self, output: &'static str, offsets: Option<Value>) {
        self.set_all_offsets(output, vec![offsets]);
    }

    /// The same for each tensor of a list.
    pub fn set_all_offsets(&self, output: &'static str, offsets: Vec<Option<Value>>) {
        self.output_offsets.borrow_mut().push((output, offsets));
    }

    /// How many tensors the model expects for a result.
    pub fn output_count(&self, name: &str) -> usize {
        self.output_variables(name).len()
    }

    /// Whether the model needs a result.
    pub fn wants(&self, name: &str) -> bool {
        self.output_variables(name).iter().any(|&id| self.setting.usage.is_needed(id))
    }

    /// The type that the file declares for a result. Its extents are those of export time.
    pub fn declared_output(&self, name: &str) -> Option<&'a Declared> {
        self.setting.code[*self.output_variables(name).first()?].declared.as_ref()
    }

    /// The element type that the file declares for a result.
    pub fn declared_dtype(&self, name: &str) -> Option<DType> {
        self.declared_output(name)?.element.dtype().ok()
    }

    /// The operations that read a result.
    pub fn readers(&self, name: &str) -> Vec<Reader<'a>> {
        readers_of(self.output_variables(name).iter().copied(), self.setting.usage)
    }
}

/// What the import driver calls.
impl<'a> PaddleOp<'a> {
    /// `fetch` gives the current value of a variable.
    pub fn bind(
        b: &Builder,
        operation: &'a Operation,
        signature: &'a Signature,
        setting: Setting<'a>,
        fetch: impl Fn(VarId) -> Result<Binding>,
    ) -> Result<Self> {
        let mut inputs = Vec::with_capacity(operation.inputs.len());
        for (position, slot) in
            operation.inputs.iter().enumerate().filter(|(_, slot)| !slot.variables.is_empty())
        {
            let (mut operands, mut array) = (Vec::new(), None);
            for &id in &slot.variables {
                match fetch(id)? {
                    Binding::Tensor(operand) => operands.push((operand, b.constant(operand.value).cloned())),
                    Binding::Array(items) if slot.variables.len() == 1 => array = Some(items),
                    Binding::Array(_) => bail!(Unsupported, "a list of tensor arrays is not supported"),
                }
            }
            let entry = entry_of(slot, position, &signature.inputs);
            inputs.push(Input { slot, entry, operands, array, is_read: Cell::new(false) });
        }
        inputs.sort_by_key(|input| input.entry.unwrap_or((usize::MAX, 0)));
        let is_attribute_read = vec![Cell::new(false); operation.attributes.len()];
        Ok(Self {
            operation,
            signature,
            setting,
            inputs,
            is_attribute_read,
            output_offsets: RefCell::default(),
        })
    }

    /// The variables that receive a result.
    pub fn output_variables(&self, name: &str) -> &'a [VarId] {
        let entries = &self.signature.outputs;
        let is_named = |&(position, slot): &(usize, &Slot)| {
            entry_of(slot, position, entries).is_some_and(|(entry, _)| entries[entry][0] == name)
        };
        self.operation.outputs.iter().enumerate().find(is_named).map_or(&[], |(_, slot)| &slot.variables)
    }

    /// The variables that are read and those that are written, each in the signature's order.
    pub fn variables_in_order(&self) -> (Vec<VarId>, Vec<VarId>) {
        let reads = self.inputs.iter().flat_map(|input| &input.slot.variables);
        let writes = self.signature.outputs.iter().flat_map(|spellings| self.output_variables(spellings[0]));
        (reads.copied().collect(), writes.copied().collect())
    }

    pub fn output_offsets(&self, name: &str, position: usize) -> Option<Value> {
        match self.output_offsets.borrow().iter().rfind(|(output, _)| *output == name) {
            Some((_, offsets)) => *offsets.get(position).or(offsets.first())?,
            None => self.inputs.iter().find_map(|input| input.operands.first()?.0.offsets),
        }
    }

    /// Refuses an operand or attribute that could change the results, but that the converter never read.
    pub fn check_all_read(&self, operator: &Operator) -> Result<()> {
        let is_ignored =
            |name: &str| operator.ignored.split_whitespace().any(|ignored| same_name(ignored, name));
        for input in self.inputs.iter().filter(|input| !input.is_read.get()) {
            let name =
                input.entry.map_or(input.slot.name.as_str(), |(entry, _)| self.signature.inputs[entry][0]);
            ensure!(
                !name.is_empty(),
                Unsupported,
                "it has more operands than this operator is known to take"
            );
            ensure!(is_ignored(name), Unsupported, "its operand `{name}` is not supported");
        }
        for ((name, value), is_read) in self.operation.attributes.iter().zip(&self.is_attribute_read) {
            let is_harmless = is_read.get() || is_inert(name, value) || is_ignored(name);
            ensure!(is_harmless, Unsupported, "its attribute `{name}` is not supported");
        }
        Ok(())
    }

    fn variable(&self, name: &str) -> Option<&'a Variable> {
        Some(&self.setting.code[*self.slot(name)?.slot.variables.first()?])
    }

    fn slots(&self, name: &str) -> impl Iterator<Item = &Input<'a>> {
        self.inputs.iter().filter(move |input| match input.entry {
            Some((entry, _)) => self.signature.inputs[entry][0] == name,
            // A legacy attribute can name a variable, and is then read as an operand.
            None => self.spellings(name).any(|spelling| same_name(spelling, &input.slot.name)),
        })
    }

    fn slot(&self, name: &str) -> Option<&Input<'a>> {
        self.slots(name).next()
    }

    /// Whether an operand is a list of tensors. For a list of one, only the legacy slot's name tells.
    fn is_list(&self, name: &str) -> bool {
        self.slot(name).is_some_and(|input| match input.slot.name.as_str() {
            _ if input.operands.len() > 1 => true,
            "ShapeTensor" | "OffsetsTensor" => {
                self.kind().starts_with("reshape") || self.kind().starts_with("crop")
            }
            "SizeTensor" => true,
            slot => slot.ends_with("TensorList") || slot.ends_with("s_tensor"),
        })
    }

    /// The tensors of the spelling that wins. The others count as read too.
    fn operands(&self, name: &str) -> &[(Operand, Option<Tensor>)] {
        self.slots(name).for_each(|input| input.is_read.set(true));
        self.slot(name).map_or(&[], |input| &input.operands)
    }

    fn spellings<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s str> {
        let mut entries = self.signature.inputs.iter().chain(&self.signature.attributes);
        let others =
            entries.find(|spellings| spellings[0] == name).map_or(&[][..], |spellings| &spellings[1..]);
        [name].into_iter().chain(others.iter().copied())
    }

    /// What this file's format calls an operand, for messages.
    fn spelling(&self, name: &str) -> String {
        let capitalised =
            |word: &str| word.get(..1).unwrap_or("").to_uppercase() + word.get(1..).unwrap_or("");
        let legacy = self.spellings(name).nth(1).unwrap_or(name);
        if self.is_legacy() { legacy.split('_').map(capitalised).collect() } else { name.into() }
    }

    /// The attribute of the spelling that wins. The others count as read too.
    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let mut found = None;
        for spelling in self.spellings(name) {
            for ((key, value), is_read) in self.operation.attributes.iter().zip(&self.is_attribute_read) {
                if same_name(key, spelling) {
                    is_read.set(true);
                    found = found.or(Some(value));
                }
            }
        }
        found
    }
}

fn attribute_of(tensors: Vec<&Tensor>) -> Result<Attribute> {
    limits::check(tensors.iter().map(|tensor| tensor.len()).sum(), limits::NUMBERS, "numbers")?;
    Ok(if tensors.iter().any(|tensor| tensor.dtype().is_float()) {
        Attribute::Floats(tensors.into_iter().flat_map(Tensor::to_f64s).collect())
    } else {
        Attribute::Ints(tensors.into_iter().flat_map(Tensor::to_i64s).collect())
    })
}
