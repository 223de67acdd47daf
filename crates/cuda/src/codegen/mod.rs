//! Builds a kernel's source text and its arguments together.
//!
//! A kernel is a template from `kernels/` behind a generated preamble. The preamble holds the constants that
//! shape the code, and a `Params` struct for everything that may change with the input's size. No name from
//! a model ever enters it.

mod chain;
mod functions;
mod layout;

use std::fmt::{Display, Write};
use std::hash::{Hash, Hasher};

use umiak_gpu::{Geometry, TENSOR_MAP_BYTES, TensorMap};
use umiak_ir::{DType, Tensor};

use crate::plan::view::{Buffer, View};
pub use layout::Layout;

/// The text of files in `kernels/`.
macro_rules! templates {
    ($($file:literal),+) => {
        &[$(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $file))),+]
    };
}
pub(crate) use templates;

/// The C++ type that stores an element.
pub fn stored_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I8 => "i8",
        DType::U8 => "u8",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::F16 => "half",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// The type in which elements of `dtype` are computed with.
pub fn widened(dtype: DType) -> DType {
    if dtype == DType::F16 { DType::F32 } else { dtype }
}

#[derive(Clone, Debug)]
pub struct Source {
    /// Identifies the templates.
    pub name: &'static str,
    pub preamble: String,
    templates: &'static [&'static str],
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.preamble) == (other.name, &other.preamble)
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.preamble).hash(state);
    }
}

impl Source {
    pub fn entry_point(&self) -> String {
        format!("umiak_{}", self.name)
    }

    pub fn text(&self) -> String {
        let entry = format!("#define KERNEL {}\n", self.entry_point());
        [templates!("prelude.cuh", "math.cuh"), &[&entry[..], &self.preamble][..], self.templates]
            .concat()
            .concat()
    }
}

/// A part of the arguments that is known only once the plan has memory.
#[derive(Clone, Debug)]
pub enum Patch {
    Pointer(Place),
    TensorMap(Place, TensorMap),
    /// Where to report an index that is out of range, and the step's number.
    IndexCheck,
    /// Counters that are zero between kernels.
    Counters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub buffer: Buffer,
    pub byte_offset: isize,
}

impl From<&View> for Place {
    fn from(view: &View) -> Self {
        Self { buffer: view.buffer, byte_offset: view.offset * view.dtype.size() as isize }
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub source: Source,
    pub geometry: Geometry,
    pub params: Vec<u8>,
    /// With their offsets in `params`.
    pub patches: Vec<(usize, Patch)>,
    /// The size of all the tensors that it reads and writes.
    pub bytes_moved: usize,
}

impl Launch {
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> {
        self.places().map(|place| place.buffer)
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.patches.iter().filter_map(|(_, patch)| match patch {
            Patch::Pointer(place) | Patch::TensorMap(place, _) => Some(*place),
            Patch::IndexCheck | Patch::Counters => None,
        })
    }
}

#[derive(Clone, Default)]
pub struct Kernel {
    declarations: String,
    fields: String,
    /// Code that uses `Params`.
    definitions: String,
    params: Vec<u8>,
    patches: Vec<(usize, Patch)>,
    bytes_moved: usize,
}

impl Kernel {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn declare(&mut self, code: impl Display) -> &mut Self {
        line(&mut self.declarations, code);
        self
    }

    pub fn constant(&mut self, name: &str, value: usize) -> &mut Self {
        self.declare(format_args!("constexpr int {name} = {value};"))
    }

    pub fn flag(&mut self, name: &str, value: bool) -> &mut Self {
        self.declare(format_args!("constexpr bool {name} = {value};"))
    }

    pub fn constants(&mut self, name: &str, values: &[usize]) -> &mut Self {
        let values: String = values.iter().map(|value| format!("{value}, ")).collect();
        self.declare(format_args!("__device__ constexpr int {name}[] = {{{values}0}};"))
    }

    pub fn alias(&mut self, name: &str, dtype: DType) -> &mut Self {
        self.declare(format_args!("typedef {} {name};", stored_type(dtype)))
    }

    /// Starts a field of `Params`, whose bytes the caller then adds.
    fn field(&mut self, declaration: impl Display, alignment: usize) {
        line(&mut self.fields, format_args!("  {declaration};"));
        self.params.resize(self.params.len().next_multiple_of(alignment), 0);
    }

    fn words(&mut self, words: impl IntoIterator<Item = i32>) -> &mut Self {
        self.params.extend(words.into_iter().flat_map(i32::to_le_bytes));
        self
    }

    fn patch(&mut self, patch: Patch, bytes: usize) -> &mut Self {
        self.patches.push((self.params.len(), patch));
        self.params.resize(self.params.len() + bytes, 0);
        self
    }

