//! Operators that are a few copies.

use umiak_ir::{PadMode, Result};

use super::selector::{Selector, Task, or_decline};
use crate::bound::Expression;

pub fn concat(selector: &mut Selector, task: &Task, axis: usize) -> Result<()> {
    let mut first = 0;
    for part in &task.operands {
        let place = task.sink.destination.clone().sliced(axis, first, part.shape[axis]);
        selector.pointwise(part.source.clone(), place)?;
        first += part.shape[axis];
    }
    Ok(())
}

/// Copies what is kept of the input, then adds the borders of one axis after the other.
pub fn pad(selector: &mut Selector, task: &Task, mode: PadMode) -> Result<Option<()>> {
    let [input, pads, filler] = &task.operands[..] else { return Ok(None) };
    let (mut input, pads) =
        (or_decline!(input.source.as_view()).clone(), or_decline!(pads.tensor()).to_i64s());
    let (before, after) = pads.split_at(input.rank());
    let is_simple = |axis: usize| {
        let (extent, pads) = (input.shape[axis] as i64, [before[axis], after[axis]]);
        match mode {
            PadMode::Constant => pads[0].min(0) + pads[1].min(0) > -extent,
            _ => pads.iter().all(|pad| (0..extent).contains(pad)),
        }
    };
    if !task.sink.is_plain() || !(0..input.rank()).all(is_simple) {
        return Ok(None);
    }
    let mut filled = task.sink.destination.clone();
    for axis in 0..input.rank() {
        let kept = (input.shape[axis] as i64 + before[axis].min(0) + after[axis].min(0)) as usize;
        input = input.sliced(axis, (-before[axis]).max(0) as usize, kept);
        filled = filled.sliced(axis, before[axis].max(0) as usize, kept);
    }
    selector.pointwise(Expression::load(input), filled.clone())?;
    for axis in 0..filled.rank() {
        let ([before, after], kept) =
            ([before[axis], after[axis]].map(|pad| pad.max(0) as usize), filled.shape[axis]);
        let inside = filled.clone();
        filled.offset -= before as isize * filled.strides[axis];
        filled.shape[axis] += before + after;
        for (is_after, first, count) in [(false, 0, before), (true, before + kept, after)] {
            let border = filled.clone().sliced(axis, first, count);
            let part =
                |first, step| Expression::load(inside.clone().sliced(axis, first, count).stepped(axis, step));
            let source = match (mode, is_after) {
                _ if count == 0 => continue,
                (PadMode::Constant, _) => {
                    filler.source.clone().map_views(|view| view.broadcast(&border.shape))
                }
                (PadMode::Edge, false) => part(0, 0),
                (PadMode::Edge, true) => part(kept - 1, 0),
                (PadMode::Reflect, false) => part(count, -1),
                (PadMode::Reflect, true) => part(kept - 2, -1),
                (PadMode::Wrap, false) => part(kept - count, 1),
                (PadMode::Wrap, true) => part(0, 1),
            };
            selector.pointwise(source, border)?;
        }
    }
    Ok(Some(()))
}
