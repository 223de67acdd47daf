//! Result types of the operators that rearrange elements.

use umiak_tensor::{PadMode, Result, ensure, error};

use super::{check_axes, reduced, unify};
use crate::graph::Facts;
use crate::{Dim, Type};

pub fn reshape(x: &Facts, target: &Facts, zero_copies: bool) -> Result<Type> {
    let entries = target.extents()?;
    let misfit = || error!(Model, "cannot reshape {} to {entries:?}", x.ty);
    let is_copied = |axis: usize| zero_copies && entries.get(axis).is_some_and(|entry| entry.is(0));
    let mut shape = entries.clone();
    for axis in (0..entries.len()).filter(|&axis| is_copied(axis)) {
        shape[axis] = x.shape().get(axis).ok_or_else(misfit)?.clone();
    }

    // Copied axes cancel, which also decides the -1 of an empty batch.
    let uncopied = |dims: &[Dim], skipped: Option<usize>| {
        let kept = dims.iter().enumerate().filter(|&(axis, _)| !is_copied(axis) && Some(axis) != skipped);
        kept.fold(Dim::from(1), |product, (_, dim)| product * dim)
    };
    let free: Vec<_> = (0..entries.len()).filter(|&axis| entries[axis].is(-1)).collect();
    if let [axis] = free[..] {
        let (count, given) = (uncopied(x.shape(), None), uncopied(&entries, Some(axis)));
        shape[axis] = if count.is(0) && given.is(0) { 0.into() } else { count.floor_div(&given) };
        ensure!(!(given.is(0) && count.known() > Some(0)), Model, "{}", misfit());
    }
    let has_negative = shape.iter().any(|dim| dim.known().is_some_and(|extent| extent < 0));
    if has_negative || Dim::product(&shape).contradicts(&x.ty.count()) {
        return Err(misfit());
    }
    Ok(x.with_shape(shape))
}

pub fn squeeze(x: &Facts, axes: &[usize]) -> Result<Type> {
    let shape = reduced(x, axes, false)?;
    let is_long = |&&axis: &&usize| x.shape()[axis].contradicts(&1.into());
    match axes.iter().find(is_long) {
        Some(axis) => Err(error!(Model, "axis {axis} of {} should have extent 1", x.ty)),
        None => Ok(x.with_shape(shape)),
    }
}

pub fn unsqueeze(x: &Facts, axes: &[usize]) -> Result<Type> {
    check_axes(axes, x.rank() + axes.len())?;
    let mut shape = x.shape().to_vec();
    axes.iter().for_each(|&axis| shape.insert(axis, 1.into()));
    Ok(x.with_shape(shape))
}

pub fn transpose(x: &Facts, perm: &[usize]) -> Result<Type> {
    let is_permutation = perm.len() == x.rank() && (0..x.rank()).all(|axis| perm.contains(&axis));
    ensure!(is_permutation, Model, "{perm:?} is not a permutation of the axes of {}", x.ty);
    Ok(x.with_shape(perm.iter().map(|&axis| x.shape()[axis].clone()).collect()))
}

pub fn tile(x: &Facts, repeats: &Facts) -> Result<Type> {
    repeats.require_shape(&[x.rank().into()], "the list of repeats")?;
    Ok(x.with_shape(x.shape().iter().zip(repeats.entries()?).map(|(dim, times)| dim * times).collect()))
}

pub fn concat(parts: &[&Facts], axis: usize) -> Result<Type> {
    let first = parts[0];
    first.dim(axis)?;
    let mut shape = first.shape().to_vec();
    for part in &parts[1..] {
        part.require_like(first)?;
        let misfit = || error!(Model, "cannot join {} and {} on axis {axis}", first.ty, part.ty);
        ensure!(part.rank() == first.rank(), Model, "{}", misfit());
        for (position, (dim, other)) in shape.iter_mut().zip(part.shape()).enumerate() {
            *dim = if position == axis { &*dim + other } else { unify(dim, other).ok_or_else(misfit)? };
        }
    }
    Ok(first.with_shape(shape))
}

