//! What Paddle's oneDNN passes fuse onto the end of a layer.

use umiak_ir::{Activation, Builder, Result, Value, bail};

use crate::convert::PaddleOp;

/// Adds the residual and applies the activation, where the operator has them.
pub(super) fn epilogue(b: &mut Builder, op: &PaddleOp, mut y: Value) -> Result<Value> {
    let adds_residual = op.attr_or("fuse_residual_connection", false)?;
    if let Some(residual) = op.optional_input("residual_data")?.filter(|_| adds_residual) {
        y = b.add(y, residual)?;
    }
    let (alpha, beta): (f32, f32) = (op.attr_or("fuse_alpha", 0.0)?, op.attr_or("fuse_beta", 0.0)?);
    let name = op.attr_or("fuse_activation", String::new())?;
    // Older releases have a switch for each of two activations.
    let (has_relu, has_bounded_relu) = (op.attr_or("fuse_relu", false)?, op.attr_or("fuse_brelu", false)?);
    let activation = match name.as_str() {
        "" if has_relu => Activation::Relu,
        "" if has_bounded_relu => {
            Activation::Clip { min: 0.0, max: op.attr_or("fuse_brelu_threshold", 6.0)? }
        }
        "" => return Ok(y),
        "relu" => Activation::Relu,
        "leaky_relu" => Activation::LeakyRelu { slope: alpha },
        // Which of the two holds the bound depends on the release.
        "relu6" => {
            Activation::Clip { min: 0.0, max: if alpha.max(beta) > 0.0 { alpha.max(beta) } else { 6.0 } }
        }
        "clip" => Activation::Clip { min: alpha, max: beta },
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "swish" if alpha == 1.0 => Activation::Silu,
        "hard_swish" => Activation::HardSwish,
        "hard_sigmoid" => Activation::HardSigmoid { slope: alpha, offset: beta },
        "gelu" | "gelu_erf" => Activation::Gelu,
        "gelu_tanh" => Activation::GeluTanh,
        "mish" => Activation::Mish,
        "abs" => return b.abs(y),
        "sqrt" => return b.sqrt(y),
        other => bail!(Unsupported, "the fused activation `{other}` is not supported"),
    };
    b.activation(activation, y)
}
