//! Shapes as people type them, and inputs that do not suit the model.

use serde_json::{Value, json};

use crate::run::floats;
use crate::{MODEL, Outcome, Sandbox};

fn report(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.succeeds().stdout).unwrap()
}

/// The ways of typing a shape.
fn spellings(extents: [&str; 4]) -> [String; 3] {
    [extents.join("x"), extents.join(","), format!("[{}]", extents.join(", "))]
}

#[test]
fn every_flag_takes_every_spelling_of_a_shape() {
    let sandbox = Sandbox::new();
    for free in spellings(["2", "1", "?", "-1"]) {
        let found =
            report(sandbox.umiak(&["inspect", MODEL, "--json", "--input-shape", &format!("image={free}")]));
        assert_eq!(found["inputs"][0]["shape"], json!([2, 1, null, null]));
    }
    for (small, large) in spellings(["1", "1", "8", "8"]).iter().zip(spellings(["1", "1", "8", "24"])) {
        // A range that is upside down shows how both ends were read, and needs no library.
        for flag in ["--shape", "--values"] {
            let range = format!("image={large}:{large}:{small}");
            let words = ["build", MODEL, "-o", "a.engine", flag, &range];
            sandbox.umiak(&words).fails(1, &["MIN is above MAX on axis 3 (24 > 8)"]);
        }
        let bench = |range: String| {
            sandbox.umiak(&[
                "bench",
                MODEL,
                "-i",
                "image.npy",
                "--seconds=0",
                "--sizes=2",
                "--json",
                "--vary",
                &range,
            ])
        };
        bench(format!("image={large}:{small}")).fails(1, &["MIN is above MAX"]);
        assert_eq!(report(bench(format!("image={small}:{large}:8")))["sizes"]["calls"], 2);
    }
}

#[test]
fn a_wrong_input_is_told_apart_by_name_type_rank_and_extent() {
    let sandbox = Sandbox::new();
    let run = |inputs: &[&str]| -> Outcome {
        let inputs = inputs.iter().flat_map(|&input| ["--input", input]);
        sandbox.umiak(&Vec::from_iter(["run", MODEL, "-o", "out"].into_iter().chain(inputs)))
    };
    sandbox.write_npy("double.npy", "<f8", "(1, 1, 8, 8)", &[0; 512]);
    sandbox.write_npy("flat.npy", "<f4", "(8, 8)", &[0; 256]);
    sandbox.write_npy("colour.npy", "<f4", "(1, 3, 8, 8)", &[0; 768]);
    run(&[]).fails(1, &["`image` is missing"]);
    run(&["x=image.npy"]).fails(1, &["no input `x`", "image: float32[?, 1, ?, ?]"]);
    run(&["image.npy", "image=image.npy"]).fails(1, &["given twice"]);
    run(&["double.npy"]).fails(1, &["float64", "convert it to float32"]);
    run(&["flat.npy"]).fails(1, &["rank is 2, not 4"]);
    run(&["colour.npy"]).fails(1, &["axis 1"]);
    run(&["image=absent.npy"]).fails(1, &["absent.npy"]);
    run(&["image=countdown.json"]).fails(1, &["countdown.json", "not a .npy file"]);
}

#[test]
fn inputs_that_are_too_large_are_not_made_up() {
    let sandbox = Sandbox::new();
    for command in ["verify", "bench"] {
        sandbox.line(&format!("{command} MODEL --input-shape image=4000x1x4000x4000")).fails(1, &["2^30"]);
    }
    // Packaging proves the rows independent without running anything.
    let package = sandbox.line("package MODEL -o models --input-shape image=?x1x100000x100000").succeeds();
    assert!(package.stderr.contains("with batches"), "{}", package.stderr);
}