    pub fn int(&mut self, name: &str, value: impl Word) -> &mut Self {
        self.field(format_args!("int {name}"), 4);
        self.words([value.word()])
    }

    pub fn ints(&mut self, name: &str, values: &[impl Word]) -> &mut Self {
        self.field(format_args!("int {name}[{}]", values.len() + 1), 4);
        self.words(values.iter().map(|value| value.word()).chain([0]))
    }

    pub fn float(&mut self, name: &str, value: f32) -> &mut Self {
        self.scalar(name, &Tensor::scalar(value))
    }

    pub fn floats(&mut self, name: &str, values: &[f32]) -> &mut Self {
        self.field(format_args!("float {name}[{}]", values.len()), 4);
        self.words(values.iter().map(|value| value.to_bits() as i32))
    }

    /// A tensor's only element, widened.
    pub fn scalar(&mut self, name: &str, value: &Tensor) -> &mut Self {
        let value = value.cast(widened(value.dtype()));
        self.field(format_args!("{} {name}", stored_type(value.dtype())), value.dtype().size());
        self.params.extend_from_slice(value.bytes());
        self
    }

    pub fn divisor(&mut self, name: &str, value: usize) -> &mut Self {
        self.field(format_args!("Divisor {name}"), 4);
        self.words(divisor_words(value))
    }

    pub fn divisors(&mut self, name: &str, values: &[usize]) -> &mut Self {
        self.field(format_args!("Divisor {name}[{}]", values.len() + 1), 4);
        self.words(values.iter().chain([&1]).flat_map(|&value| divisor_words(value)))
    }

    pub fn pointer(&mut self, name: &str, view: &View) -> &mut Self {
        self.field(format_args!("{}* {name}", stored_type(view.dtype)), 8);
        self.bytes_moved += view.distinct_bytes();
        self.patch(Patch::Pointer(view.into()), 8)
    }

    /// A pointer with extents and strides.
    pub fn tensor(&mut self, name: &str, view: &View) -> &mut Self {
        self.field(format_args!("Tensor<{}, {}> {name}", stored_type(view.dtype), view.rank()), 8);
        self.bytes_moved += view.distinct_bytes();
        self.patch(Patch::Pointer(view.into()), 8);
        if view.rank() == 0 {
            return self.words([0, 0]);
        }
        self.words(
            view.shape
                .iter()
                .map(|extent| extent.word())
                .chain(view.strides.iter().map(|stride| stride.word())),
        )
    }

    pub fn tensor_map(&mut self, name: &str, view: &View, map: TensorMap) -> &mut Self {
        self.field(format_args!("TensorMap {name}"), 64);
        self.bytes_moved += view.distinct_bytes();
        self.patch(Patch::TensorMap(view.into(), map), TENSOR_MAP_BYTES)
    }

    /// Adds `p.check`.
    pub fn index_check(&mut self) -> &mut Self {
        self.field("IndexCheck check", 8);
        self.patch(Patch::IndexCheck, 16)
    }

    /// Adds `p.counters`.
    pub fn counters(&mut self) -> &mut Self {
        self.field("u32* counters", 8);
        self.patch(Patch::Counters, 8)
    }

    pub fn finish(
        self,
        name: &'static str,
        templates: &'static [&'static str],
        geometry: Geometry,
    ) -> Launch {
        let Self { declarations, fields, definitions, mut params, patches, bytes_moved } = self;
        // The driver reads the struct's trailing padding too.
        params.resize(params.len().next_multiple_of(64), 0);
        let preamble = format!("{declarations}struct Params {{\n{fields}}};\n{definitions}");
        Launch { source: Source { name, preamble, templates }, geometry, params, patches, bytes_moved }
    }
}

fn line(text: &mut String, code: impl Display) {
    writeln!(text, "{code}").expect("a string accepts any text");
}

/// A size, stride or flag. The planner's limit on tensors keeps each within an `int`.
pub trait Word: Copy {
    fn word(self) -> i32;
}

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Word for $type {
            fn word(self) -> i32 {
                self as i32
            }
        }
    )*};
}
words!(usize, isize, i64, bool);

/// The fields of the prelude's `Divisor`.
fn divisor_words(value: usize) -> [i32; 3] {
    let value = value.max(1) as u64;
    let shift = value.next_power_of_two().ilog2();
    let multiplier = (((1 << shift) - value) << 32) / value + 1;
    [value as i32, multiplier as i32, shift as i32]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prepared_division_is_exact_below_two_to_the_31() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..10_000 {
            let bits = random.u32(1..=31);
            let (divisor, n) = (random.u32(1..1 << bits), random.u32(..1 << 31));
            let [_, multiplier, shift] = divisor_words(divisor as usize).map(|word| word as u32);
            let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
            assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
        }
    }
}
