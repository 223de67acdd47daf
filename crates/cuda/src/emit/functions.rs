//! The C++ for each pointwise function.

use umiak_ir::{Activation, Binary, DType, Unary};
use umiak_schedule::{Function, widened};

use super::emitter::stored_type;

/// `from` is the type of the first operand, and `to` that of the result.
pub fn spell(function: Function, operands: &[String], from: DType, to: DType) -> String {
    let x = &operands[0];
    match function {
        Function::Unary(kind) => unary(kind, x, from),
        Function::Activation(kind) => activation(kind, x, to),
        Function::Binary(kind) => binary(kind, x, &operands[1], to),
        Function::Where => format!("{x} ? {} : {}", operands[1], operands[2]),
        Function::Scale => format!("{x} * {}", operands[1]),
        Function::Quantize => format!("quantize({})", operands.join(", ")),
        Function::Displace => unreachable!("only a store can displace a result"),
        Function::Cast if from.is_float() && matches!(to, DType::I8 | DType::U8) => format!("i64({x})"),
        Function::Cast if to.is_half() => format!("{}(float({x}))", stored_type(to)),
        Function::Cast => format!("{}({x})", stored_type(to)),
    }
}

fn unary(kind: Unary, x: &str, dtype: DType) -> String {
    let function = match kind {
        Unary::Neg => "-",
        Unary::Not if dtype == DType::Bool => "!",
        Unary::Not => "~",
        Unary::Abs => "magnitude",
        Unary::Sign => "sign",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "rint",
        Unary::Exp => "exp",
        Unary::Expm1 => "expm1",
        Unary::Log => "log",
        Unary::Log1p => "log1p",
        Unary::Sqrt => "sqrt",
        Unary::Reciprocal => "1 / ",
        Unary::Erf => "erf",
        Unary::Sin => "sin",
        Unary::Cos => "cos",
        Unary::Tan => "tan",
        Unary::Asin => "asin",
        Unary::Acos => "acos",
        Unary::Atan => "atan",
        Unary::Sinh => "sinh",
        Unary::Cosh => "cosh",
        Unary::Asinh => "asinh",
        Unary::Acosh => "acosh",
        Unary::Atanh => "atanh",
        Unary::IsNan => "isnan",
        Unary::IsInf => "isinf",
    };
    format!("{function}({x})")
}

fn activation(kind: Activation, x: &str, dtype: DType) -> String {
    let real = stored_type(widened(dtype));
    let number = |value: f32| format!("{real}(__uint_as_float({:#x}))", value.to_bits());
    let fast = if dtype.is_half() { "fast_" } else { "" };
    let unit_clip = |inner: String| match dtype {
        DType::F16 | DType::BF16 => format!("__saturatef({inner})"),
        _ => format!("clip<{real}>({inner}, 0, 1)"),
    };
    match kind {
        Activation::Relu => format!("larger({x}, {real}(0))"),
        Activation::Clip { min, max } => format!("clip({x}, {}, {})", number(min), number(max)),
        Activation::LeakyRelu { slope } => format!("{x} > 0 ? {x} : {x} * {}", number(slope)),
        Activation::Sigmoid => format!("{fast}sigmoid({x})"),
        Activation::Tanh => format!("tanh({x})"),
        Activation::HardSigmoid { slope, offset } => {
            unit_clip(format!("{x} * {} + {}", number(slope), number(offset)))
        }
        Activation::HardSwish => {
            format!("{x} * {}", unit_clip(format!("{x} * {real}(1.0 / 6) + {real}(0.5)")))
        }
        Activation::Silu if dtype.is_half() => format!("fast_silu({x})"),
        Activation::Silu => format!("{x} * sigmoid({x})"),
        Activation::Gelu => format!("{fast}gelu({x})"),
        Activation::GeluTanh => format!("gelu_tanh({x})"),
        Activation::Mish => format!("{x} * tanh(softplus({x}))"),
        Activation::Softplus => format!("softplus({x})"),
        Activation::Softsign => format!("{x} / (1 + fabs({x}))"),
        Activation::Elu { alpha } => format!("{x} > 0 ? {x} : {} * expm1({x})", number(alpha)),
    }
}

fn binary(kind: Binary, a: &str, b: &str, dtype: DType) -> String {
    let infix = |operator| format!("{a} {operator} {b}");
    let call = |function| format!("{function}({a}, {b})");
    match kind {
        Binary::Add => infix("+"),
        Binary::Sub => infix("-"),
        // Never fused with an addition, so that rounding to whole numbers afterwards agrees with Paddle.
        Binary::Mul if dtype == DType::F32 => call("__fmul_rn"),
        Binary::Mul => infix("*"),
        Binary::Div => call("divide"),
        Binary::FloorDiv => call("floor_divide"),
        Binary::Mod => call("modulo"),
        Binary::Pow => call("power"),
        Binary::Min => call("smaller"),
        Binary::Max => call("larger"),
        Binary::PRelu => format!("{a} > 0 ? {a} : {a} * {b}"),
        Binary::And => infix("&"),
        Binary::Or => infix("|"),
        Binary::Xor => infix("^"),
        Binary::Equal => infix("=="),
        Binary::Less => infix("<"),
        Binary::LessEqual => infix("<="),
    }
}
