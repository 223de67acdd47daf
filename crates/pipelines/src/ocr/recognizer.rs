//! Recognising the text of cropped lines.

use std::path::Path;

use umiak_ir::threads::for_each_chunk;
use umiak_ir::{Binary, Builder, Context, DType, Op, Reduction, Result, Tensor, Value, bail, ensure, error};

use super::characters::{Characters, Reading};
use crate::models::{Config, ModelFiles, read_text};
use crate::network::{
    Announcement, Batching, Compiler, InputForm, Network, Normalization, Pixels, Sample, Source,
};
use crate::pixels::{Image, Size, resize_bilinear};
use crate::steps::Recipe;

const USUAL_SIZE: Size = [320, 48];
/// A longer line is squeezed.
const MAX_WIDTH: usize = 3200;
const BUCKETS_IN_A_DOUBLING: usize = 8;
/// A larger batch gains a few percent under load, and costs a lone page its blank rows.
const BATCH_PIXELS: usize = 24 * 48 * 320;

pub(crate) struct Recognizer {
    network: Network,
    steps: RecognizerSteps,
    characters: Characters,
}

pub(crate) struct RecognizerSteps {
    recipe: Recipe,
    /// The height of a line, and the least width of its canvas.
    size: Size,
}

impl RecognizerSteps {
    pub fn read(config: &Config) -> Result<Self> {
        match config.fields().get("PostProcess").get("name").text()?.as_deref() {
            Some("CTCLabelDecode" | "DistillationCTCLabelDecode") => {}
            Some(name) => {
                bail!(Unsupported, "it ends in `{name}`, and a text recogniser ends in `CTCLabelDecode`")
            }
            None => bail!(Input, "it is not a text recogniser's, which ends in `CTCLabelDecode`"),
        }
        let recipe = Recipe::read(config, &["RecResizeImg"])?;
        let is_plain = recipe.only_normalizes() && recipe.normalization == Normalization::NONE;
        ensure!(is_plain, Unsupported, "a text recogniser can resize and normalise only by `RecResizeImg`");
        let resize = config.steps()?.into_iter().find(|step| step.name == "RecResizeImg");
        let shape = resize.map_or(Ok(Vec::new()), |step| step.get("image_shape").items())?;
        let size = match shape[..] {
            [_, height, width] => {
                [width.needed(|width| width.count())?, height.needed(|height| height.count())?]
            }
            _ => bail!(Model, "it has no `RecResizeImg` with an `image_shape` of three numbers"),
        };
        ensure!(size[0] <= MAX_WIDTH && size[1] <= 1024, Model, "its `image_shape` is too large for a line");
        Ok(Self { recipe, size })
    }

    pub fn form(&self) -> InputForm {
        InputForm { dtype: DType::U8, normalization: Normalization::symmetric(), padding: Some([0.0; 3]) }
    }

    /// The line at the model's height, on the canvas that PaddleOCR gives it alone.
    pub fn sample(&self, line: &Image) -> Sample {
        let [least_width, height] = self.size;
        let exact = height as f64 * (line.width() as f64 / line.height() as f64);
        // PaddleOCR rounds a line's width up, but not past its canvas, which it rounds down.
        let width = (exact.ceil() as usize).min((exact as usize).clamp(least_width, MAX_WIDTH));
        let pixels = Pixels::Bytes(resize_bilinear(line, [width, height]));
        Sample::new(self.recipe.in_channel_order(pixels), [width.max(least_width), height])
    }

    fn bucketed_sample(&self, line: &Image) -> Sample {
        let mut sample = self.sample(line);
        sample.canvas[0] = self.bucket(sample.canvas[0]);
        sample
    }

    /// The width of the canvas for a line. There are few, so that lines of many pages can share a batch.
    fn bucket(&self, width: usize) -> usize {
        let step = (width.next_power_of_two() / 2 / BUCKETS_IN_A_DOUBLING).max(1);
        if width <= self.size[0] { self.size[0] } else { width.next_multiple_of(step).min(MAX_WIDTH) }
    }
}

impl Recognizer {
    /// `characters` is a file with one on each line. It replaces the list in the model's YAML file.
    pub fn open(
        compiler: &dyn Compiler,
        files: &ModelFiles,
        config: Option<&Config>,
        characters: Option<&Path>,
    ) -> Result<Self> {
        let source = Source::import(compiler, files.model())?;
        let steps = match config {
            Some(config) => RecognizerSteps::read(config).context(|| config.file_name)?,
            None => RecognizerSteps {
                recipe: Recipe::new(false, Vec::new(), Normalization::NONE),
                size: [USUAL_SIZE[0], source.shape()[2].unwrap_or(USUAL_SIZE[1])],
            },
        };
        let source = source.resized(compiler, files.model(), [None, Some(steps.size[1])])?;
        let (is_on_gpu, mut class_count) = (compiler.hardware().gpus > 0, None);
        let graph = source.wrap(&steps.form(), |b, outputs| {
            let scores = outputs[0];
            let is_sequence = b.rank(scores) == 3 && b.dtype(scores).is_float();
            ensure!(is_sequence, Input, "it is not a text recogniser: it gives {}", b.ty(scores));
            class_count = b.known_extent(scores, 2);
            best_classes(b, scores, is_on_gpu)
        })?;
        let characters = Characters::new(list_characters(config, characters)?, class_count)?;
        let batching = Batching { pixels: BATCH_PIXELS, streams: 4, is_small: true, suits_fp16: true };
        Ok(Self { network: Network::new(compiler, graph, batching)?, steps, characters })
    }

