//! How large values are: constants by inspection, the others by running sample inputs.

use umiak_ir::{Context, DType, Evaluator, Graph, Result, Tensor, Value};

use super::HalfFormat::Fp16;

/// The largest finite magnitude. Infinities are left out, as the 16-bit floats have them too.
pub fn peak(tensor: &Tensor) -> f32 {
    tensor.values::<f32>().iter().map(|x| x.abs()).filter(|x| x.is_finite()).fold(0.0, f32::max)
}

/// The peak of each float32 value over all samples, if any sample computed it.
pub struct Peaks(Vec<Option<f32>>);

impl Peaks {
    pub fn measure(graph: &Graph, samples: &[Vec<Tensor>]) -> Result<Self> {
        let mut peaks = Self(vec![None; graph.value_count()]);
        if samples.is_empty() {
            return Ok(peaks);
        }
        let evaluator = Evaluator::new(graph.clone());
        for (index, sample) in samples.iter().enumerate() {
            peaks.record(&graph.main().params, sample);
            let run = evaluator.run_observed(sample, &mut |node, results| {
                peaks.record(&node.outputs, results);
                Ok(())
            });
            run.context(|| format!("FP16 sample {}", index + 1))?;
        }
        Ok(peaks)
    }

    fn record(&mut self, values: &[Value], tensors: &[Tensor]) {
        for (value, tensor) in values.iter().zip(tensors).filter(|(_, tensor)| tensor.dtype() == DType::F32) {
            let seen = self.0[value.index()].get_or_insert(0.0);
            *seen = seen.max(peak(tensor));
        }
    }

    pub fn of(&self, value: Value) -> Option<f32> {
        self.0[value.index()]
    }

    /// Whether FP16 holds the value, with room for inputs that make it twice as large as the samples did.
    pub fn fits(&self, value: Value) -> Option<bool> {
        self.of(value).map(|peak| !Fp16.is_tiny(peak) && peak <= Fp16.largest() / 2.0)
    }
}
