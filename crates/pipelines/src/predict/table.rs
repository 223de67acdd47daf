//! From a table model's steps to HTML.

use umiak_ir::{Result, Tensor, bail};

use crate::geometry::bounds;
use crate::models::{Config, Fields};
use crate::ocr::OcrPage;
use crate::pixels::Size;

const EMPTY_CELL: &str = "<td></td>";

/// The structure of a table, and its text if that was read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Table {
    /// The pieces of HTML that the model gave, inside `html`, `body` and `table` tags.
    pub structure: Vec<String>,
    /// Their mean probability.
    pub score: f32,
    /// For each cell, x and y of four corners. Early models give left, top, right and bottom.
    pub cells: Vec<Vec<i32>>,
    /// For each cell, what it says. Empty without OCR models.
    pub texts: Vec<String>,
}

pub(super) struct TableRules {
    /// The classes between the start mark and the end mark.
    tokens: Vec<String>,
    /// Whether x and y are fractions of their own sides, and not both of the longer one.
    scales_each_side: bool,
}

impl TableRules {
    pub fn read(config: &Config) -> Result<Self> {
        let after = config.fields().get("PostProcess");
        let mut tokens = after.get("character_dict").needed(Fields::texts)?;
        let setting =
            config.steps()?.into_iter().chain([after]).map(|step| step.get("merge_no_span_structure"));
        if setting.into_iter().find(Fields::is_present).map_or(Ok(None), Fields::flag)?.unwrap_or(true) {
            tokens.retain(|token| token != "<td>");
            if !tokens.iter().any(|token| token == EMPTY_CELL) {
                tokens.push(EMPTY_CELL.into());
            }
        }
        Ok(Self { tokens, scales_each_side: config.model_name() == "SLANet" })
    }

    pub fn apply(&self, outputs: &[Tensor], image: Size) -> Result<Table> {
        let classes = self.tokens.len() + 2;
        let has_rows_of =
            |output: &Tensor, lengths: &[usize]| output.rank() == 3 && lengths.contains(&output.shape()[2]);
        let Some(position) = outputs.iter().rposition(|output| has_rows_of(output, &[classes])) else {
            bail!(Model, "no output of the model has scores for the {classes} tokens that its file lists")
        };
        let boxes =
            outputs.iter().enumerate().find(|&(at, output)| at != position && has_rows_of(output, &[4, 8]));
        let (boxes, box_length) =
            boxes.map_or((Vec::new(), 1), |(_, boxes)| (boxes.to_f64s(), boxes.shape()[2]));
        let scales = if self.scales_each_side { image } else { [image[0].max(image[1]); 2] };

        let (mut tokens, mut total, mut cells) = (Vec::new(), 0.0, Vec::new());
        for (step, scores) in outputs[position].to_f32s().chunks_exact(classes).enumerate() {
            let class =
                (1..classes).fold(0, |best, class| if scores[class] > scores[best] { class } else { best });
            if step > 0 && class == classes - 1 {
                break;
            }
            let Some(token) = self.tokens.get(class.wrapping_sub(1)) else { continue };
            let opens_cell = matches!(token.as_str(), "<td>" | "<td" | EMPTY_CELL);
            if let Some(cell) = boxes.chunks_exact(box_length).nth(step).filter(|_| opens_cell) {
                cells.push(
                    cell.iter()
                        .zip(scales.iter().cycle())
                        .map(|(at, &scale)| (at * scale as f64) as i32)
                        .collect(),
                );
            }
            tokens.push(token.as_str());
            total += scores[class];
        }
        let structure =
            [&["<html>", "<body>", "<table>"], &tokens[..], &["</table>", "</body>", "</html>"]].concat();
        let structure = structure.into_iter().map(String::from).collect();
        Ok(Table { structure, score: total / tokens.len().max(1) as f32, cells, texts: Vec::new() })
    }
}

impl Table {
    /// Gives each line to the cell that it overlaps most, or else the nearest.
    pub(super) fn fill(&mut self, page: &OcrPage) {
        let cells: Vec<_> = self.cells.iter().map(|cell| bounds(cell.as_chunks().0).map(f64::from)).collect();
        let mut parts = vec![Vec::new(); cells.len()];
        for line in page.lines.iter().filter(|line| !line.text.trim().is_empty()) {
            let misfit = |cell: usize| misfit(cells[cell], line.bounds().map(f64::from));
            let best = (0..cells.len()).min_by(|&a, &b| {
                let (a, b) = (misfit(a), misfit(b));
                a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))
            });
            if let Some(cell) = best {
                parts[cell].push(line.text.trim());
            }
        }
        self.texts = parts.iter().map(|parts| parts.join(" ")).collect();
    }

    /// The table as a page of HTML. The text of its cells is escaped.
    pub fn html(&self) -> String {
        let mut texts = self
            .texts
            .iter()
            .map(|text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
        let mut html = String::new();
        for token in &self.structure {
            match token.strip_suffix("</td>") {
                Some(start) => html.extend([start, &texts.next().unwrap_or_default(), "</td>"]),
                None => html += token,
            }
        }
        html
    }
}

/// One less the intersection over the union, and a distance between the corners.
fn misfit(cell: [f64; 4], line: [f64; 4]) -> (f64, f64) {
    let shared = |a: [f64; 4], b: [f64; 4]| -> f64 {
        [0, 1].map(|axis| (a[2 + axis].min(b[2 + axis]) - a[axis].max(b[axis])).max(0.0)).iter().product()
    };
    let union = shared(cell, cell) + shared(line, line) - shared(cell, line);
    let [first, second] = [0, 2].map(|at| (cell[at] - line[at]).abs() + (cell[at + 1] - line[at + 1]).abs());
    (1.0 - shared(cell, line) / union.max(1.0), first + second + first.min(second))
}
