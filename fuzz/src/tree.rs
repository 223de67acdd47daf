//! Mutations of a parsed graph file.

use std::mem::discriminant;
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::Value;

const INTEGERS: [i64; 14] =
    [0, 1, -1, 2, -2, 3, 17, 1000, 1 << 20, i32::MAX as i64, i32::MIN as i64, 1 << 40, i64::MAX, i64::MIN];
const FLOATS: [f64; 9] = [0.0, 1.0, -1.0, 2.0, 0.5, 1e-30, 1e9, 3e38, -3e38];
const PIR_ELEMENT_TYPES: [&str; 8] =
    ["0.t_bool", "0.t_i8", "0.t_ui8", "0.t_i32", "0.t_i64", "0.t_f16", "0.t_f32", "0.t_f64"];

/// The names of each operator family. Its members have similar operands, so one can stand for another.
static FAMILIES: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
    let operators = umiak_paddle::operators();
    let families = operators.chunk_by(|a, b| a.family == b.family);
    families.map(|family| family.iter().flat_map(|operator| operator.names.clone()).collect()).collect()
});

/// Changes one number, text or flag, or drops, repeats or moves one item of a list.
pub fn mutate(tree: &mut Value, random: &mut Rng) {
    // The kind is drawn first, since most of a file is texts and lists that no converter looks at.
    let example = match random.u8(..10) {
        0..5 => Value::from(0),
        5 => Value::from(false),
        6..8 => Value::from(""),
        _ => Value::Array(Vec::new()),
    };
    let is_candidate = |value: &Value| discriminant(value) == discriminant(&example);
    let (mut candidates, mut texts) = (0, Vec::new());
    walk(tree, &mut |value| {
        candidates += usize::from(is_candidate(value));
        texts.extend(value.as_str().map(str::to_owned));
    });
    let (chosen, mut seen) = (random.usize(..candidates.max(1)), 0);
    walk(tree, &mut |value| {
        if is_candidate(value) {
            if seen == chosen {
                mutate_value(value, &texts, random);
            }
            seen += 1;
        }
    });
}

fn walk(tree: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    visit(tree);
    match tree {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| walk(field, visit)),
        _ => {}
    }
}

fn mutate_value(value: &mut Value, texts: &[String], random: &mut Rng) {
    match value {
        Value::Bool(flag) => *flag = !*flag,
        Value::String(text) => {
            *text = relative(text, random).unwrap_or_else(|| texts[random.usize(..texts.len())].clone())
        }
        Value::Number(number) => {
            *value = match number.as_i64() {
                Some(old) if random.bool() => old.wrapping_add(random.i64(-2..=2)).into(),
                Some(_) => random.choice(INTEGERS).into(),
                None if random.bool() => random.choice(INTEGERS).map(|number| number as f64).into(),
                None => random.choice(FLOATS).into(),
            }
        }
        Value::Array(items) if random.u8(..8) == 0 => items.clear(),
        Value::Array(items) if !items.is_empty() => {
            let item = items.remove(random.usize(..items.len()));
            for _ in 0..random.u8(..3) {
                items.insert(random.usize(..=items.len()), item.clone());
            }
        }
        _ => {}
    }
}

/// Another element type for an element type, and another of its family for an operator.
fn relative(text: &str, random: &mut Rng) -> Option<String> {
    if PIR_ELEMENT_TYPES.contains(&text) {
        return random.choice(PIR_ELEMENT_TYPES).map(str::to_owned);
    }
    let (dialect, name) = text.strip_prefix("1.").map_or(("", text), |name| ("1.", name));
    let family = FAMILIES.iter().find(|family| family.contains(&name))?;
    random.choice(family).map(|other| format!("{dialect}{other}"))
}
