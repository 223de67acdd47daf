//! Runs a graph as an engine, whose ranges come from the inputs that it has seen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use log::info;
use umiak_ir::{Executor, Graph, Result, Tensor, cache_folder, error};

use super::device::Device;
use super::network::Network;
use super::session::Session;
use super::{cache, library};
use crate::{Bounds, BuildOptions, Plan, Profile};

/// The engine is built, or read from the cache, at the first run.
pub fn engine_executor(graph: &Graph) -> Result<Box<dyn Executor>> {
    let plan = Plan::new(graph)?;
    library::load()?;
    let device = Device::open()?;
    let network = Network::define(&plan)?;
    let is_shape_tensor = plan.inputs.iter().map(|input| network.is_shape_tensor(input)).collect();
    drop(network);
    Ok(Box::new(EngineExecutor { plan, is_shape_tensor, device, loaded: Mutex::new(None) }))
}

struct EngineExecutor {
    plan: Plan,
    is_shape_tensor: Vec<bool>,
    device: Arc<Device>,
    loaded: Mutex<Option<(Profile, Session)>>,
}

impl Executor for EngineExecutor {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs = self.plan.narrow_inputs(inputs);
        let mut loaded =
            self.loaded.lock().map_err(|_| error!(Runtime, "an earlier run of the engine panicked"))?;
        let needed = exact_profile(&self.plan, &self.is_shape_tensor, &inputs);
        let profile = loaded.as_ref().map_or(needed.clone(), |(current, _)| widened(current, &needed));
        loaded.take_if(|(current, _)| *current != profile);
        let (_, session) = match &mut *loaded {
            Some(current) => current,
            None => loaded.insert((profile.clone(), self.load(profile)?)),
        };
        self.plan.restore_outputs(session.run(&self.plan, &inputs)?)
    }
}

impl EngineExecutor {
    fn load(&self, profile: Profile) -> Result<Session> {
        self.device.enter()?;
        let options = BuildOptions { profiles: vec![profile], ..BuildOptions::default() };
        let key = cache::key(&self.plan, &options, &self.device.name)?;
        let engine = cache::engine(cache_folder().as_deref(), key, || {
            info!("building an engine for {:?}", options.profiles[0]);
            Ok(super::build(&self.plan, &options, &|_, _, _| ())?.bytes)
        })?;
        Session::load(&self.plan, &engine, &self.device)
    }
}

fn exact_profile(plan: &Plan, is_shape_tensor: &[bool], tensors: &[Tensor]) -> Profile {
    let mut profile = Profile::default();
    for ((input, &is_shape_tensor), tensor) in plan.inputs.iter().zip(is_shape_tensor).zip(tensors) {
        let shape = tensor.shape().iter().map(|&extent| extent as i64).collect();
        profile.shapes.insert(input.binding.name.clone(), Bounds::exactly(shape));
        if is_shape_tensor {
            profile.values.insert(input.binding.name.clone(), Bounds::exactly(tensor.to_i64s()));
        }
    }
    profile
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
