//! The forms of operators that rearrange elements.

use umiak_ir::{Dim, PadMode};

use super::{Form, Lack, Site, Spelling};

/// Before opset 14 a 0 in the target always copies the input's extent. A computed target is written
/// there all the same: it differs only for an empty tensor, and refusing it would refuse most models.
pub fn reshape(site: &Site, zero_copies: bool) -> Spelling {
    let entries = site.graph.contents(site.inputs[1]).unwrap_or_else(|| vec![None]);
    let input = site.graph.shape(site.inputs[0]);
    let is_unambiguous = |(axis, entry): (usize, &Option<Dim>)| {
        entry.as_ref().is_some_and(|entry| entry.contradicts(&0.into()) || input.get(axis) == Some(entry))
    };
    if zero_copies || entries.iter().enumerate().all(is_unambiguous) {
        return Ok(site.plain("Reshape"));
    }
    if entries.iter().flatten().any(|entry| entry.is(0)) {
        site.since(14)?;
    }
    Ok(site.plain("Reshape").with_if(site.opset >= 14, "allowzero", true))
}

pub fn split(site: &Site, axis: usize) -> Spelling {
    if site.opset >= 13 {
        return Ok(site.plain("Split").with("axis", axis));
    }
    let sizes = site.graph.constant_ints(site.inputs[1]).ok_or(Lack::Opset(13))?;
    Ok(site.on_first("Split").with("axis", axis).with("split", &sizes[..]))
}

pub fn slice(site: &Site, axes: &[usize]) -> Form {
    Form::new("Slice", &site.inputs[..3]).operand(axes).operand(site.inputs[3])
}

pub fn pad(site: &Site, mode: PadMode) -> Spelling {
    let name = match mode {
        PadMode::Constant => "constant",
        PadMode::Reflect => "reflect",
        PadMode::Edge => "edge",
        PadMode::Wrap => site.since(19).map(|()| "wrap")?,
    };
    if site.opset >= 11 {
        let operands = if mode == PadMode::Constant { site.inputs } else { &site.inputs[..2] };
        return Ok(Form::new("Pad", operands).with("mode", name));
    }
    let (pads, value) = (site.graph.constant_ints(site.inputs[1]), site.graph.uniform_value(site.inputs[2]));
    let (pads, value) = pads.zip(value).ok_or(Lack::Opset(11))?;
    Ok(site.on_first("Pad").with("mode", name).with("pads", &pads[..]).with("value", value as f32))
}
