//! Weights on the GPU, shared by all the plans of a session.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use umiak_cache::digest;
use umiak_gpu::{Call, Memory};
use umiak_ir::{Result, Tensor};

use super::kernels::Kernels;
use super::lane::Lane;
use super::loaded::Addresses;
use crate::codegen::Launch;
use crate::plan::Constant;
use crate::plan::view::Buffer;

/// Up to this size a tensor is identified by its bytes, since planning makes such tensors anew each time.
const SMALL_BYTES: usize = 16 << 10;

pub struct Resident {
    pub memory: Memory,
    /// The tensors that it was made from. A large one is identified by its address, which this keeps taken.
    sources: Vec<Tensor>,
}

#[derive(Default)]
pub struct Constants {
    residents: FxHashMap<u128, Weak<Resident>>,
}

/// The constants that `launch` reads, apart from the one at `own_index` that it writes.
fn operands(launch: &Launch, own_index: usize) -> impl Iterator<Item = usize> {
    launch.buffers().filter_map(move |buffer| match buffer {
        Buffer::Constant(index) if index != own_index => Some(index),
        _ => None,
    })
}

/// Constants with equal identities hold the same bytes.
fn identities(constants: &[Constant]) -> Vec<u128> {
    let mut identities: Vec<u128> = Vec::with_capacity(constants.len());
    for (index, constant) in constants.iter().enumerate() {
        identities.push(match constant {
            Constant::Given(tensor) if tensor.bytes().len() <= SMALL_BYTES => digest(&tensor.bytes()[..]),
            Constant::Given(tensor) => digest(&("at", tensor.bytes().as_ptr_range())),
            Constant::Derived { launch, .. } => {
                let offsets: Vec<_> = launch.places().map(|place| place.byte_offset).collect();
                let operands: Vec<_> = operands(launch, index).map(|operand| identities[operand]).collect();
                digest(&(&launch.source, &launch.params, offsets, operands))
            }
        });
    }
    identities
}

impl Constants {
    /// Makes the `wanted` constants resident, and gives them at their places in the list, with the bytes that
    /// are new. What was needed only to derive others is freed again.
    pub fn load(
        &mut self,
        constants: &[Constant],
        wanted: impl Iterator<Item = usize>,
        kernels: &mut Kernels,
        lane: &mut Lane,
    ) -> Result<(Vec<Option<Arc<Resident>>>, usize)> {
        self.residents.retain(|_, resident| resident.strong_count() > 0);
        let mut loading = Loading {
            known: self,
            constants,
            identities: identities(constants),
            kernels,
            lane,
            new_bytes: 0,
        };
        let mut residents = vec![None; constants.len()];
        for index in wanted {
            residents[index] = Some(loading.resident(index)?);
        }
        let new_bytes = loading.new_bytes;
        // Other lanes may use them next, and kernels read constants before they wait for their predecessor.
        lane.stream.synchronize()?;
        Ok((residents, new_bytes))
    }
}

struct Loading<'a> {
    known: &'a mut Constants,
    constants: &'a [Constant],
    identities: Vec<u128>,
    kernels: &'a mut Kernels,
    lane: &'a mut Lane,
    new_bytes: usize,
}

impl Loading<'_> {
    fn resident(&mut self, index: usize) -> Result<Arc<Resident>> {
        if let Some(resident) = self.known.residents.get(&self.identities[index]).and_then(Weak::upgrade) {
            return Ok(resident);
        }
        let resident = Arc::new(match &self.constants[index] {
            Constant::Given(tensor) => {
                Resident { memory: self.lane.upload(tensor.bytes())?, sources: vec![tensor.clone()] }
            }
            Constant::Derived { bytes, launch } => self.derive(index, *bytes, launch)?,
        });
        self.new_bytes += resident.memory.bytes;
        self.known.residents.insert(self.identities[index], Arc::downgrade(&resident));
        Ok(resident)
    }

    fn derive(&mut self, index: usize, bytes: usize, launch: &Launch) -> Result<Resident> {
        let memory = self.lane.allocate(bytes)?;
        let mut addresses = vec![0; index + 1];
        addresses[index] = memory.address;
        let mut inputs = Vec::new();
        for operand in operands(launch, index) {
            let input = self.resident(operand)?;
            addresses[operand] = input.memory.address;
            inputs.push(input);
        }
        let params = Addresses { constants: &addresses, offsets: &[], lane: self.lane }.bind(launch, 0)?;
        let function = self.kernels.get(launch)?;
        // The kernel may read its operands early, so they must be complete before it starts.
        self.lane.stream.synchronize()?;
        // SAFETY: the arguments were bound to live memory, which is freed only after the stream's queued work.
        unsafe {
            self.lane.stream.launch(Call {
                function: &function,
                geometry: &launch.geometry,
                params: &params,
            })?
        };
        Ok(Resident {
            memory,
            sources: inputs.iter().flat_map(|input| input.sources.iter().cloned()).collect(),
        })
    }
}
