//! Reductions, softmax and the norms.

use umiak_ir::{DType, Op, Reduction, Result};
use umiak_schedule::row_major;
use umiak_simd::RowFunction;

use super::selector::{Selector, Task, or_decline};
use crate::bound::{Expression, Sink, View};
use crate::kernels::{ArgMax, ColumnFold, RowWise};
use crate::pointwise::Fusion;
use crate::space::Space;

/// The task's input with `axes` as its columns. Both they and the rows are in the order of their storage.
fn space_of(task: &Task, axes: &[usize]) -> Space {
    let input = &task.operands[0];
    let (columns, rows) =
        input.source.order(input.shape.len()).into_iter().partition(|axis| axes.contains(axis));
    Space { shape: input.shape.clone(), rows, columns }
}

pub fn along_rows(selector: &mut Selector, task: &Task) -> Option<()> {
    let (input, rank) = (&task.operands[0].source, task.operands[0].shape.len());
    let (function, axes) = match *task.op {
        Op::Softmax { axis } => (RowFunction::Softmax, axis..axis + 1),
        Op::LogSoftmax { axis } => (RowFunction::LogSoftmax, axis..axis + 1),
        Op::LayerNorm { axis, epsilon } => {
            (RowFunction::Standardize { epsilon, is_centred: true }, axis..rank)
        }
        Op::RmsNorm { axis, epsilon } => {
            (RowFunction::Standardize { epsilon, is_centred: false }, axis..rank)
        }
        _ => return None,
    };
    let space = space_of(task, &Vec::from_iter(axes));
    let epilogue = selector.epilogue(&task.sink, &space, Fusion::None)?;
    selector.push(RowWise::new(function, input, &space, epilogue)?, input, &[], &task.sink);
    Some(())
}

/// The task's sink, with the input's rank.
fn with_reduced_axes(task: &Task, axes: &[usize]) -> Sink {
    let is_kept = task.sink.destination.rank() == task.operands[0].shape.len();
    let dropped = if is_kept { &[] } else { axes };
    task.sink.map_views(|view| dropped.iter().fold(view.clone(), |view, &axis| view.with_unit_axis(axis)))
}

pub fn arg_max(selector: &mut Selector, task: &Task, axis: usize) -> Option<()> {
    let (input, sink) = (&task.operands[0].source, with_reduced_axes(task, &[axis]));
    (input.dtype() == DType::F32 && sink.is_plain()).then_some(())?;
    selector.push(ArgMax::new(input, &space_of(task, &[axis]), &sink.destination)?, input, &[], &sink);
    Some(())
}

pub fn reduce(selector: &mut Selector, task: &Task, kind: Reduction, axes: &[usize]) -> Result<Option<()>> {
    let (function, weight) = match kind {
        Reduction::Sum => (RowFunction::Sum, Some(1.0)),
        Reduction::Max => (RowFunction::Max, None),
        _ => return Ok(None),
    };
    let (input, space) = (&task.operands[0], space_of(task, axes));
    let rank = input.shape.len();
    let sink = with_reduced_axes(task, axes);
    let order = input.source.order(rank);
    if axes.contains(&order[rank - 1]) {
        let results = Space { columns: Vec::new(), ..space.clone() };
        let epilogue = or_decline!(selector.epilogue(&sink, &results, Fusion::None));
        selector.push(
            or_decline!(RowWise::new(function, &input.source, &space, epilogue)),
            &input.source,
            &[],
            &sink,
        );
        return Ok(Some(()));
    }

    let (outer, inner) = space.rows.split_at(space.rows.len() - 1);
    let groups = Space { shape: input.shape.clone(), rows: outer.to_vec(), columns: inner.to_vec() };
    let is_foldable =
        |view: &&View| groups.column_stride(view) == Some(1) && space.column_stride(view).is_some();
    let stored = match input.source.as_view().filter(is_foldable) {
        Some(_) => input.clone(),
        None => selector.stored(input, &[outer, &space.columns, inner].concat())?,
    };
    let mut view = or_decline!(stored.source.as_view()).clone();
    let mut along = (space.column_count(), or_decline!(space.column_stride(&view)));
    let (mut read, last) = (groups.clone(), or_decline!(selector.epilogue(&sink, &groups, Fusion::None)));
    while along.0 > ColumnFold::PIECE {
        let shape = [groups.row_count(), along.0.div_ceil(ColumnFold::PIECE), groups.column_count()];
        let partial = Sink::plain(selector.allocate(DType::F32, &shape, &row_major(3))?);
        let epilogue =
            or_decline!(selector.epilogue(&partial, &Space::with_columns(&shape, &[2]), Fusion::None));
        selector.push(
            ColumnFold::new(&view, &read, along, weight, epilogue),
            &Expression::load(view),
            &[],
            &partial,
        );
        read = Space { shape: shape.to_vec(), rows: vec![0], columns: vec![2] };
        (view, along) = (partial.destination, (shape[1], shape[2] as isize));
    }
    selector.push(ColumnFold::new(&view, &read, along, weight, last), &Expression::load(view), &[], &sink);
    Ok(Some(()))
}
