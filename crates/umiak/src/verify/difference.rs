//! How far one tensor is from another.

use serde::Serialize;
use umiak_ir::Tensor;
use umiak_passes::Columns;

/// Values below this size count as having this size, so that noise around zero is no error.
const SMALLEST_SCALE: f64 = 1e-3;
/// A last axis of at most this extent may hold different quantities, even if one layer computes them all.
const MAX_FIELDS: usize = 16;
/// The columns of one layer share its rounding noise, which is taken to be this many times smaller than
/// the tolerance. So a column that happens to lie near zero does not fail by noise alone.
const NOISE_MARGIN: f64 = 30.0;
/// A stricter tolerance than this does not make float32 any less noisy.
const LEAST_NOISY_TOLERANCE: f64 = 1e-3;

/// How one output or layer compares with its reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Paddle's name for the value.
    pub name: String,
    /// The Paddle operator that computes it, with its place.
    pub operator: String,
    /// For floats, the norm of the difference over the norm of the reference, in the worst column. For
    /// other types, the share of elements that differ. Infinite, which JSON shows as null, if there is a
    /// `fault`.
    pub error: f64,
    /// The largest difference of one element.
    pub largest: f64,
    /// Whether `error` is within the tolerance.
    pub passed: bool,
    /// Why the two cannot be compared as numbers: their shapes differ, say.
    pub fault: Option<String>,
}

impl Difference {
    pub(crate) fn new(
        name: &str,
        operator: String,
        [found, wanted]: [&Tensor; 2],
        columns: &Columns,
        tolerance: f64,
    ) -> Self {
        let measured = measure(found, wanted).map(|(error, largest)| {
            let is_float = wanted.dtype().is_float();
            (if is_float { worst_column(found, wanted, columns, tolerance) } else { error }, largest)
        });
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

/// The sums of squares behind a relative error.
#[derive(Clone, Copy, Default)]
struct Squares {
    difference: f64,
    size: f64,
    count: usize,
}

impl Squares {
    fn add(&mut self, found: f64, wanted: f64) {
        self.count += 1;
        if wanted.is_finite() {
            self.difference += (found - wanted).powi(2);
            self.size += wanted.powi(2);
        }
    }

    /// The root mean square of the reference.
    fn scale(&self) -> f64 {
        (self.size / self.count.max(1) as f64).sqrt().max(SMALLEST_SCALE)
    }

    fn error_on(&self, scale: f64) -> f64 {
        (self.difference / self.count.max(1) as f64).sqrt() / scale
    }
}

/// The error over all elements and the largest difference of one, or else the fault.
pub(crate) fn measure(found: &Tensor, wanted: &Tensor) -> Result<(f64, f64), String> {
    if found.shape() != wanted.shape() {
        return Err(format!("shape {:?}, expected {:?}", found.shape(), wanted.shape()));
    }
    let (mut squares, mut largest, mut unequal) = (Squares::default(), 0.0f64, 0usize);
    for (&found, &wanted) in found.values::<f64>().iter().zip(wanted.values::<f64>().iter()) {
        if found.is_finite() && wanted.is_finite() {
            largest = largest.max((found - wanted).abs());
            unequal += usize::from(found != wanted);
        } else if found != wanted && !(found.is_nan() && wanted.is_nan()) {
            return Err(format!("{found} where {wanted} is expected"));
        }
        squares.add(found, wanted);
    }
    let error = if wanted.dtype().is_float() {
        squares.error_on(squares.scale())
    } else {
        unequal as f64 / wanted.len().max(1) as f64
    };
    Ok((error, largest))
}

/// The largest error of any group of columns on its own scale, or of one column of a narrow group.
fn worst_column(found: &Tensor, wanted: &Tensor, columns: &Columns, tolerance: f64) -> f64 {
    let fields = wanted.shape().last().copied().filter(|width| (1..=MAX_FIELDS).contains(width)).unwrap_or(1);
    let mut groups = vec![(Squares::default(), vec![Squares::default(); fields]); columns.group_count()];
    let (found, wanted) = (found.values::<f64>(), wanted.values::<f64>());
    for (position, (&found, &wanted)) in found.iter().zip(wanted.iter()).enumerate() {
        let (whole, by_field) = &mut groups[columns.group_of(position)];
        whole.add(found, wanted);
        by_field[position % fields].add(found, wanted);
    }
    let least_share = (NOISE_MARGIN * tolerance.max(LEAST_NOISY_TOLERANCE)).min(1.0);
    let errors = groups.iter().flat_map(|(whole, by_field)| {
        let least = least_share * whole.scale();
        // A lone element is too few to judge where the noise is as large as in INT8 or FP16.
        let judged = by_field.iter().filter(move |field| field.count > 1 || least_share < 0.5);
        let of_fields = judged.map(move |field| field.error_on(field.scale().max(least)));
        of_fields.chain([whole.error_on(whole.scale())])
    });
    errors.fold(0.0, f64::max)
}
