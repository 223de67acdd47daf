//! Weights on the GPU, shared by all the plans of an engine.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use umiak_cache::digest;
use umiak_gpu::Memory;
use umiak_ir::{Result, Tensor};
use umiak_runtime::Datum;
use umiak_schedule::{Buffer, Constant, Sizes};

use super::arguments::{Arguments, Site};
use super::kernels::Kernels;
use super::workspace::Workspace;
use crate::launch::{Launch, Pointer};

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

/// A plan's constants, and by position the launch that fills each computed one. Those depend on no size.
pub struct Recipes<'a> {
    pub constants: &'a [Constant],
    pub launches: FxHashMap<usize, Launch>,
}

impl Recipes<'_> {
    /// The constants that the one at `index` is computed from, each with an offset into it.
    fn operands(&self, index: usize) -> impl Iterator<Item = (usize, Option<i64>)> {
        self.launches[&index].pointers.iter().filter_map(move |(_, pointer)| match pointer {
            Pointer::Data(place) => match place.buffer {
                Buffer::Constant(operand) if operand != index => Some((operand, place.byte_offset.fixed())),
                _ => None,
            },
            _ => None,
        })
    }

    /// Constants with equal identities hold the same bytes.
    fn identities(&self) -> Vec<u128> {
        let mut identities: Vec<u128> = Vec::with_capacity(self.constants.len());
        for (index, constant) in self.constants.iter().enumerate() {
            identities.push(match constant {
                Constant::Given(tensor) if tensor.bytes().len() <= SMALL_BYTES => digest(&tensor.bytes()[..]),
                Constant::Given(tensor) => digest(&("at", tensor.bytes().as_ptr_range())),
                Constant::Computed { .. } => {
                    let launch = &self.launches[&index];
                    let operands =
                        self.operands(index).map(|(operand, offset)| (identities[operand], offset));
                    digest(&(&launch.source, &launch.params, Vec::from_iter(operands)))
                }
            });
        }
        identities
    }
}

impl Constants {
    /// Makes the `wanted` constants resident, and gives them at their places in the list. What was needed only to
    /// compute others is freed again.
    pub fn load(
        &mut self,
        recipes: &Recipes,
        wanted: impl Iterator<Item = usize>,
        kernels: &Kernels,
        workspace: &mut Workspace,
    ) -> Result<Vec<Option<Arc<Resident>>>> {
        self.residents.retain(|_, resident| resident.strong_count() > 0);
        let mut loading =
            Loading { known: self, recipes, identities: recipes.identities(), kernels, workspace };
        let mut residents = vec![None; recipes.constants.len()];
        for index in wanted {
            residents[index] = Some(loading.resident(index)?);
        }
        // Other streams may use them next, and kernels read constants before they wait for their predecessor.
        workspace.stream.synchronize()?;
        Ok(residents)
    }
}

struct Loading<'a> {
    known: &'a mut Constants,
    recipes: &'a Recipes<'a>,
    identities: Vec<u128>,
    kernels: &'a Kernels,
    workspace: &'a mut Workspace,
}

impl Loading<'_> {
    fn resident(&mut self, index: usize) -> Result<Arc<Resident>> {
        if let Some(resident) = self.known.residents.get(&self.identities[index]).and_then(Weak::upgrade) {
            return Ok(resident);
        }
        let resident = Arc::new(match &self.recipes.constants[index] {
            Constant::Given(tensor) => self.upload(tensor)?,
            Constant::Computed { dtype, count } => self.compute(index, count * dtype.size())?,
        });
        self.known.residents.insert(self.identities[index], Arc::downgrade(&resident));
        Ok(resident)
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Resident> {
        let memory = self.workspace.allocate(tensor.bytes().len())?;
        // SAFETY: the memory has the tensor's size, and is freed in stream order.
        unsafe { self.workspace.write(memory.address, &Datum::Host(tensor.clone()))? };
        Ok(Resident { memory, sources: vec![tensor.clone()] })
    }

    fn compute(&mut self, index: usize, bytes: usize) -> Result<Resident> {
        let (recipes, memory) = (self.recipes, self.workspace.allocate(bytes)?);
        let mut operands = FxHashMap::default();
        for (operand, _) in recipes.operands(index) {
            operands.insert(Buffer::Constant(operand), self.resident(operand)?);
        }
        let address_of =
            |buffer, _: &Sizes| operands.get(&buffer).map_or(memory.address, |own| own.memory.address);
        let (launch, site) = (
            &recipes.launches[&index],
            Site {
                workspace: self.workspace,
                address_of: &address_of,
                step_number: 0,
                sweep: Default::default(),
            },
        );
        let (function, arguments) =
            (self.kernels.get(&launch.source)?, Arguments::new(launch, &Sizes::default(), site)?);
        // The kernel may read its operands early, so they must be complete before it starts.
        self.workspace.stream.synchronize()?;
        // SAFETY: the arguments were bound to live memory, which is freed only after the stream's queued work.
        unsafe { self.workspace.stream.launch(arguments.call(&function))? };
        let sources = operands.values().flat_map(|operand| operand.sources.iter().cloned()).collect();
        Ok(Resident { memory, sources })
    }
}
