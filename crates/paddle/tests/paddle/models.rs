//! Writes small models in both formats, sound or not.

use std::path::Path;

use prost::encoding::{bool, bytes, int32, int64, string};
use serde_json::{Value, json};
use umiak_ir::{Bytes, Evaluator, Executor, Graph, Result, Tensor};
use umiak_paddle::{ImportOptions, Program, import};

pub const FLOAT32: i32 = 5;

/// A tensor as Paddle stores it.
pub fn stored(dims: &[i64], values: &[f32]) -> Vec<u8> {
    let desc = tensor_desc(FLOAT32, dims);
    let header = [&[0; 16][..], &(desc.len() as u32).to_le_bytes(), &desc].concat();
    header.into_iter().chain(values.iter().flat_map(|value| value.to_le_bytes())).collect()
}

fn tensor_desc(dtype: i32, dims: &[i64]) -> Vec<u8> {
    let mut desc = Vec::new();
    int32::encode(1, &dtype, &mut desc);
    int64::encode_repeated(2, dims, &mut desc);
    desc
}

pub fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.to_vec(), &mut encoded);
    encoded
}

/// The parts of a legacy file. A block is the concatenation of its variables and operators.
pub mod legacy {
    use super::*;

    pub fn variable(name: &str, dims: &[i64], persistable: bool) -> Vec<u8> {
        let mut ty = field(3, &field(1, &tensor_desc(FLOAT32, dims)));
        int32::encode(1, &7, &mut ty);
        let mut desc = [field(1, name.as_bytes()), field(2, &ty)].concat();
        bool::encode(3, &persistable, &mut desc);
        field(3, &desc)
    }

    /// A parameter that stores only some rows.
    pub fn sparse_table(name: &str, dims: &[i64]) -> Vec<u8> {
        let mut ty = field(2, &tensor_desc(FLOAT32, dims));
        int32::encode(1, &8, &mut ty);
        let mut desc = [field(1, name.as_bytes()), field(2, &ty)].concat();
        bool::encode(3, &true, &mut desc);
        field(3, &desc)
    }

    /// An attribute whose `kind` keeps its integer in field `tag`.
    pub fn attribute(name: &str, kind: i32, tag: u32, value: i32) -> Vec<u8> {
        let mut desc = field(1, name.as_bytes());
        int32::encode(2, &kind, &mut desc);
        int32::encode(tag, &value, &mut desc);
        field(4, &desc)
    }

    pub fn sub_block(index: i32) -> Vec<u8> {
        attribute("sub_block", 8, 12, index)
    }

    /// `slots` reads as `X=x Y=w -> Out=y`.
    pub fn op(kind: &str, slots: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
        let (inputs, outputs) = slots.split_once("->").unwrap();
        let mut desc = attributes.concat();
        for (tag, side) in [(1, inputs), (2, outputs)] {
            for (slot, name) in side.split_whitespace().map(|entry| entry.split_once('=').unwrap()) {
                desc.extend(field(tag, &[field(1, slot.as_bytes()), field(2, name.as_bytes())].concat()));
            }
        }
        string::encode(3, &kind.to_owned(), &mut desc);
        field(4, &desc)
    }

    /// Feeds `x[-1, 2]`, runs `ops` and fetches `y`.
    pub fn main_block(ops: &[Vec<u8>]) -> Vec<u8> {
        let feed = [variable("x", &[-1, 2], false), op("feed", "-> Out=x", &[])].concat();
        field(1, &[feed, ops.concat(), op("fetch", "X=y ->", &[])].concat())
    }

    /// `y = x * NAME + a`.
    pub fn affine(name: &str) -> Vec<u8> {
        main_block(&[
            variable(name, &[2], true),
            variable("a", &[2], true),
            op("elementwise_mul", &format!("X=x Y={name} -> Out=scaled"), &[]),
            op("elementwise_add", "X=scaled Y=a -> Out=y", &[]),
        ])
    }
}

/// The parts of a PIR file. Every value is float32.
pub mod pir {
    use super::*;

    pub fn value(id: i64, dims: &[i64]) -> Value {
        json!({"%": id, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims, "NCHW", [], 0]}})
    }

    pub fn attribute(name: &str, kind: &str, value: Value) -> Value {
        json!({"N": name, "AT": {"#": kind, "D": value}})
    }

    /// An operator whose result is declared as `[-1, 2]`.
    pub fn op(kind: &str, inputs: &[i64], result: i64, attributes: &[Value]) -> Value {
        let inputs: Vec<_> = inputs.iter().map(|id| json!({"%": id})).collect();
        json!({"#": kind, "A": attributes, "I": inputs, "O": [value(result, &[-1, 2])]})
    }

    pub fn input(id: i64, name: &str, dims: &[i64]) -> Value {
        json!({"#": "1.data", "A": [attribute("name", "0.a_str", json!(name))], "O": [value(id, dims)]})
    }

    pub fn parameter(id: i64, name: &str, dims: &[i64]) -> Value {
        json!({"#": "p", "A": [0, 1, 1, name], "O": value(id, dims)})
    }

    pub fn full(id: i64, dims: &[i64], number: f64) -> Value {
        let shape = attribute("shape", "1.a_intarray", json!(dims));
        op("1.full", &[], id, &[shape, attribute("value", "0.a_f64", json!(number))])
    }

    pub fn fetch(id: i64) -> Value {
        op("1.fetch", &[id], 0, &[attribute("name", "0.a_str", json!("y"))])
    }

    pub fn region(ops: &[Value]) -> Value {
        json!({"blocks": [{"args": [], "ops": ops}]})
    }

    pub fn file(ops: &[Value]) -> Vec<u8> {
        let file =
            json!({"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [region(ops)]}});
        file.to_string().into_bytes()
    }

    /// `y = x * w + a`, with the parameters declared out of order.
    pub fn affine() -> Vec<u8> {
        let parameters = [parameter(1, "w", &[2]), parameter(2, "a", &[2])];
        let rest = [
            input(3, "x", &[-1, 2]),
            op("1.multiply", &[3, 1], 4, &[]),
            op("1.add", &[4, 2], 5, &[]),
            fetch(5),
        ];
        file(&[&parameters[..], &rest].concat())
    }
}

/// The weights of both `affine` models: `a`, then `w`.
pub fn affine_weights() -> Vec<u8> {
    [stored(&[2], &[10.0, 20.0]), stored(&[2], &[2.0, 3.0])].concat()
}

pub fn run(graph: &Graph, x: [f32; 2]) -> Vec<f32> {
    Evaluator::new(graph.clone()).run(&[Tensor::new(&[1, 2], x.to_vec())]).unwrap()[0].to_f32s()
}

pub fn open(path: &Path) -> Result<Graph> {
    import(&Program::open(path)?, &ImportOptions::default())
}

#[track_caller]
pub fn assert_is_affine(path: &Path) {
    assert_eq!(run(&open(path).unwrap(), [1.0, -1.0]), [12.0, 17.0], "{}", path.display());
}

pub fn load(graph: Vec<u8>, options: &ImportOptions) -> Result<Graph> {
    import(&Program::from_bytes(Bytes::from(graph), None)?, options)
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, phrases: &[&str]) {
    let Err(error) = result else { panic!("it was accepted; expected {phrases:?}") };
    let message = error.to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "expected {phrases:?} in: {message}");
}

/// A temporary folder with these files.
pub fn folder(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

/// Writes the names as they are, which the `tar` crate would refuse for some.
pub fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, *content).unwrap();
    }
    builder.into_inner().unwrap()
}
