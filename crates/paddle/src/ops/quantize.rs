//! Both of Paddle's quantization styles, read into the IR's `Quantize` and `Dequantize`.
//!
//! Paddle keeps quantized levels in float tensors, and a scale is the real magnitude of the highest
//! level. Whatever the IR's operators cannot express exactly is ordinary arithmetic.

mod grid;
mod rescale;

use umiak_ir::{Builder, DType, Reduction, Result, Value, bail, ensure};

use self::grid::{Grid, Rounding};
use self::rescale::rescale;
use crate::convert::{Operator, Outputs, PaddleOp, Reader};

const LINEAR: &str = "x scale zero_point in_accum in_state -> y out_state out_accum out_scale";
const MOVING_AVERAGE: &str = "x in_scale in_accum in_state -> out out_scale out_state out_accum";
const TRAINING_STATE: &str = "in_accum in_state iter moving_rate window_size";
/// Paddle's kernels never read the zero point.
const LINEAR_UNUSED: &str = "zero_point in_accum in_state moving_rate";
const NO_FLOAT8: &str = "no 8-bit floats";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("quantize_linear", LINEAR, quantize_linear).ignoring(LINEAR_UNUSED).restricted(NO_FLOAT8),
    Operator::new("dequantize_linear", LINEAR, dequantize_linear)
        .ignoring(LINEAR_UNUSED)
        .restricted(NO_FLOAT8),
    Operator::multi("fake_quantize_abs_max", "x -> out out_scale", fake_quantize),
    Operator::multi("fake_quantize_dequantize_abs_max", "x -> out out_scale", fake_quantize),
    Operator::multi("fake_channel_wise_quantize_abs_max", "x -> out out_scale", fake_quantize),
    Operator::multi("fake_channel_wise_quantize_dequantize_abs_max", "x -> out out_scale", fake_quantize),
    Operator::multi("fake_quantize_moving_average_abs_max", MOVING_AVERAGE, fake_quantize)
        .ignoring(TRAINING_STATE),
    Operator::multi("fake_quantize_dequantize_moving_average_abs_max", MOVING_AVERAGE, fake_quantize)
        .ignoring(TRAINING_STATE),
    Operator::multi(
        "fake_quantize_range_abs_max",
        "x in_scale iter -> out out_scale out_scales",
        fake_quantize,
    )
    .ignoring(TRAINING_STATE),
    Operator::new("fake_dequantize_max_abs", "x scale -> out", dequantize_max_abs),
    Operator::new("dequantize_abs_max", "x scale -> out", dequantize_max_abs),
    Operator::new("dequantize_log", "x dict -> out", dequantize_log),
    Operator::new("fake_channel_wise_dequantize_max_abs", "x scales -> out", dequantize_channels),
    // It only noted its input's range during training.
    Operator::new(
        "moving_average_abs_max_scale",
        "x in_accum in_state -> out out_scale out_state out_accum",
        |_, op| op.input("x"),
    )
    .ignoring(TRAINING_STATE),
];

/// The operators that back ends have INT8 kernels for.
const LAYERS: &[&str] = &[
    "conv2d",
    "conv3d",
    "depthwise_conv2d",
    "conv2d_transpose",
    "depthwise_conv2d_transpose",
    "matmul",
    "matmul_v2",
    "matmul_with_flatten",
    "legacy_matmul",
    "mul",
    "bmm",
    "fc",
];

fn quantize_linear(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let grid = linear_grid(b, op, x)?;
    if op.attr_or("only_observer", false)? {
        return Ok(x);
    }
    grid.quantize(b, x, feeds_layer(&op.readers("y")))
}

fn dequantize_linear(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let grid = linear_grid(b, op, x)?;
    if op.attr_or("only_observer", false)? { Ok(x) } else { grid.dequantize(b, x) }
}

fn linear_grid(b: &mut Builder, op: &PaddleOp, x: Value) -> Result<Grid> {
    let rounding = Rounding::from_type(op.attr_or("round_type", 0)?)?;
    let axis = usize::try_from(op.attr_or::<i64>("quant_axis", 0)?).ok();
    let by_bits = highest_level(op.attr_or("bit_length", 8)?)?;
    let highest = match op.optional_attr::<i64>("qmax")? {
        Some(448 | 57344) => bail!(Unsupported, "quantization to 8-bit floats is not supported"),
        // The translator to PIR fills in 127 where the older model had only a bit length.
        Some(127) if !op.is_legacy() => by_bits,
        stated => stated.unwrap_or(by_bits),
    };
    // Paddle's kernels go down to `-qmax - 1`, whatever `qmin` says.
    let stated_lowest = op.attr_or("qmin", !highest)?;
    ensure!(
        highest > 0 && stated_lowest < highest,
        Model,
        "qmin {stated_lowest} and qmax {highest} are not a range of levels"
    );
    let scale = fitted_scale(b, op.input("scale")?, x, axis)?;
    Ok(Grid { scale, axis, highest, rounding })
}

