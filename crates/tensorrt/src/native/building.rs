//! What is asked of the builder, which runs apart from the caller.

use umiak_ir::{Bytes, Result};

use super::isolation::isolated;
use super::library;
use super::network::Definition;
use crate::replay::replay;
use crate::{BuildOptions, Engine, Plan, Progress};

/// Defines the network, checks each layer's inferred type against the plan's, and builds the engine.
pub fn build(plan: &Plan, options: &BuildOptions, progress: &Progress) -> Result<Engine> {
    let (library, types) = (library::load()?, replay(plan)?.types);
    let (builder_time, bytes) =
        isolated(progress, |progress| Definition::define(library, plan, &types)?.build(options, progress))?;
    Ok(Engine { bytes, builder_time })
}

/// For each input, whether its values decide shapes.
pub fn shape_tensors(plan: &Plan) -> Result<Vec<bool>> {
    let (library, types) = (library::load()?, replay(plan)?.types);
    let (flags, _) = isolated(&|_, _, _| (), |_| {
        let network = Definition::define(library, plan, &types)?;
        Ok((plan.inputs.iter().map(|input| network.is_shape_tensor(input)).collect(), Bytes::new()))
    })?;
    Ok(flags)
}
