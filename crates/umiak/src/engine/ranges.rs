//! From ranges as users give them to optimization profiles.

use std::collections::BTreeMap;
use std::path::Path;

use log::{info, warn};
use umiak_ir::{Context, Result, ensure};
use umiak_tensorrt::{Bounds, Plan, Profile};

use super::{EngineOptions, InputRange, range_files};

/// Checked profiles, in which `file` fills in for the inputs that `options` leaves out.
pub fn profiles(plan: &Plan, options: &EngineOptions, file: Option<&Path>) -> Result<Vec<Profile>> {
    let mut profiles = grouped(&options.shapes, &options.values)?;
    let is_chosen = options.ranges_file.is_some();
    let is_complete = plan.dynamic_inputs().all(|name| profiles[0].shapes.contains_key(name));
    let Some(path) = file.filter(|_| is_chosen || !is_complete) else {
        return profiles.iter().try_for_each(|profile| profile.check(plan)).map(|()| profiles);
    };

    let stored = range_files::read(path).context(|| path.display())?;
    let mut is_used = false;
    for profile in &mut profiles {
        is_used |= fill(&mut profile.shapes, &stored.shapes, plan.dynamic_inputs());
        is_used |= fill(&mut profile.values, &stored.values, plan.input_names());
    }
    if is_used {
        info!("taking ranges from {}", path.display());
    } else if !is_complete {
        let names: Vec<_> = stored.shapes.keys().take(5).map(|name| format!(" `{name}`")).collect();
        let others = if names.is_empty() { String::new() } else { format!(", only for{}", names.join(",")) };
        warn!("{} has no range for the model's dynamic inputs{others}", path.display());
    }
    let checked = profiles.iter().try_for_each(|profile| profile.check(plan));
    if is_used {
        checked.context(|| format!("with the ranges in {}", path.display()))?
    } else {
        checked?
    }
    Ok(profiles)
}

/// Returns whether anything was added.
fn fill<'a>(
    ranges: &mut BTreeMap<String, Bounds>,
    stored: &BTreeMap<String, Bounds>,
    names: impl Iterator<Item = &'a str>,
) -> bool {
    let before = ranges.len();
    for (name, bounds) in names.filter_map(|name| stored.get_key_value(name)) {
        ranges.entry(name.clone()).or_insert_with(|| bounds.clone());
    }
    ranges.len() > before
}

/// There is always at least one profile.
fn grouped(shapes: &[InputRange], values: &[InputRange]) -> Result<Vec<Profile>> {
    let (shapes, values) = (by_name(shapes), by_name(values));
    let count = shapes.values().chain(values.values()).map(Vec::len).max().unwrap_or(1);
    for (name, ranges) in shapes.iter().chain(&values) {
        let given = ranges.len();
        ensure!(
            given == 1 || given == count,
            Input,
            "`{name}` has {given} ranges, but there are {count} profiles; give it one, or one for each"
        );
    }
    let pick = |all: &BTreeMap<&str, Vec<Bounds>>, profile: usize| {
        all.iter().map(|(name, ranges)| (name.to_string(), ranges[profile % ranges.len()].clone())).collect()
    };
    Ok((0..count)
        .map(|profile| Profile { shapes: pick(&shapes, profile), values: pick(&values, profile) })
        .collect())
}

fn by_name(ranges: &[InputRange]) -> BTreeMap<&str, Vec<Bounds>> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for InputRange { name, min, opt, max } in ranges {
        grouped.entry(name.as_str()).or_default().push(Bounds {
            min: min.clone(),
            opt: opt.clone(),
            max: max.clone(),
        });
    }
    grouped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_name_adds_a_profile_and_a_single_range_serves_all() {
        let range = |name, extent| InputRange::new(name, &[1], &[1], &[extent]);
        let profiles = grouped(&[range("x", 2), range("y", 5), range("x", 3)], &[]).unwrap();
        let greatest =
            |name: &str| Vec::from_iter(profiles.iter().map(|profile| profile.shapes[name].max[0]));
        assert_eq!((greatest("x"), greatest("y")), (vec![2, 3], vec![5, 5]));

        let uneven = grouped(&[range("x", 2), range("x", 3), range("x", 4)], &[range("n", 1), range("n", 2)]);
        assert!(uneven.unwrap_err().to_string().contains("`n` has 2 ranges, but there are 3 profiles"));
    }
}
