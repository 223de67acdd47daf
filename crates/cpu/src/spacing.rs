//! Spaces out the pixels of images whose channels take a multiple of 512 bytes.
//!
//! One channel of neighbouring pixels would otherwise fall into a few sets of the first cache, and a depthwise
//! window would evict its own lines. That halves its speed.

use umiak_ir::{DType, Op};
use umiak_schedule::{Buffer, Home, Schedule, Size, Sizes, Work, channels_last};

use crate::bound::{Expression, View};

/// A cache line, in floats.
const GAP: usize = 16;

/// Binds a schedule's views to one input size.
pub struct Binder<'a> {
    pub sizes: &'a Sizes,
    /// For each working buffer that is spaced out, its one view.
    spaced: Vec<Option<View>>,
}

impl<'a> Binder<'a> {
    pub fn plain(sizes: &'a Sizes) -> Self {
        Self { sizes, spaced: Vec::new() }
    }

    /// An image is spaced out if a depthwise convolution reads it, and no task sees it in another shape.
    pub fn spacing(schedule: &Schedule, sizes: &'a Sizes) -> Self {
        let (working, plain) = (&schedule.storage.working, Self::plain(sizes));
        let mut images = vec![None; working.len()];
        for task in &schedule.tasks {
            if let (Work::Operator(Op::Conv { groups, .. }), Some(view)) = (&task.work, task.reads().next())
                && let Buffer::Working(index) = view.buffer
                && working[index].home == Home::Arena
                && groups.is_multiple_of(128)
                && (view.rank(), view.dtype) == (4, DType::F32)
            {
                let image = plain.view(view);
                let is_whole =
                    image.count() == sizes.extent(working[index].count) && image.is_dense(&channels_last(4));
                images[index] = (is_whole && image.shape[1] == *groups).then_some(image);
            }
        }
        for task in &schedule.tasks {
            // Such a kernel writes dense results.
            let has_dense_results = !task.others.is_empty();
            for view in task.reads().chain(task.writes()) {
                if let Buffer::Working(index) = view.buffer {
                    let is_same = |image: &View, other: View| {
                        other.shape == image.shape && other.is_dense(&channels_last(4))
                    };
                    images[index].take_if(|image| has_dense_results || !is_same(image, plain.view(view)));
                }
            }
        }
        let space = |image: View| {
            let wider = [image.shape[0], image.shape[1] + GAP, image.shape[2], image.shape[3]];
            View::dense(image.buffer, image.dtype, &wider, &channels_last(4)).sliced(1, 0, image.shape[1])
        };
        Self { sizes, spaced: images.into_iter().map(|image| image.map(space)).collect() }
    }

    fn spaced(&self, buffer: Buffer) -> Option<&View> {
        if let Buffer::Working(index) = buffer { self.spaced.get(index)?.as_ref() } else { None }
    }

    /// The elements of a working buffer that has `count` without gaps.
    pub fn count(&self, index: usize, count: Size) -> usize {
        let spaced = self.spaced(Buffer::Working(index));
        spaced.map_or(self.sizes.extent(count), |image| image.shape[0] * image.strides[0] as usize)
    }

    pub fn view(&self, view: &umiak_schedule::View) -> View {
        self.spaced(view.buffer).cloned().unwrap_or_else(|| View::bind(view, self.sizes))
    }

    pub fn expression(&self, expression: &umiak_schedule::Expression) -> Expression {
        Expression::bind(expression, self.sizes, &|view| self.view(view))
    }
}
