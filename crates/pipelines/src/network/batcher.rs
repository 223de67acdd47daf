//! Runs the samples of all callers in shared batches.
//!
//! Kernels are chosen by shape, so a row's last bits may depend on the size of its batch, but not on the other
//! rows. Unless the back end is batch-invariant, each canvas therefore has one batch size, and a batch that is not
//! full gets blank rows. No answer then depends on who else is calling.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use umiak_ir::{Graph, PerProcess, Result, Tensor, ensure, error, interrupt};
use umiak_runtime::{Compiled, Datum, Place};

use super::compiler::{Compiler, Usage};
use super::queue::{Caller, Queue, Waiting};
use super::sample::{Sample, stack};
use crate::pixels::Size;
use crate::wait::receive;

/// How a network's work is spread.
#[derive(Clone, Copy)]
pub(crate) struct Batching {
    /// On a GPU, about how many pixels a batch has. With 0, or on the CPU, images run one at a time.
    pub pixels: usize,
    /// On a GPU, how many batches run side by side. Small kernels do not fill it alone.
    pub streams: usize,
    /// On the CPU, whether there are many small runs, each best left to one thread.
    pub is_small: bool,
    pub suits_fp16: bool,
}

impl Batching {
    pub const ONE_AT_A_TIME: Self = Self { pixels: 0, streams: 3, is_small: false, suits_fp16: false };
}

pub(crate) struct Network {
    devices: Vec<Arc<Compiled>>,
    batch_pixels: usize,
    declared_batch: Option<usize>,
    is_padded: bool,
    worker_count: usize,
    workers: PerProcess<Result<Workers>>,
}

struct Workers {
    queue: Arc<Queue>,
    threads: Vec<JoinHandle<()>>,
}

impl Network {
    /// Takes a [wrapped](super::Source::wrap) graph.
    pub fn new(compiler: &dyn Compiler, graph: Graph, batching: Batching) -> Result<Self> {
        let hardware = compiler.hardware();
        let (worker_count, threads) = match hardware.gpus {
            0 if batching.is_small => (hardware.threads, 1),
            0 => (hardware.threads.div_ceil(4), hardware.threads),
            gpus => (gpus * batching.streams, hardware.threads),
        };
        let declared_batch = graph.known_extent(graph.inputs()[0].value, 0);
        let is_padded = graph.inputs().get(1).is_some_and(|port| port.name == "extents");
        let is_batched = batching.pixels > 0 && declared_batch.is_none();
        let devices =
            compiler.compile(graph, Usage { threads, suits_fp16: batching.suits_fp16, is_batched })?;
        Ok(Self {
            devices: devices.into_iter().map(Arc::new).collect(),
            batch_pixels: if hardware.gpus > 0 { batching.pixels } else { 0 },
            declared_batch,
            is_padded,
            worker_count,
            workers: PerProcess::new(),
        })
    }

    /// The size of a full batch with this canvas.
    pub fn rows(&self, [width, height]: Size) -> usize {
        self.declared_batch.unwrap_or(self.batch_pixels / (width * height)).max(1)
    }

    /// Says that samples are on their way, so that a batch which is not full waits a little for them.
    pub fn announce(&self) -> Result<Announcement<'_>> {
        let workers = self.workers.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?;
        workers.queue.announce();
        Ok(Announcement { network: self, queue: &workers.queue, samples: Vec::new() })
    }

    /// The outputs for one sample, with a batch of one.
    pub fn run(&self, sample: Sample) -> Result<Vec<Tensor>> {
        Ok(self.announce()?.run(vec![sample])?.remove(0))
    }

    fn start(&self) -> Result<Workers> {
        let mut workers = Workers { queue: Arc::default(), threads: Vec::new() };
        for device in self.devices.iter().cycle().take(self.worker_count) {
            let (queue, device, is_padded) = (workers.queue.clone(), device.clone(), self.is_padded);
            let work = move || {
                while let Some((rows, batch)) = queue.next_batch() {
                    answer(&device, &batch, rows, is_padded);
                }
            };
            workers.threads.push(thread::Builder::new().name("umiak-batches".into()).spawn(work)?);
        }
        Ok(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.queue.close();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn answer(device: &Compiled, batch: &[Waiting], rows: usize, is_padded: bool) {
    let is_invariant = device.runner().executable().is_batch_invariant();
    // Powers of two leave the GPU few shapes to record.
    let rows = if is_invariant { rows.min(batch.len().next_power_of_two()) } else { rows };
    let samples: Vec<_> = batch.iter().map(|waiting| &waiting.sample).collect();
    let run = || -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = stack(&samples, rows, is_padded)?.into_iter().map(Datum::Host).collect();
        let outputs = match batch {
            [only] => {
                interrupt::watching(only.caller.has_left.clone(), || device.run_to(&inputs, Place::Host))
            }
            // If FP16 overflows, only the samples that cause it may be repeated in FP32.
            _ => device.attempt(&inputs, Place::Host),
        };
        outputs?.iter().map(|output| device.runner().download(output)).collect()
    };
    let outputs = catch_unwind(AssertUnwindSafe(run));
    match outputs.unwrap_or_else(|_| Err(error!(Runtime, "the back end failed unexpectedly"))) {
        // One sample may be the cause, and the others must not share its fate.
        Err(_) if batch.len() > 1 => batch.chunks(1).for_each(|alone| answer(device, alone, rows, is_padded)),
        outputs => {
            for (row, waiting) in batch.iter().enumerate() {
                let own =
                    outputs.as_ref().map_err(Clone::clone).and_then(|outputs| row_of(outputs, row, rows));
                // The caller may have left.
                let _ = waiting.caller.answers.send((waiting.index, own));
            }
        }
    }
}

fn row_of(outputs: &[Tensor], row: usize, rows: usize) -> Result<Vec<Tensor>> {
    if rows == 1 {
        return Ok(outputs.to_vec());
    }
    let part = |output: &Tensor| {
        ensure!(output.shape().first() == Some(&rows), Unsupported, "an output has no row for each image");
        let length = output.bytes().len() / rows;
        let shape = [&[1], &output.shape()[1..]].concat();
        Tensor::from_bytes(output.dtype(), &shape, output.bytes().slice(row * length..(row + 1) * length))
    };
    outputs.iter().map(part).collect()
}

/// Dropping it delivers its samples, which are none unless it was run.
pub(crate) struct Announcement<'a> {
    network: &'a Network,
    queue: &'a Queue,
    samples: Vec<(usize, Waiting)>,
}

impl Announcement<'_> {
    /// The outputs for each sample, with a batch of one.
    pub fn run(mut self, samples: Vec<Sample>) -> Result<Vec<Vec<Tensor>>> {
        let (sender, answers) = mpsc::channel();
        let has_left = Arc::new(AtomicBool::new(false));
        let caller = Arc::new(Caller { answers: sender, has_left: has_left.clone(), since: Instant::now() });
        let mut outputs = vec![Vec::new(); samples.len()];
        for (index, sample) in samples.into_iter().enumerate() {
            self.samples
                .push((self.network.rows(sample.canvas), Waiting { sample, index, caller: caller.clone() }));
        }
        drop((self, caller));
        let received = (0..outputs.len()).try_for_each(|_| {
            let (index, answer) =
                receive(&answers)?.ok_or_else(|| error!(Runtime, "the model's threads ended"))?;
            outputs[index] = answer?;
            Ok(())
        });
        has_left.store(true, Ordering::Relaxed);
        received.map(|()| outputs)
    }
}

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.queue.deliver(std::mem::take(&mut self.samples));
    }
}
