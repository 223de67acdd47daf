//! The JSON that PIR programs are saved as, and the types and attributes inside it.
//!
//! Operators and payloads stay as borrowed text until they are needed. That bounds memory and
//! recursion, and lets equal types be parsed once.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::Number;
use serde_json::value::RawValue;
use umiak_ir::{Error, Result, bail, ensure, error};

use crate::code::{Attribute, Declared};
use crate::element::ElementType;
use crate::limits;

/// Parses the outermost level, and checks the syntax of all the others.
pub(super) fn parse_file(text: &str) -> Result<File<'_>> {
    let is_closed = text.trim_end().ends_with('}');
    ensure!(
        is_closed,
        Model,
        "its JSON does not end with `}}`; the file is cut short, or other text follows"
    );
    serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => error!(Model, "its JSON ends early; the file is probably cut short"),
        false => invalid(error),
    })
}

/// Parses a part of the file. A line and column within the part would only mislead, so errors have none.
pub(super) fn parse<'a, T: Deserialize<'a>>(part: &'a str) -> Result<T> {
    serde_json::from_str(part).map_err(|error| {
        let message = error.to_string();
        invalid(message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause))
    })
}

fn invalid(cause: impl fmt::Display) -> Error {
    error!(Model, "its JSON is not a valid Paddle program ({cause})")
}

/// A JSON array that is refused as soon as it grows past `LIMIT`.
pub(super) struct List<T, const LIMIT: usize = { limits::OPERATORS }>(pub Vec<T>);

impl<T, const LIMIT: usize> Default for List<T, LIMIT> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>, const LIMIT: usize> Deserialize<'de> for List<T, LIMIT> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de>, const LIMIT: usize> Visitor<'de> for List<T, LIMIT> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Self, A::Error> {
        while let Some(item) = sequence.next_element()? {
            limits::check(self.0.len() + 1, LIMIT, "items in one list").map_err(de::Error::custom)?;
            self.0.push(item);
        }
        Ok(self)
    }
}

/// An integer. Tools that hold all numbers as doubles save `i64::MAX`, a slice's open end, a little larger.
struct Whole(i64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = Number::deserialize(deserializer)?;
        let rounded = || number.as_f64().filter(|real| real.fract() == 0.0).map(|real| real as i64);
        let whole = number.as_i64().or_else(rounded);
        whole.map(Self).ok_or_else(|| de::Error::custom(format!("{number} is not a whole number")))
    }
}

/// An item of an array attribute. It is converted as it is read, since a constant has millions.
struct Item(Attribute);

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Tagged::deserialize(deserializer)?.to_item().map(Self).map_err(de::Error::custom)
    }
}

#[derive(Deserialize)]
pub(super) struct File<'a> {
    pub base_code: Option<BaseCode>,
    #[serde(borrow)]
    pub program: Option<Regions<'a>>,
}

#[derive(Deserialize)]
pub(super) struct BaseCode {
    pub magic: String,
    pub version: i64,
}

#[derive(Deserialize)]
pub(super) struct Regions<'a> {
    #[serde(borrow)]
    pub regions: List<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Region<'a> {
    #[serde(borrow)]
    pub blocks: List<&'a RawValue>,
}

#[derive(Default, Deserialize)]
pub(super) struct Block<'a> {
    #[serde(borrow, default)]
    pub args: List<Definition<'a>>,
    #[serde(borrow, default)]
    pub ops: List<&'a RawValue>,
}

/// A parameter's `A`, `O` and `OA` have a form of their own, so these wait until the kind is known.
#[derive(Deserialize)]
pub(super) struct Op<'a> {
    #[serde(borrow, rename = "#")]
    pub kind: Cow<'a, str>,
    #[serde(borrow, rename = "A")]
    pub attributes: &'a RawValue,
    #[serde(default, rename = "I")]
    pub inputs: List<Use>,
    #[serde(borrow, rename = "O")]
    pub outputs: &'a RawValue,
    #[serde(borrow, rename = "OA")]
    pub output_attributes: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub regions: List<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Use {
    /// Zero for an absent operand.
    #[serde(rename = "%")]
    pub id: i64,
}

/// A result or a block argument.
#[derive(Deserialize)]
pub(super) struct Definition<'a> {
    #[serde(rename = "%", alias = "#")]
    pub id: i64,
    #[serde(borrow, rename = "TT")]
    pub ty: &'a RawValue,
}

#[derive(Deserialize)]
pub(super) struct NamedAttribute<'a> {
    #[serde(borrow, rename = "N")]
    pub name: Cow<'a, str>,
    #[serde(borrow, rename = "AT")]
    pub value: Tagged<'a>,
}

