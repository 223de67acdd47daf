//! The inputs beside the image, by which a detector learns its size.

use umiak_ir::{DType, Result, Tensor, bail};

use crate::network::Source;
use crate::pixels::Size;
use crate::steps::Prepared;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    ResizedSize,
    Scales,
    /// The last three are Paddle 1.x's.
    SourceSize,
    SourceSizeAndOne,
    ResizedSizeAndScale,
}

pub(super) struct OtherInputs(Vec<(Kind, DType)>);

impl OtherInputs {
    pub fn of(source: &Source) -> Result<Self> {
        let mut inputs = Vec::new();
        for port in source.other_inputs() {
            let ty = source.graph.ty(port.value);
            let kind = match port.name.as_str() {
                "im_shape" if ty.shape.last().is_some_and(|length| length.is(3)) => Kind::SourceSizeAndOne,
                "im_shape" => Kind::ResizedSize,
                "scale_factor" => Kind::Scales,
                "im_size" => Kind::SourceSize,
                "im_info" => Kind::ResizedSizeAndScale,
                name => bail!(Unsupported, "it also takes `{name}`, which cannot be made from an image"),
            };
            inputs.push((kind, ty.dtype));
        }
        Ok(Self(inputs))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn tensors(&self, [width, height]: Size, prepared: &Prepared) -> Vec<Tensor> {
        let [x_scale, y_scale] = prepared.scales;
        let [resized_width, resized_height] = prepared.size.map(|extent| extent as f64);
        let tensor = |&(kind, dtype): &(Kind, DType)| {
            let values = match kind {
                Kind::ResizedSize => vec![resized_height, resized_width],
                Kind::Scales => vec![y_scale, x_scale],
                Kind::SourceSize => vec![height as f64, width as f64],
                Kind::SourceSizeAndOne => vec![height as f64, width as f64, 1.0],
                Kind::ResizedSizeAndScale => vec![resized_height, resized_width, x_scale],
            };
            Tensor::new(&[1, values.len()], values).cast(dtype)
        };
        self.0.iter().map(tensor).collect()
    }
}
