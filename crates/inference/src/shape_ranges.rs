//! The file that `collect_shape_range_info` asks for. Programs wait for it, and `umiak build` reads it.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;

use umiak::Result;
use umiak_ir::write_atomically;

pub struct ShapeRanges {
    path: PathBuf,
    /// How often each input has had each shape.
    counts: BTreeMap<String, HashMap<Vec<usize>, usize>>,
    written: String,
}

impl ShapeRanges {
    pub fn new(path: PathBuf) -> Self {
        Self { path, counts: BTreeMap::new(), written: String::new() }
    }

    /// Writes the file whenever it changes, so that nothing depends on when the predictor is dropped.
    pub fn record<'a>(&mut self, inputs: impl Iterator<Item = (&'a str, &'a [usize])>) -> Result<()> {
        for (name, shape) in inputs {
            *self.counts.entry(name.into()).or_default().entry(shape.into()).or_default() += 1;
        }
        let text = self.text();
        if text != self.written {
            write_atomically(&self.path, |file| Ok(file.write_all(text.as_bytes())?))?;
            self.written = text;
        }
        Ok(())
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (name, counts) in &self.counts {
            let Some((usual, _)) = counts.iter().max_by_key(|&(shape, count)| (count, shape)) else {
                continue;
            };
            let bound = |pick: fn(usize, usize) -> usize| -> Vec<_> {
                let on_axis = |axis: usize| counts.keys().map(|shape| shape[axis]).fold(usual[axis], pick);
                (0..usual.len()).map(on_axis).collect()
            };
            let _ = writeln!(text, "shape_range_info {{\n  name: {name:?}");
            for (field, shape) in [("min", &bound(usize::min)), ("max", &bound(usize::max)), ("opt", usual)] {
                for extent in shape {
                    let _ = writeln!(text, "  {field}_shape: {extent}");
                }
            }
            text += "}\n";
        }
        text
    }
}
