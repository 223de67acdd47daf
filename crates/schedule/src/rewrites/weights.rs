//! Rearranging weights. The builder would not fold these steps for a large one.

use umiak_ir::{Result, Tensor};

/// The slices of `tensor` at these indices of `axis`, with zeros for each `None`.
pub fn taken(tensor: &Tensor, axis: usize, indices: &[Option<usize>]) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    if indices.iter().copied().eq((0..shape[axis]).map(Some)) {
        return Ok(tensor.clone());
    }
    let slice_bytes = shape[axis + 1..].iter().product::<usize>() * tensor.dtype().size();
    let (source, mut bytes): (&[u8], _) = (tensor.bytes(), Vec::new());
    for outer in 0..shape[..axis].iter().product() {
        for index in indices {
            match index.map(|index| (outer * shape[axis] + index) * slice_bytes) {
                Some(start) => bytes.extend_from_slice(&source[start..start + slice_bytes]),
                None => bytes.resize(bytes.len() + slice_bytes, 0),
            }
        }
    }
    shape[axis] = indices.len();
    Tensor::from_bytes(tensor.dtype(), &shape, bytes)
}

/// FP32 `sums` in the type of `like`, unless one is out of its range.
pub fn rounded_like(sums: &Tensor, like: &Tensor) -> Option<Tensor> {
    let largest = like.dtype().range().1 as f32;
    sums.values::<f32>().iter().all(|sum| sum.abs() <= largest).then(|| sums.cast(like.dtype()))
}
