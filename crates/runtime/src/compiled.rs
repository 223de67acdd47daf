//! A graph on a back end, in the precision that was asked for.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use umiak_ir::{ErrorKind, Executor, Graph, Result, Tensor, ensure, error};
use umiak_passes::HalfOptions;

use crate::probes::with_probes;
use crate::{Backend, Buffer, Datum, Place, Runner, Settings};

/// A [`Runner`] whose FP16 cannot give a wrong answer by overflowing: such a run is repeated in FP32.
pub struct Compiled {
    runner: Runner,
    fallback: Option<Fallback>,
}

struct Fallback {
    /// Whether the FP16 graph has a last output that counts overflows.
    is_probed: bool,
    backend: &'static dyn Backend,
    graph: Graph,
    settings: Settings,
    /// Made at the first overflow.
    runner: OnceLock<Runner>,
    has_warned: AtomicBool,
}

impl Compiled {
    /// Takes a graph in the form that the back end [wants](Backend::wants), and converts it to 16 bits if `half` says how.
    pub fn new(
        backend: &'static dyn Backend,
        graph: Graph,
        half: Option<&HalfOptions>,
        settings: &Settings,
    ) -> Result<Self> {
        let Some(half) = half else {
            return Ok(Self { runner: Runner::new(backend, graph, settings)?, fallback: None });
        };
        let mut fast = umiak_passes::to_half(&graph, half)?;
        if !half.format.can_overflow() {
            return Self::new(backend, fast, None, settings);
        }
        let is_probed = !backend.reports_overflow();
        if is_probed {
            fast = with_probes(&fast)?;
        }
        let runner =
            Runner::new(backend, fast, &Settings { checks_overflow: !is_probed, ..settings.clone() })?;
        let (settings, has_warned) = (settings.clone(), AtomicBool::new(false));
        let fallback = Fallback { is_probed, backend, graph, settings, runner: OnceLock::new(), has_warned };
        Ok(Self { runner, fallback: Some(fallback) })
    }

    /// For moving tensors and for measurements. Its own runs are not repeated, and may have a further output.
    pub fn runner(&self) -> &Runner {
        &self.runner
    }

    /// As [`Runner::run_to`].
    pub fn run_to(&self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>> {
        let attempt = self.attempt(inputs, place);
        let Some(fallback) = &self.fallback else { return attempt };
        fallback.rescue(attempt, |runner| runner.run_to(inputs, place))
    }

    /// As [`Self::run_to`], but a run that overflows fails with [`ErrorKind::Overflow`].
    pub fn attempt(&self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>> {
        let mut results = self.runner.run_to(inputs, place)?;
        let is_probed = self.fallback.as_ref().is_some_and(|fallback| fallback.is_probed);
        if let Some(count) = results.pop_if(|_| is_probed) {
            in_range(self.runner.download(&count)?.to_f32s()[0])?;
        }
        Ok(results)
    }

    /// As [`Runner::run_into`].
    pub fn run_into(&self, inputs: &[Datum], buffers: &mut [Buffer]) -> Result<Vec<Vec<usize>>> {
        let Some(fallback) = &self.fallback else { return self.runner.run_into(inputs, buffers) };
        let mut count = [0; size_of::<f32>()];
        let wanted = buffers.len();
        let mut all: Vec<_> = buffers.iter_mut().map(Buffer::reborrow).collect();
        all.extend(fallback.is_probed.then_some(Buffer::Host(&mut count)));
        let attempt = self.runner.run_into(inputs, &mut all).and_then(|mut shapes| {
            shapes.truncate(wanted);
            in_range(f32::from_le_bytes(count)).map(|()| shapes)
        });
        fallback.rescue(attempt, |runner| runner.run_into(inputs, buffers))
    }
}

fn in_range(outliers: f32) -> Result<()> {
    ensure!(outliers == 0.0, Overflow, "a result leaves the range of FP16");
    Ok(())
}

impl Fallback {
    fn rescue<T>(&self, attempt: Result<T>, again: impl FnOnce(&Runner) -> Result<T>) -> Result<T> {
        let overflow = match attempt {
            Err(error) if error.kind() == ErrorKind::Overflow => error,
            other => return other,
        };
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            log::warn!(
                "{overflow}, so this run is repeated in FP32, as any other that overflows will be; give such an \
                 input as a sample, and only the layers that need it will stay in FP32"
            );
        }
        let runner = match self.runner.get() {
            Some(runner) => runner,
            None => {
                let made =
                    Runner::new(self.backend, self.graph.clone(), &self.settings).map_err(|cause| {
                        error!(Overflow, "{overflow}, and FP32 failed too: {cause}").with_kind(cause.kind())
                    })?;
                self.runner.get_or_init(|| made)
            }
        };
        again(runner)
    }
}

impl Executor for Compiled {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs.iter().cloned().map(Datum::Host).collect();
        self.run_to(&inputs, Place::Host)?.iter().map(|output| self.runner.download(output)).collect()
    }
}
