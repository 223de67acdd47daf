//! Post-training quantization of a float graph.

mod channels;
mod errors;
mod plan;
mod ranges;
#[cfg(test)]
mod tests;

use umiak_ir::{Graph, Result, Tensor, ensure};

use self::errors::{OutputError, layer_errors};
pub use self::plan::Plan;
use self::plan::candidates;
pub use self::ranges::Method;

/// Is told the name of a stage, how many of its steps are done, and how many it has.
pub type Progress<'a> = dyn FnMut(&'static str, usize, usize) + 'a;

#[derive(Clone, Copy, Debug)]
pub struct CalibrateOptions {
    pub method: Method,
    /// Leaves the most sensitive layers in float, until the outputs' relative error is at most this.
    pub max_error: f64,
}

/// Errors are relative: the norm of the difference from the float result, over that result's norm.
#[derive(Clone, Debug)]
pub struct LayerReport {
    /// The name of the Paddle operator's output.
    pub name: String,
    pub operator: String,
    /// Of the layer's own result, on exact inputs.
    pub error: f64,
    /// Of the model's outputs, when no other layer is quantized. Measured only if some must stay in float.
    pub sensitivity: Option<f64>,
    pub is_quantized: bool,
}

#[derive(Clone, Debug)]
pub struct Calibration {
    pub plan: Plan,
    /// In execution order.
    pub layers: Vec<LayerReport>,
    /// The relative error of the quantized model's outputs on the samples, for the worst target.
    pub error: f64,
}

/// Decides how to quantize an optimized float graph. Each sample holds its inputs, in order.
pub fn calibrate(
    graph: &Graph,
    samples: &[Vec<Tensor>],
    options: CalibrateOptions,
    progress: &mut Progress,
) -> Result<Calibration> {
    ensure!(options.max_error >= 0.0, Input, "the largest error must be zero or more");
    let mut plan = full_plan(graph, samples, options.method, progress)?;
    let mut layers = layer_errors(graph, &plan, samples, progress)?;
    let output_error = OutputError::new(graph, samples, progress)?;
    let most = options.max_error;
    let mut error = output_error.of(&plan, most)?;
    if error > most {
        measure_sensitivities(&output_error, &plan, &mut layers, progress)?;
        (plan, error) = most_layers_within(&output_error, &plan, &layers, most, progress)?;
    }
    layers.iter_mut().for_each(|layer| layer.is_quantized = plan.layers.contains(&layer.name));
    Ok(Calibration { plan, layers, error })
}

/// Quantizes every layer with min-max ranges and measures nothing, which is enough for timing.
pub fn quantize_all(graph: &Graph, samples: &[Vec<Tensor>]) -> Result<Graph> {
    full_plan(graph, samples, Method::MinMax, &mut |_, _, _| ())?.apply(graph)
}

fn full_plan(
    graph: &Graph,
    samples: &[Vec<Tensor>],
    method: Method,
    progress: &mut Progress,
) -> Result<Plan> {
    ensure!(!samples.is_empty(), Input, "quantizing needs at least one sample input");
    let is_quantized =
        graph.all_nodes().iter().any(|node| matches!(node.op, umiak_ir::Op::Dequantize { .. }));
    ensure!(!is_quantized, Input, "the model is already quantized");
    let layers = candidates(graph);
    ensure!(
        !layers.is_empty(),
        Unsupported,
        "the model has no float32 convolution or matmul with constant weights"
    );
    let mut plan = ranges::measure(graph, &layers, samples, method, progress)?;
    plan.layers = layers.iter().map(|layer| layer.origin.output.clone()).collect();
    // One operator may hold several layers, and they are quantized together or not at all.
    for layer in &layers {
        if plan.input_step(graph, layer).is_none() {
            plan.layers.remove(&layer.origin.output);
        }
    }
    ensure!(!plan.layers.is_empty(), Input, "the samples give every layer only zeros");
    Ok(plan)
}

fn measure_sensitivities(
    error: &OutputError,
    plan: &Plan,
    layers: &mut [LayerReport],
    progress: &mut Progress,
) -> Result<()> {
    let total = layers.len();
    for (done, layer) in layers.iter_mut().enumerate() {
        layer.sensitivity = Some(error.estimate(&plan.with_layers([&layer.name]))?);
        progress("sensitivity", done + 1, total);
    }
    Ok(())
}

/// Bisects for how many of the least sensitive layers can be quantized. Gives that plan and its error.
fn most_layers_within(
    error: &OutputError,
    plan: &Plan,
    layers: &[LayerReport],
    most: f64,
    progress: &mut Progress,
) -> Result<(Plan, f64)> {
    let mut ranked: Vec<_> =
        layers.iter().map(|layer| (layer.sensitivity.unwrap_or(0.0), &layer.name)).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let least_sensitive = |count: usize| plan.with_layers(ranked[..count].iter().map(|&(_, name)| name));
    let (mut enough, mut too_many, mut error_of_enough) = (0usize, ranked.len(), 0.0);
    let rounds = ranked.len().next_power_of_two().ilog2() as usize;
    for round in 0..rounds {
        let middle = enough.midpoint(too_many);
        if middle > enough {
            match error.of(&least_sensitive(middle), most)? {
                measured if measured <= most => (enough, error_of_enough) = (middle, measured),
                _ => too_many = middle,
            }
        }
        progress("choosing layers", round + 1, rounds);
    }
    Ok((least_sensitive(enough), error_of_enough))
}
