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
    assert_refused(read(pir::file(&[pir::full(1, &[1; 1000], 1.0), pir::fetch(1)])), &["rank 1000"]);
}

#[test]
fn an_oversized_graph_is_refused_unread() {
    let root = folder(&[]);
    std::fs::File::create(root.path().join("m.pdmodel")).unwrap().set_len((1 << 30) + 1).unwrap();
    assert_refused(open(root.path()), &["bytes of graph"]);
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
    for name in ["../secret", "/secret"] {
        let root = folder(&[("m/__model__", &legacy::affine(name)), ("m/a", &tensor), ("secret", &tensor)]);
        assert_refused(open(&root.path().join("m")), &[name, "outside the model's folder"]);
    }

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

#[test]
fn an_archive_cannot_claim_endless_names_or_contents() {
    let claiming = |kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_path("m.json").unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        let root = folder(&[("m.tar", header.as_bytes())]);
        let path = root.path().join("m.tar");
        std::fs::File::options().write(true).open(&path).unwrap().set_len(100 << 20).unwrap();
        open(&path)
    };
    assert_refused(claiming(tar::EntryType::GNULongName, 1 << 32), &["bytes of headers"]);
    assert_refused(claiming(tar::EntryType::XHeader, 1 << 32), &["bytes of headers"]);
    assert_refused(claiming(tar::EntryType::Regular, 1 << 50), &["`m.json` is incomplete"]);
}

#[test]
fn a_link_in_an_archive_is_not_followed() {
    let outside = folder(&[("secret", &affine_weights())]);
    let mut builder = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Symlink);
    header.set_size(0);
    builder.append_link(&mut header, "m.pdiparams", outside.path().join("secret")).unwrap();
    let tar = [builder.get_ref().clone(), archive(&[("m.json", &pir::affine())])].concat();
    assert_refused(open(&folder(&[("m.tar", &tar)]).path().join("m.tar")), &["weights are missing"]);
}

#[test]
fn too_many_variables_are_refused_before_they_are_decoded() {
    assert_refused(read(field(1, &field(3, &[]).repeat(1_000_001)).repeat(4)), &["4000000 variables"]);
    let many = format!(r#"{{"types":"{}"}}"#, "t_dtensor".repeat(4_000_001));
    assert_refused(read(many.into_bytes()), &["4000000 variables"]);
}

#[test]
fn endless_lists_and_names_are_refused() {
    let numbers = format!(r#"{{"list":[{}1]}}"#, "1,".repeat(1 << 22));
    assert_refused(read(numbers.into_bytes()), &["4194304 items in one list"]);
    let relu = |attribute| legacy::main_block(&[legacy::op("relu", "X=x -> Out=y", &[field(4, attribute)])]);
    let (one_by_one, packed) = (b"\x30\x01".repeat((1 << 22) + 1), field(15, &vec![1; 1 << 25]));
    assert_refused(read(relu(&one_by_one)), &["4194304 items in one list"]);
    assert_refused(read(relu(&packed)), &["bytes in an attribute"]);

    let long = "n".repeat(5000);
    assert_refused(read(legacy::affine(&long)), &["bytes in a name"]);
    assert_refused(read(pir::file(&[pir::input(1, &long, &[1])])), &["bytes in a name"]);
    assert_refused(read(pir::file(&[pir::op(&long, &[], 1, &[])])), &["bytes in an operator's name"]);
}

#[test]
fn a_few_operators_cannot_become_a_huge_graph() {
    let size = [pir::attribute("n", "0.a_i32", json!(1024))];
    let chain = (1..100).map(|id| pir::op("1.lrn", &[id], id + 1, &size));
    let ops: Vec<_> =
        [pir::input(1, "x", &[1, 2048, 1])].into_iter().chain(chain).chain([pir::fetch(100)]).collect();
    assert_refused(read(pir::file(&ops)), &["steps", "limit"]);
}

#[test]
fn a_window_whose_span_would_overflow_is_refused() {
    let dilations = [pir::attribute("dilations", "1.a_intarray", json!([i32::MAX]))];
    let operands = [pir::input(1, "x", &[1, 1, 4]), pir::input(2, "filter", &[1, 1, 1 << 40])];
    let size = [pir::attribute("output_size", "1.a_intarray", json!([9]))];
    let rest = [pir::op("1.conv2d_transpose", &[1, 2], 3, &[dilations, size].concat()), pir::fetch(3)];
    assert_refused(read(pir::file(&[operands, rest].concat())), &["at most 1048576"]);
}
