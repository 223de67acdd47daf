//! The optional models that turn and flatten pages and lines.

use umiak_ir::threads::for_each_chunk;
use umiak_ir::{Context, DType, Result, Tensor, ensure};

use crate::models::{Config, ModelFiles};
use crate::network::{Batching, Compiler, InputForm, Network, Normalization, Pixels, Sample, Source};
use crate::pixels::{Image, Size, resize_bilinear};
use crate::steps::Recipe;

/// The canvas of PaddleOCR 2's line classifier, which has no YAML file, and the score that it must pass.
const EARLY_CANVAS: Size = [192, 48];
const EARLY_THRESHOLD: f32 = 0.9;

/// A classifier whose classes are the turns that make an image upright.
pub(super) struct Orientation {
    network: Network,
    /// `None` for PaddleOCR 2's classifier.
    recipe: Option<Recipe>,
    /// The anticlockwise quarter turns for each class.
    quarters: Vec<usize>,
}

impl Orientation {
    pub fn for_pages(compiler: &dyn Compiler, files: &ModelFiles) -> Result<Self> {
        let config = Config::require(files.folder())?;
        let labels = config.fields().get("PostProcess").get("Topk").get("label_list").texts()?;
        let quarter = |label: &String| ["0", "90", "180", "270"].iter().position(|angle| angle == label);
        let quarters: Vec<_> = labels.iter().flatten().map_while(quarter).collect();
        ensure!(
            quarters.len() == 4,
            Input,
            "its labels are not 0, 90, 180 and 270, as for a page's orientation"
        );
        Self::open(compiler, files, Some(&config), quarters, Batching::ONE_AT_A_TIME)
    }

    pub fn for_lines(compiler: &dyn Compiler, files: &ModelFiles) -> Result<Self> {
        let batching = Batching { pixels: 48 * 192 * 64, is_small: true, ..Batching::ONE_AT_A_TIME };
        Self::open(compiler, files, Config::find(files.folder())?.as_ref(), vec![0, 2], batching)
    }

    fn open(
        compiler: &dyn Compiler,
        files: &ModelFiles,
        config: Option<&Config>,
        quarters: Vec<usize>,
        batching: Batching,
    ) -> Result<Self> {
        let recipe =
            config.map(|config| Recipe::read(config, &[]).context(|| config.file_name)).transpose()?;
        let early = InputForm {
            dtype: DType::U8,
            normalization: Normalization::symmetric(),
            padding: Some([0.0; 3]),
        };
        let canvas = recipe.as_ref().map_or(Some(EARLY_CANVAS), Recipe::fixed_canvas);
        let source = Source::import_for(compiler, files.model(), canvas)?;
        let graph = source.wrap(&recipe.as_ref().map_or(early, Recipe::form), |b, outputs| {
            let (scores, count) = (outputs[0], quarters.len());
            let fits =
                b.rank(scores) == 2 && b.known_extent(scores, 1).is_none_or(|classes| classes == count);
            ensure!(fits, Input, "it gives {}, not the scores of {count} orientations", b.ty(scores));
            Ok(vec![scores])
        })?;
        Ok(Self { network: Network::new(compiler, graph, batching)?, recipe, quarters })
    }

    fn sample(&self, image: &Image) -> Result<Sample> {
        if let Some(recipe) = &self.recipe {
            return Ok(recipe.prepare(image)?.sample);
        }
        let [most_width, height] = EARLY_CANVAS;
        let width = (height * image.width()).div_ceil(image.height()).min(most_width);
        Ok(Sample::new(Pixels::Bytes(resize_bilinear(image, [width, height])), EARLY_CANVAS))
    }

    /// The anticlockwise quarter turns that make each image upright.
    pub fn find(&self, images: &[Image]) -> Result<Vec<usize>> {
        let (announcement, mut samples) = (self.network.announce()?, vec![None; images.len()]);
        for_each_chunk(&mut samples, 1, |index, sample| sample[0] = Some(self.sample(&images[index])));
        let outputs = announcement.run(samples.into_iter().flatten().collect::<Result<_>>()?)?;
        let turn = |outputs: &Vec<Tensor>| {
            let ranked = self.quarters.iter().zip(outputs[0].to_f32s()).max_by(|a, b| a.1.total_cmp(&b.1));
            let sure = ranked.filter(|&(_, score)| self.recipe.is_some() || score > EARLY_THRESHOLD);
            sure.map_or(0, |(&quarters, _)| quarters)
        };
        Ok(outputs.iter().map(turn).collect())
    }

    /// Turns the image in the way of the release that the model belongs to.
    pub fn turn(&self, image: &Image, quarters: usize) -> Image {
        match self.recipe {
            Some(_) => image.turned_like_paddlex(quarters),
            None => (0..quarters).fold(image.clone(), |image, _| image.turned_anticlockwise()),
        }
    }
}

/// A model that gives a flat page for a curved one, such as UVDoc.
pub(super) struct Unwarper(Network);

impl Unwarper {
    pub fn open(compiler: &dyn Compiler, files: &ModelFiles) -> Result<Self> {
        let normalization = Normalization::new(1.0 / 255.0, [0.0; 3], [1.0; 3]);
        let source = Source::import_for(compiler, files.model(), None)?;
        let graph =
            source.wrap(&InputForm { dtype: DType::U8, normalization, padding: None }, |b, outputs| {
                let is_image =
                    b.rank(outputs[0]) == 4 && b.known_extent(outputs[0], 1).is_none_or(|count| count == 3);
                ensure!(is_image, Input, "it is not a model for unwarping: it gives {}", b.ty(outputs[0]));
                let levels = b.mul(outputs[0], 255.0)?;
                let levels = b.clamp(levels, 0.0, 255.0)?;
                let bytes = b.cast(levels, DType::U8)?;
                Ok(vec![b.transpose(bytes, &[0, 2, 3, 1])?])
            })?;
        Network::new(compiler, graph, Batching::ONE_AT_A_TIME).map(Self)
    }

    pub fn flatten(&self, page: Image) -> Result<Image> {
        let size = page.size();
        let flat = self.0.run(Sample::new(Pixels::Bytes(page), size))?.remove(0);
        Image::from_bgr(flat.shape()[2], flat.shape()[1], flat.bytes().to_vec())
    }
}
