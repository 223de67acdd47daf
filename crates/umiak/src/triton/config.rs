//! Triton's `config.pbtxt`.

use umiak_ir::{Graph, Port};

/// `max_batch_size` is 0 for a model that is not batched. The elements of `shape_inputs` decide sizes.
pub fn text(
    name: &str,
    platform: &str,
    max_batch_size: usize,
    graph: &Graph,
    shape_inputs: &[&String],
) -> String {
    let is_batched = max_batch_size > 0;
    let mut text =
        format!("name: {}\nplatform: \"{platform}\"\nmax_batch_size: {max_batch_size}\n", quoted(name));
    for (field, ports) in [("input", graph.inputs()), ("output", graph.outputs())] {
        for port in ports {
            let is_shape = field == "input" && shape_inputs.contains(&&port.name);
            let mark = if is_shape { "  is_shape_tensor: true\n" } else { "" };
            text += &format!("{field} {{\n{}{mark}}}\n", tensor(graph, port, is_batched));
        }
    }
    if is_batched {
        text += "dynamic_batching {}\n";
    }
    text
}

fn tensor(graph: &Graph, port: &Port, is_batched: bool) -> String {
    let dims = &graph.shape(port.value)[usize::from(is_batched)..];
    let dims: Vec<_> = dims.iter().map(|dim| dim.known().unwrap_or(-1).to_string()).collect();
    // Triton has no empty `dims`: a scalar travels as one element.
    let shape = match (dims.is_empty(), is_batched) {
        (false, _) => format!("dims: [{}]", dims.join(", ")),
        (true, false) => "dims: [1]".into(),
        (true, true) => "dims: [1]\n  reshape { shape: [] }".into(),
    };
    format!(
        "  name: {}\n  data_type: TYPE_{}\n  {shape}\n",
        quoted(&port.name),
        graph.dtype(port.value).kserve_name()
    )
}

/// Protobuf's text format reads the escapes of a Rust byte string.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.as_bytes().escape_ascii())
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType};

    use super::*;

    #[test]
    fn the_batch_axis_is_left_out_and_names_stay_text() {
        let mut b = Builder::new();
        let x = b.input("x\" }\n", DType::F32, &[None, Some(3), None]).unwrap();
        let label = b.input("label", DType::I64, &[None]).unwrap();
        b.output("y", x);
        b.output("z", label);
        let text = text("net", "onnxruntime_onnx", 8, &b.finish(), &[&"label".into()]);
        assert!(text.contains("name: \"x\\\" }\\n\"\n  data_type: TYPE_FP32\n  dims: [3, -1]\n"), "{text}");
        assert!(text.contains("data_type: TYPE_INT64\n  dims: [1]\n  reshape { shape: [] }\n"), "{text}");
        assert_eq!(text.matches("is_shape_tensor: true").count(), 1);
        assert!(text.ends_with("dynamic_batching {}\n"));
    }
}
