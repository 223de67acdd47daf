//! The padding of a window, which may depend on the image's size.

use umiak_ir::{Padding, Window};

use crate::size::Size;

/// [`Window::pads`] for each spatial axis of an image with these extents: the leading pads, and the trailing ones.
pub fn pads(window: &Window, extents: &[Size]) -> (Vec<Size>, Vec<Size>) {
    let along = |(axis, &extent): (usize, &Size)| match &window.padding {
        Padding::Explicit(pads) => (pads[axis].0.into(), pads[axis].1.into()),
        Padding::Same => {
            let last_start = (extent.div_ceil(window.strides[axis]) - 1).max(0) * window.strides[axis];
            let total = (last_start + window.span(axis) - extent).max(0);
            (total / 2, total - total / 2)
        }
    };
    extents.iter().enumerate().map(along).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn same_padding_is_that_of_the_evaluator() {
        for (kernel, stride, extent) in (0..200).map(|case| (1 + case % 5, 1 + case / 5 % 4, case / 20)) {
            let window = Window { strides: vec![stride], padding: Padding::Same, ..Window::plain(&[kernel]) };
            let (before, after) = pads(&window, &[extent.into()]);
            assert_eq!((before[0].pin() as usize, after[0].pin() as usize), window.pads(0, extent));
        }
    }
}
