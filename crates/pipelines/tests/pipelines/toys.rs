//! Toy models on the reference evaluator. Their "text" is a row of red, green and blue blocks.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use umiak_ir::{Builder, DType, Graph, Op, Reduction, Result, Tensor, Value};
use umiak_passes::HalfOptions;
use umiak_pipelines::{Compiler, Download, Hardware, Image, Usage};
use umiak_runtime::{Compiled, Reference, Settings};

pub const DETECTOR: &str = "
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - DetLabelEncode: null
  - DetResizeForTest: null
  - NormalizeImage: {scale: 1./255., mean: [0, 0, 0], std: [1, 1, 1]}
PostProcess: {name: DBPostProcess}";

pub const RECOGNIZER: &str = "
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - RecResizeImg: {image_shape: [3, 48, 320]}
PostProcess: {name: CTCLabelDecode, character_dict: [b, g, 红]}";

/// Builds the model that a folder's name stands for.
pub struct Toys {
    /// With any, the evaluator gets a GPU's batches.
    pub gpus: usize,
    pub fp16: bool,
    folder: TempDir,
}

impl Toys {
    pub fn new(gpus: usize) -> Self {
        Self { gpus, fp16: false, folder: tempfile::tempdir().unwrap() }
    }

    pub fn model(&self, name: &str, steps: &str) -> PathBuf {
        let folder = self.folder.path().join(name);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("inference.yml"), steps).unwrap();
        folder
    }
}

impl Compiler for Toys {
    fn hardware(&self) -> Hardware {
        Hardware { gpus: self.gpus, threads: 2 }
    }

    fn computes_in_fp16(&self, _: bool) -> bool {
        self.fp16
    }

    fn import(&self, model: &Path, _: &[(String, Vec<Option<usize>>)]) -> Result<Graph> {
        let mut b = Builder::new();
        let image = b.input("image", DType::F32, &[None, Some(3), None, None])?;
        let result = match model.file_name().unwrap().to_str().unwrap() {
            "detector" => ink(&mut b, image),
            "recognizer" => colours(&mut b, image),
            "means" => b.reduce(Reduction::Mean, image, &[2, 3], false),
            "amplifier" => amplified(&mut b, image),
            "boxes" => boxes(&mut b),
            "identity" => Ok(image),
            other => panic!("no toy is called {other}"),
        }?;
        b.output("result", result);
        Ok(b.finish())
    }

    fn compile(&self, graph: Graph, _: Usage) -> Result<Vec<Compiled>> {
        let half = self.fp16.then(HalfOptions::default);
        let compile = |_| Compiled::new(&Reference, graph.clone(), half.as_ref(), &Settings::default());
        (0..self.gpus.max(1)).map(compile).collect()
    }

    fn report(&self, _: &Download) {}
}

/// One where any channel is dark.
fn ink(b: &mut Builder, image: Value) -> Result<Value> {
    let darkest = b.reduce(Reduction::Min, image, &[1], true)?;
    b.sub(1.0, darkest)
}

/// For every eighth pixel of the middle row: blank, blue, green, red or space.
fn colours(b: &mut Builder, image: Value) -> Result<Value> {
    let row = b.gather(image, 24, 2)?;
    let bounds = [row, b.ints(&[4]), b.ints(&[i64::MAX]), b.ints(&[8])];
    let steps = b.op(Op::Slice { axes: vec![2] }, &bounds)?;
    let steps = b.transpose(steps, &[0, 2, 1])?;
    let weights = [[0f32, 4.0, -4.0, -4.0, 0.0], [0.0, -4.0, 4.0, -4.0, 0.0], [0.0, -4.0, -4.0, 4.0, 0.0]];
    let weights = b.tensor(Tensor::new(&[3, 5], weights.concat()));
    let (product, bias) = (b.matmul(steps, weights)?, b.tensor(Tensor::vector(&[8f32, 0.0, 0.0, 0.0, 0.0])));
    let logits = b.add(product, bias)?;
    b.op(Op::Softmax { axis: 2 }, &[logits])
}

/// The channels' means times 333.3, which passes the range of FP16 for a light image.
fn amplified(b: &mut Builder, image: Value) -> Result<Value> {
    let means = b.reduce(Reduction::Mean, image, &[2, 3], false)?;
    let weights =
        b.tensor(Tensor::new(&[3, 3], (0..9).map(|at| if at % 4 == 0 { 333.3f32 } else { 0.0 }).collect()));
    b.matmul(means, weights)
}

fn boxes(b: &mut Builder) -> Result<Value> {
    b.input("scale_factor", DType::F32, &[None, Some(2)])?;
    let rows = [
        [0f32, 0.95, -5.0, -5.0, 105.0, 85.0],
        [1.0, 0.9, 10.0, 10.0, 60.0, 60.0],
        [1.0, 0.8, 12.0, 12.0, 60.0, 60.0],
        [2.0, 0.7, 20.0, 20.0, 30.0, 30.0],
        [1.0, 0.6, 70.0, 60.0, 120.0, 90.0],
        [1.0, 0.4, 0.0, 0.0, 5.0, 5.0],
    ];
    Ok(b.tensor(Tensor::new(&[6, 6], rows.concat())))
}

pub const BLOCK: usize = 16;

/// A white page with lines of blocks, each at its left and top.
pub fn page(width: usize, height: usize, lines: &[(usize, usize, &str)]) -> Image {
    let mut pixels = vec![[255; 3]; width * height];
    for &(left, top, text) in lines {
        for (index, character) in text.chars().enumerate() {
            let colour = ['b', 'g', '红'].map(|own| if own == character { 255 } else { 0 });
            for y in top..top + BLOCK {
                pixels[y * width + left + index * BLOCK..][..BLOCK].fill(colour);
            }
        }
    }
    Image::from_bgr(width, height, pixels.concat()).unwrap()
}

pub fn plain(width: usize, height: usize, colour: [u8; 3]) -> Image {
    Image::from_bgr(width, height, colour.repeat(width * height)).unwrap()
}
