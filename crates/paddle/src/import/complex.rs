//! Applies a converter for real numbers to the parts of complex ones.

use std::cell::Cell;

use umiak_ir::{Builder, Result, Value, bail, ensure};

use super::driver::Driver;
use crate::code::{Attribute, Operation, VarId};
use crate::convert::{Binding, Converter, Operand, Outputs, PaddleOp};
use crate::ops::{OnComplex, Row, on_complex};

/// The most factors of a product, which takes a conversion for each choice of their parts.
const MAX_FACTORS: usize = 4;

impl<'a> Driver<'a> {
    pub(super) fn on_complex(
        &self,
        b: &mut Builder,
        operation: &'a Operation,
        row: &'static Row,
    ) -> Result<(PaddleOp<'a>, Outputs)> {
        match row.operator.all_names().next().and_then(on_complex) {
            Some(OnComplex::Linear) => self.linear(b, operation, row),
            Some(OnComplex::Product) => self.product(b, operation, row),
            Some(OnComplex::Own(convert)) => {
                let op = self.paddle_op(b, operation, row)?;
                convert(b, &op).map(|value| (op, vec![(row.signature.outputs[0][0], value)]))
            }
            None => bail!(Unsupported, "complex operands are not supported"),
        }
    }

    fn linear(
        &self,
        b: &mut Builder,
        operation: &'a Operation,
        row: &'static Row,
    ) -> Result<(PaddleOp<'a>, Outputs)> {
        // A number among the attributes would go into both parts.
        let has_number = operation.attributes.iter().any(|(name, value)| match value {
            Attribute::Float(number) => name.ends_with("value") && *number != 0.0,
            Attribute::Floats(numbers) => {
                name.ends_with("values") && numbers.iter().any(|&number| number != 0.0)
            }
            Attribute::Ints(numbers) => name.ends_with("values") && numbers.iter().any(|&number| number != 0),
            _ => false,
        });
        ensure!(!has_number, Unsupported, "complex operands are supported only with a value of zero");
        let (op, mut results) = self.on_parts(b, operation, row, &|_| false)?;
        let imaginary = self.on_parts(b, operation, row, &|_| true)?.1;
        for ((name, real), (_, imaginary)) in results.iter_mut().zip(imaginary) {
            if op.declared_output(name).is_some_and(|declared| declared.element.is_complex()) {
                *real = b.stack(&[*real, imaginary], b.rank(*real))?;
            }
        }
        Ok((op, results))
    }

    /// Multiplies out: each choice of parts gives a term, times `i` for each imaginary one.
    fn product(
        &self,
        b: &mut Builder,
        operation: &'a Operation,
        row: &'static Row,
    ) -> Result<(PaddleOp<'a>, Outputs)> {
        let factors: Vec<VarId> = operation.reads().collect();
        ensure!(
            factors.len() <= MAX_FACTORS,
            Unsupported,
            "more than {MAX_FACTORS} complex factors are not supported"
        );
        let (op, first) = self.on_parts(b, operation, row, &|_| false)?;
        let (name, real) = first[0];
        let mut sums = [real, b.scalar(b.dtype(real), 0)];
        for choice in 1..1u32 << factors.len() {
            let is_imaginary = |position: usize| choice >> position & 1 == 1;
            if factors
                .iter()
                .enumerate()
                .any(|(position, &id)| is_imaginary(position) && !self.setting.code[id].is_complex())
            {
                continue;
            }
            let (term, turns) =
                (self.on_parts(b, operation, row, &is_imaginary)?.1[0].1, choice.count_ones() as usize);
            sums[turns % 2] =
                if turns % 4 < 2 { b.add(sums[turns % 2], term)? } else { b.sub(sums[turns % 2], term)? };
        }
        Ok((op, vec![(name, b.stack(&sums, b.rank(real))?)]))
    }

    /// Converts with one part of each operand, chosen by its position. Integers and masks stay as they are.
    fn on_parts(
        &self,
        b: &mut Builder,
        operation: &'a Operation,
        row: &'static Row,
        is_imaginary: &dyn Fn(usize) -> bool,
    ) -> Result<(PaddleOp<'a>, Outputs)> {
        let mut parts: Vec<Value> = Vec::new();
        for (position, id) in operation.reads().enumerate() {
            let (x, is_imaginary) = (self.tensor(id)?, is_imaginary(position));
            let is_term =
                b.dtype(x).is_float() || matches!(row.operator.all_names().next(), Some("add" | "subtract"));
            parts.push(match self.setting.code[id].is_complex() {
                true => b.gather(x, usize::from(is_imaginary), b.rank(x).saturating_sub(1))?,
                false if is_imaginary && is_term => {
                    b.shape_of(x).and_then(|shape| b.full(b.dtype(x), &[shape], 0))?
                }
                false => x,
            });
        }
        let next = Cell::new(0);
        let fetch =
            |_| Ok(Binding::Tensor(Operand { value: parts[next.replace(next.get() + 1)], offsets: None }));
        let op = PaddleOp::bind(b, operation, &row.signature, self.setting, fetch)?;
        let results = match row.operator.converter {
            Converter::Single(convert) => vec![(row.signature.outputs[0][0], convert(b, &op)?)],
            Converter::Multiple(convert) => convert(b, &op)?,
            _ => bail!(Unsupported, "complex operands are not supported"),
        };
        Ok((op, results))
    }
}
