//! Pointwise nodes, as expressions and as kernels of their own.

use rustc_hash::FxHashMap;
use umiak_gpu::Geometry;
use umiak_ir::{Binary, DType, Node, Op, Result, Tensor, Value, bail};

use super::BLOCK;
use crate::codegen::{Kernel, Launch, Layout, templates};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Function, Sink};
use crate::plan::fusion::Group;

pub fn lower(planner: &mut Planner, group: &Group) -> Result<()> {
    let expression = expression(planner, group, Expression::default())?;
    planner.defer_or_store(group.result(), expression)
}

pub fn launch(sink: &Sink) -> Launch {
    let layout = Layout::flat(sink);
    let lanes = layout.widest_lanes();
    let vectors = sink.destination.count() / lanes;
    let mut kernel = Kernel::new();
    kernel
        .constant("LANES", lanes)
        .int("vectors", vectors)
        .divisor("vectors_per_row", layout.col_count() / lanes);
    kernel.output(&layout, lanes);
    kernel.finish("pointwise", templates!("pointwise.cu"), Geometry::new(vectors.div_ceil(BLOCK), BLOCK))
}

/// `value`, laid over `shape` from `first_axis` on.
pub fn aligned(
    planner: &mut Planner,
    value: Value,
    first_axis: usize,
    shape: &[usize],
) -> Result<Expression> {
    Ok(planner.source(value)?.map_views(|view| view.aligned(first_axis, shape)))
}

/// Continues `head`, which is the result of the group's anchor if it has one, with the group's members.
pub fn expression(planner: &mut Planner, group: &Group, head: Expression) -> Result<Expression> {
    let terms = group.anchor.iter().map(|anchor| (anchor.output(), head.result())).collect();
    let is_inexact = |anchor: &Node| {
        matches!(anchor.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::Pool { .. })
    };
    let shape = planner.shape(group.result());
    let mut fuser =
        Fuser { planner, shape, expression: head, terms, is_inexact: group.anchor.is_some_and(is_inexact) };
    for node in &group.members {
        let term = fuser.add(node)?;
        fuser.terms.insert(node.output(), term);
    }
    Ok(fuser.expression)
}

struct Fuser<'p, 'g> {
    planner: &'p mut Planner<'g>,
    shape: Vec<usize>,
    expression: Expression,
    terms: FxHashMap<Value, usize>,
    /// Whether the head's last bits are arbitrary anyway, so that a division may become a multiplication.
    is_inexact: bool,
}

impl Fuser<'_, '_> {
    fn operand(&mut self, value: Value) -> Result<usize> {
        if let Some(&term) = self.terms.get(&value) {
            return Ok(term);
        }
        let term = self.parameter(value, None)?;
        self.terms.insert(value, term);
        Ok(term)
    }

    /// A vector along `axis`, or without one, an operand that is broadcast as usual.
    fn parameter(&mut self, value: Value, axis: Option<usize>) -> Result<usize> {
        if let Some(&term) = self.terms.get(&value).filter(|_| axis.is_none() || self.shape.len() == 1) {
            return Ok(term);
        }
        let first_axis = axis.unwrap_or(self.shape.len() - self.planner.graph.rank(value));
        Ok(self.expression.append(aligned(self.planner, value, first_axis, &self.shape)?))
    }

    fn add(&mut self, node: &Node) -> Result<usize> {
        let dtype = self.planner.graph.dtype(node.output());
        let function = match node.op {
            Op::Unary(kind) => Function::Unary(kind),
            Op::Activation(kind) => Function::Activation(kind),
            Op::Binary(kind) => Function::Binary(kind),
            Op::Where => Function::Where,
            Op::Cast(_) => Function::Cast,
            Op::ChannelAffine { axis } => return self.channel_affine(node, axis, dtype),
            Op::Quantize { axis } => return self.quantize(node, axis, dtype),
            Op::Dequantize { axis } => return self.dequantize(node, axis, dtype),
            _ => bail!(Unsupported, "{} is not pointwise", node.op.name()),
        };
        let operands: Vec<_> = node.inputs.iter().map(|&input| self.operand(input)).collect::<Result<_>>()?;
        Ok(self.expression.push(function, &operands, dtype))
    }

    fn channel_affine(&mut self, node: &Node, axis: usize, dtype: DType) -> Result<usize> {
        let x = self.operand(node.inputs[0])?;
        let (scale, bias) =
            (self.parameter(node.inputs[1], Some(axis))?, self.parameter(node.inputs[2], Some(axis))?);
        let scaled = self.expression.push(Function::Scale, &[x, scale], dtype);
        Ok(self.expression.push(Function::Binary(Binary::Add), &[scaled, bias], dtype))
    }

    fn quantize(&mut self, node: &Node, axis: Option<usize>, dtype: DType) -> Result<usize> {
        let (graph, step) = (self.planner.graph, node.inputs[1]);
        let x = self.operand(node.inputs[0])?;
        let steps = match graph.uniform_value(step).filter(|_| self.is_inexact) {
            Some(step) => {
                let reciprocal =
                    self.expression.append(Expression::scalar(Tensor::scalar(step.recip() as f32)));
                self.expression.push(Function::Scale, &[x, reciprocal], DType::F32)
            }
            None => {
                let divisor = self.parameter(step, axis)?;
                self.expression.push(Function::Binary(Binary::Div), &[x, divisor], graph.dtype(step))
            }
        };
        let zero = node.inputs.get(2).map(|&zero| self.parameter(zero, axis)).transpose()?;
        Ok(self.expression.push(Function::Quantize, &Vec::from_iter([steps].into_iter().chain(zero)), dtype))
    }

    fn dequantize(&mut self, node: &Node, axis: Option<usize>, dtype: DType) -> Result<usize> {
        let real = dtype.max(DType::F32);
        let stored = self.operand(node.inputs[0])?;
        let mut level = self.expression.push(Function::Cast, &[stored], real);
        if let Some(&zero) = node.inputs.get(2) {
            let zero = self.parameter(zero, axis)?;
            level = self.expression.push(Function::Binary(Binary::Sub), &[level, zero], real);
        }
        let step = self.parameter(node.inputs[1], axis)?;
        let multiply = if self.is_inexact { Function::Scale } else { Function::Binary(Binary::Mul) };
        Ok(self.expression.push(multiply, &[level, step], dtype))
    }
}
