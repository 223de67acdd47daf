//! The bytes that are written, and external data.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use umiak_ir::{Builder, DType, ErrorKind, Tensor, interrupt};
use umiak_onnx::{Model, Opset, Target, export};

fn weight(fill: f32) -> Tensor {
    Tensor::new(&[40, 40], vec![fill; 1600])
}

fn model(fill: f32) -> Model {
    let mut b = Builder::new();
    let (x, weight) = (b.input("x", DType::F32, &[None, Some(40)]).unwrap(), b.tensor(weight(fill)));
    let y = b.matmul(x, weight).unwrap();
    b.output("y", y);
    export(&b.finish(), Opset::default(), Target::OnnxRuntime).unwrap()
}

fn data_files(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".data") || name.ends_with(".partial")).collect()
}

/// Checks that the model is beside exactly the data file that it names, and gives that file's contents.
fn referenced_data(path: &Path) -> Vec<u8> {
    let folder = path.parent().unwrap();
    let [name] = &data_files(folder)[..] else { panic!("{:?}", data_files(folder)) };
    assert!(String::from_utf8_lossy(&fs::read(path).unwrap()).contains(name));
    fs::read(folder.join(name)).unwrap()
}

#[test]
fn the_same_graph_gives_the_same_bytes_in_memory_and_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("模型 1.onnx");
    assert_eq!(model(1.0).save(&path, false).unwrap(), std::slice::from_ref(&path));
    assert_eq!(fs::read(path).unwrap(), model(1.0).to_bytes().unwrap());
}

#[test]
fn new_external_data_replaces_the_old_only_once_it_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    model(1.0).save(&path, true).unwrap();

    let next = model(2.0);
    let stopped = interrupt::watching(Arc::new(true.into()), || next.save(&path, true));
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(referenced_data(&path), weight(1.0).bytes()[..]);

    next.save(&path, true).unwrap();
    assert_eq!(referenced_data(&path), weight(2.0).bytes()[..]);
}

#[test]
fn a_renamed_or_copied_model_keeps_its_data() {
    for (name, keeps_original) in
        [("v1.onnx", false), ("v1.onnx", true), ("backup", true), ("old/v1.onnx", false)]
    {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        let first_data = model(1.0).save(&path, true).unwrap().remove(1);
        fs::create_dir(folder.path().join("old")).unwrap();
        fs::copy(&path, folder.path().join(name)).unwrap();
        if !keeps_original {
            fs::remove_file(&path).unwrap();
        }
        let second_data = model(2.0).save(&path, true).unwrap().remove(1);
        model(3.0).save(&path, true).unwrap();
        assert_eq!(fs::read(first_data).unwrap(), weight(1.0).bytes()[..], "{name}");
        assert!(!second_data.exists());
    }
}

#[test]
fn writers_at_the_same_time_leave_a_matching_pair() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("model.onnx");
    for _ in 0..20 {
        std::thread::scope(|scope| {
            for fill in [1.0, 2.0, 3.0] {
                scope.spawn(move || model(fill).save(path, true).unwrap());
            }
        });
        assert_eq!(referenced_data(path).len(), weight(0.0).bytes().len());
    }
}

#[test]
fn a_model_over_2_gb_does_not_fit_in_one_message() {
    // The zeros are never touched, so they take no memory.
    let mut b = Builder::new();
    let weight = b.tensor(Tensor::zeros(DType::F32, &[1 << 15, 1 << 14]));
    b.output("y", weight);
    let model = export(&b.finish(), Opset::default(), Target::OnnxRuntime).unwrap();
    assert!(model.to_bytes().unwrap_err().to_string().contains("over 2 GB"));
}
