//! From a detector's rows to the boxes that PaddleX keeps.

use serde::Serialize;
use umiak_ir::{Builder, DType, Result, Tensor, Value, bail, ensure};

use super::settings::{MergeMode, PredictSettings};
use super::task::Labels;
use crate::models::{Config, Suite};
use crate::pixels::Size;

/// The overlap from which `layout_nms` drops a box of the same class, and of another.
const MOST_OVERLAP: [f32; 2] = [0.6, 0.98];
/// The share of a box that must lie in another for it to count as inside.
const INSIDE: f32 = 0.9;

/// An object, or a part of a page.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Detection {
    /// Its class's position among the model's.
    #[serde(rename = "cls_id")]
    pub class: usize,
    /// The name of that class.
    pub label: String,
    /// How sure the model is.
    pub score: f32,
    /// Left, top, right and bottom, or x and y of four corners for a rotated box.
    pub coordinate: Vec<f32>,
}

pub(super) struct DetectionRules {
    labels: Labels,
    threshold: f64,
    suppresses: bool,
    unclip_ratio: Option<[f64; 2]>,
    merge: MergeMode,
    /// Paddle 1.x's SSD gives fractions of the image's sides.
    gives_fractions: bool,
}

impl DetectionRules {
    pub fn read(config: &Config, knows_size: bool) -> Result<Self> {
        let root = config.fields();
        let arch = root.get("arch").text()?.unwrap_or_default();
        let gives_fractions = config.suite() == Suite::PaddleDetection && !knows_size;
        ensure!(
            knows_size || gives_fractions && (arch.contains("SSD") || arch.contains("Face")),
            Unsupported,
            "it takes no `scale_factor`, so it was exported without post-processing; export it with that"
        );
        Ok(Self {
            labels: Labels::read(config)?,
            threshold: root.get("draw_threshold").number()?.unwrap_or(0.5),
            suppresses: root.get("layout_nms").flag()?.unwrap_or(false),
            unclip_ratio: root.get("layout_unclip_ratio").numbers()?,
            merge: match root.get("layout_merge_bboxes_mode").text()?.as_deref() {
                None | Some("union") => MergeMode::Union,
                Some("large") => MergeMode::Large,
                Some("small") => MergeMode::Small,
                Some(other) => bail!(Unsupported, "the `layout_merge_bboxes_mode` `{other}` is not known"),
            },
            gives_fractions,
        })
    }

    /// The rows of class, score and coordinates, and their number if the model gives it. Masks are left out.
    pub fn select_outputs(b: &mut Builder, outputs: &[Value]) -> Result<Vec<Value>> {
        let is_rows = |&&value: &&Value| {
            b.rank(value) == 2
                && b.dtype(value).is_float()
                && b.known_extent(value, 1).is_none_or(|length| matches!(length, 6 | 7 | 8 | 10))
        };
        let Some(&rows) = outputs.iter().find(is_rows) else {
            bail!(
                Unsupported,
                "it gives {}, and no rows of class, score and box; export it with its post-processing and NMS",
                b.ty(outputs[0])
            )
        };
        let count = outputs.iter().copied().find(|&value| b.rank(value) <= 1 && b.dtype(value).is_integer());
        Ok([b.cast(rows, DType::F32)?].into_iter().chain(count).collect())
    }

    pub fn apply(&self, outputs: &[Tensor], image: Size, settings: &PredictSettings) -> Vec<Detection> {
        let (values, length) = (outputs[0].to_f32s(), outputs[0].shape()[1]);
        // Without any box, Paddle 1.x gives one number.
        if length < 6 {
            return Vec::new();
        }
        let count = outputs.get(1).and_then(|count| count.to_i64s().first().copied()).unwrap_or(i64::MAX);
        let threshold = settings.threshold.unwrap_or(self.threshold) as f32;
        let mut rows: Vec<_> = values.chunks_exact(length).take(count.max(0) as usize).collect();
        rows.retain(|row| row[0] > -1.0 && row[1] > threshold);
        // The seventh and eighth values give the reading order.
        let order = |row: &[f32]| (row[6], -row.get(7).unwrap_or(&0.0));
        if matches!(length, 7 | 8) {
            rows.sort_by(|a, b| order(a).partial_cmp(&order(b)).unwrap_or(std::cmp::Ordering::Equal));
        }
        let size = image.map(|extent| extent as f32);
        let mut boxes: Vec<_> = rows.into_iter().map(|row| self.detection(row, size)).collect();
        if length != 10 {
            if settings.layout_nms.unwrap_or(self.suppresses) {
                boxes = suppress(boxes, length == 6);
            }
            drop_page_sized_images(&mut boxes, size);
            boxes = merge(boxes, settings.layout_merge.unwrap_or(self.merge));
            if let Some(ratios) = settings.layout_unclip_ratio.or(self.unclip_ratio) {
                boxes.iter_mut().for_each(|found| found.scale(ratios));
            }
        }
        boxes.iter_mut().for_each(|found| found.clip(size));
        boxes.retain(|found| length == 10 || found.sides().iter().all(|&side| side > 0.0));
        boxes
    }

