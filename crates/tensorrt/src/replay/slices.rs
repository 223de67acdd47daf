//! The layers that read by index.

use umiak_ir::{Builder, Combine, DType, Op, Result, Value, bail};

use crate::plan::{Indexing, SampleMode};

/// Moves negative indices out of range, so that the evaluator reports them instead of wrapping them.
fn strictly(b: &mut Builder, indices: Value) -> Result<Value> {
    let is_negative = b.less(indices, 0)?;
    b.select(is_negative, i32::MAX, indices)
}

pub fn gather(b: &mut Builder, mode: Indexing, x: Value, indices: Value) -> Result<Value> {
    let op = match mode {
        Indexing::Default { axis } => Op::Gather { axis },
        Indexing::Element { axis } => Op::GatherElements { axis },
        Indexing::Nd => Op::GatherNd,
    };
    let indices = strictly(b, indices)?;
    b.op(op, &[x, indices])
}

pub fn scatter(b: &mut Builder, mode: Indexing, [x, indices, updates]: [Value; 3]) -> Result<Value> {
    let op = match mode {
        Indexing::Default { .. } => bail!(Runtime, "a scatter has no default mode"),
        Indexing::Element { axis } => Op::ScatterElements { axis, combine: Combine::Assign },
        Indexing::Nd => Op::ScatterNd { combine: Combine::Assign },
    };
    let indices = strictly(b, indices)?;
    b.op(op, &[x, indices, updates])
}

/// Output `i` of an axis reads `start + i * stride`, and the mode decides what lies outside.
pub fn slice(
    b: &mut Builder,
    mode: SampleMode,
    mut x: Value,
    bounds: [Value; 3],
    fill: Option<Value>,
) -> Result<Value> {
    for axis in 0..b.rank(x) {
        let [start, size, stride] =
            [b.gather(bounds[0], axis, 0)?, b.gather(bounds[1], axis, 0)?, b.gather(bounds[2], axis, 0)?];
        let extent = b.extent(x, axis)?;
        if b.uniform_value(start) == Some(0.0) && b.uniform_value(stride) == Some(1.0) && size == extent {
            continue;
        }
        let outputs = b.iota(size)?;
        let offsets = b.mul(outputs, stride)?;
        let positions = b.add(offsets, start)?;
        let indices = source_indices(b, mode, positions, extent)?;
        if let Some(fill) = fill {
            let mut shape = (0..b.rank(x)).map(|other| b.extent(x, other)).collect::<Result<Vec<_>>>()?;
            shape[axis] = b.int(1);
            let filler = b.expand(fill, &shape)?;
            x = b.concat(&[x, filler], axis)?;
        }
        x = b.gather(x, indices, axis)?;
    }
    Ok(x)
}

fn source_indices(b: &mut Builder, mode: SampleMode, positions: Value, extent: Value) -> Result<Value> {
    let last = b.sub(extent, 1)?;
    match mode {
        SampleMode::StrictBounds => strictly(b, positions),
        SampleMode::Wrap => b.modulo(positions, extent),
        SampleMode::Clamp => b.clamp(positions, 0, last),
        // The filler stands just past the end.
        SampleMode::Fill => {
            let positions = strictly(b, positions)?;
            b.min(positions, extent)
        }
        SampleMode::Reflect => {
            let period = b.mul(last, 2)?;
            let period = b.max(period, 1)?;
            let phase = b.modulo(positions, period)?;
            let returning = b.sub(period, phase)?;
            b.min(phase, returning)
        }
    }
}

/// Negative indices count from the end, as in ONNX, which NVIDIA's parser maps straight to this layer.
pub fn one_hot(b: &mut Builder, indices: Value, values: Value, depth: Value) -> Result<Value> {
    let indices = b.cast(indices, DType::I64)?;
    let (is_negative, wrapped) = (b.less(indices, 0)?, b.add(indices, depth)?);
    let indices = b.select(is_negative, wrapped, indices)?;
    let is_on = b.op(Op::OneHot(DType::I64), &[indices, depth])?;
    b.gather(values, is_on, 0)
}
