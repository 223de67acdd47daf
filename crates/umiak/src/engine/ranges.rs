//! From ranges as users give them to optimization profiles.

use std::collections::BTreeMap;

use log::{info, warn};
use umiak_ir::{Context, Graph, Result, bail, ensure};
use umiak_tensorrt::{Bounds, InputShape, Profile};

use super::range_files::RangeFile;
use super::{EngineOptions, InputRange};

/// Checked profiles, in which `file` fills in for the inputs that `options` leaves out.
pub fn profiles(graph: &Graph, options: &EngineOptions, file: Option<RangeFile>) -> Result<Vec<Profile>> {
    let mut profiles = grouped(&options.shapes, &options.values)?;
    let (inputs, mut source) = (InputShape::all(graph), None);
    let dynamic_names = || inputs.iter().filter(|input| input.is_dynamic()).map(|input| input.name.as_str());
    if let Some(file) = file {
        let is_needed = dynamic_names().any(|name| !profiles[0].shapes.contains_key(name));
        // A file that only happens to be there cannot fail a build that needs no shape from it.
        let stored = if is_needed || options.ranges_file.is_some() {
            file.ranges()?
        } else {
            file.ranges().unwrap_or_default()
        };
        for profile in &mut profiles {
            let has_shapes = fill(&mut profile.shapes, &stored.shapes, dynamic_names());
            if fill(&mut profile.values, &stored.values, inputs.iter().map(|input| input.name.as_str()))
                || has_shapes
            {
                source = Some(format!("with ranges from {}", file.path.display()));
            }
        }
        if is_needed && source.is_none() {
            warn_of_other_names(&file, &stored);
        }
    }
    let checked = profiles.iter().try_for_each(|profile| profile.check(&inputs));
    match source {
        Some(source) => checked.context(|| &source).map(|()| info!("building {source}"))?,
        None => checked?,
    }
    for (name, Bounds { min, opt, max }) in profiles.iter().flat_map(|profile| &profile.shapes) {
        info!("`{name}` ranges from {min:?} to {max:?}, and is tuned for {opt:?}");
    }
    Ok(profiles)
}

/// For `min`, `opt` and `max`, a list like `x:1x3,y:8`, as trtexec and ONNX Runtime read it. A shape tensor's values stand
/// in its shape's place. There are none for a profile without ranges.
pub fn shape_lists(profile: &Profile, quote: fn(&str) -> String) -> Result<Vec<(&'static str, String)>> {
    let ranges = BTreeMap::from_iter(profile.shapes.iter().chain(&profile.values));
    if let Some(name) = ranges.keys().find(|name| name.contains([',', '\''])) {
        bail!(Unsupported, "the input name `{name}` cannot stand in a list of ranges");
    }
    let list = |index: usize| {
        let item = |(name, range): (&&String, &&Bounds)| {
            let numbers = [&range.min, &range.opt, &range.max][index].iter().map(i64::to_string);
            format!("{}:{}", quote(name), Vec::from_iter(numbers).join("x"))
        };
        Vec::from_iter(ranges.iter().map(item)).join(",")
    };
    Ok(["min", "opt", "max"].into_iter().zip((0..3).map(list)).filter(|_| !ranges.is_empty()).collect())
}

fn warn_of_other_names(file: &RangeFile, stored: &Profile) {
    let names: Vec<_> = stored.shapes.keys().take(5).map(|name| format!("`{name}`")).collect();
    let others = if names.is_empty() { String::new() } else { format!(", only for {}", names.join(", ")) };
    warn!("{} has no range for the model's dynamic inputs{others}", file.path.display());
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
