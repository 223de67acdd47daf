//! A schedule in the making: where each value is, and the tasks so far.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Graph, Node, Op, Origin, Role, Value};

use super::factored::Factored;
use super::places::destination;
use crate::expression::{Expression, Sink};
use crate::known::Known;
use crate::region::Region;
use crate::size::Size;
use crate::storage::{Home, Storage};
use crate::task::{Operand, Output, Schedule, Task, Work};
use crate::view::{Buffer, View, row_major};

#[derive(Clone)]
enum Slot {
    Stored(View),
    /// Left for its reader to compute as it loads, with the operators that this stands for.
    Deferred(Expression, Vec<Arc<Origin>>),
    /// The same, for the readers that can load over finer axes.
    Factored(Factored, Vec<Arc<Origin>>),
}

pub struct State<'a> {
    pub graph: &'a Graph,
    pub region: &'a Region<'a>,
    pub storage: Storage,
    slots: FxHashMap<Value, Slot>,
    /// Values whose place is settled before they are made, such as concatenations that are written in parts.
    reserved: FxHashMap<Value, View>,
    tasks: Vec<Task>,
    /// Of the tasks that are added next.
    origins: Vec<Arc<Origin>>,
}

impl<'a> State<'a> {
    pub fn new(region: &'a Region<'a>) -> Self {
        let mut state = Self {
            graph: region.graph,
            region,
            storage: Storage::default(),
            slots: FxHashMap::default(),
            reserved: FxHashMap::default(),
            tasks: Vec::new(),
            origins: Vec::new(),
        };
        for (position, &input) in region.segment.inputs.iter().enumerate() {
            if region.known(input).is_none() {
                let view = state.row_major_result(input);
                state.move_home(&view, Home::Input(position));
            }
        }
        state
    }

