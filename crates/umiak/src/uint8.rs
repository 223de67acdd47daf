//! Float inputs that are given as bytes, and normalised by the model itself.

use umiak_ir::{
    Builder, Context, DType, Graph, Rebuild, Result, Tensor, Type, Value, Verbatim, ensure, error,
};

/// Has a float input take uint8 instead, and see `(byte - mean) / std`. A quarter of the data then crosses to a GPU,
/// and the arithmetic fuses with the first layer.
///
/// ```
/// let mut image = umiak::Uint8Input::new("x", &[123.675, 116.28, 103.53], &[58.395, 57.12, 57.375]);
/// image.channels_last = true;
/// let mut options = umiak::Options::default();
/// options.uint8_inputs.push(image);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Uint8Input {
    /// The model's input.
    pub name: String,
    /// On the scale of the bytes: one number, or one for each channel of the model's axis 1.
    pub mean: Vec<f32>,
    /// Likewise.
    pub std: Vec<f32>,
    /// Whether the caller has that axis last, as decoders do. Shapes in the options are then in that order too.
    pub channels_last: bool,
}

impl Uint8Input {
    /// An input in the model's own layout.
    pub fn new(name: &str, mean: &[f32], std: &[f32]) -> Self {
        Self { name: name.into(), mean: mean.into(), std: std.into(), channels_last: false }
    }

    /// Puts the axes of a shape that the caller gave in the model's order.
    pub(crate) fn to_model_order<T>(&self, shape: &mut [T]) {
        if self.channels_last && shape.len() > 2 {
            shape[1..].rotate_right(1);
        }
    }

    fn declare(&self, b: &mut Builder, wanted: Type) -> Result<Value> {
        let Type { dtype: stored, mut shape } = wanted;
        ensure!(stored.is_float(), Input, "it is {stored}, but only a float input can be given as uint8");
        let is_sound = self.mean.iter().all(|x| x.is_finite()) && self.std.iter().all(|x| x.is_normal());
        ensure!(is_sound, Input, "its mean and std must be finite, and its std not 0");
        let channels = shape.get(1).map_or(Some(1), |channels| channels.extent());
        for count in [self.mean.len(), self.std.len()] {
            ensure!(
                count == 1 || count > 1 && channels.is_none_or(|channels| channels == count),
                Input,
                "its mean and std need one number or one for each channel, not {count}"
            );
        }
        let moves_channels = self.channels_last && shape.len() > 2;
        if moves_channels {
            shape[1..].rotate_left(1);
        }
        let mut x = b.typed_input(&self.name, Type::new(DType::U8, shape))?;
        let dtype = if stored == DType::BF16 { DType::F32 } else { stored };
        x = b.cast(x, dtype)?;
        if moves_channels {
            x = b.move_axis(x, b.rank(x) - 1, 1)?;
        }
        let mut per_channel = |numbers: &[f32]| match numbers {
            &[number] => Ok(b.scalar(dtype, number)),
            _ => {
                let vector = b.tensor(Tensor::vector(numbers).cast(dtype));
                b.align_to_axis(vector, x, 1)
            }
        };
        let (mean, std) = (per_channel(&self.mean)?, per_channel(&self.std)?);
        let centred = b.sub(x, mean)?;
        let normalised = b.div(centred, std)?;
        b.cast(normalised, stored)
    }
}

/// Puts the conversions before the graph. `names` are the model's inputs, some of which a cut may have left out.
pub(crate) fn prepend(graph: Graph, inputs: &[Uint8Input], names: &[String]) -> Result<Graph> {
    if inputs.is_empty() {
        return Ok(graph);
    }
    for (position, Uint8Input { name, .. }) in inputs.iter().enumerate() {
        if !names.contains(name) {
            let known = names.join("`, `");
            return Err(
                error!(Input, "the model has no input `{name}`; its inputs are `{known}`").with_input(name)
            );
        }
        let is_repeated = inputs[..position].iter().any(|earlier| earlier.name == *name);
        ensure!(!is_repeated, Input, "`{name}` is made a uint8 input twice");
    }
    let mut r = Rebuild::new(&graph);
    let mut arguments = Vec::new();
    for port in graph.inputs() {
        let mut ty = graph.ty(port.value).clone();
        for dim in ty.shape.iter_mut().filter(|dim| dim.extent().is_none()) {
            *dim = r.symbol();
        }
        arguments.push(match inputs.iter().find(|input| input.name == port.name) {
            Some(input) => input.declare(&mut r, ty).context(|| format!("input `{}`", port.name))?,
            None => r.typed_input(&port.name, ty)?,
        });
    }
    let results = r.copy_block(graph.main(), &arguments, &mut Verbatim)?;
    for (port, value) in graph.outputs().iter().zip(results) {
        r.output_as(port, value);
    }
    Ok(r.finish())
}
