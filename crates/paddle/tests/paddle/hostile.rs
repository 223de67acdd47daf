//! Damaged and hostile files are refused, without a panic, a hang or a large allocation.

use serde_json::json;
use umiak_ir::{Graph, Result};
use umiak_paddle::{ImportOptions, Program, unsupported};

use crate::models::*;

fn read(graph: Vec<u8>) -> Result<Graph> {
    load(graph, &ImportOptions::default())
}

fn relu_of(dims: &[i64]) -> Vec<u8> {
    pir::file(&[pir::input(1, "x", dims), pir::op("1.relu", &[1], 2, &[]), pir::fetch(2)])
}

#[test]
fn undefined_and_cyclic_values_are_refused() {
    let cycle = [pir::op("1.relu", &[2], 1, &[]), pir::op("1.relu", &[1], 2, &[]), pir::fetch(2)];
    assert_refused(read(pir::file(&cycle)), &["value 2", "nothing before it defines"]);
    let twice = [pir::input(1, "x", &[2]), pir::op("1.relu", &[1], 1, &[]), pir::fetch(1)];
    assert_refused(read(pir::file(&twice)), &["defined twice"]);
    assert_refused(
        read(legacy::main_block(&[legacy::op("relu", "X=y -> Out=y", &[])])),
        &["`y`", "no value"],
    );
}

#[test]
fn a_block_cannot_contain_itself() {
    for index in [0, 7, -1] {
        let graph = legacy::main_block(&[legacy::op("while", "Condition=x ->", &[legacy::sub_block(index)])]);
        assert_refused(read(graph), &["does not exist, or belongs to two operators"]);
    }
}

#[test]
fn deep_nesting_is_refused() {
    let branch = |inner| legacy::op("conditional_block", "Cond=x ->", &[legacy::sub_block(inner)]);
    let blocks = (2..10_000).flat_map(|inner| field(1, &branch(inner)));
    assert_refused(
        read(legacy::main_block(&[branch(1)]).into_iter().chain(blocks).collect()),
        &["64 levels"],
    );

    let open = r##"{"#":"1.if","A":[],"I":[{"%":1}],"O":[],"regions":[{"blocks":[]},{"blocks":[{"ops":["##;
    let nested = open.repeat(1000) + &"]}]}]}".repeat(1000);
    let file = String::from_utf8(pir::file(&[pir::input(1, "x", &[1]), json!("HERE")])).unwrap();
    assert_refused(read(file.replace("\"HERE\"", &nested).into_bytes()), &["64 levels"]);
    let brackets = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_refused(read(file.replace("\"HERE\"", &brackets).into_bytes()), &["not a valid Paddle program"]);
}

#[test]
fn loops_that_would_be_converted_endlessly_often_are_refused() {
    // Each level finds that `y` need not be carried, and starts over.
    let level = |inner| {
        [
            legacy::op("assign", "X=y -> Out=y", &[]),
            legacy::op("while", "Condition=x ->", &[legacy::sub_block(inner)]),
        ]
    };
    let start = [legacy::op("mean", "X=x -> Out=x", &[]), legacy::op("assign", "X=x -> Out=y", &[])];
    let blocks = (2..16).flat_map(|inner| field(1, &level(inner).concat())).chain(field(1, &level(0)[0]));
    let graph = legacy::main_block(&[start, level(1)].concat()).into_iter().chain(blocks).collect();
    assert_refused(read(graph), &["nest too deeply"]);
}

#[test]
fn impossible_shapes_are_refused() {
    assert_refused(read(relu_of(&[-7])), &["`x`", "negative extent"]);
    assert_refused(read(relu_of(&[1 << 62, 1 << 62])), &["`x`", "limit"]);
    assert_refused(read(relu_of(&[1; 17])), &["`x`", "16 axes"]);
}

#[test]
fn too_many_operators_are_refused_before_they_are_decoded() {
    assert_refused(read(field(1, &field(4, &[]).repeat(1_000_001))), &["1000000 operators"]);
    let many = format!(r#"{{"ops":[{}]}}"#, r#"{"O":[]},"#.repeat(1_000_001));
    assert_refused(read(many.into_bytes()), &["1000000 operators"]);
}

#[test]
fn a_tiny_file_cannot_claim_a_huge_tensor() {
    let graph = pir::file(&[pir::parameter(1, "w", &[1 << 20, 1 << 19]), pir::fetch(1)]);
    let weights = stored(&[1 << 20, 1 << 19], &[0.0]);
    assert_refused(Program::from_bytes(graph.clone().into(), Some(weights.into())), &["`w`", "truncated"]);
    assert_refused(
        load(graph.clone(), &ImportOptions { seeded_weights: true, ..Default::default() }),
        &["limit"],
    );
    assert_eq!(
        unsupported(&Program::from_bytes(graph.into(), None).unwrap(), &Default::default()).unwrap(),
        []
    );

    let filled = read(pir::file(&[pir::full(1, &[1 << 18, 1 << 18], 1.0), pir::fetch(1)])).unwrap();
    assert!(filled.constant(filled.outputs()[0].value).is_none(), "the huge constant was made");
}

#[test]
fn names_cannot_leave_the_models_folder() {
    let tensor = stored(&[2], &[1.0; 2]);
    let root =
        folder(&[("m/__model__", &legacy::affine("../secret")), ("m/a", &tensor), ("secret", &tensor)]);
    assert_refused(open(&root.path().join("m")), &["../secret", "outside the model's folder"]);

    for name in ["../m.json", "/m.json"] {
        let root = folder(&[("m.tar", &archive(&[(name, &pir::affine())]))]);
        assert_refused(open(&root.path().join("m.tar")), &[name, "outside the archive"]);
    }
}

#[test]
fn a_truncated_archive_is_refused() {
    let tar = archive(&[("m.json", &pir::affine())]);
    assert_refused(open(&folder(&[("m.tar", &tar[..600])]).path().join("m.tar")), &["cut short"]);
}