/// A type or an attribute: a kind such as `0.a_i32`, and a payload whose form depends on it.
#[derive(Deserialize)]
pub(super) struct Tagged<'a> {
    #[serde(borrow, rename = "#")]
    kind: Cow<'a, str>,
    #[serde(borrow, rename = "D")]
    payload: Option<&'a RawValue>,
    /// `INF`, `-INF` or `NaN`, which JSON has no numbers for.
    #[serde(borrow, rename = "VD")]
    non_finite: Option<Cow<'a, str>>,
}

#[derive(Clone)]
pub(super) enum Type {
    Tensor(Option<Declared>),
    Array(Option<Declared>),
    /// A list of tensors.
    Vector(Vec<Option<Declared>>),
}

impl<'a> Tagged<'a> {
    /// The kind without its dialect number.
    fn kind(&self) -> &str {
        self.kind.split_once('.').map_or(&self.kind, |(_, kind)| kind)
    }

    fn payload<T: Deserialize<'a>>(&self) -> Result<T> {
        parse(self.payload.map_or("null", RawValue::get))
    }

    pub fn to_type(&self) -> Result<Type> {
        Ok(match self.kind() {
            "t_vec" => {
                let items = self.payload::<List<Tagged>>()?.0;
                let types: Vec<_> = items.iter().map(Tagged::to_declared).collect::<Result<_>>()?;
                // The scan of the text has not counted those that are not tensors.
                let untyped = types.iter().filter(|declared| declared.is_none()).count();
                limits::check(untyped, limits::FIELDS, "items without a type in one list")?;
                Type::Vector(types)
            }
            "t_dense_tensor_array" => Type::Array(self.to_declared()?),
            _ => Type::Tensor(self.to_declared()?),
        })
    }

    fn to_declared(&self) -> Result<Option<Declared>> {
        if !matches!(self.kind(), "t_dtensor" | "t_dense_tensor_array") {
            return Ok(None);
        }
        let [element, dims, ..] = self.payload::<List<&RawValue>>()?.0[..] else {
            bail!(Model, "a tensor type lacks its element type or its shape");
        };
        let element = ElementType::from_pir_type(parse::<Tagged>(element.get())?.kind());
        let dims = parse::<List<i64, { limits::FIELDS }>>(dims.get())?.0;
        Ok(element.map(|element| Declared { element, dims }))
    }

    pub fn to_attribute(&self) -> Result<Attribute> {
        match self.kind() {
            "a_array" => {
                let items = self.payload::<List<Item, { limits::NUMBERS }>>()?.0;
                Ok(Attribute::list(items.into_iter().map(|Item(item)| item).collect()))
            }
            "a_intarray" => {
                let numbers = self.payload::<List<Whole>>()?.0;
                Ok(Attribute::Ints(numbers.into_iter().map(|Whole(number)| number).collect()))
            }
            _ => self.to_item(),
        }
    }

    fn to_item(&self) -> Result<Attribute> {
        if let Some(text) = &self.non_finite {
            return Ok(text.parse().map_or_else(|_| Attribute::Text(text.to_string()), Attribute::Float));
        }
        Ok(match self.kind() {
            "a_bool" => Attribute::Bool(self.payload()?),
            "a_i32" | "a_i64" | "a_index" => Attribute::Int(self.payload::<Whole>()?.0),
            "a_f32" | "a_f64" => Attribute::Float(self.payload()?),
            "a_str" | "a_dtype" | "a_layout" | "a_tensorname" => Attribute::Text(self.payload()?),
            "a_scalar" => scalar(self.payload::<(IgnoredAny, &RawValue)>()?.1.get())?,
            "a_c64" | "a_c128" => Attribute::Floats(self.payload::<[f64; 2]>()?.into()),
            // Only a converter that needs such a value should fail.
            other => Attribute::Text(format!("<{other}>")),
        })
    }
}

fn scalar(text: &str) -> Result<Attribute> {
    let whole = text.parse().map(Attribute::Int).ok().or(text.parse().map(Attribute::Bool).ok());
    whole.map_or_else(|| parse(text).map(Attribute::Float), Ok)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_may_list_a_constant_of_1024_by_1024() {
        let items = format!("[{}]", vec![r##"{"#":"a_i32","D":1}"##; 1 << 20].join(","));
        let array = Tagged { kind: "a_array".into(), payload: parse(&items).unwrap(), non_finite: None };
        assert!(array.to_attribute().unwrap() == Attribute::Ints(vec![1; 1 << 20]));
    }
}
