//! Implicit quantization, for older TensorRT: a float graph, and a file of its tensors' steps.

use std::fmt::Write;

use rustc_hash::FxHashMap;
use umiak_ir::{Graph, Node, Op, Rebuild, Result, Value, Verbatim, ensure};

use crate::HIGHEST_LEVEL;
use crate::layer::quantize_step;
use crate::weight::{Weight, step_for};

/// TensorRT expects the space.
const CACHE_HEADER: &str = "TRT-8XXX-EntropyCalibration2 \n";

/// The float graph, in which each tensor that was quantized has that quantization's range.
pub fn strip(graph: &Graph) -> Result<Graph> {
    let mut ranges = FxHashMap::<Value, f32>::default();
    for node in graph.all_nodes() {
        if let Some(step) = quantize_step(graph, node) {
            let range = ranges.entry(node.inputs[0]).or_default();
            *range = range.max(step * HIGHEST_LEVEL);
        }
    }
    with_ranges(graph, &|value| ranges.get(&value).copied(), &mut |r, node| {
        let Op::Dequantize { axis } = node.op else { return Ok(None) };
        if let Some(weight) = Weight::of(r.source, node.output()) {
            return Ok(Some(r.tensor(weight.real()?)));
        }
        let is_inverse =
            |other: &&Node| other.op == Op::Quantize { axis } && other.inputs[1..] == node.inputs[1..];
        let source = r.source.producer(node.inputs[0]).filter(is_inverse).map(|quantize| quantize.inputs[0]);
        source.map(|source| r.mapped(source)).transpose()
    })
}

/// The text of a calibration cache, from the names and ranges of an ONNX file's tensors.
pub fn calibration_cache(ranges: &[(String, f32)]) -> Result<String> {
    let mut text = String::from(CACHE_HEADER);
    for (name, step) in ranges.iter().filter_map(|(name, range)| Some((name, step_for(*range)?))) {
        ensure!(
            !name.contains(['\n', '\r']),
            Unsupported,
            "a calibration cache cannot hold the name {name:?}"
        );
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{name}: {:08x}", step.to_bits());
    }
    ensure!(
        text != CACHE_HEADER,
        Input,
        "the model is not quantized, so there is no calibration cache to write"
    );
    Ok(text)
}

type Replace<'a> = dyn FnMut(&mut Rebuild, &Node) -> Result<Option<Value>> + 'a;

/// A copy of `graph` in which `replace` may remake nodes, and `range_of` overrides the values' ranges.
pub(crate) fn with_ranges(
    graph: &Graph,
    range_of: &dyn Fn(Value) -> Option<f32>,
    replace: &mut Replace,
) -> Result<Graph> {
    let note = |r: &mut Rebuild, old: Value, new: Value| {
        range_of(old).into_iter().for_each(|range| r.set_range(new, range))
    };
    let mut r = Rebuild::new(graph);
    let inputs = r.copy_inputs()?;
    graph.inputs().iter().zip(&inputs).for_each(|(port, &input)| note(&mut r, port.value, input));
    let results = r.copy_block(graph.main(), &inputs, &mut |r: &mut Rebuild, node: &Node| {
        if !node.blocks.is_empty() {
            return Ok(None);
        }
        let results = match replace(r, node)? {
            Some(result) => vec![result],
            None => {
                r.mapped_all(&node.inputs).and_then(|inputs| r.copy_node(node, &inputs, &mut Verbatim))?
            }
        };
        node.outputs.iter().zip(&results).for_each(|(&old, &new)| note(r, old, new));
        Ok(Some(results))
    })?;
    graph.outputs().iter().zip(results).for_each(|(port, value)| r.output_as(port, value));
    Ok(r.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn the_cache_has_the_bits_of_each_step() {
        let text = calibration_cache(&[("x".into(), 1.0), ("dead".into(), 0.0)]).unwrap();
        assert_eq!(text, "TRT-8XXX-EntropyCalibration2 \nx: 3c010204\n");
    }

    #[test]
    fn a_float_model_and_a_name_with_a_line_break_are_refused() {
        assert!(calibration_cache(&[]).unwrap_err().to_string().contains("not quantized"));
        assert!(calibration_cache(&[("a\nb: 00000000".into(), 1.0)]).is_err());
    }

    #[test]
    fn stripping_leaves_floats_with_the_quantizers_ranges() {
        let stripped = strip(&graph_of(|net, x| {
            let y = net.quantized_conv(x, 0.02, 1)?;
            net.b.set_range(y, 99.0);
            net.quantized_conv(y, 0.05, 1)
        }))
        .unwrap();
        assert_eq!(operators(&stripped), "Conv Conv");
        let ranges =
            stripped.all_nodes().into_iter().map(|node| stripped.range(node.inputs[0]).and_then(step_for));
        assert_eq!(Vec::from_iter(ranges), [Some(0.02), Some(0.05)]);
    }
}
