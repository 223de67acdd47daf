//! What a plan means, as a graph that the CPU evaluator runs.
//!
//! Each layer follows TensorRT's documentation rather than the operator that it came from, and the
//! types, ranks and indices that the documentation forbids are errors. The graph's types are also those
//! that the library must infer.

mod layers;
mod slices;

use umiak_ir::{Builder, DType, Graph, LoopStep, Op, PadMode, Result, Type, Value, error};

use crate::plan::{Body, Kind, Layer, Plan, TensorId};

pub struct Replay {
    /// Its inputs and outputs are the engine's bindings.
    pub graph: Graph,
    /// By tensor. A branch that can never run has none.
    #[cfg_attr(not(feature = "tensorrt"), allow(dead_code, reason = "only the builder reads it"))]
    pub types: Vec<Option<Type>>,
}

pub fn replay(plan: &Plan) -> Result<Replay> {
    let mut b = Builder::new();
    let mut tensors = Tensors { values: vec![None; plan.tensor_count] };
    for input in &plan.inputs {
        tensors.values[input.binding.tensor.0] =
            Some(b.input(&input.binding.name, input.dtype, &input.shape)?);
    }
    tensors.layers(&mut b, &plan.layers)?;
    for output in plan.output_bindings() {
        b.output(&output.name, tensors.get(output.tensor)?);
    }
    let types = tensors.values.iter().map(|value| value.map(|value| b.ty(value).clone())).collect();
    Ok(Replay { graph: b.finish(), types })
}

struct Tensors {
    values: Vec<Option<Value>>,
}

impl Tensors {
    fn get(&self, tensor: TensorId) -> Result<Value> {
        self.values[tensor.0].ok_or_else(|| error!(Runtime, "{tensor} is read before it is made"))
    }

    fn set(&mut self, tensors: &[TensorId], values: &[Value]) {
        tensors.iter().zip(values).for_each(|(tensor, &value)| self.values[tensor.0] = Some(value));
    }

    fn layers(&mut self, b: &mut Builder, layers: &[Layer]) -> Result<()> {
        for layer in layers {
            b.set_origin(layer.origin.clone());
            let inputs =
                layer.inputs.iter().flatten().map(|&input| self.get(input)).collect::<Result<Vec<_>>>()?;
            let results = match &layer.kind {
                Kind::If(branches) => b.branch(inputs[0], |b, taken| {
                    self.body(b, &branches[usize::from(!taken)], &inputs[1..])
                })?,
                Kind::Loop { counted, body } => {
                    let (length, initial) = inputs.split_at(inputs.len() - body.params.len());
                    self.repetition(b, body, length.first().copied(), *counted, initial)?
                }
                kind => layers::apply(b, kind, &inputs).map_err(|error| error.context(&layer.origin))?,
            };
            self.set(&layer.outputs, &results);
        }
        Ok(())
    }

    fn body(&mut self, b: &mut Builder, body: &Body, arguments: &[Value]) -> Result<Vec<Value>> {
        self.set(&body.params, arguments);
        self.layers(b, &body.layers)?;
        body.results.iter().map(|&result| self.get(result)).collect()
    }

    fn repetition(
        &mut self,
        b: &mut Builder,
        body: &Body,
        length: Option<Value>,
        counted: bool,
        initial: &[Value],
    ) -> Result<Vec<Value>> {
        let always = b.scalar(DType::Bool, 1);
        let condition = |state: &[Value]| if counted { always } else { state[0] };
        let limit = length.filter(|_| counted);
        let mut results = b.repeat(limit, condition(initial), initial, |b, _, recurrences| {
            let mut next = self.body(b, body, recurrences)?;
            let scanned = next.split_off(initial.len());
            // A recurrence keeps its shape: one that grows fails here.
            let carried = next.iter().zip(initial).map(|(&next, &first)| b.reshape_like(next, first));
            let carried = carried.collect::<Result<Vec<_>>>()?;
            Ok(LoopStep { condition: condition(&carried), carried, scanned })
        })?;
        if let Some(length) = length.filter(|_| !counted) {
            for rows in &mut results[initial.len()..] {
                *rows = padded_to(b, *rows, length)?;
            }
        }
        Ok(results)
    }
}

/// The rows past a loop's last iteration are unspecified, so they get a number that no test expects.
fn padded_to(b: &mut Builder, rows: Value, length: Value) -> Result<Value> {
    let (rank, dtype) = (b.rank(rows), b.dtype(rows));
    let (length, filled) = (b.index_scalar(length)?, b.extent(rows, 0)?);
    let mut pads = vec![b.int(0); 2 * rank];
    pads[rank] = b.sub(length, filled)?;
    let operands = [rows, b.vector(&pads)?, b.scalar(dtype, -77)];
    b.op(Op::Pad(PadMode::Constant), &operands)
}
