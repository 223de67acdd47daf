//! Pointwise layers.

use umiak_ir::{Activation, Binary, DType, Node, Op, Result, Unary, bail};

use super::{Lowering, stored};
use crate::plan::{ActivationType, ElementWiseOperation, Kind, TensorId};

pub fn binary(kind: Binary) -> Result<Kind> {
    Ok(Kind::ElementWise(match kind {
        Binary::Add => ElementWiseOperation::Sum,
        Binary::Sub => ElementWiseOperation::Sub,
        Binary::Mul => ElementWiseOperation::Prod,
        Binary::Div => ElementWiseOperation::Div,
        Binary::FloorDiv => ElementWiseOperation::FloorDiv,
        Binary::Pow => ElementWiseOperation::Pow,
        Binary::Min => ElementWiseOperation::Min,
        Binary::Max => ElementWiseOperation::Max,
        Binary::And => ElementWiseOperation::And,
        Binary::Or => ElementWiseOperation::Or,
        Binary::Xor => ElementWiseOperation::Xor,
        Binary::Equal => ElementWiseOperation::Equal,
        Binary::Less => ElementWiseOperation::Less,
        Binary::PRelu => return Ok(Kind::ParametricReLU),
        Binary::Mod | Binary::LessEqual => bail!(Unsupported, "TensorRT has no layer for {kind:?}"),
    }))
}

impl Lowering<'_> {
    pub(super) fn element_wise(
        &mut self,
        operation: ElementWiseOperation,
        a: TensorId,
        b: TensorId,
    ) -> TensorId {
        self.add(Kind::ElementWise(operation), &[a, b])
    }

    /// The unary layer negates only floats.
    pub(super) fn unary(&mut self, node: &Node, kind: Unary) -> TensorId {
        let (ty, x) = (self.graph.ty(node.inputs[0]), self.tensor(node.inputs[0]));
        if kind != Unary::Neg || ty.dtype.is_float() {
            return self.add(Kind::Unary(kind), &[x]);
        }
        let zero = self.number(0.0, ty.dtype, ty.rank());
        self.element_wise(ElementWiseOperation::Sub, zero, x)
    }

    pub(super) fn activation(&mut self, node: &Node, kind: Activation) -> Result<TensorId> {
        let (kind, alpha, beta) = match kind {
            Activation::Relu => (ActivationType::Relu, 0.0, 0.0),
            Activation::Clip { min, max } if min.is_finite() && max.is_finite() && min <= max => {
                (ActivationType::Clip, min, max)
            }
            Activation::Clip { min, max } => return Ok(self.open_clip(node, min, max)),
            Activation::LeakyRelu { slope } => (ActivationType::LeakyRelu, slope, 0.0),
            Activation::Sigmoid => (ActivationType::Sigmoid, 0.0, 0.0),
            Activation::Tanh => (ActivationType::Tanh, 0.0, 0.0),
            Activation::HardSigmoid { slope, offset } => (ActivationType::HardSigmoid, slope, offset),
            Activation::Gelu => (ActivationType::GeluErf, 0.0, 0.0),
            Activation::GeluTanh => (ActivationType::GeluTanh, 0.0, 0.0),
            Activation::Softsign => (ActivationType::Softsign, 0.0, 0.0),
            Activation::Elu { alpha } => (ActivationType::Elu, alpha, 0.0),
            other => bail!(Unsupported, "TensorRT has no layer for {other:?}"),
        };
        Ok(self.add_on(Kind::Activation { kind, alpha, beta }, node, 1))
    }

    fn open_clip(&mut self, node: &Node, min: f32, max: f32) -> TensorId {
        let (ty, mut x) = (self.graph.ty(node.output()), self.tensor(node.inputs[0]));
        for (operation, bound) in [(ElementWiseOperation::Max, min), (ElementWiseOperation::Min, max)] {
            if bound.is_finite() {
                let bound = self.number(bound.into(), ty.dtype, ty.rank());
                x = self.element_wise(operation, x, bound);
            }
        }
        x
    }

    pub(super) fn channel_affine(&mut self, node: &Node, axis: usize) -> Result<TensorId> {
        let [Some(scale), Some(shift)] = [1, 2].map(|position| self.weights_of(node, position)) else {
            bail!(Unsupported, "TensorRT's scale layer needs constant weights");
        };
        Ok(self.add_on(Kind::Scale { axis, scale, shift }, node, 1))
    }

    /// An operand of `node` in the form of a layer's weights, if it is there and constant.
    pub(super) fn weights_of(&self, node: &Node, position: usize) -> Option<umiak_ir::Tensor> {
        let constant = self.graph.constant(*node.inputs.get(position)?)?;
        Some(constant.cast(stored(constant.dtype())))
    }

    /// Keeps the low byte of a computed uint8 result, which is held as int32.
    pub(super) fn wrap_bytes(&mut self, node: &Node, result: TensorId) -> TensorId {
        let ty = self.graph.ty(node.output());
        let can_overflow = node.op.is_pointwise() || matches!(node.op, Op::Reduce { .. } | Op::CumSum { .. });
        if ty.dtype != DType::U8 || !can_overflow {
            return result;
        }
        let modulus = self.number(256.0, ty.dtype, ty.rank());
        let quotient = self.element_wise(ElementWiseOperation::FloorDiv, result, modulus);
        let multiple = self.element_wise(ElementWiseOperation::Prod, quotient, modulus);
        self.element_wise(ElementWiseOperation::Sub, result, multiple)
    }
}
