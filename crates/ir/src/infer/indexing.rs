//! Result types of the operators that take or give indices.

use umiak_tensor::{DType, Result, ensure, error};

use crate::graph::Facts;
use crate::{Dim, Type};

pub fn gather(x: &Facts, indices: &Facts, axis: usize) -> Result<Type> {
    indices.require_indices()?;
    x.dim(axis)?;
    Ok(x.with_shape([&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat()))
}

pub fn gather_elements(x: &Facts, indices: &Facts, axis: usize) -> Result<Type> {
    indices.require_indices()?;
    x.dim(axis)?;
    let overhangs =
        |other: usize| (&x.shape()[other] - &indices.shape()[other]).known().is_some_and(|room| room < 0);
    let fits = indices.rank() == x.rank() && !(0..x.rank()).any(|other| other != axis && overhangs(other));
    ensure!(fits, Model, "indices {} do not fit {} along axis {axis}", indices.ty, x.ty);
    Ok(x.with_shape(indices.shape().to_vec()))
}

pub fn gather_nd(x: &Facts, indices: &Facts) -> Result<Type> {
    indices.require_indices()?;
    let misfit =
        || error!(Model, "indices {} need a fixed last extent, at most the rank of {}", indices.ty, x.ty);
    let (depth, batch) = indices.shape().split_last().ok_or_else(misfit)?;
    let rest = depth.extent().and_then(|depth| x.shape().get(depth..)).ok_or_else(misfit)?;
    Ok(x.with_shape([batch, rest].concat()))
}

/// `addressed` is what the matching gather would give.
pub fn scatter(x: &Facts, addressed: Type, updates: &Facts) -> Result<Type> {
    updates.require_parameter(x, &addressed.shape, "the update")?;
    Ok(x.ty.clone())
}

pub fn range(start: &Facts, end: &Facts, step: &Facts) -> Result<Type> {
    start.require_number()?;
    let bounds = [start, end, step];
    bounds.iter().try_for_each(|bound| bound.require_parameter(start, &[], "a bound of the range"))?;
    let numbers = bounds.map(|bound| bound.constant.as_ref().and_then(|constant| constant.uniform_value()));
    ensure!(numbers[2] != Some(0.0), Model, "the range's step is 0");
    let length = match (bounds.map(|bound| bound.elements()?.remove(0)), numbers) {
        ([Some(start), Some(end), Some(step)], _) if start.is(0) && step.is(1) => end.larger(0),
        ([Some(start), Some(end), Some(step)], _) if step.known().is_some() => {
            (Dim::from(0) - (start - end).floor_div(step)).larger(0)
        }
        (_, [Some(first), Some(end), Some(step)]) => {
            // Paddle divides in the elements' own precision, which decides whether the end is reached.
            let steps = match start.dtype() {
                DType::F32 => f64::from((end as f32 - first as f32) / step as f32),
                _ => (end - first) / step,
            };
            (steps.ceil().max(0.0) as i64).into()
        }
        _ => Dim::lost(),
    };
    Ok(start.with_shape(vec![length]))
}

pub fn unique(x: &Facts, axis: usize, distinct: Dim) -> Result<Vec<Type>> {
    let positions = |length: &Dim| Type::new(DType::I64, vec![length.clone()]);
    let inverse = positions(x.dim(axis)?);
    let mut values = x.ty.clone();
    values.shape[axis] = distinct.clone();
    Ok(vec![values, positions(&distinct), inverse, positions(&distinct)])
}
