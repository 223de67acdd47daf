//! The plan as text, one call on each line.

use std::fmt;

use rustc_hash::FxHashMap;

use super::calls::Attribute;
use super::{Plan, TensorId};

/// Constants up to this many elements are shown where they are used.
const INLINE_ELEMENTS: usize = 8;

impl fmt::Display for TensorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl fmt::Display for Attribute<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integers(values) if values.len() == 1 => write!(f, "{}", values[0]),
            Self::Integers(values) => write!(f, "{values:?}"),
            Self::Number(value) => write!(f, "{value}"),
            Self::Name(name) => f.write_str(name),
            Self::Weights(tensor) => write!(f, "{}{:?}", tensor.dtype(), tensor.shape()),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for input in &self.inputs {
            let shape =
                input.shape.iter().map(|extent| extent.map_or("?".into(), |extent| extent.to_string()));
            writeln!(
                f,
                "{} = input {:?} {}[{}]",
                input.binding.tensor,
                input.binding.name,
                input.dtype,
                list(shape)
            )?;
        }
        let mut inlined = FxHashMap::default();
        for call in self.calls() {
            if let [_, ("weights", Attribute::Weights(tensor))] = &call.attributes[..]
                && tensor.len() <= INLINE_ELEMENTS
            {
                let text = if tensor.dtype().is_float() {
                    list_of(tensor.to_f32s())
                } else {
                    list_of(tensor.to_i64s())
                };
                inlined.insert(call.outputs[0], if tensor.rank() == 0 { text } else { format!("[{text}]") });
                continue;
            }
            let spell = |input: &TensorId| inlined.get(input).cloned().unwrap_or_else(|| input.to_string());
            let inputs = call.inputs.iter().map(|input| input.as_ref().map_or("_".into(), spell));
            let attributes = call.attributes.iter().map(|(name, value)| format!("{name}={value}"));
            let assigned =
                if call.outputs.is_empty() { String::new() } else { list(call.outputs.iter()) + " = " };
            let (indent, arguments) = ("  ".repeat(call.depth), list(inputs.chain(attributes)));
            writeln!(f, "{indent}{assigned}{}({arguments})  # {}", call.kind, call.name)?;
        }
        self.output_bindings()
            .try_for_each(|output| writeln!(f, "output {:?} = {}", output.name, output.tensor))
    }
}

fn list(items: impl Iterator<Item = impl fmt::Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn list_of(numbers: Vec<impl fmt::Debug>) -> String {
    list(numbers.iter().map(|number| format!("{number:?}")))
}
