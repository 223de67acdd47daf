//! The strides, dilations and padding that convolution and pooling share.

use umiak_ir::{Builder, Padding, Result, Value, Window, bail, ensure};

use crate::convert::PaddleOp;

/// A list with one number for each spatial axis. A single number stands for all.
pub(super) fn per_axis(op: &PaddleOp, name: &str, rank: usize, default: usize) -> Result<Vec<usize>> {
    match op.attr_or(name, Vec::new())? {
        list if list.len() <= 1 => Ok(vec![list.first().copied().unwrap_or(default); rank]),
        list if list.len() == rank => Ok(list),
        list => bail!(Model, "`{name}` is {list:?}, but there are {rank} spatial axes"),
    }
}

pub(super) fn window(op: &PaddleOp, kernel: Vec<usize>) -> Result<Window> {
    let rank = kernel.len();
    let (strides, mut dilations) = (per_axis(op, "strides", rank, 1)?, per_axis(op, "dilations", rank, 1)?);
    let pads: Vec<usize> = op.attr_or("paddings", Vec::new())?;
    let padding = match op.attr_or("padding_algorithm", String::new())?.as_str() {
        "SAME" => {
            dilations.fill(1); // as Paddle does
            Padding::Same
        }
        "VALID" => Padding::Explicit(vec![(0, 0); rank]),
        "EXPLICIT" | "" if pads.len() == 2 * rank => {
            Padding::Explicit(pads.chunks(2).map(|pair| (pair[0], pair[1])).collect())
        }
        "EXPLICIT" | "" => {
            Padding::Explicit(per_axis(op, "paddings", rank, 0)?.into_iter().map(|x| (x, x)).collect())
        }
        other => bail!(Unsupported, "the padding algorithm `{other}` is not supported"),
    };
    checked(Window { kernel, strides, dilations, padding })
}

pub(super) fn checked(window: Window) -> Result<Window> {
    ensure!(
        window.is_valid(),
        Model,
        "it needs 1 to 3 spatial axes, with a kernel, strides and dilations from 1 and pads from 0, all at \
         most {}, but has {window:?}",
        Window::MAX_SIZE
    );
    Ok(window)
}

/// The pads before and after a spatial axis of this extent, as int64 scalars.
pub(super) fn pads(b: &mut Builder, window: &Window, axis: usize, extent: Value) -> Result<(Value, Value)> {
    if let Padding::Explicit(pads) = &window.padding {
        return Ok((b.index_scalar(pads[axis].0)?, b.index_scalar(pads[axis].1)?));
    }
    let last = b.sub(extent, 1)?;
    let covered = b.modulo(last, window.strides[axis])?;
    let missing = b.sub(window.kernel[axis] - 1, covered)?;
    let total = b.max(missing, 0)?;
    let before = b.floor_div(total, 2)?;
    Ok((before, b.sub(total, before)?))
}
