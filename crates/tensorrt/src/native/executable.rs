//! Runs a graph as an engine, whose ranges come from the inputs that it has seen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use umiak_gpu::{Device, Pool};
use umiak_ir::{Result, error};
use umiak_runtime::{Context, Executable, Settings};

use super::building::shape_tensors;
use super::context::{EngineContext, EngineSource};
use super::engines::Engines;
use super::execution::LoadedEngine;
use super::library;
use crate::{Bounds, Network, Plan, Profile};

/// The engine is built, or read from the cache, at the first run.
pub fn prepare(network: Network, settings: &Settings) -> Result<Arc<dyn Executable>> {
    library::load()?;
    let device = Device::open(settings.device).map_err(|cause| {
        error!(
            Unavailable,
            "cannot run an engine: {cause}; `--backend tensorrt-plan` runs its layers on the CPU"
        )
    })?;
    let plan = network.plan()?;
    let folder = umiak_cache::cache_folder().filter(|_| settings.may_store_weights);
    let folder = folder.map(|folder| folder.join("tensorrt"));
    Ok(Arc::new(EngineExecutable {
        is_shape_tensor: shape_tensors(&plan)?,
        engines: Engines::new(network, &device.name()?, device.properties.capability, folder)?,
        plan,
        device,
        pool: Pool::shared(device)?,
        current: Mutex::default(),
    }))
}

struct EngineExecutable {
    plan: Plan,
    is_shape_tensor: Vec<bool>,
    engines: Engines,
    device: Device,
    pool: Arc<Pool>,
    /// A context keeps an earlier engine until its next run.
    current: Mutex<Option<(Profile, Arc<LoadedEngine>)>>,
}

impl Executable for EngineExecutable {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        Ok(Box::new(EngineContext::new(self.clone(), self.device, self.pool.clone())?))
    }

    /// Each has the scratch memory of the largest input.
    fn most_contexts(&self) -> usize {
        4
    }

    fn device(&self) -> Option<usize> {
        Some(self.device.ordinal)
    }

    fn describe_device(&self) -> Result<Option<String>> {
        Ok(Some(format!("{}, {}", self.device.describe()?, library::availability()?)))
    }
}

impl EngineSource for EngineExecutable {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn is_shape_tensor(&self, index: usize) -> bool {
        self.is_shape_tensor[index]
    }

    fn engine(&self, needed: &Profile) -> Result<Arc<LoadedEngine>> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let profile =
            current.as_ref().map_or_else(|| needed.clone(), |(profile, _)| widened(profile, needed));
        if let Some((_, engine)) = current.as_ref().filter(|(built_for, _)| *built_for == profile) {
            return Ok(engine.clone());
        }
        let engine = Arc::new(LoadedEngine::new(&self.engines.get(&profile)?, self.device)?);
        *current = Some((profile, engine.clone()));
        Ok(engine)
    }
}

/// The smallest ranges that hold both, still tuned for the first.
fn widened(current: &Profile, needed: &Profile) -> Profile {
    let widen = |current: &BTreeMap<String, Bounds>, needed: &BTreeMap<String, Bounds>| {
        let mut ranges = current.clone();
        for (range, needed) in ranges.values_mut().zip(needed.values()) {
            range.min.iter_mut().zip(&needed.min).for_each(|(min, &needed)| *min = needed.min(*min));
            range.max.iter_mut().zip(&needed.max).for_each(|(max, &needed)| *max = needed.max(*max));
        }
        ranges
    };
    Profile { shapes: widen(&current.shapes, &needed.shapes), values: widen(&current.values, &needed.values) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_grow_only_for_a_shape_outside_them() {
        let exactly = |shape: &[i64]| Profile {
            shapes: [("x".into(), Bounds::exactly(shape.to_vec()))].into(),
            ..Profile::default()
        };
        let wide = widened(&exactly(&[2, 100]), &exactly(&[1, 300]));
        assert_eq!(wide.shapes["x"], Bounds { min: vec![1, 100], opt: vec![2, 100], max: vec![2, 300] });
        assert_eq!(widened(&wide, &exactly(&[2, 200])), wide);
    }
}
