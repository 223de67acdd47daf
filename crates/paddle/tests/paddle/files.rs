//! Files as people really have them give the clean result.

use umiak_paddle::{Format, ImportOptions, Program, import};

use crate::models::*;

#[test]
fn a_model_is_found_by_file_prefix_folder_or_weights() {
    for (graph, extension) in [(pir::affine(), "json"), (legacy::affine("w"), "pdmodel")] {
        let name = format!("模型 v1.2/net.v2.{extension}");
        let root = folder(&[
            (&name, &graph),
            ("模型 v1.2/net.v2.pdiparams", &affine_weights()),
            ("模型 v1.2/net.v2.pdiparams.info", b"\x80\x02"),
            ("模型 v1.2/config.json", b"{\"labels\": []}"),
        ]);
        for path in [name.as_str(), "模型 v1.2/net.v2", "模型 v1.2/net.v2.pdiparams", "模型 v1.2", ""] {
            assert_is_affine(&root.path().join(path));
        }
    }
}

#[test]
fn json_is_preferred_when_a_model_comes_in_both_formats() {
    let root = folder(&[("m.pdmodel", &legacy::affine("w")), ("m.json", &pir::affine())]);
    assert_eq!(Program::open(root.path()).unwrap().format(), Format::Pir);
    assert_eq!(Program::open(&root.path().join("m")).unwrap().format(), Format::Pir);
}

#[test]
fn paddle_1_folders_are_read() {
    let (graph, weights) = (legacy::affine("w"), affine_weights());
    assert_is_affine(folder(&[("__model__", &graph), ("__params__", &weights)]).path());
    assert_is_affine(folder(&[("model", &graph), ("params", &weights)]).path());

    let (a, w) = weights.split_at(weights.len() / 2);
    let separate = folder(&[("__model__", &graph), ("a", a), ("w", w)]);
    assert_is_affine(separate.path());
    assert_eq!(Program::open(separate.path()).unwrap().contents().unwrap().1.unwrap(), weights);
}

#[test]
fn a_parameter_that_is_not_persistable_has_no_stored_value() {
    let mut file: serde_json::Value = serde_json::from_slice(&pir::affine()).unwrap();
    let mut state = pir::parameter(9, "dropout_state", &[]);
    state["OA"] = serde_json::json!([0, 1, 0]);
    file["program"]["regions"][0]["blocks"][0]["ops"].as_array_mut().unwrap().insert(0, state);
    assert_is_affine(
        folder(&[("m.json", file.to_string().as_bytes()), ("m.pdiparams", &affine_weights())]).path(),
    );
}

#[test]
fn a_published_archive_is_read_in_place() {
    let tar = archive(&[
        ("det_infer/._inference.pdmodel", b"\0\x05\x16\x07"),
        ("det_infer/inference.pdiparams", &affine_weights()),
        ("det_infer/inference.yml", b"Global:"),
        ("./det_infer/inference.pdmodel", &legacy::affine("w")),
    ]);
    let root = folder(&[("det_infer.tar", &tar)]);
    let path = root.path().join("det_infer.tar");
    assert_is_affine(&path);
    let program = Program::open(&path).unwrap();
    assert_eq!(program.beside("inference.yml").unwrap().1, "Global:");
    assert_eq!(program.files(), [path]);
}

#[test]
fn named_weights_go_with_every_way_of_naming_the_graph() {
    let tar = archive(&[("m.json", &pir::affine())]);
    let root = folder(&[("net/m.json", &pir::affine()), ("m.tar", &tar), ("other", &affine_weights())]);
    let weights = root.path().join("other");
    for name in ["net/m.json", "net/m", "net", "m.tar"] {
        let program = Program::from_files(&root.path().join(name), Some(&weights)).unwrap();
        assert_eq!(program.contents().unwrap().1.unwrap(), affine_weights());
        assert_eq!(program.files()[1], weights);
    }
}

