//! Pointwise nodes, as expressions.

use rustc_hash::FxHashMap;
use umiak_ir::{Binary, DType, Node, Op, Tensor, Value};

use super::displaced;
use super::factored::Factored;
use super::places::destination;
use super::state::State;
use crate::expression::{Expression, Function, Sink, widened};
use crate::fuse::Group;
use crate::size::Size;
use crate::task::{Operand, Work};

/// A group without an anchor.
pub fn chain(state: &mut State, group: &Group) {
    continued(state, group, Expression::default());
}

/// The group's members, after an anchor that has become `head`, which only loads.
pub fn continued(state: &mut State, group: &Group, head: Expression) {
    let (expression, factored_order) = expression(state, group, head, &|_| true);
    match factored_order {
        Some(order) => {
            let order = expression.stored_order(order.len()).unwrap_or(order);
            state.store(group.result(), expression, &order);
        }
        None => state.defer_or_store(group.result(), expression),
    }
}

/// Adds the task of a group's anchor, whose results go through `head` and then through the group's members.
pub fn push_fused(
    state: &mut State,
    group: &Group,
    op: Op,
    operands: Vec<Operand>,
    head: Expression,
    order: &[usize],
) {
    let is_layer = matches!(op, Op::Conv { .. } | Op::MatMul);
    let (expression, _) =
        expression(state, group, head, &|x| is_layer && x.suits_layer(order[order.len() - 1]));
    let sink = displaced::sink(state, &op, group.result(), &expression, order).unwrap_or_else(|| {
        let destination = destination(state, group.result(), order);
        state.define(group.result(), destination.clone());
        Sink { expression, destination }
    });
    state.push(Work::Operator(op), operands, sink, order);
}

/// `value`, laid over `shape` from `first_axis` on.
pub fn aligned(state: &mut State, value: Value, first_axis: usize, shape: &[Size]) -> Expression {
    state.source(value).map_views(|view| view.aligned(first_axis, shape))
}

/// Continues `head`, which is the result of the group's anchor if it has one, with the group's members. If it
/// loads an operand over finer axes, as `can_load` allows, this also gives that operand's order.
fn expression(
    state: &mut State,
    group: &Group,
    head: Expression,
    can_load: &dyn Fn(&Factored) -> bool,
) -> (Expression, Option<Vec<usize>>) {
    let terms = group.anchor.iter().map(|anchor| (anchor.output(), head.result())).collect();
    let is_inexact = |anchor: &Node| {
        matches!(anchor.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::Pool { .. })
    };
    let shape = state.shape(group.result());
    let is_inexact = group.anchor.is_some_and(is_inexact);
    let mut chain = Chain { state, shape, expression: head, terms, is_inexact, can_load, factored: None };
    for node in &group.members {
        let term = chain.add(node);
        chain.terms.insert(node.output(), term);
    }
    (chain.expression, chain.factored.map(|first| first.order))
}

struct Chain<'s, 'g> {
    state: &'s mut State<'g>,
    shape: Vec<Size>,
    expression: Expression,
    terms: FxHashMap<Value, usize>,
    /// Whether the head's last bits are arbitrary anyway, so that a division may become a multiplication.
    is_inexact: bool,
    can_load: &'s dyn Fn(&Factored) -> bool,
    /// The first operand that is loaded over finer axes.
    factored: Option<Factored>,
}

impl Chain<'_, '_> {
    fn operand(&mut self, value: Value) -> usize {
        let term = self.factored(value).unwrap_or_else(|| self.parameter(value, None));
        self.terms.insert(value, term);
        term
    }

    fn factored(&mut self, value: Value) -> Option<usize> {
        let own = self.state.shape(value);
        let fits = |x: &Factored| {
            let nests = self.factored.as_ref().is_none_or(|first| first.always_nests() && x.always_nests());
            let mut axes = own.iter().zip(&self.shape);
            nests && axes.all(|(a, b)| a.is(1) == b.is(1)) && own == self.shape && (self.can_load)(x)
        };
        let x = self.state.factored(value, |x| fits(x).then(|| x.clone()))?;
        let term = self.expression.append(x.source());
        self.factored.get_or_insert(x);
        Some(term)
    }

    /// A vector along `axis`, or without one, an operand that is broadcast as usual.
    fn parameter(&mut self, value: Value, axis: Option<usize>) -> usize {
        if let Some(&term) = self.terms.get(&value).filter(|_| axis.is_none() || self.shape.len() == 1) {
            return term;
        }
        let first_axis = axis.unwrap_or(self.shape.len() - self.state.graph.rank(value));
        self.expression.append(aligned(self.state, value, first_axis, &self.shape))
    }

    fn add(&mut self, node: &Node) -> usize {
        let dtype = self.state.graph.dtype(node.output());
        let function = match node.op {
            Op::Unary(kind) => Function::Unary(kind),
            Op::Activation(kind) => Function::Activation(kind),
            Op::Binary(kind) => Function::Binary(kind),
            Op::Where => Function::Where,
            Op::Cast(_) => Function::Cast,
            Op::ChannelAffine { axis } => return self.channel_affine(node, axis, dtype),
            Op::Quantize { axis } => return self.quantize(node, axis, dtype),
            Op::Dequantize { axis } => return self.dequantize(node, axis, dtype),
            _ => unreachable!("{} is elementwise, but has no expression", node.op.name()),
        };
        let mut operands = Vec::new();
        for &input in &node.inputs {
            operands.push(self.operand(input));
        }
        self.expression.push(function, &operands, dtype)
    }

    fn channel_affine(&mut self, node: &Node, axis: usize, dtype: DType) -> usize {
        let x = self.operand(node.inputs[0]);
        let (scale, bias) =
            (self.parameter(node.inputs[1], Some(axis)), self.parameter(node.inputs[2], Some(axis)));
        let scaled = self.expression.push(Function::Scale, &[x, scale], dtype);
        self.expression.push(Function::Binary(Binary::Add), &[scaled, bias], dtype)
    }

    fn quantize(&mut self, node: &Node, axis: Option<usize>, dtype: DType) -> usize {
        let (graph, step) = (self.state.graph, node.inputs[1]);
        let x = self.operand(node.inputs[0]);
        let steps = match graph.uniform_value(step).filter(|_| self.is_inexact) {
            Some(step) => {
                let reciprocal =
                    self.expression.append(Expression::scalar(&Tensor::scalar(step.recip() as f32)));
                self.expression.push(Function::Scale, &[x, reciprocal], DType::F32)
            }
            None => {
                let divisor = self.parameter(step, axis);
                self.expression.push(Function::Binary(Binary::Div), &[x, divisor], graph.dtype(step))
            }
        };
        let mut operands = vec![steps];
        if let Some(&zero) = node.inputs.get(2) {
            operands.push(self.parameter(zero, axis));
        }
        self.expression.push(Function::Quantize, &operands, dtype)
    }

    fn dequantize(&mut self, node: &Node, axis: Option<usize>, dtype: DType) -> usize {
        let stored = self.operand(node.inputs[0]);
        let mut level = self.expression.push(Function::Cast, &[stored], widened(dtype));
        if let Some(&zero) = node.inputs.get(2) {
            let zero = self.parameter(zero, axis);
            level = self.expression.push(Function::Binary(Binary::Sub), &[level, zero], widened(dtype));
        }
        let step = self.parameter(node.inputs[1], axis);
        let multiply = if self.is_inexact { Function::Scale } else { Function::Binary(Binary::Mul) };
        self.expression.push(multiply, &[level, step], dtype)
    }
}
