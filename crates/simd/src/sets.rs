//! The instruction sets, and the table of kernels that each one has.

use crate::vector::{self, Floats, Multiplier, Vector};
use crate::{Blend, CellStep, Convert, Depthwise, Format, Map, Product, Rows, WinogradInput, WinogradOutput};
use crate::{blend, cell, convert, depthwise, map, product, rows, winograd};

/// The kernels of one instruction set, which this processor has.
///
/// To call one, every address that its job describes must be valid, and no other thread may write there.
pub struct Kernels {
    pub name: &'static str,
    /// The floats in a vector.
    pub lanes: usize,
    /// The vectors in a product's panel. The last panel may have fewer, or `widest_panel`.
    pub panel: usize,
    pub widest_panel: usize,
    /// How `integer_product` wants its input. A 4-byte word of it makes one step.
    pub levels: Format,
    pub product: unsafe fn(&Product),
    pub integer_product: unsafe fn(&Product),
    pub depthwise: unsafe fn(&Depthwise),
    pub winograd_input: unsafe fn(&WinogradInput),
    pub winograd_output: unsafe fn(&WinogradOutput),
    pub map: unsafe fn(&Map),
    pub convert: unsafe fn(&Convert),
    pub blend: unsafe fn(&Blend),
    pub rows: unsafe fn(&Rows),
    pub cell_step: unsafe fn(&CellStep),
}

const fn table<V: Vector, Integers: Multiplier<Sums = V>>(name: &'static str, levels: Format) -> Kernels {
    Kernels {
        name,
        lanes: V::LANES,
        panel: product::panel_vectors::<V>(),
        widest_panel: if V::REGISTERS > 16 { 4 } else { 3 },
        levels,
        product: product::product::<Floats<V>>,
        integer_product: product::product::<Integers>,
        depthwise: depthwise::depthwise::<V>,
        winograd_input: winograd::input::<V>,
        winograd_output: winograd::output::<V>,
        map: map::map::<V>,
        convert: convert::convert::<V>,
        blend: blend::blend::<V>,
        rows: rows::rows::<V>,
        cell_step: cell::cell_step::<V>,
    }
}

impl Kernels {
    /// The sets that this processor has, the fastest first. The last is `portable`.
    pub fn available() -> Vec<&'static Self> {
        use vector::portable::{Pairs, Portable};
        static PORTABLE: Kernels = table::<Portable, Pairs>("portable", Format::Wide);
        let native = native_sets().into_iter().filter(|&(_, is_present)| is_present);
        native.map(|(kernels, _)| kernels).chain([&PORTABLE]).collect()
    }
}

#[cfg(target_arch = "x86_64")]
fn native_sets() -> Vec<(&'static Kernels, bool)> {
    use vector::avx2::{self, Avx2};
    use vector::avx512::{self, Avx512};
    static SETS: [Kernels; 4] = [
        table::<Avx512, avx512::Vnni>("avx512-vnni", Format::Biased),
        table::<Avx512, avx512::Pairs>("avx512", Format::Wide),
        table::<Avx2, avx2::Vnni>("avx2-vnni", Format::Biased),
        table::<Avx2, avx2::Pairs>("avx2", Format::Wide),
    ];
    let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    let has_avx512 = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
    let present = [
        has_avx512 && is_x86_feature_detected!("avx512vnni"),
        has_avx512,
        has_avx2 && is_x86_feature_detected!("avxvnni"),
        has_avx2,
    ];
    SETS.iter().zip(present).collect()
}

#[cfg(target_arch = "aarch64")]
fn native_sets() -> Vec<(&'static Kernels, bool)> {
    use std::arch::is_aarch64_feature_detected;

    use vector::neon::{Dot, Neon, Widening};
    static SETS: [Kernels; 2] =
        [table::<Neon, Dot>("neon-dot", Format::I8), table::<Neon, Widening>("neon", Format::I8)];
    SETS.iter().zip([is_aarch64_feature_detected!("dotprod"), is_aarch64_feature_detected!("neon")]).collect()
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn native_sets() -> Vec<(&'static Kernels, bool)> {
    Vec::new()
}
