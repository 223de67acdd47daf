//! One image as a wrapped graph takes it, and stacking several into a batch.

use umiak_ir::{Element, Tensor};

use crate::pixels::{Image, Size};

/// Some suites resize in floating point, and do not round the result.
#[derive(Clone, Debug)]
pub(crate) enum Pixels {
    Bytes(Image),
    Floats(Image<f32>),
}

impl Pixels {
    pub fn size(&self) -> Size {
        match self {
            Self::Bytes(image) => image.size(),
            Self::Floats(image) => image.size(),
        }
    }

    /// The values as a tensor of `[height, width, 3]`.
    fn into_tensor(self) -> Tensor {
        fn tensor<T: Element>(image: Image<T>) -> Tensor {
            Tensor::new(&[image.height(), image.width(), 3], image.into_pixels())
        }
        match self {
            Self::Bytes(image) => tensor(image),
            Self::Floats(image) => tensor(image),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Sample {
    pixels: Tensor,
    /// The size that the network sees. The pixels are in its top left corner, and the graph fills in the rest.
    pub canvas: Size,
    /// The model's other inputs, in its order. Only a model that runs one image at a time has any.
    pub others: Vec<Tensor>,
}

impl Sample {
    pub fn new(pixels: Pixels, canvas: Size) -> Self {
        Self { pixels: pixels.into_tensor(), canvas, others: Vec::new() }
    }

    pub fn size(&self) -> Size {
        [self.pixels.shape()[1], self.pixels.shape()[0]]
    }
}

/// The inputs of a wrapped graph for a batch of `rows`, which begins with the samples. All have one canvas.
pub(crate) fn stack(samples: &[&Sample], rows: usize, is_padded: bool) -> umiak_ir::Result<Vec<Tensor>> {
    let (first, [width, height]) = (samples[0], samples[0].canvas);
    let (dtype, shape) = (first.pixels.dtype(), [rows, height, width, 3]);
    let pixels = if rows == 1 && first.pixels.shape() == &shape[1..] {
        first.pixels.reshaped(&shape)?
    } else {
        let stride = width * 3 * dtype.size();
        let mut bytes = vec![0; rows * height * stride];
        for (sample, canvas) in samples.iter().zip(bytes.chunks_exact_mut(height * stride)) {
            let length = sample.pixels.shape()[1] * 3 * dtype.size();
            for (row, target) in
                sample.pixels.bytes().chunks_exact(length).zip(canvas.chunks_exact_mut(stride))
            {
                target[..length].copy_from_slice(row);
            }
        }
        Tensor::from_bytes(dtype, &shape, bytes)?
    };
    let extent =
        |row: usize, axis: usize| samples.get(row).map_or(0, |sample| sample.pixels.shape()[axis] as i64);
    let extents =
        || Tensor::new(&[rows, 2], (0..rows).flat_map(|row| [extent(row, 0), extent(row, 1)]).collect());
    Ok([pixels].into_iter().chain(is_padded.then(extents)).chain(first.others.iter().cloned()).collect())
}
