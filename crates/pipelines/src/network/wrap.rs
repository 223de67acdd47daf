//! Puts the first and last steps of a pipeline into a model's graph, so that they reach every back end and only
//! bytes and answers cross the bus.

use std::path::Path;

use umiak_ir::{Builder, DType, Graph, Port, Rebuild, Result, Tensor, Value, Verbatim, ensure, error};

use super::compiler::Compiler;
use crate::pixels::Size;

/// `value * scale + offset`, for each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Normalization {
    pub scale: [f64; 3],
    pub offset: [f64; 3],
}

impl Normalization {
    pub const NONE: Self = Self { scale: [1.0; 3], offset: [0.0; 3] };

    /// `(value * scale - mean) / std`
    pub fn new(scale: f64, mean: [f64; 3], std: [f64; 3]) -> Self {
        Self { scale: std.map(|std| scale / std), offset: [0, 1, 2].map(|at| -mean[at] / std[at]) }
    }

    pub fn apply(&self, values: [f64; 3]) -> [f64; 3] {
        [0, 1, 2].map(|at| values[at] * self.scale[at] + self.offset[at])
    }

    pub fn then(&self, next: &Self) -> Self {
        Self { scale: [0, 1, 2].map(|at| self.scale[at] * next.scale[at]), offset: next.apply(self.offset) }
    }
}

/// How pixels become a model's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct InputForm {
    /// That of the pixels.
    pub dtype: DType,
    pub normalization: Normalization,
    /// The value, after normalising, of the canvas outside the image. `None` if the image always fills it.
    pub padding: Option<[f64; 3]>,
}

impl InputForm {
    /// Declares the inputs that [`stack`](super::stack) makes, and gives the channels-first image.
    pub fn declare(
        &self,
        b: &mut Builder,
        [batch, channels, height, width]: [Option<usize>; 4],
    ) -> Result<Value> {
        let channels = channels.unwrap_or(3);
        ensure!(
            matches!(channels, 1 | 3),
            Unsupported,
            "it takes {channels} channels, and an image has three"
        );
        let for_each_channel = |b: &mut Builder, values: [f64; 3]| {
            b.tensor(Tensor::new(
                &[1, channels, 1, 1],
                values[..channels].iter().map(|&at| at as f32).collect(),
            ))
        };
        let pixels = b.input("pixels", self.dtype, &[batch, height, width, Some(3)])?;
        let mut image = b.transpose(pixels, &[0, 3, 1, 2])?;
        if channels == 1 {
            image = b.slice(image, 1, 0, 1)?;
        }
        let scale = for_each_channel(b, self.normalization.scale);
        let offset = for_each_channel(b, self.normalization.offset);
        image = b.cast(image, DType::F32)?;
        image = b.mul(image, scale)?;
        image = b.add(image, offset)?;
        let Some(padding) = self.padding else { return Ok(image) };

        let rows = b.shape(pixels)[0].clone();
        let extents = b.typed_input("extents", umiak_ir::Type::new(DType::I64, vec![rows, 2usize.into()]))?;
        let padding = for_each_channel(b, padding);
        for (axis, other_axes) in [(0, [0, 1, 3]), (1, [0, 1, 2])] {
            let canvas = b.extent(pixels, 1 + axis)?;
            let places = b.iota(canvas)?;
            let places = b.unsqueeze(places, &other_axes)?;
            let extent = b.slice(extents, 1, axis, axis + 1)?;
            let extent = b.unsqueeze(extent, &[2, 3])?;
            let is_inside = b.less(places, extent)?;
            image = b.select(is_inside, image, padding)?;
        }
        Ok(image)
    }
}

/// A model's graph, and which of its inputs is the image.
pub(crate) struct Source {
    pub graph: Graph,
    image: usize,
}

impl Source {
    pub fn import(compiler: &dyn Compiler, model: &Path) -> Result<Self> {
        Self::of(compiler.import(model, &[])?)
    }

    /// For a canvas of this size, or of any.
    pub fn import_for(compiler: &dyn Compiler, model: &Path, canvas: Option<Size>) -> Result<Self> {
        Self::import(compiler, model)?.resized(
            compiler,
            model,
            canvas.map_or([None; 2], |size| size.map(Some)),
        )
    }

    pub fn of(graph: Graph) -> Result<Self> {
        let is_image = |port: &Port| graph.rank(port.value) == 4 && graph.dtype(port.value).is_float();
        let image = graph.inputs().iter().position(is_image);
        Ok(Self { image: image.ok_or_else(|| error!(Unsupported, "none of its inputs is an image"))?, graph })
    }

    /// Imports the model again if it declares another height or width. Paddle ignores what is declared.
    pub fn resized(self, compiler: &dyn Compiler, model: &Path, size: [Option<usize>; 2]) -> Result<Self> {
        let [batch, channels, height, width] = self.shape();
        let fits = |declared: Option<usize>, wanted| declared.is_none() || declared == wanted;
        if fits(width, size[0]) && fits(height, size[1]) {
            return Ok(self);
        }
        let shape = (self.image().name.clone(), vec![batch, channels, size[1], size[0]]);
        Self::of(compiler.import(model, &[shape])?)
    }

    pub fn image(&self) -> &Port {
        &self.graph.inputs()[self.image]
    }

    pub fn other_inputs(&self) -> impl Iterator<Item = &Port> {
        self.graph.inputs().iter().filter(|port| port.value != self.image().value)
    }

    /// Batch, channels, height and width.
    pub fn shape(&self) -> [Option<usize>; 4] {
        [0, 1, 2, 3].map(|axis| self.graph.known_extent(self.image().value, axis))
    }

    /// The graph that takes pixels, then the model's other inputs. `finish` turns its outputs into the answers.
    pub fn wrap(
        &self,
        form: &InputForm,
        finish: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Graph> {
        let (source, mut b) = (&self.graph, Rebuild::new(&self.graph));
        let image = form.declare(&mut b, self.shape())?;
        let image = b.cast(image, source.dtype(self.image().value))?;
        let mut inputs = Vec::new();
        for port in self.other_inputs() {
            let shape: Vec<_> = source.shape(port.value).iter().map(|extent| extent.extent()).collect();
            inputs.push(b.input(&port.name, source.dtype(port.value), &shape)?);
        }
        inputs.insert(self.image, image);
        let outputs = b.copy_block(source.main(), &inputs, &mut Verbatim)?;
        ensure!(!outputs.is_empty(), Model, "it has no outputs");
        for (index, answer) in finish(&mut b, &outputs)?.into_iter().enumerate() {
            b.output(&format!("answer_{index}"), answer);
        }
        Ok(b.finish())
    }
}

pub(crate) fn keep_outputs(_: &mut Builder, outputs: &[Value]) -> Result<Vec<Value>> {
    Ok(outputs.to_vec())
}
