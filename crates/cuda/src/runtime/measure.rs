//! Timing a session's runs, and each kernel in them.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use umiak_gpu::Event;
use umiak_ir::{Origin, Result, Tensor};

use super::lane::Lane;
use super::loaded::LoadedStep;
use super::run::{Activity, Run};
use super::session::Session;
use super::tensor::Datum;
use crate::program::Stage;

/// The steps of one run, in order. Those of a loop appear once for each iteration.
pub type Profile = Vec<ProfiledStep>;

#[derive(Clone, Debug)]
pub struct ProfiledStep {
    /// The kernel and its variant, or `None` for a step on the host.
    pub kernel: Option<String>,
    /// The source operators whose work it does, the main one first.
    pub origins: Vec<Arc<Origin>>,
    /// A kernel is timed on its own, in a row of repetitions.
    pub time: Duration,
    /// Multiply-adds of convolutions and matrix products.
    pub products: u64,
    /// The size of the tensors that it reads and writes.
    pub bytes: u64,
}

impl ProfiledStep {
    fn of_kernel(step: &LoadedStep, time: Duration) -> Self {
        let kernel = format!("{} {}", step.launch.source.name, step.label).trim_end().to_owned();
        Self {
            kernel: Some(kernel),
            origins: step.origins.clone(),
            time,
            products: step.products,
            bytes: step.launch.bytes_moved as u64,
        }
    }
}

impl Session {
    /// Times runs whose inputs are already on the GPU and whose outputs stay there, for as long as
    /// `continues` returns true. It is told the time of each.
    pub fn time_on_device(
        &self,
        inputs: &[Tensor],
        mut continues: impl FnMut(Duration) -> bool,
    ) -> Result<()> {
        self.on_lane(|lane| {
            let inputs = self.uploaded(inputs, lane)?;
            let mut last_plan = None;
            let mut remember = |activity: Activity| {
                if let Activity::Launch(plan, _) = activity {
                    last_plan = Some(plan.clone());
                }
                Ok(())
            };
            Run::new(self, lane).observed(&mut remember).main(inputs.clone())?;
            // A whole model in one plan has its inputs in place now, as a captured graph of any framework has.
            let only_plan = last_plan.filter(|_| matches!(&self.program.stages[..], [(Stage::Device(_), _)]));

            let (start, end) = (Event::new(lane.device)?, Event::new(lane.device)?);
            loop {
                lane.stream.record(&start)?;
                match &only_plan {
                    Some(plan) => plan.launch(lane)?,
                    None => drop(Run::new(self, lane).main(inputs.clone())?),
                }
                lane.stream.record(&end)?;
                if !continues(end.since(&start)?) {
                    return Ok(());
                }
            }
        })
    }

    pub fn profile(&self, inputs: &[Tensor]) -> Result<Profile> {
        let mut profile = Profile::new();
        // By the number of each plan's first step.
        let mut timed: FxHashMap<u32, Profile> = FxHashMap::default();
        let mut record = |activity: Activity| {
            match activity {
                Activity::Host(node, time) => {
                    profile.push(ProfiledStep {
                        kernel: None,
                        origins: vec![node.origin.clone()],
                        time,
                        products: 0,
                        bytes: 0,
                    });
                }
                Activity::Launch(plan, lane) => {
                    if let Entry::Vacant(entry) = timed.entry(plan.first_step) {
                        let time =
                            |(index, step)| Ok(ProfiledStep::of_kernel(step, plan.time(index, step, lane)?));
                        entry.insert(plan.steps.iter().enumerate().map(time).collect::<Result<_>>()?);
                    }
                    profile.extend(timed[&plan.first_step].iter().cloned());
                }
            }
            Ok(())
        };
        self.on_lane(|lane| {
            let inputs = self.uploaded(inputs, lane)?;
            Run::new(self, lane).observed(&mut record).main(inputs).map(drop)
        })?;
        Ok(profile)
    }

    fn uploaded(&self, inputs: &[Tensor], lane: &mut Lane) -> Result<Vec<Datum>> {
        self.graph.check_inputs(inputs)?;
        inputs.iter().map(|input| Datum::Host(input.clone()).to_device(lane).map(Datum::Device)).collect()
    }
}