    /// The next tasks do the work of these nodes.
    pub fn begin<'n>(&mut self, nodes: impl Iterator<Item = &'n Node>) {
        self.origins = nodes.map(|node| node.origin.clone()).collect();
    }

    pub fn finish(mut self) -> Schedule {
        let mut outputs = Vec::new();
        for (position, &value) in self.region.segment.outputs.iter().enumerate() {
            outputs.push(self.output(position, value));
        }
        self.drop_unread_ranges();
        Schedule { tasks: self.tasks, storage: self.storage, outputs }
    }

    /// A gather that has become a slice leaves its indices unread.
    fn drop_unread_ranges(&mut self) {
        let read: FxHashSet<_> = self.tasks.iter().flat_map(Task::reads).map(|view| view.buffer).collect();
        let is_unread = |buffer| {
            matches!(buffer, Buffer::Working(index) if self.storage.working[index].home == Home::Arena)
                && !read.contains(&buffer)
        };
        self.tasks.retain(|task| {
            !(matches!(task.work, Work::Operator(Op::Range)) && is_unread(task.sink.destination.buffer))
        });
    }

    /// An output is written where the caller wants it, unless it is only a part of a buffer or has another home.
    fn output(&mut self, position: usize, value: Value) -> Output {
        if let Some(known) = self.region.known(value) {
            return Output::Known(known.clone());
        }
        self.origins = Vec::from_iter(self.region.producer(value).map(|node| node.origin.clone()));
        let source = self.source(value);
        let view =
            source.as_view().filter(|view| self.is_whole_arena_buffer(view)).cloned().unwrap_or_else(|| {
                let copy = self.storage.allocate(
                    source.dtype(),
                    &self.shape(value),
                    &row_major(self.graph.rank(value)),
                );
                self.copy(source, &copy);
                copy
            });
        self.move_home(&view, Home::Output(position));
        Output::Stored(view)
    }

    fn is_whole_arena_buffer(&self, view: &View) -> bool {
        let Buffer::Working(index) = view.buffer else { return false };
        let buffer = &self.storage.working[index];
        buffer.home == Home::Arena && view.offset.is(0) && view.is_row_major() && view.count() == buffer.count
    }

    fn move_home(&mut self, view: &View, home: Home) {
        if let Buffer::Working(index) = view.buffer {
            self.storage.working[index].home = home;
        }
    }

    pub fn shape(&self, value: Value) -> Vec<Size> {
        self.region.shape(value)
    }

    /// The elements of a small constant, or of a value that follows from shapes. Every size operand is one of these.
    pub fn known(&self, value: Value) -> Option<Known> {
        self.graph.constant(value).map(Known::of).or_else(|| self.region.known(value).cloned())
    }

    pub fn sizes(&self, value: Value) -> Known {
        self.known(value).expect("the shapes were inferred from it")
    }

    pub fn define(&mut self, value: Value, view: View) {
        self.slots.insert(value, Slot::Stored(view));
    }

    pub fn is_defined(&self, value: Value) -> bool {
        self.slots.contains_key(&value)
    }

    pub fn define_factored(&mut self, value: Value, factored: Factored) {
        self.slots.insert(value, Slot::Factored(factored, self.origins.clone()));
    }

    /// Has `value` stored in `order`, if it has been left over finer axes and is stored at all.
    pub fn prefer_order(&mut self, value: Value, order: Vec<usize>) {
        if let Some(Slot::Factored(factored, _)) = self.slots.get_mut(&value) {
            factored.order = order;
        }
    }

    /// What `take` makes of `value`, if that has been left over finer axes.
    pub fn factored<T>(&mut self, value: Value, take: impl FnOnce(&Factored) -> Option<T>) -> Option<T> {
        let Some(Slot::Factored(factored, origins)) = self.slots.get(&value) else { return None };
        take(factored).inspect(|_| self.origins.extend(origins.iter().cloned()))
    }

    /// Leaves `value` to be computed by its readers, if that repeats no real work.
    pub fn defer_or_store(&mut self, value: Value, expression: Expression) {
        let is_conversion =
            self.region.producer(value).is_some_and(|node| matches!(node.op, Op::Dequantize { .. }));
        self.slots.insert(value, Slot::Deferred(expression, self.origins.clone()));
        if !is_conversion && !self.feeds_one_anchor(value) {
            self.view(value);
        }
    }

    fn feeds_one_anchor(&self, value: Value) -> bool {
        self.region.sole_reader(value).is_some_and(|reader| match reader.op {
            Op::Dequantize { .. } => self.feeds_one_anchor(reader.output()),
            _ => !reader.op.is_elementwise(),
        })
    }

    /// How to compute `value` from memory.
    pub fn source(&mut self, value: Value) -> Expression {
        if let Some(Slot::Deferred(expression, origins)) = self.slots.get(&value) {
            self.origins.extend(origins.iter().cloned());
            return expression.clone();
        }
        let is_scalar = self.shape(value).iter().all(|extent| extent.is(1));
        let scalar = if is_scalar { self.known(value) } else { None };
        scalar.map_or_else(|| Expression::load(self.view(value)), Expression::known)
    }

    /// `value` for a kernel that can compute as it loads.
    pub fn deferred(&mut self, value: Value) -> Operand {
        Operand::new(self.source(value), self.shape(value))
    }

    /// Where `value` is in memory, after putting it there if need be.
    pub fn view(&mut self, value: Value) -> View {
        let (expression, order, origins) = match (self.slots.get(&value).cloned(), self.graph.constant(value))
        {
            (Some(Slot::Stored(view)), _) => return view,
            (Some(Slot::Deferred(expression, origins)), _) => {
                let order = expression.order(self.graph.rank(value));
                (expression, order, origins)
            }
            (Some(Slot::Factored(factored, origins)), _) => (factored.source(), factored.order, origins),
            (None, constant) => {
                let view = match constant {
                    Some(tensor) => self.storage.constant(tensor.clone()),
                    None => self.literal(value),
                };
                self.define(value, view.clone());
                return view;
            }
        };
        let readers = std::mem::replace(&mut self.origins, origins);
        let view = self.store(value, expression, &order);
        self.origins = readers;
        view
    }

    pub fn store(&mut self, value: Value, expression: Expression, order: &[usize]) -> View {
        let view = if expression.is_constant() {
            self.materialize(expression, &self.shape(value), order)
        } else {
            let destination = destination(self, value, order);
            self.copy(expression, &destination);
            destination
        };
        self.define(value, view.clone());
        view
    }

    fn literal(&mut self, value: Value) -> View {
        let known = self.region.known(value).expect("a value is made before it is read");
        if let Some(tensor) = known.fixed() {
            return self.storage.constant(tensor);
        }
        let order = row_major(known.shape.len());
        let view = self.storage.allocate(known.dtype, &self.shape(value), &order);
        self.push(Work::Literal, vec![Operand::Known(known.clone())], Sink::plain(view.clone()), &order);
        view
    }

    /// Stores `expression` in new memory: once and for all, if it reads only constants.
    pub fn materialize(&mut self, expression: Expression, shape: &[Size], order: &[usize]) -> View {
        let view = self.storage.allocate_for(expression.is_constant(), expression.dtype(), shape, order);
        self.copy(expression, &view);
        view
    }

    pub fn copy(&mut self, expression: Expression, destination: &View) {
        if !destination.is_empty() {
            let sink = Sink { expression, destination: destination.clone() };
            self.push(Work::Pointwise, Vec::new(), sink, &destination.order());
        }
    }

    /// Has each row of `value` start at a whole vector of `lanes`, even if the rows do not end at one.
    pub fn reserve_aligned_rows(&mut self, value: Value, lanes: usize) {
        let shape = self.shape(value);
        if let Some((cols, rows)) = shape.split_last().filter(|_| !self.region.is_output(value)) {
            let padded = [rows, &[cols.next_multiple_of(lanes)]].concat();
            let view = self.storage.allocate(self.graph.dtype(value), &padded, &row_major(shape.len()));
            self.reserved.insert(value, View { shape, ..view });
        }
    }

    pub fn reserve(&mut self, value: Value, view: View) {
        self.reserved.insert(value, view);
    }

    pub fn reservation(&self, value: Value) -> Option<&View> {
        self.reserved.get(&value)
    }

    /// New dense memory for `value`, for kernels that cannot write to just any view.
    pub fn dense_result(&mut self, value: Value, order: &[usize]) -> View {
        let view = self.storage.allocate(self.graph.dtype(value), &self.shape(value), order);
        self.define(value, view.clone());
        view
    }

    pub fn row_major_result(&mut self, value: Value) -> View {
        self.dense_result(value, &row_major(self.graph.rank(value)))
    }

    /// The node's operands from `first` on, each stored or known.
    pub fn operands(&mut self, node: &Node, first: usize) -> Vec<Operand> {
        let mut operands = Vec::new();
        for (position, &input) in node.inputs.iter().enumerate().skip(first) {
            operands.push(match node.op.role(position) {
                Role::Size => Operand::Known(self.sizes(input)),
                _ => Operand::Stored(self.view(input)),
            });
        }
        operands
    }

    pub fn push(&mut self, work: Work, operands: Vec<Operand>, sink: Sink, order: &[usize]) -> &mut Task {
        let mut origins = self.origins.clone();
        origins.dedup();
        self.tasks.push_mut(Task { operands, ..Task::new(origins, work, sink, order.to_vec()) })
    }

    /// Adds a task with no epilogue. `order_of` gives the order of each result that is not row-major.
    pub fn push_with_dense_results(&mut self, node: &Node, order_of: impl Fn(usize) -> Option<Vec<usize>>) {
        let operands = self.operands(node, 0);
        let graph = self.graph;
        let order_of =
            |position| order_of(position).unwrap_or_else(|| row_major(graph.rank(node.outputs[position])));
        let mut results = Vec::new();
        for (position, &output) in node.outputs.iter().enumerate() {
            results.push(self.dense_result(output, &order_of(position)));
        }
        let sink = Sink::plain(results.remove(0));
        self.push(Work::Operator(node.op.clone()), operands, sink, &order_of(0)).others = results;
    }
}