pub fn split(x: &Facts, sizes: &Facts, axis: usize) -> Result<Vec<Type>> {
    let sizes = sizes.entries()?;
    let total = sizes.iter().fold(Dim::from(0), |total, size| total + size);
    let overflows = total.is_lost() && sizes.iter().all(|size| size.known().is_some());
    ensure!(
        !total.contradicts(x.dim(axis)?) && !overflows,
        Model,
        "cannot split axis {axis} of {} into {sizes:?}",
        x.ty
    );
    Ok(sizes
        .into_iter()
        .map(|size| x.with_shape([&x.shape()[..axis], &[size], &x.shape()[axis + 1..]].concat()))
        .collect())
}

pub fn slice(x: &Facts, axes: &[usize], bounds: [&Facts; 3]) -> Result<Type> {
    for bound in bounds {
        bound.require_shape(&[axes.len().into()], "a list of slice bounds")?;
    }
    let [starts, ends, steps] = [bounds[0].entries()?, bounds[1].entries()?, bounds[2].entries()?];
    let mut shape = x.shape().to_vec();
    for (position, &axis) in axes.iter().enumerate() {
        let extent = x.dim(axis)?;
        ensure!(!axes[..position].contains(&axis), Model, "axis {axis} is sliced twice");
        ensure!(!steps[position].is(0), Model, "a slice's step is 0");
        let range =
            steps[position].known().map(|step| slice_range(extent, &starts[position], &ends[position], step));
        shape[axis] = range.map_or_else(Dim::lost, |(_, length)| length);
    }
    Ok(x.with_shape(shape))
}

/// The first index and the length of a slice with a nonzero step.
pub fn slice_range(extent: &Dim, start: &Dim, end: &Dim, step: i64) -> (Dim, Dim) {
    // Exporters write "to the end" as a bound of about 2^31 or more.
    const ENDLESS: i64 = i32::MAX as i64 - 1;
    let is_symbolic = extent.known().is_none();
    let resolve = |bound: &Dim, low: i64, high: &Dim| match bound.known() {
        Some(ENDLESS..) if is_symbolic => high.clone(),
        Some(bound) if is_symbolic && bound <= -ENDLESS => low.into(),
        Some(bound @ ..0) if step > 0 => (extent + bound).larger(low),
        Some(bound @ ..0) => (extent + bound).larger(low).smaller(high),
        Some(0) if step > 0 => 0.into(),
        _ if bound == extent || bound.is_nonnegative() => bound.smaller(high),
        _ => Dim::lost(),
    };
    let (first, distance) = if step > 0 {
        let (first, end) = (resolve(start, 0, extent), resolve(end, 0, extent));
        let distance = if first.is(0) { end } else { (end - &first).larger(0) };
        (first, distance)
    } else {
        let last = extent - 1;
        let first = if start.is(-1) { last.clone() } else { resolve(start, 0, &last).smaller(&last) };
        let distance = &first - resolve(end, -1, &last);
        (first, if distance == *extent { distance } else { distance.larger(0) })
    };
    (first, (distance - 1).floor_div(step.saturating_abs()) + 1)
}

pub fn pad(x: &Facts, pads: &Facts, value: &Facts, mode: PadMode) -> Result<Type> {
    pads.require_shape(&[(2 * x.rank()).into()], "the list of pads")?;
    value.require_parameter(x, &[], "the padding value")?;
    let pads = pads.entries()?;
    let (before, after) = pads.split_at(x.rank());
    let shape: Vec<_> = (0..x.rank()).map(|axis| &x.shape()[axis] + &before[axis] + &after[axis]).collect();
    let has_no_source = x.shape().iter().zip(&shape).any(|(old, new)| old.is(0) && !new.is(0));
    ensure!(mode == PadMode::Constant || !has_no_source, Model, "{} has no elements to pad with", x.ty);
    Ok(x.with_shape(shape))
}
