//! The state of a plan in the making: where each value is, and the steps so far.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use umiak_ir::{
    DType, Graph, Node, NodeId, Op, Origin, Result, Tensor, Uses, Value, element_count, ensure, error,
};

use super::expression::{Expression, Sink};
use super::fusion::{self, Group};
use super::view::{Buffer, View, row_major};
use super::{Constant, Output, Plan, Step, Target, Variant};
use crate::codegen::Launch;
use crate::lower;

/// Kernels index with 32-bit integers, and need some room above the last element.
const MOST_ELEMENTS: usize = (1 << 31) - (1 << 20);

const SECTOR_BYTES: usize = 32;

#[derive(Clone)]
enum Slot {
    Stored(View),
    /// Left for its reader to compute as it loads, with the operators that this stands for.
    Deferred(Expression, Vec<Arc<Origin>>),
}

pub struct Planner<'a> {
    pub graph: &'a Graph,
    pub target: Target,
    uses: Uses,
    slots: FxHashMap<Value, Slot>,
    /// Values whose place is settled before they are made, such as concatenations that are written in parts.
    reserved: FxHashMap<Value, View>,
    working_sizes: Vec<usize>,
    constants: Vec<Constant>,
    steps: Vec<Step>,
    origins: Vec<Arc<Origin>>,
}

/// `graph` has fixed shapes and no control flow.
pub fn plan(graph: &Graph, target: Target) -> Result<Plan> {
    let mut planner = Planner {
        graph,
        target,
        uses: graph.uses(),
        slots: FxHashMap::default(),
        reserved: FxHashMap::default(),
        working_sizes: Vec::new(),
        constants: Vec::new(),
        steps: Vec::new(),
        origins: Vec::new(),
    };
    let inputs = graph.inputs().iter().map(|port| planner.input(port.value)).collect::<Result<_>>()?;
    for group in fusion::groups(graph, &planner.uses) {
        let main = group.nodes().next().expect("a group has a node");
        planner.origins = group.nodes().map(|node| node.origin.clone()).collect();
        planner.lower(&group).map_err(|error| main.blame(error))?;
    }
    let outputs = graph.outputs().iter().map(|port| planner.output(port.value)).collect::<Result<_>>()?;
    Ok(Plan::new(planner.steps, planner.constants, &planner.working_sizes, inputs, outputs))
}

