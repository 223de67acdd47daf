//! C's `round`, which many of Paddle's kernels use and the IR lacks.

use umiak_ir::{Builder, Result, Value};

/// Rounds to the nearest whole number, with ties away from zero.
pub(super) fn round_half_away(b: &mut Builder, x: Value) -> Result<Value> {
    // `floor(x + 0.5)` would round the float just below a half upwards.
    let magnitude = b.abs(x)?;
    let whole = b.floor(magnitude)?;
    let fraction = b.sub(magnitude, whole)?;
    let (rounds_down, next) = (b.less(fraction, 0.5)?, b.add(whole, 1)?);
    let (rounded, sign) = (b.select(rounds_down, whole, next)?, b.sign(x)?);
    b.mul(rounded, sign)
}
