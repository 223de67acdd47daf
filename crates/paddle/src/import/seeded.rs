//! Made-up weights for a graph that comes without its own, for benchmarks.
//!
//! Zeros run faster than real data, and careless random numbers overflow FP16. So each parameter is
//! drawn by the role it has in the operation that reads it, which keeps activations near 1.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use umiak_ir::{DType, Result, Tensor, bail};

use crate::code::{Code, Operation, VarId};
use crate::limits;
use crate::usage::Usage;

/// Operators that hand a parameter on to the one that gives it its role.
const PASSES_ON: [&str; 6] = ["reshape", "transpose", "cast", "assign", "unsqueeze", "quantize"];
/// A typical largest activation, as a quantization scale.
const ACTIVATION_RANGE: f32 = 4.0;

enum Role {
    /// Summed with this many others in each output.
    Weight {
        fan_in: usize,
    },
    /// Whole numbers that a `dequantize_linear` scales.
    Levels,
    /// A multiplier or a variance.
    Gain,
    /// Added, so it keeps rectified activations from dying out.
    Shift,
    Embedding,
    Exactly(f32),
}

/// Refuses a small file that would have a huge amount of weights made up.
pub(super) fn check_size(code: &Code, parameters: &[VarId]) -> Result<()> {
    let missing =
        parameters.iter().filter(|&&id| code[id].weights.is_none()).flat_map(|&id| &code[id].declared);
    let sizes = missing.map(|declared| declared.shape().into_iter().flatten().product());
    limits::check(sizes.fold(0, usize::saturating_add), limits::SEEDED_ELEMENTS, "weights to make up")
}

/// The same parameter name always gives the same values.
pub(super) fn weights(
    code: &Code,
    usage: &Usage,
    id: VarId,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(FxBuildHasher.hash_one(&code[id].name));
    let role = role(code, usage, id, shape, 0);
    let (low, high) = match role {
        Role::Levels => (-127.0, 127.0),
        _ if !dtype.is_float() => (0.0, 0.0),
        Role::Weight { fan_in } => (-weight_bound(fan_in), weight_bound(fan_in)),
        Role::Gain => (0.7, 1.2),
        Role::Shift => (-0.2, 0.4),
        Role::Embedding => (-1.0, 1.0),
        Role::Exactly(value) => (value, value),
    };
    let count = shape.iter().product();
    let mut values = Vec::new();
    if values.try_reserve_exact(count).is_err() {
        bail!(Model, "there is not enough memory to make up {count} weights");
    }
    values.extend((0..count).map(|_| low + (high - low) * random.f32()));
    if matches!(role, Role::Levels) {
        values.iter_mut().for_each(|value| *value = value.round());
    }
    Ok(Tensor::new(shape, values).cast(dtype))
}

/// Uniform weights within this bound keep the variance of what they multiply.
fn weight_bound(fan_in: usize) -> f32 {
    (3.0 / fan_in.max(1) as f32).sqrt()
}

/// Whether `id` is the operand that PIR has at `position` and the legacy format calls `name`.
fn is_operand(operation: &Operation, id: VarId, position: usize, name: &str) -> bool {
    operand(operation, position, name) == Some(id)
}

fn operand(operation: &Operation, position: usize, name: &str) -> Option<VarId> {
    let mut slots = operation.inputs.iter().enumerate();
    let (_, slot) = slots
        .find(|(index, slot)| if slot.name.is_empty() { *index == position } else { slot.name == name })?;
    slot.variables.first().copied()
}

fn role(code: &Code, usage: &Usage, id: VarId, shape: &[usize], hops: usize) -> Role {
    let Some(&reader) = usage.readers(id).first() else { return Role::Shift };
    let kind = reader.kind.as_str();
    let is = |position, name| is_operand(reader, id, position, name);
    let trailing = || shape.iter().skip(1).product();
    match shape.len() {
        _ if kind.contains("quantize") && !is(0, "X") => quantization_role(code, reader, id),
        _ if kind == "dequantize_linear" && hops == 0 => Role::Levels,
        _ if PASSES_ON.iter().any(|name| kind.contains(name)) && hops < PASSES_ON.len() => {
            let result = reader.writes().find(|&result| !usage.readers(result).is_empty());
            result.map_or(Role::Shift, |result| role(code, usage, result, shape, hops + 1))
        }
        _ if kind.contains("batch_norm") && (is(2, "Variance") || is(3, "Scale")) => Role::Gain,
        _ if kind.contains("batch_norm") => Role::Shift,
        _ if (kind.contains("norm") || kind == "affine_channel") && is(1, "Scale") => Role::Gain,
        _ if ["multiply", "elementwise_mul", "divide", "elementwise_div"].contains(&kind) => Role::Gain,
        _ if kind == "prelu" => Role::Exactly(0.25),
        _ if kind.starts_with("lookup_table") || kind == "embedding" => Role::Embedding,
        2 if kind.starts_with("rnn") => Role::Weight { fan_in: trailing() },
        2.. if kind.contains("conv") => Role::Weight { fan_in: trailing() },
        2.. if kind.contains("mul") || kind == "fc" || kind.contains("linear") => {
            Role::Weight { fan_in: shape[0] }
        }
        _ => Role::Shift,
    }
}

fn quantization_role(code: &Code, reader: &Operation, id: VarId) -> Role {
    if is_operand(reader, id, 2, "ZeroPoint") && reader.kind.ends_with("linear") {
        return Role::Exactly(0.0);
    }
    let scaled = operand(reader, 0, "X").map(|x| &code[x]).filter(|x| x.is_parameter);
    match scaled.and_then(|x| x.declared.as_ref()).map(|declared| &declared.dims[..]) {
        Some(&[rows, _]) => Role::Exactly(weight_bound(rows as usize)),
        Some([_, filter @ ..]) => Role::Exactly(weight_bound(filter.iter().product::<i64>() as usize)),
        _ => Role::Exactly(ACTIVATION_RANGE),
    }
}