impl Planner<'_> {
    fn input(&mut self, value: Value) -> Result<View> {
        let view =
            self.allocate(self.graph.dtype(value), &self.shape(value), &row_major(self.graph.rank(value)))?;
        self.define(value, view.clone());
        Ok(view)
    }

    fn output(&mut self, value: Value) -> Result<Output> {
        if let Some(tensor) = self.graph.constant(value) {
            return Ok(Output::Known(tensor.clone()));
        }
        self.origins = self.graph.producer(value).map(|node| node.origin.clone()).into_iter().collect();
        self.row_major_view(value).map(Output::Stored)
    }

    fn lower(&mut self, group: &Group) -> Result<()> {
        let mut results = group.nodes().flat_map(|node| &node.outputs);
        if let Some(&unknown) = results.find(|&&value| self.graph.ty(value).fixed_shape().is_none()) {
            return Err(error!(
                Unsupported,
                "the shape of its result, {}, cannot be planned",
                self.graph.ty(unknown)
            ));
        }
        let last = group.nodes().next_back().expect("a group has a node");
        if last.outputs.iter().any(|&value| !self.shape(value).contains(&0)) {
            return lower::group(self, group);
        }
        last.outputs.iter().try_for_each(|&value| self.row_major_result(value).map(drop))
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.graph.ty(value).fixed_shape().expect("shapes are checked before they are used")
    }

    /// The elements of an operand that decides a shape.
    pub fn known(&self, value: Value) -> Result<&Tensor> {
        self.graph
            .constant(value)
            .ok_or_else(|| error!(Input, "an operand that decides its shape cannot be computed"))
    }

    pub fn define(&mut self, value: Value, view: View) {
        self.slots.insert(value, Slot::Stored(view));
    }

    /// Leaves `value` to be computed by its readers, if that repeats no real work.
    pub fn defer_or_store(&mut self, value: Value, expression: Expression) -> Result<()> {
        let is_conversion =
            self.graph.producer(value).is_some_and(|node| matches!(node.op, Op::Dequantize { .. }));
        let is_deferred = is_conversion || self.feeds_one_anchor(value);
        self.slots.insert(value, Slot::Deferred(expression, self.origins.clone()));
        if is_deferred { Ok(()) } else { self.view(value).map(drop) }
    }

    fn feeds_one_anchor(&self, value: Value) -> bool {
        self.uses.sole_reader(value).map(|reader| self.graph.node(reader)).is_some_and(|reader| match reader
            .op
        {
            Op::Dequantize { .. } => self.feeds_one_anchor(reader.output()),
            _ => !fusion::is_pointwise(&reader.op),
        })
    }

    /// How to compute `value` from memory.
    pub fn source(&mut self, value: Value) -> Result<Expression> {
        if let Some(Slot::Deferred(expression, origins)) = self.slots.get(&value) {
            self.origins.extend(origins.iter().cloned());
            return Ok(expression.clone());
        }
        match self.graph.constant(value) {
            Some(tensor) if tensor.len() == 1 => Ok(Expression::scalar(tensor.clone())),
            _ => self.view(value).map(Expression::load),
        }
    }

    /// Where `value` is in memory, after putting it there if need be.
    pub fn view(&mut self, value: Value) -> Result<View> {
        let view = match (self.slots.get(&value).cloned(), self.graph.constant(value)) {
            (Some(Slot::Stored(view)), _) => return Ok(view),
            (Some(Slot::Deferred(expression, origins)), _) => {
                let readers = std::mem::replace(&mut self.origins, origins);
                let order = expression.order(self.graph.rank(value));
                let view = if expression.views().all(View::is_constant) {
                    self.materialize(expression, &self.shape(value), &order)?
                } else {
                    let destination = self.destination(value, &order)?;
                    self.copy(expression, &destination);
                    destination
                };
                self.origins = readers;
                view
            }
            (None, Some(tensor)) => self.constant(tensor.clone())?,
            (None, None) => return Err(error!(Model, "a value is read before it is made")),
        };
        self.define(value, view.clone());
        Ok(view)
    }

    pub fn row_major_view(&mut self, value: Value) -> Result<View> {
        match self.slots.get(&value) {
            Some(Slot::Stored(view)) if view.is_row_major() => Ok(view.clone()),
            _ => {
                let source = self.source(value)?;
                self.materialize(source, &self.shape(value), &row_major(self.graph.rank(value)))
            }
        }
    }

    /// `view` under another shape, copied if strides cannot express that.
    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> Result<View> {
        if let Some(reshaped) = view.reshaped(shape) {
            return Ok(reshaped);
        }
        let copy = self.materialize(Expression::load(view.clone()), &view.shape, &row_major(view.rank()))?;
        Ok(View::dense(copy.buffer, copy.dtype, shape, &row_major(shape.len())))
    }

    /// Stores `expression` in new memory: once and for all, if it reads only constants.
    pub fn materialize(&mut self, expression: Expression, shape: &[usize], order: &[usize]) -> Result<View> {
        let (dtype, is_constant) = (expression.dtype(), expression.views().all(View::is_constant));
        self.produce(dtype, shape, order, is_constant, |destination| {
            lower::pointwise::launch(&Sink { expression, destination: destination.clone() })
        })
    }

    /// New memory, filled by the kernel that `fill` makes for it.
    pub fn produce(
        &mut self,
        dtype: DType,
        shape: &[usize],
        order: &[usize],
        is_constant: bool,
        fill: impl FnOnce(&View) -> Launch,
    ) -> Result<View> {
        if is_constant && !shape.contains(&0) {
            let view = View::dense(Buffer::Constant(self.constants.len()), dtype, shape, order);
            self.constants
                .push(Constant::Derived { bytes: checked_bytes(dtype, shape)?, launch: fill(&view) });
            return Ok(view);
        }
        let view = self.allocate(dtype, shape, order)?;
        if view.count() > 0 {
            self.push(fill(&view));
        }
        Ok(view)
    }

    pub fn copy(&mut self, expression: Expression, destination: &View) {
        if destination.count() > 0 {
            self.push(lower::pointwise::launch(&Sink { expression, destination: destination.clone() }));
        }
    }

    pub fn constant(&mut self, tensor: Tensor) -> Result<View> {
        checked_bytes(tensor.dtype(), tensor.shape())?;
        let view = View::dense(
            Buffer::Constant(self.constants.len()),
            tensor.dtype(),
            tensor.shape(),
            &row_major(tensor.rank()),
        );
        self.constants.push(Constant::Given(tensor));
        Ok(view)
    }

    pub fn allocate(&mut self, dtype: DType, shape: &[usize], order: &[usize]) -> Result<View> {
        self.working_sizes.push(checked_bytes(dtype, shape)?);
        Ok(View::dense(Buffer::Working(self.working_sizes.len() - 1), dtype, shape, order))
    }

    /// Has each row of `value` start at a whole vector, even if the rows do not end at one.
    pub fn reserve_aligned_rows(&mut self, value: Value) -> Result<()> {
        let shape = self.shape(value);
        let Some((cols, rows)) = shape.split_last().filter(|_| !self.uses.is_result(value)) else {
            return Ok(());
        };
        let padded = self.allocate(
            self.graph.dtype(value),
            &[rows, &[cols.next_multiple_of(8)]].concat(),
            &row_major(shape.len()),
        )?;
        self.reserved.insert(value, View { shape, ..padded });
        Ok(())
    }

    pub fn is_reserved(&self, value: Value) -> bool {
        self.reserved.contains_key(&value)
    }

    pub fn scratch(&mut self, dtype: DType, count: usize) -> Result<View> {
        self.allocate(dtype, &[count], &[0])
    }

    /// New dense memory for `value`, for kernels that cannot write to just any view.
    pub fn row_major_result(&mut self, value: Value) -> Result<View> {
        self.input(value)
    }

    /// Where to write `value`: into the concatenation that reads it, if any, and else to new memory in `order`.
    pub fn destination(&mut self, value: Value, order: &[usize]) -> Result<View> {
        if let Some(view) = self.reserved.get(&value) {
            return Ok(view.clone());
        }
        let (graph, shape) = (self.graph, self.shape(value));
        if self.uses.is_result(value) {
            return self.allocate(graph.dtype(value), &shape, &row_major(shape.len()));
        }
        let concat =
            self.uses.readers(value).iter().find_map(|&reader| in_place_concat(graph, reader, order));
        let Some((concat, axis)) = concat else { return self.allocate(graph.dtype(value), &shape, order) };
        let whole = self.destination(concat.output(), order)?;
        self.reserved.insert(concat.output(), whole.clone());
        let before = concat.inputs.iter().take_while(|&&part| part != value);
        Ok(whole.sliced(
            axis,
            before.filter_map(|&part| graph.known_extent(part, axis)).sum(),
            shape[axis],
            1,
        ))
    }

    /// Where the anchor of `group` sends its results: through `head`, then through the group's members.
    pub fn sink(&mut self, group: &Group, head: Expression, order: &[usize]) -> Result<Sink> {
        let expression = lower::pointwise::expression(self, group, head)?;
        let destination = self.destination(group.result(), order)?;
        self.define(group.result(), destination.clone());
        Ok(Sink { expression, destination })
    }

    pub fn push(&mut self, launch: Launch) {
        self.push_step(launch, Vec::new(), String::new(), 0);
    }

    /// Adds a step with several variants, the most promising first.
    pub fn push_variants(&mut self, problem: String, products: u64, variants: Vec<Variant>) {
        self.push_step((variants[0].launch)(), variants, problem, products);
    }

    fn push_step(&mut self, launch: Launch, variants: Vec<Variant>, problem: String, products: u64) {
        let mut origins = self.origins.clone();
        origins.dedup();
        self.steps.push(Step { origins, variants, launch, problem, products });
    }
}

/// The node and its axis, if it is a concatenation whose parts are best written straight into it. Writing a part
/// of a memory sector makes the GPU read the rest, so along the innermost axis the parts must be whole sectors.
fn in_place_concat<'a>(graph: &'a Graph, id: NodeId, order: &[usize]) -> Option<(&'a Node, usize)> {
    let node = graph.node(id);
    let Op::Concat { axis } = node.op else { return None };
    let is_whole = |&part: &Value| {
        graph
            .known_extent(part, axis)
            .is_some_and(|extent| (extent * graph.dtype(part).size()).is_multiple_of(SECTOR_BYTES))
    };
    let suits = order.last() != Some(&axis) || node.inputs.iter().all(is_whole);
    (suits && graph.ty(node.output()).fixed_shape().is_some()).then_some((node, axis))
}

fn checked_bytes(dtype: DType, shape: &[usize]) -> Result<usize> {
    let count = element_count(shape).unwrap_or(usize::MAX);
    ensure!(
        count <= MOST_ELEMENTS,
        Unsupported,
        "{dtype}{shape:?} is past the CUDA back end's limit of 2^31 elements"
    );
    Ok(count * dtype.size())
}