/// All the `fake_*quantize*` operators: their names say whether they work by channel and whether they
/// dequantize again. Without a stored scale, they take the input's largest magnitude.
fn fake_quantize(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let axis = op.kind().contains("channel_wise").then(|| op.attr_or("quant_axis", 0)).transpose()?;
    let out_scale = if op.kind().contains("moving_average") || op.kind().contains("range") {
        op.input("in_scale")?
    } else {
        let magnitude = b.abs(x)?;
        let other_axes: Vec<_> = (0..b.rank(x)).filter(|&other| Some(other) != axis).collect();
        let largest = b.reduce(Reduction::Max, magnitude, &other_axes, false)?;
        b.with_rank(largest, 1)?
    };
    let highest = highest_level(op.attr_or("bit_length", 8)?)?;
    let rounding = Rounding::from_type(op.attr_or("round_type", 1)?)?;
    let grid = Grid { scale: fitted_scale(b, out_scale, x, axis)?, axis, highest, rounding };

    let levels = grid.quantize(b, x, feeds_layer(&op.readers("out")))?;
    let out = if op.kind().contains("dequantize") { grid.dequantize(b, levels)? } else { levels };
    Ok(vec![("out", out), ("out_scale", out_scale)])
}

fn dequantize_max_abs(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let scale = fitted_scale(b, op.input("scale")?, x, None)?;
    let step = b.div(scale, op.attr::<f64>("max_range")?)?;
    rescale(b, x, step, None)
}

/// Each level names one of 128 magnitudes. A negative level counts from -128, and stands for a negative number.
fn dequantize_log(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (levels, magnitudes) = (b.cast(op.input("x")?, DType::I32)?, b.flatten(op.input("dict")?)?);
    let magnitudes = b.slice(magnitudes, 0, 0, 128)?;
    let negated = b.neg(magnitudes)?;
    let numbers = b.concat(&[magnitudes, negated], 0)?;
    b.gather(numbers, levels, 0)
}

/// With one scale, `x` holds levels. With two, it is the product of a quantized weight and a quantized
/// activation, whose scales they are.
fn dequantize_channels(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let (scales, bits) = (op.inputs("scales"), op.attr_or("quant_bits", vec![8i64])?);
    let (weight_axis, product_axis) = (op.attr_or("quant_axis", 0)?, op.attr_or("x_num_col_dims", 1)?);
    let counts = (scales.len(), bits.len());
    ensure!(
        matches!(counts, (1, 1..) | (2, 2..)),
        Model,
        "it has {} scales and {} bit lengths",
        counts.0,
        counts.1
    );

    let axis = Some(if scales.len() == 1 { weight_axis } else { product_axis });
    let mut step = b.scalar(b.dtype(scales[0]), 1.0);
    for ((scale, bits), axis) in scales.into_iter().zip(bits).zip([axis, None]) {
        let scale = fitted_scale(b, scale, x, axis)?;
        let factor = b.div(scale, highest_level(bits)?)?;
        step = b.mul(step, factor)?;
    }
    rescale(b, x, step, axis)
}

fn highest_level(bits: i64) -> Result<i64> {
    ensure!((2..=31).contains(&bits), Model, "the bit length is {bits}, but must be from 2 to 31");
    Ok((1 << (bits - 1)) - 1)
}

/// The scale as a scalar, or as a vector with one element for each position on `axis` of `x`.
fn fitted_scale(b: &mut Builder, scale: Value, x: Value, axis: Option<usize>) -> Result<Value> {
    ensure!(b.dtype(scale).is_float(), Model, "its Scale is {}, not a float tensor", b.ty(scale));
    let count = b.ty(scale).count();
    let Some(axis) = axis else {
        ensure!(
            !count.contradicts(&1.into()),
            Model,
            "its Scale has {count} values, but it works per tensor"
        );
        return b.reshape::<i64>(scale, &[]);
    };
    ensure!(axis < b.rank(x), Model, "its quantization axis is {axis}, but the input is {}", b.ty(x));
    let extent = &b.shape(x)[axis];
    ensure!(
        !count.contradicts(extent),
        Model,
        "its Scale has {count} values, but axis {axis} of the input {} has extent {extent}",
        b.ty(x)
    );
    b.flatten(scale)
}

/// Whether a convolution or matmul reads the result, directly or after dequantizing it.
fn feeds_layer(readers: &[Reader]) -> bool {
    let is_layer = |reader: &Reader| LAYERS.contains(&reader.kind());
    let passes_to_layer =
        |reader: &Reader| reader.kind().contains("dequantize") && reader.readers().iter().any(is_layer);
    readers.iter().any(|reader| is_layer(reader) || passes_to_layer(reader))
}