    pub fn announce(&self) -> Result<Announcement<'_>> {
        self.network.announce()
    }

    /// The lines of one page, ready for the network.
    pub fn samples(&self, lines: &[Image]) -> Vec<Sample> {
        let mut samples = vec![None; lines.len()];
        for_each_chunk(&mut samples, 1, |index, sample| {
            sample[0] = Some(self.steps.bucketed_sample(&lines[index]));
        });
        samples.into_iter().flatten().collect()
    }

    /// A blank line for each canvas up to a width.
    pub fn blank_samples(&self, most_width: usize) -> Vec<Sample> {
        let [least, height] = self.steps.size;
        let next = |&width: &usize| (width < most_width.min(MAX_WIDTH)).then(|| self.steps.bucket(width + 1));
        std::iter::successors(Some(least), next)
            .map(|width| self.steps.sample(&Image::filled([width, height], 255)))
            .collect()
    }

    pub fn read(&self, announcement: Announcement, samples: Vec<Sample>) -> Result<Vec<Reading>> {
        let shares: Vec<_> =
            samples.iter().map(|sample| sample.size()[0] as f64 / sample.canvas[0] as f64).collect();
        let read = |(outputs, share): (Vec<Tensor>, f64)| {
            let reading = self.characters.decode(&outputs[0].to_i64s(), &outputs[1].to_f32s());
            ensure!(reading.score.is_finite(), Runtime, "the recogniser's scores are not numbers");
            Ok(Reading { length: outputs[0].len() as f64 * share, ..reading })
        };
        announcement.run(samples)?.into_iter().zip(shares).map(read).collect()
    }

    pub fn in_reading_order(&self, word: String) -> String {
        self.characters.in_reading_order(word)
    }

    pub fn read_alone(&self, line: &Image) -> Result<Reading> {
        Ok(self.read(self.announce()?, vec![self.steps.sample(line)])?.remove(0))
    }
}

fn list_characters(config: Option<&Config>, file: Option<&Path>) -> Result<Vec<String>> {
    if let Some(file) = file {
        return Ok(read_text(file).context(|| file.display())?.lines().map(String::from).collect());
    }
    let listed = config.map(|config| config.fields().get("PostProcess").get("character_dict").texts());
    listed.transpose()?.flatten().ok_or_else(|| {
        error!(
            Input,
            "it has no inference.yml that lists its characters; name the file that does, such as \
             ppocr_keys_v1.txt, with --characters"
        )
    })
}

/// The best class of each step, and its probability. A final softmax is never written out: it has thousands of
/// classes for each step, of which one is needed.
fn best_classes(b: &mut Builder, scores: Value, aligns: bool) -> Result<Vec<Value>> {
    let softmax = b.producer(scores).filter(|node| node.op == Op::Softmax { axis: 2 });
    let logits = softmax.map(|node| node.inputs[0]);
    let ranked = match logits {
        Some(logits) if aligns => with_aligned_classes(b, logits)?.unwrap_or(logits),
        _ => logits.unwrap_or(scores),
    };
    let classes = b.op(Op::ArgExtreme { largest: true, axis: 2, keep_axis: true }, &[ranked])?;
    let mut best = b.gather_elements(ranked, classes, 2)?;
    if logits.is_some() {
        let differences = b.sub(ranked, best)?;
        let odds = b.exp(differences)?;
        let total = b.reduce(Reduction::Sum, odds, &[2], true)?;
        best = b.reciprocal(total)?;
    }
    Ok(vec![classes, b.cast(best, DType::F32)?])
}

/// The last layer with impossible classes added, so that its rows are whole vectors for a GPU.
fn with_aligned_classes(b: &mut Builder, logits: Value) -> Result<Option<Value>> {
    const ALIGNMENT: usize = 8;
    const IMPOSSIBLE: f32 = -10_000.0;
    let operands = |value, op: Op| {
        b.producer(value).filter(|node| node.op == op).map(|node| (node.inputs[0], node.inputs[1]))
    };
    let Some((product, bias)) = operands(logits, Op::Binary(Binary::Add)) else { return Ok(None) };
    let Some((features, weights)) = operands(product, Op::MatMul) else { return Ok(None) };
    let (Some(weights), Some(bias)) = (b.constant(weights), b.constant(bias)) else { return Ok(None) };
    let &[depth, classes] = weights.shape() else { return Ok(None) };
    if bias.len() != classes || classes == 0 || weights.dtype() != DType::F32 {
        return Ok(None);
    }
    let aligned = classes.next_multiple_of(ALIGNMENT);
    let widened = |tensor: &Tensor, filler: f32| {
        let fill = vec![filler; aligned - classes];
        tensor.values::<f32>().chunks(classes).flat_map(|row| [row, &fill]).collect::<Vec<_>>().concat()
    };
    let weights = Tensor::new(&[depth, aligned], widened(weights, 0.0));
    let bias = Tensor::new(&[aligned], widened(bias, IMPOSSIBLE));
    let (weights, bias) = (b.tensor(weights), b.tensor(bias));
    let product = b.matmul(features, weights)?;
    b.add(product, bias).map(Some)
}
