//! Operators that are a few copies.

use umiak_ir::{PadMode, Result};

use super::selector::{Selector, Task, or_decline};

pub fn concat(selector: &mut Selector, task: &Task, axis: usize) -> Result<()> {
    let mut first = 0;
    for part in &task.operands {
        let place = task.sink.destination.clone().sliced(axis, first, part.shape[axis]);
        selector.pointwise(part.source.clone(), place)?;
        first += part.shape[axis];
    }
    Ok(())
}

/// Fills the borders of one axis after the other, then copies what is left of the input between them.
pub fn pad(selector: &mut Selector, task: &Task, mode: PadMode) -> Result<Option<()>> {
    let [input, pads, filler] = &task.operands[..] else { return Ok(None) };
    let (mut input, pads) =
        (or_decline!(input.source.as_view()).clone(), or_decline!(pads.tensor()).to_i64s());
    let keeps_some =
        |axis: usize| pads[axis].min(0) + pads[input.rank() + axis].min(0) > -(input.shape[axis] as i64);
    if mode != PadMode::Constant || !task.sink.is_plain() || !(0..input.rank()).all(keeps_some) {
        return Ok(None);
    }
    let mut rest = task.sink.destination.clone();
    for axis in 0..input.rank() {
        let [before, after] = [pads[axis], pads[input.rank() + axis]];
        let kept = (input.shape[axis] as i64 + before.min(0) + after.min(0)) as usize;
        input = input.sliced(axis, (-before).max(0) as usize, kept);
        let [before, after] = [before, after].map(|pad| pad.max(0) as usize);
        for border in [rest.clone().sliced(axis, 0, before), rest.clone().sliced(axis, before + kept, after)]
        {
            selector
                .pointwise(filler.source.clone().map_views(|view| view.broadcast(&border.shape)), border)?;
        }
        rest = rest.sliced(axis, before, kept);
    }
    selector.pointwise(crate::bound::Expression::load(input), rest).map(Some)
}
