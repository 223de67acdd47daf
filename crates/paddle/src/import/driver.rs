//! Walks the operations in order and tracks each variable's current value, which yields SSA.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use umiak_ir::{Builder, Error, ErrorKind, Origin, Result, Unsupported, Value, bail, ensure, error};

use super::custom::{self, CustomOp};
use crate::array::TensorArray;
use crate::code::{COPY, IF, Operation, VarId, WHILE};
use crate::convert::{Binding, Converter, Operand, Outputs, PaddleOp, Setting};
use crate::ops::{self, Row, Squeezed};
use crate::{Format, limits};

pub(super) struct Driver<'a> {
    pub(super) setting: Setting<'a>,
    custom_ops: &'a [CustomOp],
    /// By variable. `None` is one that nothing has assigned to.
    pub(super) bindings: Vec<Option<Binding>>,
    /// By the operation's place, since a loop's body is converted more than once.
    pub(super) refusals: Vec<((usize, usize), Unsupported)>,
    /// The other form of the main block's variables that have [optional axes](super::optional_axes).
    pub(super) squeezed: FxHashMap<VarId, Squeezed>,
    conversions: usize,
    max_conversions: usize,
}

impl<'a> Driver<'a> {
    pub fn new(setting: Setting<'a>, custom_ops: &'a [CustomOp]) -> Self {
        let (bindings, mut operators) = (vec![None; setting.code.variables.len()], 0);
        setting.code.walk(&mut |_| operators += 1);
        Self {
            setting,
            custom_ops,
            bindings,
            refusals: Vec::new(),
            squeezed: FxHashMap::default(),
            conversions: 0,
            max_conversions: limits::conversions(operators),
        }
    }

    pub fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    pub fn into_refusals(self) -> Vec<Unsupported> {
        self.refusals.into_iter().collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn assign(&mut self, b: &mut Builder, id: VarId, value: Value) {
        self.bind(b, id, Binding::Tensor(Operand { value, offsets: None }));
    }

    pub(super) fn bind(&mut self, b: &mut Builder, id: VarId, binding: Binding) {
        if let Binding::Tensor(operand) = &binding {
            b.set_name(operand.value, self.setting.code[id].name.as_str());
        }
        self.squeezed.remove(&id);
        self.bindings[id.index()] = Some(binding);
    }

    pub(super) fn binding(&self, id: VarId) -> Result<&Binding> {
        let unassigned = || error!(Model, "`{}` is read, but has no value here", self.setting.code[id].name);
        self.bindings[id.index()].as_ref().ok_or_else(unassigned)
    }

    pub fn tensor(&self, id: VarId) -> Result<Value> {
        match self.binding(id)? {
            Binding::Tensor(operand) => Ok(operand.value),
            Binding::Array(_) => {
                bail!(Unsupported, "`{}` is a tensor array, not a tensor", self.setting.code[id].name)
            }
        }
    }

    /// Converts the live operations. It notes those that are unsupported and goes on.
    pub fn block(&mut self, b: &mut Builder, block: &'a [Operation]) -> Result<()> {
        for operation in block.iter().filter(|operation| self.setting.usage.is_live(operation)) {
            self.count_conversion(b)?;
            let origin = self.origin(operation);
            b.set_origin(origin.clone());
            let is_main = std::ptr::eq(block, self.setting.code.main.as_slice());
            let squeezed = is_main.then(|| self.with_optional_axes(b, operation)).flatten();
            let converted = self.operation(b, operation);
            let Err(error) = self.note_squeezed(b, operation, squeezed, converted) else { continue };
            match error.kind() {
                ErrorKind::Unsupported => self.refuse(operation, error.to_string()),
                // A stand-in's declared type can be too vague for what reads it.
                ErrorKind::Model if self.has_refusals() => {}
                _ if !operation.blocks.is_empty() => return Err(error.context(&origin)),
                _ => return Err(self.with_operands(b, operation, error).context(&origin)),
            }
            self.skip(b, operation);
        }
        Ok(())
    }

    /// The form with optional axes also becomes the variable's value if it has none left, or if the operator
    /// does not fit the other form.
    fn note_squeezed(
        &mut self,
        b: &mut Builder,
        operation: &Operation,
        squeezed: Option<Squeezed>,
        converted: Result<()>,
    ) -> Result<()> {
        let result = operation.writes().find(|&id| self.setting.usage.is_needed(id));
        let (Some(squeezed), Some(id)) = (squeezed, result) else { return converted };
        let is_misfit = converted.as_ref().is_err_and(|error| error.kind() == ErrorKind::Model);
        if !is_misfit {
            converted?;
        }
        if is_misfit || squeezed.optional_axes.is_empty() {
            self.assign(b, id, squeezed.value);
        }
        if !squeezed.optional_axes.is_empty() {
            b.set_name(squeezed.value, self.setting.code[id].name.as_str());
            self.squeezed.insert(id, squeezed);
        }
        Ok(())
    }

    fn count_conversion(&mut self, b: &Builder) -> Result<()> {
        self.conversions += 1;
        let is_settling = self.conversions <= self.max_conversions;
        ensure!(is_settling, Model, "its loops nest too deeply to work out their shapes");
        limits::check(
            b.node_count(),
            limits::nodes(self.conversions),
            "steps once its operators are spelled out",
        )
    }

    fn origin(&self, operation: &Operation) -> Arc<Origin> {
        let (code, usage) = (self.setting.code, self.setting.usage);
        let is_result = |&id: &VarId| usage.is_needed(id) && !code[id].is_parameter;
        let mut output = operation.writes().find(is_result).or(operation.writes().next());
        output = output.or_else(|| operation.blocks.first()?.last()?.writes().last());
        Arc::new(Origin {
            operator: operation.kind.clone(),
            output: output.map(|id| code[id].name.clone()).unwrap_or_default(),
            place: format!("block {}, operator {}", operation.place.0, operation.place.1),
        })
    }

    fn with_operands(&self, b: &Builder, operation: &Operation, error: Error) -> Error {
        let describe = |id| Some(format!("{} {}", self.setting.code[id].name, b.ty(self.tensor(id).ok()?)));
        let operands: Vec<String> = operation.reads().filter_map(describe).take(8).collect();
        if operands.is_empty() {
            return error;
        }
        Error::new(error.kind(), format!("{error} (its operands are {})", operands.join(", ")))
    }

    fn refuse(&mut self, operation: &Operation, reason: String) {
        self.refusals.push((operation.place, Unsupported { origin: self.origin(operation), reason }));
    }

    /// Gives stand-ins for the results of an operation that failed, and notes the unknown ones inside it.
    fn skip(&mut self, b: &mut Builder, operation: &'a Operation) {
        let Setting { code, usage, .. } = self.setting;
        operation.walk(&mut |inner| {
            if let (true, Err(error)) = (usage.is_live(inner), self.method(inner)) {
                self.refuse(inner, error.to_string());
            }
            for id in inner.writes().filter(|&id| usage.is_needed(id) && !code[id].is_parameter) {
                self.bindings[id.index()] = None;
                let declared = code[id].declared.as_ref().filter(|_| !code[id].is_array);
                if let Some(Ok(value)) = declared.map(|declared| custom::stand_in(b, declared)) {
                    self.assign(b, id, value);
                }
            }
        });
    }

    fn method(&self, operation: &Operation) -> Result<Method<'a>> {
        let row = ops::find(&operation.kind, self.setting.format);
        let names_row = |custom: &CustomOp| {
            row.is_some_and(|row| row.operator.all_names().any(|name| custom.replaces(name)))
        };
        let custom =
            self.custom_ops.iter().find(|custom| custom.replaces(&operation.kind) || names_row(custom));
        Ok(match (operation.kind.as_str(), custom, row) {
            (IF | WHILE, ..) if !operation.blocks.is_empty() => Method::Control,
            (_, Some(custom), _) => Method::Custom(custom, row),
            (_, _, Some(row)) if matches!(row.operator.converter, Converter::Structural) => Method::Copy,
            (COPY, ..) => Method::Copy,
            (_, _, Some(row)) => Method::Convert(row),
            (kind, ..) => match ops::why_unconverted(kind) {
                Some(reason) => bail!(Unsupported, "there is no converter for this operator: {reason}"),
                None => bail!(Unsupported, "there is no converter for this operator"),
            },
        })
    }

