//! From a segmenter's result to a class for each pixel of the image.

use umiak_ir::{Builder, DType, Op, Result, Tensor, Value, bail, ensure};

use super::task::Labels;
use crate::pixels::{Size, steps_between};

/// The class of each pixel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LabelMap {
    /// That of the image.
    pub width: usize,
    /// That of the image.
    pub height: usize,
    /// Row after row.
    pub classes: Vec<i32>,
    labels: Labels,
}

impl LabelMap {
    /// The model's classes as `[batch, height, width]`, with the argmax that some graphs leave out.
    pub(super) fn select_output(b: &mut Builder, outputs: &[Value]) -> Result<Vec<Value>> {
        let output = outputs.iter().copied().find(|&value| b.dtype(value).is_integer()).unwrap_or(outputs[0]);
        let classes = match (b.rank(output), b.dtype(output).is_float()) {
            (4, true) if b.known_extent(output, 1) != Some(1) => {
                b.op(Op::ArgExtreme { largest: true, axis: 1, keep_axis: false }, &[output])?
            }
            (4, false) => b.squeeze(output, &[if b.known_extent(output, 3) == Some(1) { 3 } else { 1 }])?,
            (3, false) => output,
            _ => {
                bail!(Unsupported, "it gives {}, and not a class or its scores for each pixel", b.ty(output))
            }
        };
        Ok(vec![b.cast(classes, DType::I32)?])
    }

    /// Drops the padding, and scales the rest to the image with nearest sampling.
    pub(super) fn new(
        output: &Tensor,
        filled: Size,
        canvas: Size,
        image: Size,
        labels: &Labels,
    ) -> Result<Self> {
        ensure!(!output.is_empty(), Model, "the model gave no pixels");
        let (values, map) = (output.values::<i32>(), [output.shape()[2], output.shape()[1]]);
        let used = [0, 1].map(|axis| (map[axis] * filled[axis]).div_ceil(canvas[axis]));
        let steps = steps_between(used, image);
        let [columns, rows] = [0, 1].map(|axis| -> Vec<_> {
            (0..image[axis]).map(|at| ((at as f64 * steps[axis]) as usize).min(used[axis] - 1)).collect()
        });
        let mut classes = Vec::with_capacity(image[0] * image[1]);
        for y in rows {
            classes.extend(columns.iter().map(|x| values[y * map[0] + x]));
        }
        Ok(Self { width: image[0], height: image[1], classes, labels: labels.clone() })
    }

    /// The name of a class, or its number if the model names none.
    pub fn label(&self, class: i32) -> String {
        usize::try_from(class).map_or_else(|_| class.to_string(), |class| self.labels.name(class))
    }

    /// Each class that occurs, in order, with its number of pixels.
    pub fn areas(&self) -> Vec<(i32, usize)> {
        let mut areas = std::collections::BTreeMap::new();
        for run in self.classes.chunk_by(|a, b| a == b) {
            *areas.entry(run[0]).or_default() += run.len();
        }
        areas.into_iter().collect()
    }
}
