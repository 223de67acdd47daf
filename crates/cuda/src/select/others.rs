//! Operators with one kernel, which needs scratch memory or a step before it.

use umiak_ir::{Combine, DType, Op, Result, Tensor, ensure};
use umiak_schedule::{Expression, Operand, Sink, Size, Task, View, product, row_major, widened};

use super::selector::Selector;
use crate::step::{Kernel, REDUCTION_BLOCKS_PER_MULTIPROCESSOR};

/// Of a block of `kernels/reduce.cu` that shares them with other blocks.
const MOST_SHARED_RESULTS: usize = 64;
/// Blocks share a row of top-k only if each gets this many elements, and one of them then reads what all have chosen.
const LEAST_PART: usize = 8192;
const MOST_PARTS: usize = 32;

pub fn reduce(selector: &mut Selector, mut task: Task, op: Op) -> Result<()> {
    let blocks = REDUCTION_BLOCKS_PER_MULTIPROCESSOR * selector.target.gpu.multiprocessors;
    let partial_results = task.sink.destination.count().min(MOST_SHARED_RESULTS) * blocks;
    // Each takes at most 16 bytes.
    task.others.push(selector.scratch(DType::I64, partial_results * 2));
    selector.keep(task, Kernel::Operator(op))
}

/// Its operand becomes a matrix, whose rows are sorted.
pub fn top_k(selector: &mut Selector, mut task: Task, axis: usize, op: Op) -> Result<()> {
    let x = task.operands[0].view().permuted(&task.order);
    let (rows, k) = (product(&x.shape[..x.rank() - 1]), task.sink.destination.shape[axis]);
    task.operands = vec![Operand::Stored(selector.reshape(&x, &[rows, x.shape[x.rank() - 1]])?)];
    let padded_k = k.next_power_of_two().max(32);
    let idle_share = Size::from(selector.target.gpu.multiprocessors) / rows;
    let parts = (x.shape[x.rank() - 1] / (padded_k * 8).max(LEAST_PART)).min(idle_share).min(MOST_PARTS);
    // A list for the row, and one for each part if it has several. An entry is a key and a position.
    let lists = parts.max(1) + (parts / 2).min(1);
    let shape = [rows, lists, padded_k, x.dtype.size().div_ceil(4).into()];
    task.others.push(selector.storage.allocate(DType::I64, &shape, &row_major(4)));
    selector.keep(task, Kernel::Operator(op))
}

/// Its scratch memory has room for each box that may be kept.
pub fn nms(selector: &mut Selector, mut task: Task, op: Op) -> Result<()> {
    let Op::Nms(settings) = &op else { unreachable!("{} is not NMS", op.name()) };
    let shape = &task.sink.destination.shape;
    let shape = [shape[0], shape[1].min(settings.limit.unwrap_or(usize::MAX)), 4.into()];
    task.others.push(selector.storage.allocate(DType::F32, &shape, &row_major(3)));
    selector.keep(task, Kernel::Operator(op))
}

pub fn scatter(selector: &mut Selector, mut task: Task, combine: Combine, op: Op) -> Result<()> {
    let assigns = combine == Combine::Assign;
    let claims = selector.scratch(DType::I32, if assigns { task.sink.destination.count() } else { 0.into() });
    selector.copy(Expression::scalar(&Tensor::scalar(-1)), &claims)?;
    task.others.push(claims);
    if assigns {
        selector.keep(task.clone(), Kernel::Scatter { op: op.clone(), claims: true })?;
    }
    selector.keep(task, Kernel::Scatter { op, claims: false })
}

/// One product gives the inputs' share of the gates at all steps, and replaces `x` and `w` among the operands.
pub fn recurrent(selector: &mut Selector, mut task: Task, op: Op) -> Result<()> {
    let [x, w, r] = [0, 1, 2].map(|operand| task.operands[operand].view().clone());
    let (size, gates) = (r.shape[2].pin(), r.shape[1].pin());
    ensure!(
        (2 * size + gates) as usize * widened(x.dtype).size() <= selector.target.gpu.shared_bytes,
        Unsupported,
        "a hidden size of {size} is too large for this GPU"
    );
    let projected = project(selector, &x, &w)?;
    // Neighbouring threads compute neighbouring gates.
    let r = selector.materialize(Expression::load(r.clone()), &r.shape, &[0, 2, 1])?;
    task.operands.splice(..3, [Operand::Stored(projected), Operand::Stored(r)]);
    selector.keep(task, Kernel::Operator(op))
}

/// `x[T, B, I]` times `w[D, gates, I]`, as `[T, B, D, gates]`.
fn project(selector: &mut Selector, x: &View, w: &View) -> Result<View> {
    let (gates, columns) = (w.shape[1], w.shape[0] * w.shape[1]);
    let projected =
        selector.storage.allocate(widened(x.dtype), &[x.shape[0], x.shape[1], columns], &row_major(3));
    if !projected.is_empty() {
        let weights = selector.reshape(w, &[columns, w.shape[2]])?.permuted(&[1, 0]);
        super::product::select(
            selector,
            &Operand::Stored(x.clone()),
            &weights,
            &Sink::plain(projected.clone()),
        )?;
    }
    Ok(projected.split_axis(2, gates))
}
