//! The element types that both ONNX and ONNX Runtime's CPU provider have for each operator.
//!
//! The provider runs a float16 node through its float32 kernel, so float16 is listed wherever ONNX
//! allows it. Kernels that only recent releases have are left out, so that files load in older ones.

use umiak_ir::DType::{self, *};

/// ONNX Runtime has not followed `RoiAlign` and the random operators to their opset 22 versions.
pub const LAST_OPSET_WITH_ALL_KERNELS: u32 = 21;

const FLOAT: &[DType] = &[F16, F32];
const ANY_FLOAT: &[DType] = &[F16, F32, F64];
const NUMBER: &[DType] = &[F16, F32, F64, I32, I64];

/// `None` stands for every type that the IR allows.
fn types(operator: &str, opset: u32) -> Option<&'static [DType]> {
    Some(match operator {
        "Acos" | "Acosh" | "Asin" | "Asinh" | "Atan" | "Atanh" | "Cosh" | "Sinh" | "Tan" | "Erf" => FLOAT,
        "Elu" | "Gelu" | "HardSigmoid" | "HardSwish" | "LeakyRelu" | "Mish" | "PRelu" => FLOAT,
        "Softplus" | "Softsign" | "InstanceNormalization" | "GridSample" | "Resize" => FLOAT,
        "Conv" | "ConvTranspose" | "AveragePool" | "MaxPool" | "LSTM" | "GRU" | "RNN" => FLOAT,
        "Clip" if opset < 12 => FLOAT,
        "Max" | "Min" | "Pow" if opset < 12 => ANY_FLOAT,
        "Pad" | "TopK" if opset < 11 => ANY_FLOAT,
        "Equal" if opset < 11 => &[Bool, I32, I64],
        "Equal" => &[Bool, F16, F32, F64, I32, I64],
        "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Pow" | "Max" | "Min" | "Neg" | "Abs" | "Sign" => NUMBER,
        "Less" | "LessOrEqual" | "Where" | "MatMul" | "CumSum" | "TopK" | "Pad" => NUMBER,
        "ReduceSum" | "ReduceMean" | "ReduceMax" | "ReduceMin" | "ReduceProd" | "ArgMax" | "ArgMin" => NUMBER,
        "Range" => &[F32, F64, I32, I64],
        "IsInf" => &[F32, F64],
        "Unique" => &[F32, F64, I64],
        "QuantizeLinear" | "DequantizeLinear" if opset < 19 => &[F32],
        "QuantizeLinear" | "DequantizeLinear" => FLOAT,
        _ => return None,
    })
}

/// The type in which `operator` has to work on elements of `dtype`: that type itself, else the nearest
/// wider one, else float32 for float64.
pub fn working_type(operator: &str, opset: u32, dtype: DType) -> Option<DType> {
    if dtype == BF16 && !matches!(operator, "Cast" | "Shape") {
        return Some(F32);
    }
    let Some(available) = types(operator, opset) else { return Some(dtype) };
    let substitutes: &[DType] = match dtype {
        Bool | I8 | U8 => &[I32, I64, F32],
        I32 => &[I64, F64],
        I64 => &[F64],
        F16 | BF16 | F64 => &[F32],
        F32 => &[],
    };
    [dtype].iter().chain(substitutes).copied().find(|candidate| available.contains(candidate))
}
