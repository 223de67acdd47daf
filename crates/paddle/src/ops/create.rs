//! Operators that make constants, ranges, one-hot codes and random numbers.

use umiak_ir::{Builder, DType, Distribution, Op, Reduction, Result, Tensor, Value, bail, ensure, error};

use super::axes::{extent_list, resolve_axis};
use super::indices::below;
use crate::code::Attribute;
use crate::convert::{FromAttribute, Operator, PaddleOp};

const SHAPED: &str = "shape|ShapeTensor|ShapeTensorList -> out";
const FULL: &str = "value|ValueTensor shape|ShapeTensor|ShapeTensorList -> out";
const UNIFORM: &str = "shape|ShapeTensor|ShapeTensorList min max -> out";
const ONE_HOT: &str = "x num_classes|depth_tensor|depth -> out";
/// Where an operator lists elements. Older files have one list for each type.
pub(super) const VALUE_LISTS: [&str; 7] =
    ["bool_values", "int32_values", "int64_values", "fp16_values", "fp32_values", "fp64_values", "values"];
const RANDOM_NOTE: &str = "The numbers differ from Paddle's, even with a seed.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("full fill_constant full_with_tensor", FULL, full),
    Operator::new("full_int_array", "-> out", full_int_array),
    Operator::new("full_like fill_any_like", "x value -> out", full_like),
    Operator::new("empty_like fill_zeros_like", "x -> out", full_like),
    Operator::new("full_batch_size_like fill_constant_batch_size_like", "input -> out", full_batch_size_like),
    Operator::new("empty", SHAPED, full),
    Operator::new("assign_value", "output -> out", assign_value).ignoring("output"),
    Operator::new("fill fill_any", "x value -> out", full_like),
    Operator::new("arange range", "start end step -> out", range),
    Operator::new("linspace", "start stop number|Num -> out", linspace),
    Operator::new("logspace", "start stop number|Num base -> out", logspace),
    Operator::new("eye", "num_rows num_columns -> out", eye),
    Operator::new("one_hot one_hot_v2", ONE_HOT, |b, op| one_hot(b, op, op.input("x")?)),
    Operator::new("legacy:one_hot", ONE_HOT, legacy_one_hot),
    Operator::new("sequence_mask", "x max_len|MaxLenTensor -> y", sequence_mask),
    Operator::new("gaussian gaussian_random", SHAPED, gaussian).restricted(RANDOM_NOTE),
    Operator::new("uniform uniform_random", UNIFORM, uniform)
        .ignoring("diag_step diag_val")
        .restricted(RANDOM_NOTE),
    Operator::new("randint", SHAPED, random_integers).restricted(RANDOM_NOTE),
    Operator::new("randperm", "-> out", permutation).restricted(RANDOM_NOTE),
    Operator::new("gumbel_softmax", "x -> out", gumbel_softmax).restricted(RANDOM_NOTE),
    Operator::new("bernoulli", "x -> out", bernoulli).restricted(RANDOM_NOTE),
    Operator::new("multinomial", "x num_samples -> out", multinomial).restricted(RANDOM_NOTE),
];

fn dtype_or(op: &PaddleOp, default: DType) -> Result<DType> {
    Ok(op.attr_or("dtype", None)?.unwrap_or(default))
}

/// The legacy `value` is a float32, so the exact number is also saved as text.
fn fill_value(b: &mut Builder, op: &PaddleOp, dtype: DType) -> Result<Value> {
    let (text, number) = (op.attr_or("str_value", String::new())?, op.optional_scalar(b, "value", dtype)?);
    if text.is_empty() || op.optional_input("value")?.is_some() {
        return Ok(number.unwrap_or(b.scalar(dtype, 0)));
    }
    Ok(match (text.parse::<i64>(), text.parse::<f64>(), text.to_lowercase().parse::<bool>()) {
        (Ok(number), ..) => b.scalar(dtype, number),
        (_, Ok(number), _) => b.scalar(dtype, number),
        (.., Ok(flag)) => b.scalar(dtype, u8::from(flag)),
        _ => bail!(Model, "its value `{text}` is not a number"),
    })
}

fn full(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (value, shape) = (fill_value(b, op, dtype_or(op, DType::F32)?)?, op.int_vector(b, "shape")?);
    b.expand(value, &[shape])
}

fn full_int_array(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let numbers = op.int_vector(b, "value")?;
    b.cast(numbers, dtype_or(op, DType::I64)?)
}

fn full_like(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let value = fill_value(b, op, dtype_or(op, b.dtype(x))?)?;
    b.expand_like(value, x)
}

