//! ONNX Runtime as a back end.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use umiak_ir::{Graph, Result, Tensor, Unsupported, error, interrupt};
use umiak_runtime::{Backend, Context, Datum, Executable, Place, Remarks, Settings, Wants, host_tensors};

use crate::runtime::{Runtime, Stopper};
use crate::{Opset, Target, export};

/// How often a run looks for an interruption.
const POLL: Duration = Duration::from_millis(10);
/// That of a main thread, which nested blocks are sure to fit.
const STACK_BYTES: usize = 8 << 20;

/// The ONNX output, in ONNX Runtime's CPU provider.
pub struct OnnxRuntime;

impl Backend for OnnxRuntime {
    fn availability(&self) -> Result<String> {
        crate::availability()
    }

    fn wants(&self) -> Wants {
        Wants::ONNX_RUNTIME
    }

    fn unsupported(&self, graph: &Graph) -> Vec<Unsupported> {
        crate::unsupported(graph)
    }

    fn restrictions(&self) -> Remarks {
        crate::RESTRICTED
    }

    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        crate::availability()?;
        let model = export(&graph, Opset::default(), Target::OnnxRuntime)?;
        Ok(Arc::new(Runtime::with_threads(&model, &graph, settings.thread_count())?))
    }
}

impl Executable for Runtime {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        Ok(Box::new(Caller { runtime: self, worker: None }))
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// ONNX Runtime blocks the thread that calls it. A caller that can be interrupted must stay free to notice that,
/// so it hands its runs to a thread that lasts as long as the context.
struct Caller {
    runtime: Arc<Runtime>,
    worker: Option<Sender<Job>>,
}

impl Caller {
    fn worker(&mut self) -> Result<&Sender<Job>> {
        Ok(match &mut self.worker {
            Some(worker) => worker,
            absent => {
                let (worker, jobs) = mpsc::channel::<Job>();
                let thread = thread::Builder::new().name("umiak-onnx".into()).stack_size(STACK_BYTES);
                thread.spawn(move || jobs.into_iter().for_each(|job| job()))?;
                absent.insert(worker)
            }
        })
    }

    fn run_watched(&mut self, inputs: Vec<Tensor>, stopper: Arc<Stopper>) -> Result<Vec<Tensor>> {
        interrupt::check()?;
        let (reply, results) = mpsc::channel();
        let (runtime, shared) = (self.runtime.clone(), stopper.clone());
        let job = move || {
            let results = runtime.run_until(&inputs, &shared);
            // Before the reply, so that the caller is the one who releases them.
            drop((runtime, inputs));
            let _ = reply.send(results);
        };
        // If the worker is gone, so is the job, and with it the reply.
        let _ = self.worker()?.send(Box::new(job));
        loop {
            match results.recv_timeout(POLL) {
                Ok(results) => return interrupt::check().and(results),
                Err(RecvTimeoutError::Timeout) if interrupt::check().is_err() => stopper.stop(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    self.worker = None;
                    return Err(error!(Runtime, "ONNX Runtime's thread ended without a result"));
                }
            }
        }
    }
}

impl Context for Caller {
    fn run(&mut self, inputs: &[Datum], _: Place) -> Result<Vec<Datum>> {
        let (inputs, stopper) = (host_tensors(inputs)?, Stopper::new()?);
        let results = match interrupt::current() {
            Some(_) => self.run_watched(inputs, Arc::new(stopper))?,
            None => self.runtime.run_until(&inputs, &stopper)?,
        };
        Ok(results.into_iter().map(Datum::Host).collect())
    }
}
