//! Attention masks whose numbers 16 bits cannot hold.

use rustc_hash::FxHashSet;
use umiak_ir::{Activation, Binary, Builder, Class, DType, Graph, Op, Reduction, Result, Value};

use super::HalfFormat;

/// Added to a score in float32, a number below this leaves nothing of it.
const ABSORBING: f32 = -5e8;

pub fn clamped(b: &mut Builder, mask: Value, format: HalfFormat) -> Result<Value> {
    let limit = format.mask_limit();
    let mask = b.activation(Activation::Clip { min: -limit, max: limit }, mask)?;
    b.cast(mask, format.dtype())
}

/// Whether the mask is made with a constant that absorbs scores. In FP16, the clamped one no longer does.
pub fn may_absorb(graph: &Graph, mask: Value) -> bool {
    let (mut pending, mut seen) = (vec![mask], FxHashSet::default());
    while let Some(value) = pending.pop() {
        if graph.dtype(value) != DType::F32 || !seen.insert(value) {
            continue;
        }
        let is_huge = |number: &f32| number.abs() >= -ABSORBING;
        if graph.constant(value).is_some_and(|constant| constant.values::<f32>().iter().any(is_huge)) {
            return true;
        }
        let arithmetic = graph.producer(value).filter(|node| node.op.class() != Class::Contraction);
        pending.extend(arithmetic.into_iter().flat_map(|node| &node.inputs));
    }
    false
}

/// A query and a mask that give the same weights, also once the mask is clamped. A row that is all hidden weighs
/// its least hidden keys alike, so its query becomes zero, and their mask too.
pub fn with_hidden_rows_leveled(b: &mut Builder, query: Value, mask: Value) -> Result<[Value; 2]> {
    let (mask, dtype) = (b.with_rank(mask, 4)?, b.dtype(query));
    let largest = b.reduce(Reduction::Max, mask, &[3], true)?;
    let is_hidden = b.binary(Binary::Less, largest, f64::from(ABSORBING))?;
    let (zero, finite) = (b.scalar(dtype, 0.0), b.max(largest, f64::from(f32::MIN))?);
    let shift = b.select(is_hidden, finite, 0.0)?;
    Ok([b.op(Op::Where, &[is_hidden, zero, query])?, b.sub(mask, shift)?])
}