fn full_batch_size_like(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (like, mut shape) = (op.input("input")?, op.int_list(b, "shape")?);
    let (from, to) = (op.attr_or("input_dim_idx", 0)?, op.attr_or::<usize>("output_dim_idx", 0)?);
    // The batch of a tensor that is split into sequences is the number of sequences.
    let batch = match op.offsets("input").filter(|_| from == 0) {
        Some(offsets) => b.extent(offsets, 0).and_then(|count| b.sub(count, 1))?,
        None => b.extent(like, from)?,
    };
    *shape.get_mut(to).ok_or_else(|| error!(Model, "its shape has no axis {to}"))? = batch;
    op.set_offsets("out", None);
    let value = fill_value(b, op, dtype_or(op, DType::F32)?)?;
    b.expand(value, &shape)
}

/// The tensor that the attributes `shape` and `values` spell out.
pub(super) fn listed_values(op: &PaddleOp, dtype: DType) -> Result<Tensor> {
    let mut values = Tensor::zeros(dtype, &[0]);
    for name in VALUE_LISTS {
        let listed = match op.attr_or(name, Attribute::Ints(Vec::new()))? {
            Attribute::Ints(numbers) => Tensor::vector(&numbers),
            other => Tensor::vector(&Vec::<f64>::from_attribute(&other)?),
        };
        if !listed.is_empty() {
            values = listed;
        }
    }
    values.cast(dtype).reshaped(&op.attr::<Vec<usize>>("shape")?)
}

fn assign_value(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    Ok(b.tensor(listed_values(op, op.attr("dtype")?)?))
}

fn range(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let given = ["start", "end", "step"]
        .into_iter()
        .flat_map(|name| op.inputs(name))
        .map(|bound| b.dtype(bound))
        .reduce(DType::promote);
    let dtype = dtype_or(op, given.unwrap_or(DType::I64))?;
    let exact = if dtype == DType::F16 { DType::F32 } else { dtype };
    let bounds = [op.scalar(b, "start", exact)?, op.scalar(b, "end", exact)?, op.scalar(b, "step", exact)?];
    let numbers = b.op(Op::Range, &bounds)?;
    b.cast(numbers, dtype)
}

fn linspace(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let dtype = dtype_or(op, b.dtype(op.input("start")?))?;
    let numbers = evenly_spaced(b, op, dtype)?;
    b.cast(numbers, dtype)
}

fn logspace(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let dtype = dtype_or(op, b.dtype(op.input("start")?))?;
    let (exponents, base) = (evenly_spaced(b, op, dtype)?, op.scalar(b, "base", dtype)?);
    let base = b.cast(base, b.dtype(exponents))?;
    let numbers = b.pow(base, exponents)?;
    b.cast(numbers, dtype)
}

/// Floats between ends of type `dtype`. The second half counts back from `stop`, so that both ends are exact.
fn evenly_spaced(b: &mut Builder, op: &PaddleOp, dtype: DType) -> Result<Value> {
    let real = if dtype == DType::F32 { dtype } else { DType::F64 };
    let (start, stop) = (op.scalar(b, "start", dtype)?, op.scalar(b, "stop", dtype)?);
    let (start, stop, count) =
        (b.cast(start, real)?, b.cast(stop, real)?, op.scalar(b, "number", DType::I64)?);
    let (positions, gaps, half) = (b.iota(count)?, b.sub(count, 1)?, b.floor_div(count, 2)?);
    let (gaps, half) = (b.max(gaps, 1)?, b.max(half, 1)?);
    let is_early = b.less(positions, half)?;
    let (from_stop, origin) = (b.sub(positions, gaps)?, b.select(is_early, start, stop)?);
    let steps = b.select(is_early, positions, from_stop)?;
    let (steps, gaps, span) = (b.cast(steps, real)?, b.cast(gaps, real)?, b.sub(stop, start)?);
    let step = b.div(span, gaps)?;
    let offsets = b.mul(steps, step)?;
    b.add(origin, offsets)
}

fn eye(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let rows = op.scalar(b, "num_rows", DType::I64)?;
    let columns =
        op.optional_scalar(b, "num_columns", DType::I64)?.filter(|&x| b.uniform_value(x) != Some(-1.0));
    let (row_numbers, column_numbers) = (b.iota(rows)?, b.iota(columns.unwrap_or(rows))?);
    let row_numbers = b.unsqueeze(row_numbers, &[1])?;
    let is_diagonal = b.equal(row_numbers, column_numbers)?;
    b.cast(is_diagonal, dtype_or(op, DType::F32)?)
}

/// PIR has no attribute for the type, but declares it on the result.
fn one_hot(b: &mut Builder, op: &PaddleOp, indices: Value) -> Result<Value> {
    let depth = op.scalar(b, "num_classes", DType::I64)?;
    let dtype = dtype_or(op, op.declared_dtype("out").filter(|_| !op.is_legacy()).unwrap_or(DType::F32))?;
    let indices = if op.attr_or("allow_out_of_range", false)? { indices } else { below(b, indices, depth)? };
    b.op(Op::OneHot(dtype), &[indices, depth])
}

/// The first version replaces a last axis of extent 1, where its successor appends an axis.
fn legacy_one_hot(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let indices = b.squeeze(x, &[resolve_axis(-1, b.rank(x))?])?;
    one_hot(b, op, indices)
}

