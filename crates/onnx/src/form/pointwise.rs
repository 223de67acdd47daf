//! The forms of operators that work element by element.

use umiak_ir::{Activation, Binary, DType, Tensor, Unary};

use super::{Lack, Operand, Site, Spelling, require};
use crate::Target;

pub fn unary(site: &Site, kind: Unary) -> Spelling {
    Ok(match kind {
        Unary::Expm1 | Unary::Log1p => return Err(Lack::Form),
        Unary::Round => site.since(11).map(|()| site.plain("Round"))?,
        Unary::IsNan => site.plain("IsNaN"),
        Unary::Not => require(site.dtype() == DType::Bool).map(|()| site.plain("Not"))?,
        // The others have ONNX's names.
        _ => site.plain(&format!("{kind:?}")),
    })
}

pub fn activation(site: &Site, kind: Activation) -> Spelling {
    Ok(match kind {
        Activation::Relu => site.plain("Relu"),
        Activation::Clip { min, max } if site.opset < 11 => {
            site.plain("Clip").with("min", min).with("max", max)
        }
        Activation::Clip { min, max } => {
            let bound = |bound| Tensor::scalar(bound).cast(site.dtype());
            site.plain("Clip").operand(bound(min)).operand(bound(max))
        }
        Activation::LeakyRelu { slope } => site.plain("LeakyRelu").with("alpha", slope),
        Activation::Sigmoid => site.plain("Sigmoid"),
        Activation::Tanh => site.plain("Tanh"),
        Activation::HardSigmoid { slope, offset } => {
            site.plain("HardSigmoid").with("alpha", slope).with("beta", offset)
        }
        Activation::HardSwish => site.since(14).map(|()| site.plain("HardSwish"))?,
        Activation::Silu => return Err(Lack::Form),
        Activation::Gelu | Activation::GeluTanh => {
            site.since(20)?;
            require(site.dtype() != DType::F64)?;
            site.plain("Gelu").with_if(kind == Activation::GeluTanh, "approximate", "tanh")
        }
        Activation::Mish => site.since(18).map(|()| site.plain("Mish"))?,
        Activation::Softplus => site.plain("Softplus"),
        Activation::Softsign => site.plain("Softsign"),
        Activation::Elu { alpha } => site.plain("Elu").with("alpha", alpha),
    })
}

pub fn binary(site: &Site, kind: Binary) -> Spelling {
    let dtype = site.dtype();
    let name = format!("{kind:?}");
    Ok(match kind {
        Binary::FloorDiv => return Err(Lack::Form),
        Binary::Mod => require(!dtype.is_float()).map(|()| site.plain("Mod"))?,
        // The slope broadcasts only one way.
        Binary::PRelu => {
            require(site.graph.ty(site.inputs[0]) == site.result_type() && dtype != DType::F64)?;
            site.plain("PRelu")
        }
        // This caps quantized levels between integer kernels, where casts would cost more than the cap.
        Binary::Min if dtype == DType::U8 && site.opset >= 12 && site.graph.rank(site.inputs[1]) == 0 => {
            site.on_first("Clip").operand(Operand::Absent).operand(site.inputs[1])
        }
        Binary::Min | Binary::Max if dtype.is_integer() => site.since(12).map(|()| site.plain(&name))?,
        Binary::And | Binary::Or | Binary::Xor if dtype != DType::Bool => {
            site.since(18).map(|()| site.plain(&format!("Bitwise{name}")))?
        }
        Binary::LessEqual => site.since(12).map(|()| site.plain("LessOrEqual"))?,
        // The others have ONNX's names.
        _ => site.plain(&name),
    })
}

/// One batch norm, which ONNX Runtime can keep in its blocked layout, instead of a multiply and an add.
pub fn channel_affine(site: &Site, axis: usize) -> Spelling {
    let is_constant = site.inputs[1..].iter().all(|&input| site.graph.constant(input).is_some());
    require(axis == 1 && site.rank() > 2 && is_constant && site.dtype().is_float())?;
    require(site.target != Target::OpenVino)?;
    let channels = site.graph.known_extent(site.inputs[1], 0).ok_or(Lack::Form)?;
    let mean = Tensor::zeros(site.dtype(), &[channels]);
    let variance = Tensor::new(&[channels], vec![1.0f32; channels]).cast(site.dtype());
    Ok(site.plain("BatchNormalization").operand(mean).operand(variance).with("epsilon", 0.0f32))
}

/// ONNX's default type is uint8 where ours is int8, so the zero point is always written.
pub fn quantization(site: &Site, operator: &str, axis: Option<usize>) -> Spelling {
    let mut form = site.plain(operator);
    if site.inputs.len() == 2 && site.dtype() != DType::I32 {
        let dtype = if site.dtype().is_float() { DType::I8 } else { site.dtype() };
        let shape = site.graph.ty(site.inputs[1]).fixed_shape().ok_or(Lack::Form)?;
        form = form.operand(Tensor::zeros(dtype, &shape));
    }
    match axis {
        Some(axis) => site.since(13).map(|()| form.with("axis", axis)),
        None => Ok(form),
    }
}
