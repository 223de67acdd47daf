//! Nodes whose results are known only by the types that the file declares.

use umiak_ir::{Builder, Custom, CustomAttribute, Dim, Op, Result, Type, Value};

use crate::code::{Attribute, Declared};

/// A Paddle operator to pass through as the ONNX operator `domain.name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CustomOp {
    /// Any of the Paddle operator's names, with or without `pd_op.`.
    pub paddle: String,
    pub domain: String,
    pub name: String,
}

impl CustomOp {
    pub(super) fn replaces(&self, name: &str) -> bool {
        let bare = |name| str::trim_start_matches(name, "pd_op.").trim_start_matches("custom_op.");
        bare(&self.paddle) == bare(name)
    }

    pub(super) fn apply(
        &self,
        b: &mut Builder,
        inputs: &[Value],
        attributes: &[(String, Attribute)],
        results: &[&Declared],
    ) -> Result<Vec<Value>> {
        let custom = Custom {
            domain: self.domain.clone(),
            name: self.name.clone(),
            attributes: attributes.iter().map(|(name, value)| (name.clone(), attribute(value))).collect(),
            results: results.iter().map(|declared| declared_type(b, declared)).collect::<Result<_>>()?,
        };
        b.apply(Op::Custom(Box::new(custom)), inputs)
    }
}

/// A value of the declared type, so that the search for unsupported operators can go on past a gap.
pub(super) fn stand_in(b: &mut Builder, declared: &Declared) -> Result<Value> {
    let unknown = CustomOp { paddle: String::new(), domain: "umiak".into(), name: "Unknown".into() };
    Ok(unknown.apply(b, &[], &[], &[declared])?[0])
}

fn declared_type(b: &mut Builder, declared: &Declared) -> Result<Type> {
    let shape =
        declared.shape().into_iter().map(|extent| extent.map_or_else(|| b.symbol(), Dim::from)).collect();
    Ok(Type::new(declared.element.dtype()?, shape))
}

fn attribute(value: &Attribute) -> CustomAttribute {
    match value.clone() {
        Attribute::Bool(flag) => CustomAttribute::Int(flag.into()),
        Attribute::Int(number) => CustomAttribute::Int(number),
        Attribute::Float(number) => CustomAttribute::Float(number as f32),
        Attribute::Text(text) => CustomAttribute::Text(text),
        Attribute::Ints(numbers) => CustomAttribute::Ints(numbers),
        Attribute::Floats(numbers) => {
            CustomAttribute::Floats(numbers.into_iter().map(|x| x as f32).collect())
        }
        Attribute::Texts(texts) => CustomAttribute::Texts(texts),
    }
}