/// A sandbox with `lookup.json`, which computes `table[abs(ids)]`, and the table 10, 20, 30.
fn with_lookup() -> Sandbox {
    let attribute = |name: &str, kind: &str, value: Value| json!({"N": name, "AT": {"#": kind, "D": value}});
    let operator = |kind: &str, attributes: &[Value], operands: &[u32], number: u32, element: &str| {
        let operands: Vec<_> = operands.iter().map(|operand| json!({"%": operand})).collect();
        let ty = json!({"#": "0.t_dtensor", "D": [{"#": element}, [-1], "NCHW", [], 0]});
        json!({"#": kind, "A": attributes, "I": operands, "O": [{"%": number, "TT": ty}]})
    };
    let named = |name: &str| attribute("name", "0.a_str", name.into());
    let input = |name: &str, dtype: &str| {
        [
            named(name),
            attribute("shape", "1.a_intarray", json!([-1])),
            attribute("dtype", "1.a_dtype", dtype.into()),
        ]
    };
    let axis = [
        attribute("shape", "1.a_intarray", json!([1])),
        attribute("value", "0.a_f64", json!(0.0)),
        attribute("dtype", "1.a_dtype", "int32".into()),
    ];
    let operators = [
        operator("1.data", &input("table", "float32"), &[], 1, "0.t_f32"),
        operator("1.data", &input("ids", "int64"), &[], 2, "0.t_i64"),
        operator("1.abs", &[], &[2], 3, "0.t_i64"),
        operator("1.full", &axis, &[], 4, "0.t_i32"),
        operator("1.gather", &[], &[1, 3, 4], 5, "0.t_f32"),
        operator("1.fetch", &[named("rows"), attribute("col", "0.a_i32", json!(0))], &[5], 6, "0.t_f32"),
    ];
    let program =
        json!({"regions": [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": operators}]}]});
    let model = json!({"base_code": {"magic": "pir", "trainable": true, "version": 4}, "program": program});

    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("lookup.json"), model.to_string()).unwrap();
    sandbox.write_npy("table.npy", "<f4", "(3,)", &[10f32, 20.0, 30.0].map(f32::to_le_bytes).concat());
    sandbox
}

fn refuses_an_index_out_of_range(backend: &str, causes: &[&str]) {
    let sandbox = with_lookup();
    let line = format!("run lookup.json -i table=table.npy -i ids=ids.npy -o out --backend {backend}");
    sandbox.write_npy("ids.npy", "<i8", "(1,)", &3i64.to_le_bytes());
    sandbox.line(&line).fails(1, causes);
    assert!(!sandbox.path("out").exists());
    sandbox.write_npy("ids.npy", "<i8", "(1,)", &2i64.to_le_bytes());
    sandbox.line(&line).succeeds();
    assert_eq!(floats(&sandbox.read("out/output_0.npy")), [30.0]);
}

#[test]
fn an_index_out_of_range_is_named_with_its_operator() {
    for backend in ["cpu", "tensorrt-plan"] {
        refuses_an_index_out_of_range(backend, &["gather (output gather.5", "index 3"]);
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn onnx_runtime_refuses_an_index_out_of_range() {
    refuses_an_index_out_of_range("onnxruntime", &["Gather node", "idx=3"]);
}

#[test]
fn an_input_that_a_cut_leaves_out_may_still_be_given_but_is_not_made_up() {
    let sandbox = with_lookup();
    sandbox.write_npy("ids.npy", "<i8", "(1,)", &(-7i64).to_le_bytes());
    sandbox.line("run lookup.json --outputs abs.3 -i table=table.npy -i ids=ids.npy -o out").succeeds();
    assert!(sandbox.read("out/output_0.npy").ends_with(&7i64.to_le_bytes()));

    let mut options = umiak::Options::default();
    options.outputs.push("abs.3".into());
    let feeds = umiak::Model::open(sandbox.path("lookup.json")).unwrap().sample_inputs(&options).unwrap();
    assert_eq!(Vec::from_iter(feeds[0].iter().map(|(name, _)| name.as_str())), ["ids"]);
}
