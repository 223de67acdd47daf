//! Constant folding, within a budget, so that a small model cannot demand much memory or time.

use umiak_tensor::Tensor;

use super::SMALL_CONSTANT;
use crate::{Builder, Graph, Op, Type, Value, evaluate_op};

/// A fold may give this many elements even from smaller operands.
const FOLD_ELEMENTS: usize = 1 << 18;
/// What the constants of a graph without weights may cost.
const BASE_BYTES: usize = 512 << 20;
/// How many copies of its weights a graph may make. Rounding a quantized weight takes about fifteen.
const WEIGHT_COPIES: usize = 64;
/// This many multiplications in a matrix product take about as long as writing one element.
const PRODUCTS_PER_ELEMENT: usize = 64;

impl Builder {
    /// A constant that the model stores. Folding may spend more on a model that has more of them.
    pub fn weight(&mut self, tensor: Tensor) -> Value {
        self.graph.weight_bytes += tensor.bytes().len();
        self.tensor(tensor)
    }

    /// An empty builder that has what is left of the budget of `source`, so that no pass gets a new one.
    pub(crate) fn succeeding(source: &Graph) -> Self {
        let constants = source.values.iter().filter_map(|info| info.facts.constant.as_ref());
        Self {
            graph: Graph { weight_bytes: source.weight_bytes, ..Graph::default() },
            spent_bytes: constants.map(|tensor| tensor.bytes().len()).sum(),
            ..Self::default()
        }
    }

    /// An operator that fails on its constants stays in the graph, as its block may never run.
    pub(super) fn fold(&mut self, op: &Op, inputs: &[Value], types: &[Type]) -> Option<Vec<Value>> {
        if !op.is_foldable() {
            return None;
        }
        let operands: Vec<_> = inputs.iter().map(|&input| self.constant(input)).collect::<Option<_>>()?;
        let given: usize = operands.iter().map(|tensor| tensor.len()).sum();
        let count = if op.schema().has_data_dependent_shape { given } else { types[0].count().extent()? };
        if count > given.max(FOLD_ELEMENTS) {
            return None;
        }
        // Shape arithmetic and views cost next to nothing, and converters rely on their being folded.
        let work = work(op, &operands, types, count)?;
        let is_free = op.is_view() || work <= SMALL_CONSTANT;
        let cost = if is_free { 0 } else { work.saturating_mul(types[0].dtype.size()) };
        let budget = BASE_BYTES + WEIGHT_COPIES * self.graph.weight_bytes;
        if cost > budget.saturating_sub(self.spent_bytes) {
            return None;
        }
        let results = evaluate_op(op, &operands).ok()?;
        self.spent_bytes += cost;
        Some(results.into_iter().map(|tensor| self.tensor(tensor)).collect())
    }
}

/// Roughly how many elements a kernel writes or visits for `count` results. `None` if that overflows.
fn work(op: &Op, operands: &[&Tensor], types: &[Type], count: usize) -> Option<usize> {
    let x = operands.first()?;
    let filter_size = || operands[1].shape()[1..].iter().product::<usize>();
    let visits = match op {
        Op::MatMul if x.dtype().is_float() => count.checked_mul(*x.shape().last()? / PRODUCTS_PER_ELEMENT)?,
        Op::MatMul => count.checked_mul(*x.shape().last()?)?,
        Op::Conv { .. } => count.checked_mul(filter_size())?,
        Op::ConvTranspose { .. } => x.len().checked_mul(filter_size())?,
        Op::Pool { window, .. } => count.checked_mul(window.kernel.iter().product())?,
        // One axis may grow before another one shrinks.
        Op::Resize { .. } | Op::AdaptivePool { .. } => {
            let mut extents = x.shape().iter().zip(types[0].fixed_shape()?);
            extents.try_fold(1usize, |product, (&old, new)| product.checked_mul(old.max(new)))?
        }
        Op::Split { .. } => x.len(),
        Op::NonZero => x.len() * x.rank(),
        Op::Unique { axis } => x.len().max(x.shape()[*axis]),
        _ => count,
    };
    Some(visits.max(count))
}
