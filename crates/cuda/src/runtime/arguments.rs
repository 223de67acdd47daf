//! A launch at one input size, and in one place in memory.

use umiak_gpu::{Address, Call, Function, Geometry};
use umiak_ir::Result;
use umiak_schedule::{Buffer, Sizes};

use super::workspace::Workspace;
use crate::launch::{Launch, Place, Pointer};
use crate::sweep::Sweep;

#[derive(PartialEq, Eq)]
pub struct Arguments {
    pub geometry: Geometry,
    pub params: Vec<u8>,
}

/// Where a step's memory is.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub workspace: &'a Workspace,
    pub address_of: &'a dyn Fn(Buffer, &Sizes) -> Address,
    /// What the step's kernel calls itself when it reports a fault.
    pub step_number: u64,
    pub sweep: Sweep,
}

impl Arguments {
    pub fn new(launch: &Launch, sizes: &Sizes, site: Site) -> Result<Self> {
        let mut params = launch.params.clone();
        for &(offset, number) in &launch.numbers {
            number.write(sizes, &mut params[offset..]);
        }
        let address = |place: &Place| {
            (site.address_of)(place.buffer, sizes).wrapping_add_signed(sizes.get(place.byte_offset))
        };
        for (offset, pointer) in &launch.pointers {
            let mut fill = |bytes: &[u8]| params[*offset..][..bytes.len()].copy_from_slice(bytes);
            match pointer {
                Pointer::Data(place) => fill(&address(place).to_le_bytes()),
                Pointer::TensorMap(place, map) => match map.encoded.get() {
                    Some(encoded) => fill(encoded),
                    None => {
                        let encoded = map.at(sizes).encode(&site.workspace.device, address(place))?;
                        if map.view.is_constant() && map.view.is_fixed() && map.windows.is_none() {
                            map.encoded.get_or_init(|| encoded);
                        }
                        fill(&encoded);
                    }
                },
                Pointer::Check => {
                    fill([site.workspace.fault(), site.step_number].map(u64::to_le_bytes).as_flattened())
                }
                Pointer::Sweep => fill(site.sweep.to_bytes().as_flattened()),
                Pointer::Counters => fill(&site.workspace.counters().to_le_bytes()),
            }
        }
        Ok(Self { geometry: launch.grid.at(sizes), params })
    }

    pub fn call<'a>(&'a self, function: &'a Function) -> Call<'a> {
        Call { function, geometry: &self.geometry, params: &self.params }
    }
}
