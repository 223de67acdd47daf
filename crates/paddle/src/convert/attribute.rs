//! The types that an attribute can be read as. Numbers are coerced, and so are lists of one.

use umiak_ir::{DType, Error, Result, bail, error};

use crate::code::Attribute;
use crate::element::ElementType;

pub(crate) trait FromAttribute: Sized {
    fn from_attribute(value: &Attribute) -> Result<Self>;
}

fn mismatch(wanted: &str, value: &Attribute) -> Error {
    let mut found = format!("{value:?}");
    found.truncate(found.floor_char_boundary(80));
    error!(Model, "expected {wanted}, found {found}")
}

fn only<T: Copy>(items: Vec<T>, value: &Attribute) -> Result<T> {
    if let [item] = items[..] { Ok(item) } else { Err(mismatch("one number", value)) }
}

impl FromAttribute for Attribute {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        Ok(value.clone())
    }
}

impl FromAttribute for Vec<f64> {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        match value {
            &Attribute::Float(number) => Ok(vec![number]),
            Attribute::Floats(numbers) => Ok(numbers.clone()),
            _ => Ok(Vec::<i64>::from_attribute(value)?.into_iter().map(|number| number as f64).collect()),
        }
    }
}

impl FromAttribute for Vec<f32> {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        Ok(Vec::<f64>::from_attribute(value)?.into_iter().map(|number| number as f32).collect())
    }
}

impl FromAttribute for Vec<i64> {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        let whole =
            |&x: &f64| if x.fract() == 0.0 { Ok(x as i64) } else { Err(mismatch("whole numbers", value)) };
        match value {
            &Attribute::Bool(flag) => Ok(vec![flag.into()]),
            &Attribute::Int(number) => Ok(vec![number]),
            Attribute::Ints(numbers) => Ok(numbers.clone()),
            Attribute::Float(number) => Ok(vec![whole(number)?]),
            Attribute::Floats(numbers) => numbers.iter().map(whole).collect(),
            Attribute::Text(_) | Attribute::Texts(_) => Err(mismatch("numbers", value)),
        }
    }
}

/// Sizes are at most `i32::MAX`, as in Paddle, so that a product of two cannot overflow.
impl FromAttribute for Vec<usize> {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        let size = |number| usize::try_from(i32::try_from(number).ok()?).ok();
        let sizes: Option<Self> = Vec::<i64>::from_attribute(value)?.into_iter().map(size).collect();
        sizes.ok_or_else(|| mismatch("sizes from 0 to 2^31 - 1", value))
    }
}

macro_rules! single_numbers {
    ($($number:ty),*) => {$(
        impl FromAttribute for $number {
            fn from_attribute(value: &Attribute) -> Result<Self> {
                only(Vec::from_attribute(value)?, value)
            }
        }
    )*};
}

single_numbers!(f64, f32, i64, usize);

impl FromAttribute for bool {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        Ok(i64::from_attribute(value)? != 0)
    }
}

impl FromAttribute for String {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        if let Attribute::Text(text) = value { Ok(text.clone()) } else { Err(mismatch("a text", value)) }
    }
}

/// `None` is Paddle's "same as the input": -1, or `Undefined` in PIR.
impl FromAttribute for Option<DType> {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        let element = match value {
            Attribute::Int(-1) => return Ok(None),
            Attribute::Text(name) if name.starts_with("Undefined") => return Ok(None),
            Attribute::Text(name) => ElementType::from_name(name)?,
            _ => ElementType::from_code(i64::from_attribute(value)?)?,
        };
        element.dtype().map(Some)
    }
}

impl FromAttribute for DType {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        Option::from_attribute(value)?.ok_or_else(|| mismatch("an element type", value))
    }
}

/// Where an image's channels are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// `NCHW` and its like. Most operators read `AnyLayout` this way too.
    ChannelsFirst,
    ChannelsLast,
}

impl Layout {
    pub fn channel_axis(self, rank: usize) -> usize {
        if self == Self::ChannelsFirst { 1 } else { rank.saturating_sub(1) }
    }
}

impl FromAttribute for Layout {
    fn from_attribute(value: &Attribute) -> Result<Self> {
        match String::from_attribute(value)?.to_ascii_uppercase().as_str() {
            "NC" | "NCL" | "NCW" | "NCHW" | "NCDHW" | "ANYLAYOUT" | "UNDEFINED(ANYLAYOUT)" => {
                Ok(Self::ChannelsFirst)
            }
            "NLC" | "NWC" | "NHWC" | "NDHWC" => Ok(Self::ChannelsLast),
            other => bail!(Unsupported, "the layout `{other}` is not supported"),
        }
    }
}
