//! The settings that make Triton's ONNX Runtime back end hand the model to TensorRT.

use umiak_ir::{DType, Graph, Result, ensure};
use umiak_tensorrt::Profile;

use super::config::quoted;
use crate::engine::shape_lists;

/// The `optimization` block of the config. Without ranges, ONNX Runtime builds again as new shapes come.
pub fn text(graph: &Graph, profiles: &[Profile], workspace: Option<u64>) -> Result<String> {
    ensure!(profiles.len() < 2, Input, "Triton's TensorRT accelerator takes one range for each input");
    let nodes = graph.all_nodes();
    let precision = if nodes.iter().any(|node| node.op.is_quantization()) {
        "INT8"
    } else if nodes.iter().any(|node| graph.dtype(node.output()) == DType::F16) {
        "FP16"
    } else {
        "FP32"
    };
    let mut parameters = vec![("precision_mode".to_owned(), precision.to_owned())];
    parameters.extend(workspace.map(|bytes| ("max_workspace_size_bytes".into(), bytes.to_string())));
    for profile in profiles {
        let lists = shape_lists(profile, str::to_owned)?.into_iter();
        parameters.extend(lists.map(|(bound, list)| (format!("trt_profile_{bound}_shapes"), list)));
    }
    let line = |(key, value): &(String, String)| {
        format!("      parameters {{ key: \"{key}\" value: {} }}\n", quoted(value))
    };
    Ok(format!(
        "optimization {{\n  execution_accelerators {{\n    gpu_execution_accelerator {{\n      name: \"tensorrt\"\n{}    }}\n  }}\n}}\n",
        String::from_iter(parameters.iter().map(line))
    ))
}
