//! A tensor's elements as JSON.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
use umiak_ir::{DType, Tensor};

use crate::failure::{Failure, Outcome};
use crate::routes::reply::{Json, to_json};

/// The elements of a flat or nested array, as a vector. One that the type cannot hold is refused.
pub fn from_json(data: &RawValue, dtype: DType) -> Outcome<Tensor> {
    let mut elements = Elements { dtype, floats: Vec::new(), integers: Vec::new() };
    elements.deserialize(data).map_err(|cause| Failure::invalid(format!("its data has {cause}")))?;
    let vector =
        if dtype.is_float() { Tensor::vector(&elements.floats) } else { Tensor::vector(&elements.integers) };
    Ok(vector.cast(dtype))
}

pub fn into_json(tensor: &Tensor) -> Outcome<Json> {
    let is_finite = || tensor.values::<f64>().iter().all(|element| element.is_finite());
    match tensor.dtype() {
        DType::Bool => to_json(&Vec::from_iter(tensor.bytes().iter().map(|&byte| byte != 0))),
        dtype if dtype.is_integer() => to_json(&tensor.values::<i64>()),
        _ if !is_finite() => {
            Err(Failure::invalid("it holds an infinity or a NaN, which JSON lacks; ask for binary_data"))
        }
        DType::F64 => to_json(&tensor.values::<f64>()),
        _ => to_json(&tensor.values::<f32>()),
    }
}

/// Collects numbers as they are parsed. A tree of JSON values would take many times their memory.
struct Elements {
    dtype: DType,
    floats: Vec<f64>,
    integers: Vec<i64>,
}

impl<'de> DeserializeSeed<'de> for &mut Elements {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Elements {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "elements of {}", self.dtype.kserve_name())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        if self.dtype != DType::Bool {
            return Err(E::invalid_type(de::Unexpected::Bool(value), &self));
        }
        self.visit_i64(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        if self.dtype != DType::I64 {
            return self.visit_f64(value as f64);
        }
        self.integers.push(value);
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        // A float32's shortest digits may lie just past the largest one.
        let rounded = if self.dtype == DType::F32 { f64::from(value as f32) } else { value };
        let (least, most) = self.dtype.range();
        let is_whole = value.fract() == 0.0 && value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
        if !(least..=most).contains(&rounded) || !(self.dtype.is_float() || is_whole) {
            return Err(E::invalid_value(de::Unexpected::Float(value), &self));
        }
        if self.dtype.is_float() {
            self.floats.push(value)
        } else {
            self.integers.push(value as i64)
        }
        Ok(())
    }
}
