//! A row of the operator table.

use umiak_ir::{Builder, Result, Value};

use super::PaddleOp;
use crate::array::TensorArray;

/// Results by their name in the signature. Repeating a name makes a list. A result that is left out
/// is an error only if the model reads it.
pub(crate) type Outputs = Vec<(&'static str, Value)>;

pub(crate) const LEGACY_ONLY: &str = "legacy:";

#[derive(Clone, Copy)]
pub(crate) enum Converter {
    /// Makes the first result of the signature.
    Single(fn(&mut Builder, &PaddleOp) -> Result<Value>),
    Multiple(fn(&mut Builder, &PaddleOp) -> Result<Outputs>),
    /// Makes a tensor array, which is the first result, and perhaps tensors.
    Array(fn(&mut Builder, &PaddleOp) -> Result<(TensorArray, Outputs)>),
    /// Only assigns to variables or runs blocks, which the import driver does itself.
    Structural,
}

/// One operator, under all its names.
///
/// `names` lists PIR's name and then the legacy ones. PIR's in-place forms (`relu_`) need no mention.
/// `legacy:sum` is a name that means this operator in the legacy format, and another one in PIR.
///
/// `signature` reads `operands -> results ; attributes`, as in
/// `x axis|dim -> out ; keepdim|keep_dim`. Operands and results are in PIR's order. The first spelling
/// of each is the one that the converter uses; those after a `|` are the legacy format's, and of those
/// that a model has, the first wins, tensors before attributes. Spellings that differ only in case and
/// underscores are the same, and attributes with just one spelling need not be listed.
#[derive(Clone, Copy)]
pub(crate) struct Operator {
    pub names: &'static str,
    pub signature: &'static str,
    pub converter: Converter,
    pub ignored: &'static str,
    pub restriction: &'static str,
    pub takes_complex: bool,
}

impl Operator {
    /// An operator whose converter makes one result.
    pub const fn new(
        names: &'static str,
        signature: &'static str,
        convert: fn(&mut Builder, &PaddleOp) -> Result<Value>,
    ) -> Self {
        Self { converter: Converter::Single(convert), ..Self::structural(names, signature) }
    }

    /// An operator whose converter makes several results.
    pub const fn multi(
        names: &'static str,
        signature: &'static str,
        convert: fn(&mut Builder, &PaddleOp) -> Result<Outputs>,
    ) -> Self {
        Self { converter: Converter::Multiple(convert), ..Self::structural(names, signature) }
    }

    /// An operator whose first result is a tensor array.
    pub const fn array(
        names: &'static str,
        signature: &'static str,
        convert: fn(&mut Builder, &PaddleOp) -> Result<(TensorArray, Outputs)>,
    ) -> Self {
        Self { converter: Converter::Array(convert), ..Self::structural(names, signature) }
    }

    pub const fn structural(names: &'static str, signature: &'static str) -> Self {
        Self {
            names,
            signature,
            converter: Converter::Structural,
            ignored: "",
            restriction: "",
            takes_complex: false,
        }
    }

    /// Its names as files spell them.
    pub fn all_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(' ').map(|name| name.trim_start_matches(LEGACY_ONLY))
    }

    /// Lists the operands and attributes that cannot change the results. Any other that the converter
    /// does not read is an error.
    pub const fn ignoring(self, ignored: &'static str) -> Self {
        Self { ignored, ..self }
    }

    /// Lets operands be complex; see [`PaddleOp::is_complex`].
    pub const fn complex(self) -> Self {
        Self { takes_complex: true, ..self }
    }

    /// Says, for the operator table in the docs, which forms are refused.
    pub const fn restricted(self, restriction: &'static str) -> Self {
        Self { restriction, ..self }
    }
}

/// The spellings of one operand, result or attribute.
pub(crate) type Spellings = Vec<&'static str>;

/// A parsed [`Operator::signature`].
pub(crate) struct Signature {
    pub inputs: Vec<Spellings>,
    pub outputs: Vec<Spellings>,
    pub attributes: Vec<Spellings>,
}

impl Signature {
    pub fn parse(text: &'static str) -> Self {
        let (slots, attributes) = text.split_once(';').unwrap_or((text, ""));
        let (inputs, outputs) = slots.split_once("->").unwrap_or((slots, "out"));
        let entries =
            |list: &'static str| list.split_whitespace().map(|entry| entry.split('|').collect()).collect();
        Self { inputs: entries(inputs), outputs: entries(outputs), attributes: entries(attributes) }
    }
}

/// Whether two spellings are the same but for case and underscores.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    let letters = |name| str::bytes(name).filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters(a).eq(letters(b))
}