    fn detection(&self, row: &[f32], size: [f32; 2]) -> Detection {
        let coordinates = row[2..if row.len() == 10 { 10 } else { 6 }].iter().zip(size.iter().cycle());
        let coordinate =
            coordinates.map(|(&at, side)| if self.gives_fractions { at * side } else { at }).collect();
        Detection {
            class: row[0] as usize,
            label: self.labels.name(row[0] as usize),
            score: row[1],
            coordinate,
        }
    }
}

impl Detection {
    fn sides(&self) -> [f32; 2] {
        [0, 1].map(|axis| self.coordinate[2 + axis] - self.coordinate[axis])
    }

    /// The area that both cover, if each side counts `extra` more.
    fn shared_area(&self, other: &Self, extra: f32) -> f32 {
        let (a, b) = (&self.coordinate, &other.coordinate);
        [0, 1]
            .map(|axis| (a[2 + axis].min(b[2 + axis]) - a[axis].max(b[axis]) + extra).max(0.0))
            .iter()
            .product()
    }

    fn area(&self, extra: f32) -> f32 {
        self.shared_area(self, extra)
    }

    fn scale(&mut self, ratios: [f64; 2]) {
        for (axis, side) in self.sides().into_iter().enumerate() {
            let (centre, half) = (self.coordinate[axis] + side / 2.0, side * ratios[axis] as f32 / 2.0);
            (self.coordinate[axis], self.coordinate[2 + axis]) = (centre - half, centre + half);
        }
    }

    fn clip(&mut self, size: [f32; 2]) {
        self.coordinate.iter_mut().zip(size.iter().cycle()).for_each(|(at, &side)| *at = at.clamp(0.0, side));
    }
}

/// The boxes that are left keep their order, unless `by_score`.
fn suppress(boxes: Vec<Detection>, by_score: bool) -> Vec<Detection> {
    let mut ranked: Vec<_> = boxes.into_iter().enumerate().collect();
    ranked.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
    let mut kept: Vec<(usize, Detection)> = Vec::new();
    for (position, found) in ranked {
        let is_apart = |(_, better): &(usize, Detection)| {
            let shared = better.shared_area(&found, 1.0);
            shared / (better.area(1.0) + found.area(1.0) - shared)
                < MOST_OVERLAP[usize::from(better.class != found.class)]
        };
        if kept.iter().all(is_apart) {
            kept.push((position, found));
        }
    }
    if !by_score {
        kept.sort_by_key(|&(position, _)| position);
    }
    kept.into_iter().map(|(_, found)| found).collect()
}

/// A layout model may call a whole page an image, which says nothing if it has found other parts too.
fn drop_page_sized_images(boxes: &mut Vec<Detection>, size: [f32; 2]) {
    let most_area = if size[0] > size[1] { 0.82 } else { 0.93 } * size[0] * size[1];
    let is_kept = |found: &Detection| {
        let mut visible = found.clone();
        visible.clip(size);
        found.label != "image" || visible.area(0.0) <= most_area
    };
    if boxes.iter().any(is_kept) {
        boxes.retain(is_kept);
    }
}

fn merge(boxes: Vec<Detection>, mode: MergeMode) -> Vec<Detection> {
    if mode == MergeMode::Union {
        return boxes;
    }
    let is_inside = |inner: &Detection, outer: &Detection| {
        let is_exempt = std::ptr::eq(inner, outer) || inner.label == "formula" && outer.label != "formula";
        !is_exempt && inner.shared_area(outer, 0.0) / inner.area(0.0) >= INSIDE
    };
    let is_kept = |found: &&Detection| {
        let is_inner = boxes.iter().any(|other| is_inside(found, other));
        let is_outer = boxes.iter().any(|other| is_inside(other, found));
        if mode == MergeMode::Large { !is_inner } else { is_inner || !is_outer }
    };
    boxes.iter().filter(is_kept).cloned().collect()
}
