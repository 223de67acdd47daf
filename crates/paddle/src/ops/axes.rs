//! Axis numbers, which Paddle lets count from the end.

use umiak_ir::{Builder, DType, Result, Value, ensure};

use crate::convert::Layout;

/// An axis among `rank`. Paddle accepts 0 and -1 on a scalar too.
pub(super) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    ensure!((-count..count).contains(&axis), Model, "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

pub(super) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    axes.iter().map(|&axis| resolve_axis(axis, rank)).collect()
}

/// The extents of `x`, each as an int64 scalar.
pub(super) fn extent_list(b: &mut Builder, x: Value) -> Result<Vec<Value>> {
    (0..b.rank(x)).map(|axis| b.extent(x, axis)).collect()
}

/// The product of some extents of `x`, as an int64 scalar.
pub(super) fn extent_product(
    b: &mut Builder,
    x: Value,
    axes: impl IntoIterator<Item = usize>,
) -> Result<Value> {
    axes.into_iter().try_fold(b.int(1), |product, axis| {
        let extent = b.extent(x, axis)?;
        b.mul(product, extent)
    })
}

/// Applies a function of channels-first images to one with the given layout.
pub(super) fn channels_first(
    b: &mut Builder,
    x: Value,
    layout: Layout,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let channel = layout.channel_axis(b.rank(x));
    let x = b.move_axis(x, channel, 1)?;
    let y = function(b, x)?;
    b.move_axis(y, 1, channel)
}

/// The shape that tensors broadcast to, as an int64 vector.
pub(super) fn common_shape(b: &mut Builder, tensors: &[Value]) -> Result<Value> {
    let mut probe = b.scalar(DType::Bool, 0);
    for &tensor in tensors {
        probe = b.expand_like(probe, tensor)?;
    }
    b.shape_of(probe)
}
