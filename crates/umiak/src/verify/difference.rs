//! How far one tensor is from another.

use serde::Serialize;
use umiak_ir::Tensor;

/// Values below this size count as having this size, so that noise around zero is no error.
const SMALLEST_SCALE: f64 = 1e-3;

/// How one output or layer compares with its reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Paddle's name for the value.
    pub name: String,
    /// The Paddle operator that computes it, with its place.
    pub operator: String,
    /// For floats, the norm of the difference over the norm of the reference. For other types, the
    /// share of elements that differ. Infinite, which JSON shows as null, if there is a `fault`.
    pub error: f64,
    /// The largest difference of one element.
    pub largest: f64,
    /// Whether `error` is within the tolerance.
    pub passed: bool,
    /// Why the two cannot be compared as numbers: their shapes differ, say.
    pub fault: Option<String>,
}

impl Difference {
    pub(crate) fn new(name: &str, operator: String, [found, wanted]: [&Tensor; 2], tolerance: f64) -> Self {
        let measured = measure(found, wanted);
        let (error, largest) = measured.clone().unwrap_or((f64::INFINITY, f64::INFINITY));
        Self {
            name: name.into(),
            operator,
            error,
            largest,
            passed: measured.is_ok() && error <= tolerance,
            fault: measured.err(),
        }
    }
}

/// [`Difference::error`] and [`Difference::largest`], or else the fault.
pub(crate) fn measure(found: &Tensor, wanted: &Tensor) -> Result<(f64, f64), String> {
    if found.shape() != wanted.shape() {
        return Err(format!("shape {:?}, expected {:?}", found.shape(), wanted.shape()));
    }
    let (mut squared_error, mut squared_size, mut largest, mut unequal) = (0.0, 0.0, 0.0f64, 0usize);
    for (&found, &wanted) in found.values::<f64>().iter().zip(wanted.values::<f64>().iter()) {
        if found.is_finite() && wanted.is_finite() {
            squared_error += (found - wanted).powi(2);
            squared_size += wanted.powi(2);
            largest = largest.max((found - wanted).abs());
            unequal += usize::from(found != wanted);
        } else if found != wanted && !(found.is_nan() && wanted.is_nan()) {
            return Err(format!("{found} where {wanted} is expected"));
        }
    }
    let count = wanted.len().max(1) as f64;
    let error = if wanted.dtype().is_float() {
        (squared_error / squared_size.max(count * SMALLEST_SCALE.powi(2))).sqrt()
    } else {
        unequal as f64 / count
    };
    Ok((error, largest))
}
