//! From the detector's map of probabilities to boxes: the post-processing of DB (differentiable binarization).

use std::borrow::Cow;
use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use umiak_ir::threads::for_each_chunk;
use umiak_ir::{DType, Result, Tensor, bail};

use super::settings::OcrSettings;
use crate::geometry::{Mask, Point, bounds, cover, grow, least_rectangle};
use crate::models::Fields;
use crate::pixels::Size;

/// The shortest side of a box, before and after it is grown.
const LEAST_SIDES: [f32; 2] = [3.0, 5.0];

/// The settings that only the model's file gives.
#[derive(Clone, Copy)]
pub(super) struct BoxRules {
    most_candidates: usize,
    dilates: bool,
    /// Whether the score is taken inside the border, and not inside its rectangle.
    scores_border: bool,
}

impl Default for BoxRules {
    fn default() -> Self {
        Self { most_candidates: 1000, dilates: false, scores_border: false }
    }
}

impl BoxRules {
    pub fn read(step: Fields) -> Result<Self> {
        if let Some(kind) = step.get("box_type").text()?.filter(|kind| kind != "quad") {
            bail!(Unsupported, "its `box_type` is `{kind}`, as for seals, and Umiak finds only `quad` boxes")
        }
        Ok(Self {
            most_candidates: step.get("max_candidates").count()?.unwrap_or(Self::default().most_candidates),
            dilates: step.get("use_dilation").flag()?.unwrap_or(false),
            scores_border: step.get("score_mode").text()?.as_deref() == Some("slow"),
        })
    }
}

pub(super) struct ProbabilityMap<'a> {
    values: Values<'a>,
    size: Size,
}

enum Values<'a> {
    Single(Cow<'a, [f32]>),
    Half(Cow<'a, [f16]>),
}

impl<'a> ProbabilityMap<'a> {
    /// Takes a tensor of `[1, 1, height, width]`.
    pub fn new(tensor: &'a Tensor) -> Self {
        let is_half = tensor.dtype() == DType::F16;
        let values = if is_half { Values::Half(tensor.values()) } else { Values::Single(tensor.values()) };
        Self { values, size: [tensor.shape()[3], tensor.shape()[2]] }
    }

    fn row<'b>(&'b self, y: usize, columns: Range<usize>, spare: &'b mut Vec<f32>) -> &'b [f32] {
        match &self.values {
            Values::Single(values) => &values[y * self.size[0]..][columns],
            Values::Half(values) => {
                spare.resize(columns.len(), 0.0);
                values[y * self.size[0]..][columns].convert_to_f32_slice(spare);
                spare
            }
        }
    }

    /// The boxes and their scores, in the pixels of a page of the size `page`.
    pub fn boxes(&self, rules: BoxRules, settings: &OcrSettings, page: Size) -> Vec<([Point; 4], f64)> {
        let (mut mask, mut spare) = (Mask::new(self.size), Vec::new());
        for y in 0..self.size[1] {
            mask.set_row(y, self.row(y, 0..self.size[0], &mut spare), settings.thresh as f32);
        }
        if rules.dilates {
            mask.dilate();
        }
        let borders = mask.borders(rules.most_candidates);
        let mut boxes = vec![None; borders.len()];
        for_each_chunk(&mut boxes, 1, |index, found| {
            found[0] = self.box_around(&borders[index], rules, settings, page);
        });
        boxes.into_iter().flatten().collect()
    }

    fn box_around(
        &self,
        border: &[Point],
        rules: BoxRules,
        settings: &OcrSettings,
        page: Size,
    ) -> Option<([Point; 4], f64)> {
        let (corners, _) = least_rectangle(border).filter(|&(_, side)| side >= LEAST_SIDES[0])?;
        let score = if rules.scores_border {
            self.mean_inside(&border.iter().map(|point| point.map(|at| at as f32)).collect::<Vec<_>>())
        } else {
            self.mean_inside(&corners)
        };
        if score < settings.box_thresh {
            return None;
        }
        let grown = grow(&corners, settings.unclip_ratio);
        let (corners, _) = least_rectangle(&grown).filter(|&(_, side)| side >= LEAST_SIDES[1])?;
        let on_page = |at: f32, axis: usize| {
            let scaled = f64::from(at) * (page[axis] as f64 / self.size[axis] as f64);
            scaled.round_ties_even().clamp(0.0, page[axis] as f64) as i32
        };
        Some((corners.map(|[x, y]| [on_page(x, 0), on_page(y, 1)]), score))
    }

    fn mean_inside(&self, polygon: &[[f32; 2]]) -> f64 {
        let [left, top, right, bottom] = bounds(polygon);
        let inside = |at: f32, axis: usize| (at as usize).min(self.size[axis] - 1);
        let (columns, rows) =
            (inside(left, 0)..inside(right.ceil(), 0) + 1, inside(top, 1)..inside(bottom.ceil(), 1) + 1);
        let in_window =
            |&[x, y]: &[f32; 2]| [(x - columns.start as f32) as i32, (y - rows.start as f32) as i32];
        let covered = cover(&polygon.iter().map(in_window).collect::<Vec<_>>(), [columns.len(), rows.len()]);
        // A sum for each column, which vectorises.
        let (mut sums, mut spare) = (vec![0.0f32; columns.len()], Vec::new());
        for (y, covered) in rows.zip(covered.chunks_exact(columns.len())) {
            for ((sum, &value), &is_covered) in
                sums.iter_mut().zip(self.row(y, columns.clone(), &mut spare)).zip(covered)
            {
                *sum += value * f32::from(u8::from(is_covered));
            }
        }
        let count: u32 = covered.iter().map(|&is_covered| u32::from(is_covered)).sum();
        sums.into_iter().map(f64::from).sum::<f64>() / f64::from(count.max(1))
    }
}

/// Sorts from top to bottom, and from left to right where the first corners are at about one height.
pub(super) fn sort_for_reading(boxes: &mut [[Point; 4]]) {
    const SAME_ROW: i32 = 10;
    boxes.sort_by_key(|&[[x, y], ..]| (y, x));
    for mut at in 1..boxes.len() {
        while at > 0
            && let ([x, y], [earlier_x, earlier_y]) = (boxes[at][0], boxes[at - 1][0])
            && (y - earlier_y).abs() < SAME_ROW
            && x < earlier_x
        {
            boxes.swap(at, at - 1);
            at -= 1;
        }
    }
}