/// `position < length`, up to `max_len`, or up to the longest length if that is negative.
fn sequence_mask(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let lengths = b.cast(op.input("x")?, DType::I64)?;
    let width = match op.optional_scalar(b, "max_len", DType::I64)? {
        Some(width) if b.uniform_value(width).is_none_or(|width| width >= 0.0) => width,
        _ => b.reduce_all(Reduction::Max, lengths)?,
    };
    let (positions, lengths) = (b.iota(width)?, b.unsqueeze(lengths, &[b.rank(lengths)])?);
    let is_inside = b.less(positions, lengths)?;
    b.cast(is_inside, op.attr_or("out_dtype", DType::I64)?)
}

fn random(
    b: &mut Builder,
    op: &PaddleOp,
    distribution: Distribution,
    dtype: DType,
    shape: Value,
) -> Result<Value> {
    let seed = op.attr_or("seed", 0i64)? as u64;
    b.op(Op::Random { distribution, dtype, seed }, &[shape])
}

fn gaussian(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let shape = op.int_vector(b, "shape")?;
    let draws = random(b, op, Distribution::Normal, dtype_or(op, DType::F32)?, shape)?;
    let spread = b.mul(draws, op.attr_or("std", 1.0)?)?;
    b.add(spread, op.attr_or("mean", 0.0)?)
}

fn uniform_between(b: &mut Builder, op: &PaddleOp, dtype: DType, low: &str, high: &str) -> Result<Value> {
    let (shape, low, high) =
        (op.int_vector(b, "shape")?, op.scalar(b, low, dtype)?, op.scalar(b, high, dtype)?);
    let (draws, width) = (random(b, op, Distribution::Uniform, dtype, shape)?, b.sub(high, low)?);
    let spread = b.mul(draws, width)?;
    b.add(spread, low)
}

fn uniform(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(op.attr_or("diag_num", 0i64)? == 0, Unsupported, "a fixed diagonal is not supported");
    uniform_between(b, op, dtype_or(op, DType::F32)?, "min", "max")
}

fn random_integers(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let draws = uniform_between(b, op, DType::F32, "low", "high")?;
    let whole = b.floor(draws)?;
    let whole = b.cast(whole, dtype_or(op, DType::I64)?)?;
    b.min(whole, op.attr::<i64>("high")?.saturating_sub(1)) // rounding can reach the open end
}

fn bernoulli(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let chances = op.input("x")?;
    let shape = b.shape_of(chances)?;
    let draws = random(b, op, Distribution::Uniform, b.dtype(chances), shape)?;
    let hits = b.less(draws, chances)?;
    b.cast(hits, b.dtype(chances))
}

/// A race: each class arrives after an exponential time with its weight as the rate, and the first ones win.
fn multinomial(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (mut weights, samples) = (op.input("x")?, op.scalar(b, "num_samples", DType::I64)?);
    let (last, replaces) = (resolve_axis(-1, b.rank(weights))?, op.attr_or("replacement", false)?);
    let mut shape = extent_list(b, weights)?;
    if replaces {
        weights = b.unsqueeze(weights, &[last])?;
        shape.insert(last, samples);
    }
    let shape = b.vector(&shape)?;
    let draws = random(b, op, Distribution::Uniform, b.dtype(weights), shape)?;
    let logs = b.log(draws)?;
    let negated_times = b.div(logs, weights)?;
    if replaces {
        b.op(Op::ArgExtreme { largest: true, axis: last + 1, keep_axis: false }, &[negated_times])
    } else {
        Ok(b.top_k(negated_times, samples, last, true)?.1)
    }
}

fn permutation(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let count: usize = op.attr("n")?;
    let shape = b.vector(&[count])?;
    let draws = random(b, op, Distribution::Uniform, DType::F32, shape)?;
    let (_, order) = b.top_k(draws, count, 0, true)?;
    b.cast(order, dtype_or(op, DType::I64)?)
}

/// A softmax after adding `-log(-log(u))`. If it is `hard`, only the winner is marked.
fn gumbel_softmax(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let (axis, shape) = (resolve_axis(op.attr_or("axis", -1)?, b.rank(x))?, b.shape_of(x)?);
    let draws = random(b, op, Distribution::Uniform, b.dtype(x), shape)?;
    let draws = b.max(draws, 1e-5)?;
    let logs = b.log(draws)?;
    let times = b.neg(logs)?;
    let handicaps = b.log(times)?;
    let noisy = b.sub(x, handicaps)?;
    let scores = b.div(noisy, op.attr_or("temperature", 1.0)?)?;
    if !op.attr_or("hard", false)? {
        return b.op(Op::Softmax { axis }, &[scores]);
    }
    let operands =
        [b.op(Op::ArgExtreme { largest: true, axis, keep_axis: false }, &[scores])?, b.extent(x, axis)?];
    let marks = b.op(Op::OneHot(b.dtype(x)), &operands)?;
    b.move_axis(marks, b.rank(x) - 1, axis)
}