    fn operation(&mut self, b: &mut Builder, operation: &'a Operation) -> Result<()> {
        match self.method(operation)? {
            Method::Control if operation.kind == IF => self.branch(b, operation),
            Method::Control => self.repeat(b, operation),
            Method::Copy => self.copy(b, operation),
            Method::Custom(custom, row) => self.pass_through(b, operation, custom, row),
            Method::Convert(row) => {
                self.with_rounding(b, operation, |driver, b| driver.convert(b, operation, row))
            }
        }
    }

    /// Dynamic-to-static conversion copies variables that have no value yet, so that is no error.
    fn copy(&mut self, b: &mut Builder, operation: &Operation) -> Result<()> {
        let values: Vec<_> = operation.reads().map(|id| self.bindings[id.index()].clone()).collect();
        ensure!(values.len() >= operation.writes().count(), Model, "it has too few operands");
        for (id, value) in operation.writes().zip(values) {
            match value {
                Some(binding) => self.bind(b, id, binding),
                None => self.bindings[id.index()] = None,
            }
        }
        Ok(())
    }

    pub(super) fn paddle_op(
        &self,
        b: &Builder,
        operation: &'a Operation,
        row: &'static Row,
    ) -> Result<PaddleOp<'a>> {
        PaddleOp::bind(b, operation, &row.signature, self.setting, |id| self.binding(id).cloned())
    }

    fn pass_through(
        &mut self,
        b: &mut Builder,
        operation: &'a Operation,
        custom: &CustomOp,
        row: Option<&'static Row>,
    ) -> Result<()> {
        // The legacy format sorts slots by name, so a known operator's are put in PIR's order.
        let (reads, writes): (Vec<VarId>, Vec<VarId>) = match row {
            Some(row) => self.paddle_op(b, operation, row)?.variables_in_order(),
            None => (operation.reads().collect(), operation.writes().collect()),
        };
        let code = self.setting.code;
        let has_bfloat16 = reads.iter().chain(&writes).any(|&id| code[id].is_bfloat16());
        ensure!(!has_bfloat16, Unsupported, "an operator on bfloat16 cannot be passed through");
        let inputs: Vec<Value> = reads.into_iter().map(|id| self.tensor(id)).collect::<Result<_>>()?;
        let is_real = |&id: &VarId| code[id].declared.is_some() || self.setting.usage.is_needed(id);
        let writes: Vec<VarId> = writes.into_iter().filter(is_real).collect();
        let types: Vec<_> = writes.iter().map(|&id| code[id].declared()).collect::<Result<_>>()?;
        let results = custom.apply(b, &inputs, &operation.attributes, &types)?;
        writes.into_iter().zip(results).for_each(|(id, value)| self.assign(b, id, value));
        Ok(())
    }

    fn convert(&mut self, b: &mut Builder, operation: &'a Operation, row: &'static Row) -> Result<()> {
        let code = self.setting.code;
        let has_complex = operation.reads().chain(operation.writes()).any(|id| code[id].is_complex());
        if has_complex
            && !row.operator.takes_complex
            && !matches!(row.operator.converter, Converter::Array(_))
        {
            let (op, tensors) = self.on_complex(b, operation, row)?;
            return self.finish(b, operation, row, &op, &tensors, None);
        }
        ensure!(
            row.operator.takes_complex || !has_complex,
            Unsupported,
            "complex operands are not supported"
        );
        let has_sparse = operation.reads().any(|id| code[id].is_sparse);
        ensure!(
            !has_sparse || operation.kind.starts_with("lookup_table"),
            Unsupported,
            "only an embedding can read a sparse table"
        );
        let op = self.paddle_op(b, operation, row)?;
        let first = row.signature.outputs[0][0];
        let (tensors, array) = match row.operator.converter {
            Converter::Single(convert) => (vec![(first, convert(b, &op)?)], None),
            Converter::Multiple(convert) => (convert(b, &op)?, None),
            Converter::Array(convert) => convert(b, &op).map(|(array, tensors)| (tensors, Some(array)))?,
            Converter::Structural => bail!(Model, "it is not a known form of this operator"),
        };

        self.finish(b, operation, row, &op, &tensors, array)
    }

    /// Checks that the converter has left nothing out, and assigns its results.
    fn finish(
        &mut self,
        b: &mut Builder,
        operation: &Operation,
        row: &Row,
        op: &PaddleOp,
        tensors: &Outputs,
        array: Option<TensorArray>,
    ) -> Result<()> {
        let code = self.setting.code;
        op.check_all_read(&row.operator)?;
        let mut assigned = self.bind_outputs(b, op, row, tensors)?;
        if let (Some(array), &[id]) = (array, op.output_variables(row.signature.outputs[0][0])) {
            self.bind(b, id, Binding::Array(array));
            assigned.push(id);
        }
        // A running statistic is both read and written, and keeps its value in inference.
        let is_lost = |&id: &VarId| self.setting.usage.is_needed(id) && self.bindings[id.index()].is_none();
        match operation.writes().find(|id| is_lost(id) && !assigned.contains(id)) {
            Some(id) => bail!(Unsupported, "its result `{}` is not supported", code[id].name),
            None => Ok(()),
        }
    }

    fn bind_outputs(
        &mut self,
        b: &mut Builder,
        op: &PaddleOp,
        row: &Row,
        tensors: &Outputs,
    ) -> Result<Vec<VarId>> {
        let mut assigned = Vec::new();
        for name in row.signature.outputs.iter().map(|spellings| spellings[0]) {
            let values: Vec<Value> =
                tensors.iter().filter(|made| made.0 == name).map(|made| made.1).collect();
            let variables = op.output_variables(name);
            let (made, expected) = (values.len(), variables.len());
            ensure!(
                made == expected || made * expected == 0,
                Model,
                "it makes {made} results, not {expected}"
            );
            for (position, (&id, value)) in variables.iter().zip(values).enumerate() {
                let value = self.with_declared_rank(b, id, value)?;
                self.bind(
                    b,
                    id,
                    Binding::Tensor(Operand { value, offsets: op.output_offsets(name, position) }),
                );
                assigned.push(id);
            }
        }
        Ok(assigned)
    }

    /// Until Paddle 2.6, many results that are now scalars had the shape `[1]`.
    fn with_declared_rank(&self, b: &mut Builder, id: VarId, value: Value) -> Result<Value> {
        let is_vector = self.setting.code[id].declared.as_ref().is_some_and(|declared| declared.dims == [1]);
        if self.setting.format == Format::Legacy && is_vector { b.with_rank(value, 1) } else { Ok(value) }
    }
}

enum Method<'a> {
    Control,
    Copy,
    Custom(&'a CustomOp, Option<&'static Row>),
    Convert(&'static Row),
}
