use umiak_ir::{Graph, Op, Result, Tensor};

use super::*;
use crate::testing::*;

/// The middle layer reads one huge channel, which it ignores, beside three small ones.
fn network(decides: bool) -> Graph {
    graph_of(|net, x| {
        let y = net.float_conv(x)?;
        let y = net.b.relu(y)?;
        let y = net.channel_affine(y, [300.0, 1.0, 1.0, 1.0])?;
        let mut weight = net.weight(&[CHANNELS, CHANNELS, 3, 3]).to_f32s();
        weight.chunks_mut(CHANNELS * 9).for_each(|filter| filter[..9].fill(0.0));
        let weight = net.b.tensor(Tensor::new(&[CHANNELS, CHANNELS, 3, 3], weight));
        let y = net.conv(y, weight, 1)?;
        let y = net.b.relu(y)?;
        let y = net.float_conv(y)?;
        if decides {
            net.b.op(Op::ArgExtreme { largest: true, axis: 1, keep_axis: false }, &[y])
        } else {
            Ok(y)
        }
    })
}

fn calibrated(graph: &Graph, method: Method, max_error: Option<f64>) -> Result<Calibration> {
    calibrate(
        graph,
        &Vec::from_iter((10..14).map(sample)),
        CalibrateOptions { method, max_error: max_error.unwrap_or(f64::INFINITY) },
        &mut |_, _, _| (),
    )
}

#[test]
fn every_method_quantizes_a_plain_network_closely() {
    let graph = graph_of(|net, x| {
        let y = net.float_conv(x)?;
        let y = net.b.relu(y)?;
        net.float_conv(y)
    });
    for method in [Method::MinMax, Method::Percentile(99.99), Method::Mse] {
        let result = calibrated(&graph, method, None).unwrap();
        let quantized = result.plan.apply(&graph).unwrap();
        assert_eq!(operators(&quantized), "Q DQ Conv Relu Q DQ Conv");
        assert!(result.error > 0.0 && result.error < 0.02, "{method:?}: {}", result.error);
        assert!(
            result.layers.iter().all(|layer| layer.is_quantized && layer.error > 0.0 && layer.error < 0.02)
        );
        assert!(difference(&graph, &quantized) < 0.2, "{method:?}");
    }
}

#[test]
fn small_channels_keep_their_precision_in_a_depthwise_layer() {
    let graph = graph_of(|net, x| {
        let y = net.channel_affine(x, [100.0, 2.0, 2.0, 2.0])?;
        let y = net.b.relu(y)?;
        let mut weight = net.weight(&[CHANNELS, 1, 3, 3]).to_f32s();
        weight[..9].iter_mut().for_each(|tap| *tap /= 50.0);
        let weight = net.b.tensor(Tensor::new(&[CHANNELS, 1, 3, 3], weight));
        net.conv(y, weight, CHANNELS)
    });
    let mut result = calibrated(&graph, Method::MinMax, None).unwrap();
    assert!(result.error < 0.01, "{}", result.error);
    let equalized = difference(&graph, &result.plan.apply(&graph).unwrap());
    result.plan.channel_ranges.clear();
    assert!(difference(&graph, &result.plan.apply(&graph).unwrap()) > 10.0 * equalized);
}

#[test]
fn max_error_leaves_the_sensitive_layer_in_float() {
    for decides in [false, true] {
        let graph = network(decides);
        assert!(calibrated(&graph, Method::MinMax, None).unwrap().error > 0.2);
        let result = calibrated(&graph, Method::MinMax, Some(0.05)).unwrap();
        assert_eq!(Vec::from_iter(result.layers.iter().map(|layer| layer.is_quantized)), [true, false, true]);
        assert!(result.error > 0.0 && result.error <= 0.05);
        assert!(result.layers[1].error > 10.0 * result.layers[2].error);
    }
}

#[test]
fn a_max_error_of_zero_leaves_the_graph_as_it_was() {
    let graph = network(false);
    let result = calibrated(&graph, Method::Mse, Some(0.0)).unwrap();
    assert_eq!((result.error, difference(&graph, &result.plan.apply(&graph).unwrap())), (0.0, 0.0));
}

#[test]
fn mistakes_are_named() {
    let graph = network(false);
    let message =
        |graph: &Graph, samples: &[Vec<Tensor>]| quantize_all(graph, samples).unwrap_err().to_string();
    assert!(message(&graph, &[]).contains("at least one sample"));
    let not_finite = vec![Tensor::new(&[1, CHANNELS, 6, 6], vec![f32::NAN; CHANNELS * 36])];
    assert_eq!(message(&graph, &[sample(1), not_finite]), "sample 2: the tensor x is not finite");
    assert!(
        message(&quantize_all(&graph, &[sample(1)]).unwrap(), &[sample(1)]).contains("already quantized")
    );
    assert!(message(&graph_of(|net, x| net.b.relu(x)), &[sample(1)]).contains("no float32 convolution"));
    assert!(calibrated(&graph, Method::Percentile(0.0), None).is_err());
    assert!(calibrated(&graph, Method::Mse, Some(f64::NAN)).is_err());
}
