//! Made-up inputs.

use umiak_ir::{DType, Result, Tensor, element_count, ensure, error};

use crate::{Feed, TensorInfo};

const MOST_ELEMENTS: usize = 1 << 31;

/// Floats lie between -1 and 1. Everything else is 0 or 1, which are valid as indices, masks and flags.
pub fn random(dtype: DType, shape: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    let count = element_count(shape).unwrap_or(usize::MAX);
    ensure!(count <= MOST_ELEMENTS, Input, "an input of shape {shape:?} is past the limit of 2^31 elements");
    let draw = || if dtype.is_float() { random.f32() * 2.0 - 1.0 } else { f32::from(random.bool()) };
    Ok(Tensor::new(shape, std::iter::repeat_with(draw).take(count).collect()).cast(dtype))
}

/// `feed`, and a tensor for each input that it lacks. A free first axis is a batch of one.
pub fn completed(feed: &Feed, inputs: &[TensorInfo]) -> Result<Feed> {
    let mut feed = feed.clone();
    let mut generator = fastrand::Rng::with_seed(0);
    for input in inputs {
        if feed.iter().any(|(name, _)| *name == input.name) {
            continue;
        }
        let extents =
            input.shape.iter().enumerate().map(|(axis, extent)| extent.or((axis == 0).then_some(1)));
        let shape: Vec<_> = extents.collect::<Option<_>>().ok_or_else(|| {
            error!(
                Input,
                "input {input} has free axes; fix them with --input-shape, or give a file with --input"
            )
        })?;
        feed.push((input.name.clone(), crate::Tensor(random(input.dtype.stored(), &shape, &mut generator)?)));
    }
    Ok(feed)
}
