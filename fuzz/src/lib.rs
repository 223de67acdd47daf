//! What the fuzz targets share: how one input holds a whole model, and a mutator that keeps a graph
//! file well formed, so that most inputs get past the parser.

mod protobuf;

use fastrand::Rng;
use serde_json::Value;

/// What stands between the graph and the weights in an input. `run` writes it too.
const SEPARATOR: &[u8] = b"<weights>";
const INTEGERS: [i64; 14] =
    [0, 1, -1, 2, -2, 3, 17, 1000, 1 << 20, i32::MAX as i64, i32::MIN as i64, 1 << 40, i64::MAX, i64::MIN];
const FLOATS: [f64; 9] = [0.0, 1.0, -1.0, 2.0, 0.5, 1e-30, 1e9, 3e38, -3e38];

fn graph_end(input: &[u8]) -> usize {
    input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(input.len())
}

pub fn weights_start(input: &[u8]) -> usize {
    input.len().min(graph_end(input) + SEPARATOR.len())
}

pub fn open(input: &[u8]) -> umiak::Result<umiak::Model> {
    umiak::Model::from_bytes(input[..graph_end(input)].to_vec(), Some(input[weights_start(input)..].to_vec()))
}

/// Mutates the graph at the start of `data[..size]`, and returns the new size. One time in eight, or if
/// the graph does not parse, libFuzzer mutates the bytes instead.
pub fn mutate_graph(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let (graph, rest) = data[..size].split_at(graph_end(&data[..size]));
    let is_json = graph.starts_with(b"{");
    let tree = if is_json { serde_json::from_slice(graph).ok() } else { protobuf::decode(graph, 0) };
    if let Some(mut tree) = tree.filter(|_| random.u8(..8) > 0) {
        mutate_tree(&mut tree, &mut random);
        let graph = if is_json { tree.to_string().into_bytes() } else { protobuf::encode(&tree) };
        let mutated = [&graph, rest].concat();
        if mutated.len() <= max_size {
            data[..mutated.len()].copy_from_slice(&mutated);
            return mutated.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(data, size, max_size)
}

/// Visits `tree` and all values in it, until `visit` returns true.
fn walk(tree: &mut Value, visit: &mut impl FnMut(&mut Value) -> bool) -> bool {
    visit(tree)
        || match tree {
            Value::Array(items) => items.iter_mut().any(|item| walk(item, visit)),
            Value::Object(fields) => fields.values_mut().any(|field| walk(field, visit)),
            _ => false,
        }
}

/// Changes one number, text or flag, or drops, repeats or moves one item of a list.
fn mutate_tree(tree: &mut Value, random: &mut Rng) {
    let (mut count, mut texts) = (0, Vec::new());
    walk(tree, &mut |value| {
        count += usize::from(!value.is_object());
        texts.extend(value.as_str().map(str::to_owned));
        false
    });
    let mut remaining = random.usize(..=count);
    walk(tree, &mut |value| {
        remaining = remaining.saturating_sub(usize::from(!value.is_object()));
        let is_chosen = remaining == 0 && !value.is_object();
        if is_chosen {
            mutate_value(value, &texts, random);
        }
        is_chosen
    });
}

fn mutate_value(value: &mut Value, texts: &[String], random: &mut Rng) {
    match value {
        Value::Bool(flag) => *flag = !*flag,
        Value::String(text) => text.clone_from(&texts[random.usize(..texts.len())]),
        Value::Number(number) => {
            *value = match number.as_i64() {
                Some(old) if random.bool() => old.wrapping_add(random.i64(-2..=2)).into(),
                Some(_) => random.choice(INTEGERS).into(),
                None => random.choice(FLOATS).into(),
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let item = items.remove(random.usize(..items.len()));
            for _ in 0..random.u8(..3) {
                items.insert(random.usize(..=items.len()), item.clone());
            }
        }
        _ => {}
    }
}
