//! Where the time of one run goes.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::json;
use umiak_ir::{Result, Tensor};
use umiak_runtime::{ProfiledStep, Runner};

use super::milliseconds;

/// In the order of execution.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Profile(pub Vec<Step>);

#[derive(Clone, Serialize)]
pub(crate) struct Step {
    /// The Paddle operators whose work it does, the main one first.
    pub operators: Vec<String>,
    /// The name of the main one's output.
    pub output: String,
    /// `None` for a step that the evaluator does.
    pub kernel: Option<String>,
    pub ms: f64,
    /// Of convolutions and matrix products.
    pub multiply_adds: u64,
    /// The size of the tensors that a kernel reads and writes.
    pub bytes: u64,
}

impl Profile {
    pub(super) fn measure(runner: &Runner, inputs: &[Tensor]) -> Result<Self> {
        let steps = runner.with_context(|context| context.profile(inputs))?;
        let describe = |step: ProfiledStep| Step {
            operators: step.origins.iter().map(|origin| origin.operator.clone()).collect(),
            output: step.origins.first().map(|origin| origin.output.clone()).unwrap_or_default(),
            kernel: step.kernel,
            ms: milliseconds(step.time),
            multiply_adds: step.products,
            bytes: step.bytes,
        };
        Ok(Self(steps.into_iter().map(describe).collect()))
    }

    /// The steps of each Paddle operator added up, the slowest first, with how many there were.
    pub fn by_operator(&self) -> Vec<(Step, usize)> {
        let mut positions = HashMap::new();
        let mut totals: Vec<(Step, usize)> = Vec::new();
        for step in &self.0 {
            let position = *positions.entry((&step.output, &step.kernel)).or_insert(totals.len());
            match totals.get_mut(position) {
                Some((total, count)) => (total.ms, *count) = (total.ms + step.ms, *count + 1),
                None => totals.push((step.clone(), 1)),
            }
        }
        totals.sort_by(|(a, _), (b, _)| b.ms.total_cmp(&a.ms));
        totals
    }

    /// The steps end to end, in the format of `chrome://tracing` and Perfetto, with a track for the evaluator.
    pub fn chrome_trace(&self) -> serde_json::Value {
        let track =
            |id, name| json!({"ph": "M", "name": "thread_name", "pid": 0, "tid": id, "args": {"name": name}});
        let mut events = vec![track(0, "evaluator"), track(1, "kernels")];
        let mut start = 0.0;
        for step in &self.0 {
            let (name, track, micros) =
                (step.operators.join(" + "), u8::from(step.kernel.is_some()), step.ms * 1e3);
            events.push(json!({
                "ph": "X", "name": name, "pid": 0, "tid": track, "ts": start, "dur": micros, "args": step
            }));
            start += micros;
        }
        json!({"traceEvents": events})
    }
}
