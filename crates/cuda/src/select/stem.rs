//! Gives a first layer and the max pooling after it one kernel, so that a network's largest tensor is never stored.

use umiak_ir::{Activation, Binary, DType, Op, PoolKind, Result};
use umiak_schedule::{
    Buffer, Constant, Expression, Function, Operand, Storage, Task, Term, View, Work, channels_last,
    fixed_extents, is_empty,
};

use super::fragments::{depends_on_channel_only, is_per_channel};
use super::gemm::pack_filters;
use super::links::Links;
use super::selector::Selector;
use crate::step::{FirstLayer, Kernel, Packing, Pixel, Plane, Stem};

/// Two warps keep them all in registers.
const MOST_FILTERS: usize = 64;

fn is_positive(term: &Term, storage: &Storage) -> bool {
    let numbers = match term {
        Term::Scalar(value) => value.fixed().map(|tensor| tensor.to_f64s()),
        Term::Load(View { buffer: Buffer::Constant(index), .. }) => match &storage.constants[*index] {
            Constant::Given(tensor) => Some(tensor.to_f64s()),
            Constant::Computed { .. } => None,
        },
        _ => None,
    };
    numbers.is_some_and(|numbers| numbers.iter().all(|&number| number > 0.0))
}

/// Whether a larger head never gives a smaller result.
fn keeps_order(Expression { terms }: &Expression, storage: &Storage) -> bool {
    let mut follows_head: Vec<bool> = Vec::new();
    for (term, dtype) in terms {
        let Term::Apply(function, operands) = term else {
            follows_head.push(matches!(term, Term::Head));
            continue;
        };
        let has_positive_factor = || operands.iter().any(|&operand| is_positive(&terms[operand].0, storage));
        let rises = match function {
            Function::Binary(Binary::Add) | Function::Quantize => true,
            Function::Activation(kind) => matches!(kind, Activation::Relu | Activation::Clip { .. }),
            Function::Scale | Function::Binary(Binary::Mul) => has_positive_factor(),
            Function::Cast => dtype.is_float(),
            _ => false,
        };
        let reads_head = operands.iter().any(|&operand| follows_head[operand]);
        if reads_head && !rises {
            return false;
        }
        follows_head.push(reads_head);
    }
    true
}

fn first_layer(task: &Task, storage: &Storage) -> Option<FirstLayer> {
    let Work::Operator(Op::Conv { window, groups: 1 }) = &task.work else { return None };
    let (x, weight) = (&task.operands[0], task.operands[1].view());
    let &[filters, channels, height, width] = &fixed_extents(&weight.shape)?[..] else { return None };
    let is_suited = channels <= FirstLayer::SIDE
        && height.max(width) < Stem::TAPS
        && filters <= MOST_FILTERS
        && filters.is_multiple_of(8)
        && (&window.strides[..], &window.dilations[..]) == (&[2, 2], &[1, 1])
        && weight.is_constant()
        && weight.is_fixed()
        && (weight.dtype.is_half() || weight.dtype == DType::I8)
        && x.source().dtype() == weight.dtype
        && x.source().views().all(|view| !view.is_constant() || is_per_channel(view))
        && depends_on_channel_only(&task.sink)
        && keeps_order(&task.sink.expression, storage)
        && !is_empty(&x.shape());
    is_suited.then(|| FirstLayer {
        plane: Plane::new(window, &x.shape()[2..], &task.sink.destination.shape[2..]),
        channels,
    })
}

/// The stem that the first two tasks are.
pub fn find(tasks: &[Task], links: &Links, storage: &Storage) -> Option<Stem> {
    let [conv, pool, ..] = tasks else { return None };
    let Work::Operator(Op::Pool { kind: PoolKind::Max, window, .. }) = &pool.work else { return None };
    let is_usual = window.kernel == [3, 3] && window.strides == [2, 2] && window.dilations == [1, 1];
    if !is_usual || !links.joins(conv, pool) || conv.sink.destination.dtype.size() > 2 {
        return None;
    }
    let layer = first_layer(conv, storage)?;
    let pooling = Plane::new(window, &layer.plane.out, &pool.sink.destination.shape[2..]);
    let no_window_is_empty = |axis: usize| {
        pooling.before[axis] < 3 && (pooling.out[axis] - 1) * 2 - pooling.before[axis] < layer.plane.out[axis]
    };
    (0..2).all(no_window_is_empty).then_some(Stem { layer, pooling })
}

pub fn select(selector: &mut Selector, stem: Stem, conv: &Task, pool: &Task) -> Result<()> {
    let (pixel, row_length) = (Pixel::plain(FirstLayer::SIDE.into()), (Stem::TAPS * FirstLayer::SIDE).into());
    let weight = conv.operands[1].view().with_unit_axis(0);
    let filters = pack_filters(selector, &weight, Packing { groups_per_batch: 1, pixel, row_length })?;
    let operands = vec![conv.operands[0].clone(), Operand::Stored(filters), Operand::epilogue(&conv.sink)];
    selector.add(Kernel::Stem(stem), operands, pool.sink.clone(), &channels_last(4))
}
