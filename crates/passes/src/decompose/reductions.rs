//! Norms, attention and the reductions that back ends have only for some types.

use umiak_ir::{Builder, DType, Op, Reduction, Result, Value, operands};

use super::{positions, precise};

/// Bools reduce as int32, and an integer mean is a sum and a division.
pub fn reduce(
    b: &mut Builder,
    kind: Reduction,
    x: Value,
    axes: &[usize],
    keep_axes: bool,
) -> Result<Option<Value>> {
    let dtype = b.dtype(x);
    if dtype == DType::Bool {
        let numbers = b.cast(x, DType::I32)?;
        let extreme = b.reduce(kind, numbers, axes, keep_axes)?;
        return b.less(0, extreme).map(Some);
    }
    if kind == Reduction::Mean && dtype.is_integer() {
        let wide = b.cast(x, DType::I64)?;
        let (sum, extents) =
            (b.reduce(Reduction::Sum, wide, axes, keep_axes)?, b.extents(x, axes.iter().copied())?);
        let count = b.reduce_all(Reduction::Prod, extents)?;
        let mean = b.div(sum, count)?;
        return b.cast(mean, dtype).map(Some);
    }
    Ok(None)
}

/// The lowest position that holds the extreme, whatever order a back end gives to ties.
pub fn arg_extreme(b: &mut Builder, x: Value, largest: bool, axis: usize, keep_axis: bool) -> Result<Value> {
    let x = if b.dtype(x) == DType::Bool { b.cast(x, DType::I32)? } else { x };
    let extreme = b.reduce(if largest { Reduction::Max } else { Reduction::Min }, x, &[axis], true)?;
    let is_beaten = if largest { b.less(x, extreme)? } else { b.less(extreme, x)? };
    let positions = positions(b, x, axis)?;
    let positions = b.cast(positions, DType::I32)?;
    let candidates = b.select(is_beaten, i32::MAX, positions)?;
    let first = b.reduce(Reduction::Min, candidates, &[axis], keep_axis)?;
    b.cast(first, DType::I64)
}

/// Not `log(softmax(x))`, which is minus infinity far below the maximum.
pub fn log_softmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    in_full_precision(b, x, |b, x| {
        let largest = b.reduce(Reduction::Max, x, &[axis], true)?;
        let shifted = b.sub(x, largest)?;
        let exp = b.exp(shifted)?;
        let sum = b.reduce(Reduction::Sum, exp, &[axis], true)?;
        let log = b.log(sum)?;
        b.sub(shifted, log)
    })
}

fn in_full_precision(
    b: &mut Builder,
    x: Value,
    compute: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = b.dtype(x);
    let wide = b.cast(x, precise(dtype))?;
    let result = compute(b, wide)?;
    b.cast(result, dtype)
}

/// Divides by the root mean square over `axis` and all later axes, after centring if asked.
fn normalize(b: &mut Builder, x: Value, axis: usize, epsilon: f32, centre: bool) -> Result<Value> {
    let axes = Vec::from_iter(axis..b.rank(x));
    in_full_precision(b, x, |b, mut x| {
        if centre {
            let mean = b.reduce(Reduction::Mean, x, &axes, true)?;
            x = b.sub(x, mean)?;
        }
        let squares = b.mul(x, x)?;
        let variance = b.reduce(Reduction::Mean, squares, &axes, true)?;
        let variance = b.add(variance, epsilon)?;
        let deviation = b.sqrt(variance)?;
        b.div(x, deviation)
    })
}

pub fn layer_norm(
    b: &mut Builder,
    x: Value,
    scale: Value,
    bias: Value,
    axis: usize,
    epsilon: f32,
) -> Result<Value> {
    let normal = normalize(b, x, axis, epsilon, true)?;
    let scaled = b.mul(normal, scale)?;
    b.add(scaled, bias)
}

pub fn rms_norm(b: &mut Builder, x: Value, scale: Value, axis: usize, epsilon: f32) -> Result<Value> {
    let normal = normalize(b, x, axis, epsilon, false)?;
    b.mul(normal, scale)
}

pub fn group_norm(
    b: &mut Builder,
    x: Value,
    scale: Value,
    bias: Value,
    groups: usize,
    epsilon: f32,
) -> Result<Value> {
    let rank = b.rank(x);
    let (batch, channels, spatial) = (b.extent(x, 0)?, b.extent(x, 1)?, b.extents(x, 2..rank)?);
    let per_group = b.floor_div(channels, groups)?;
    let grouped = b.reshape(x, &operands![batch, groups, per_group, spatial])?;
    let normal = normalize(b, grouped, 2, epsilon, true)?;
    let normal = b.reshape_like(normal, x)?;
    b.op(Op::ChannelAffine { axis: 1 }, &[normal, scale, bias])
}

pub fn attention(
    b: &mut Builder,
    [query, key, value]: [Value; 3],
    mask: Option<Value>,
    scale: f32,
) -> Result<Value> {
    // Scaling first keeps the product within float16.
    let (query, key) = (b.mul(query, scale)?, b.transpose_matrix(key)?);
    let mut scores = b.matmul(query, key)?;
    if let Some(mask) = mask {
        scores = b.add(scores, mask)?;
    }
    let weights = b.op(Op::Softmax { axis: 3 }, &[scores])?;
    b.matmul(weights, value)
}

pub fn integer_matmul(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let (x_rank, y_rank) = (b.rank(x), b.rank(y));
    let (rows, columns) = (b.unsqueeze(x, &[x_rank])?, b.unsqueeze(y, &[y_rank - 2])?);
    let products = b.mul(rows, columns)?;
    let inner = b.rank(products) - 2;
    b.reduce(Reduction::Sum, products, &[inner], false)
}
