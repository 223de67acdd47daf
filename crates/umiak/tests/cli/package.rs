//! `umiak package`: names, and the edits in a config.

use std::fs;

use crate::{MODEL, Sandbox};

const CONFIG: &str = "repo/net/config.pbtxt";
const PACKAGE: &str = "package MODEL -o repo --name net";

fn config(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.read(CONFIG)).unwrap()
}

#[test]
fn edits_to_the_config_are_kept_or_the_model_is_not_replaced() {
    let sandbox = Sandbox::new();
    sandbox.line(PACKAGE).succeeds();
    sandbox.line(&format!("{PACKAGE} --max-batch-size 4")).succeeds();
    assert!(config(&sandbox).contains("max_batch_size: 4"));
    sandbox.line(PACKAGE).succeeds();

    let edited = config(&sandbox).replace("size: 8", "size: 32") + "instance_group { count: 2 }\n";
    fs::write(sandbox.path(CONFIG), &edited).unwrap();
    let float_model = sandbox.read("repo/net/1/model.onnx");
    sandbox.line(&format!("{PACKAGE} --input-shape image=1x1x16x16")).fails(1, &["has been edited"]);
    assert_eq!(sandbox.read("repo/net/1/model.onnx"), float_model);

    assert!(sandbox.line(&format!("{PACKAGE} --precision fp16")).succeeds().stderr.contains("your edits"));
    assert_ne!(sandbox.read("repo/net/1/model.onnx"), float_model);
    assert_eq!(config(&sandbox), edited);
}

#[test]
fn additions_to_a_config_without_a_stamp_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.line(PACKAGE).succeeds();
    let edited = config(&sandbox).split('#').next().unwrap().to_owned() + "instance_group { count: 2 }\n";
    fs::write(sandbox.path(CONFIG), &edited).unwrap();
    sandbox.line(PACKAGE).succeeds();
    assert_eq!(config(&sandbox), edited);
}

#[test]
#[cfg(unix)]
fn a_model_in_a_hugging_face_cache_has_the_name_of_its_repository() {
    let (sandbox, cached) = (Sandbox::new(), "hub/models--PaddlePaddle--PP-Net");
    for folder in ["blobs", "snapshots/0a1b"] {
        fs::create_dir_all(sandbox.path(cached).join(folder)).unwrap();
    }
    for (name, blob) in [("inference.json", "blobs/11"), ("inference.pdiparams", "blobs/22")] {
        fs::copy(sandbox.path(MODEL).join(name), sandbox.path(cached).join(blob)).unwrap();
        let link = sandbox.path(cached).join("snapshots/0a1b").join(name);
        std::os::unix::fs::symlink(format!("../../{blob}"), link).unwrap();
    }
    sandbox.line(&format!("package {cached}/snapshots/0a1b -o repo")).succeeds();
    assert!(sandbox.path("repo/PP-Net/1/model.onnx").exists());
}

#[test]
fn models_that_share_a_folder_do_not_share_a_name() {
    let sandbox = Sandbox::new();
    for (name, extension) in ["det", "rec"].into_iter().flat_map(|name| [(name, "json"), (name, "pdiparams")])
    {
        let source = sandbox.path(MODEL).join("inference").with_extension(extension);
        fs::copy(source, sandbox.path(name).with_extension(extension)).unwrap();
    }
    for name in ["det", "rec"] {
        sandbox.line(&format!("package {name}.json -o repo")).succeeds();
        assert!(sandbox.path("repo").join(name).join("config.pbtxt").exists());
    }
}
