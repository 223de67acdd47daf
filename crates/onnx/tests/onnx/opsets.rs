//! Choosing, raising and refusing opsets.

use umiak_ir::{Builder, DType, ErrorKind, Graph, Op, Origin, PadMode, Result, Tensor, Value};
use umiak_onnx::{Opset, Target, export, lowest_opset};

fn graph(operator: &str, body: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Graph {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[None, Some(2), Some(4), Some(4)]).unwrap();
    b.set_origin(Origin { operator: operator.into(), output: "y".into(), place: "operator 3".into() });
    let y = body(&mut b, x).unwrap();
    b.output("y", y);
    b.finish()
}

fn quantized(axis: Option<usize>) -> Graph {
    graph("quantize_linear", |b, x| {
        let step =
            b.tensor(if axis.is_some() { Tensor::vector(&[0.5f32, 0.25]) } else { Tensor::scalar(0.5f32) });
        b.op(Op::Quantize { axis }, &[x, step])
    })
}

fn written(graph: &Graph, opset: Opset) -> Result<u32> {
    export(graph, opset, Target::OnnxRuntime).map(|model| model.opset())
}

#[test]
fn per_channel_quantization_needs_opset_13_and_per_tensor_10() {
    assert_eq!(lowest_opset(&quantized(None)), Some(10));
    assert_eq!(lowest_opset(&quantized(Some(1))), Some(13));
}

#[test]
fn an_opset_that_is_too_low_is_refused_with_the_operator_and_the_way_out() {
    let refusal = written(&quantized(Some(1)), Opset::Exactly(12)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
    for part in ["quantize_linear", "operator 3", "needs opset 13", "--opset 13"] {
        assert!(refusal.to_string().contains(part), "{refusal}");
    }
}

#[test]
fn the_default_is_17_and_is_raised_only_when_needed() {
    let wrapped = graph("pad3d", |b, x| {
        let (pads, value) = (b.ints(&[0, 0, 1, 1, 0, 0, 1, 1]), b.scalar(DType::F32, 0));
        b.op(Op::Pad(PadMode::Wrap), &[x, pads, value])
    });
    assert_eq!(written(&quantized(Some(1)), Opset::default()).unwrap(), 17);
    assert_eq!(written(&quantized(Some(1)), Opset::AtLeast(7)).unwrap(), 13);
    assert_eq!(written(&wrapped, Opset::default()).unwrap(), 19);
}

#[test]
fn opsets_outside_the_range_are_refused() {
    for opset in [Opset::Exactly(9), Opset::Exactly(24), Opset::AtLeast(24)] {
        assert!(written(&quantized(None), opset).unwrap_err().to_string().contains("10 to 23"));
    }
}