#[test]
fn json_survives_editors() {
    let pretty = format!("{:#}\n", serde_json::from_slice::<serde_json::Value>(&pir::affine()).unwrap());
    let windows = format!("\u{feff}{}", pretty.replace('\n', "\r\n"));
    let variants = [
        format!("\n\t{}", pretty.replace("\":", "\" :")).into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ];
    for text in variants {
        let root = folder(&[("m.json", &text), ("m.pdiparams", &affine_weights())]);
        assert_is_affine(root.path());
    }
}

#[test]
fn json_survives_tools_that_hold_integers_as_doubles() {
    for end in ["9223372036854776000", "9.223372036854776e+18"] {
        let list = |name, entry: serde_json::Value| pir::attribute(name, "1.a_intarray", [entry].into());
        let bounds = [list("axes", 1.0.into()), list("starts", 1.into()), list("ends", "END".into())];
        let file =
            pir::file(&[pir::input(1, "x", &[-1, 2]), pir::op("1.slice", &[1], 2, &bounds), pir::fetch(2)]);
        let file = String::from_utf8(file).unwrap().replace("\"END\"", end);
        assert_eq!(run(&load(file.into_bytes(), &ImportOptions::default()).unwrap(), [3.0, 4.0]), [4.0]);
    }
}

#[test]
fn a_protobuf_that_opens_like_json_is_still_a_protobuf() {
    let model = |name: String| {
        legacy::main_block(&[legacy::op("relu", "X=x -> Out=y", &[]), legacy::variable(&name, &[], false)])
    };
    let graph =
        (0..60).map(|length| model("v".repeat(length))).find(|graph| graph.starts_with(b"\n{")).unwrap();
    assert_eq!(run(&load(graph, &ImportOptions::default()).unwrap(), [1.0, -1.0]), [1.0, 0.0]);
}

#[test]
fn weights_are_shared_not_copied() {
    let weights = umiak_ir::Bytes::from(stored(&[100, 2], &[0.5; 200]));
    let ops =
        [pir::parameter(1, "w", &[100, 2]), pir::input(2, "x", &[1, 2]), pir::op("1.add", &[2, 1], 3, &[])];
    let graph = pir::file(&[&ops[..], &[pir::fetch(3)]].concat());
    let graph =
        import(&Program::from_bytes(graph.into(), Some(weights.clone())).unwrap(), &Default::default())
            .unwrap();
    let constant = graph.constant(graph.all_nodes()[0].inputs[1]).unwrap();
    assert!(weights.as_ptr_range().contains(&constant.bytes().as_ptr()));
}

#[test]
fn a_program_describes_itself() {
    let program = Program::from_bytes(pir::affine().into(), None).unwrap();
    let input = &program.inputs()[0];
    assert_eq!(
        (input.name.as_str(), input.dtype.as_str(), &input.shape[..]),
        ("x", "float32", &[None, Some(2)][..])
    );
    assert_eq!(program.output_names(), ["y"]);
    assert_eq!(Vec::from_iter(program.operator_counts()), [("add".into(), 1), ("multiply".into(), 1)]);
    assert!(!program.has_weights());
}

#[test]
fn a_graph_left_from_another_export_is_not_taken_silently() {
    let other = legacy::main_block(&[
        legacy::variable("w", &[2], true),
        legacy::variable("a", &[2], true),
        legacy::op("elementwise_mul", "X=x Y=w -> Out=scaled", &[]),
        legacy::op("elementwise_sub", "X=scaled Y=a -> Out=y", &[]),
    ]);
    let root =
        folder(&[("m.json", &pir::affine()), ("m.pdmodel", &other), ("m.pdiparams", &affine_weights())]);
    for name in ["", "m", "m.pdiparams"] {
        assert_refused(open(&root.path().join(name)), &["m.json", "m.pdmodel", "different models"]);
    }
    assert_is_affine(&root.path().join("m.json"));
}

#[test]
fn a_stale_graph_that_the_weights_do_not_fit_is_passed_over() {
    let stale = pir::file(&[pir::parameter(1, "w", &[5]), pir::fetch(1)]);
    let graph = legacy::affine("w");
    assert_is_affine(
        folder(&[("m.json", &stale), ("m.pdmodel", &graph), ("m.pdiparams", &affine_weights())]).path(),
    );
}
