//! Builds a kernel's preamble and its arguments together.
//!
//! The preamble holds the constants that shape the code, and a `Params` struct for everything that may change with
//! the input's size. No name from a model ever enters it.

use std::fmt::{Display, Write};

use umiak_gpu::TENSOR_MAP_BYTES;
use umiak_ir::DType;
use umiak_schedule::{Size, Sizes, View, widened};

use crate::launch::{Grid, Launch, Number, Pointer, Source, TensorMapPlan};

/// The text of files in `kernels/`.
macro_rules! templates {
    ($($file:literal),+) => {
        &[$(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $file))),+]
    };
}
pub(super) use templates;

/// Threads in a block, for kernels whose threads work alone.
pub const BLOCK: usize = 256;

/// The C++ type that stores an element.
pub fn stored_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "bool",
        DType::I8 => "i8",
        DType::U8 => "u8",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::F16 => "half",
        DType::BF16 => "bfloat",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// A type of 32 bits or more that holds every element of `dtype`.
pub fn at_least_32_bits(dtype: DType) -> DType {
    if dtype.size() < 4 && !dtype.is_float() { DType::I32 } else { widened(dtype) }
}

/// A float, encoded as the elements of a [`Known`](umiak_schedule::Known) are.
pub fn float_bits(value: impl Into<f64>) -> i64 {
    value.into().to_bits() as i64
}

pub fn line(text: &mut String, code: impl Display) {
    writeln!(text, "{code}").expect("a string accepts any text");
}

pub struct Emitter {
    /// Whether the kernel reports an FP16 result that is out of range.
    pub checks_overflow: bool,
    declarations: String,
    fields: String,
    /// Code that uses `Params`.
    definitions: String,
    params: Vec<u8>,
    numbers: Vec<(usize, Number)>,
    pointers: Vec<(usize, Pointer)>,
}

impl Emitter {
    pub fn new(checks_overflow: bool) -> Self {
        let (declarations, fields, definitions, params, numbers, pointers) = Default::default();
        Self { checks_overflow, declarations, fields, definitions, params, numbers, pointers }
    }

    pub fn declare(&mut self, code: impl Display) -> &mut Self {
        line(&mut self.declarations, code);
        self
    }

    /// Adds code that comes after `Params`.
    pub fn define(&mut self, code: impl Display) -> &mut Self {
        line(&mut self.definitions, code);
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
    fn field(&mut self, declaration: impl Display, alignment: usize) -> &mut Self {
        line(&mut self.fields, format_args!("  {declaration};"));
        self.params.resize(self.params.len().next_multiple_of(alignment), 0);
        self
    }

    fn add_numbers(&mut self, numbers: impl IntoIterator<Item = Number>) -> &mut Self {
        for number in numbers {
            let offset = self.params.len();
            self.params.resize(offset + number.byte_count(), 0);
            match number.size().fixed() {
                Some(_) => number.write(&Sizes::default(), &mut self.params[offset..]),
                None => self.numbers.push((offset, number)),
            }
        }
        self
    }

    /// The limit on tensors keeps each size and stride within an `int`.
    fn add_ints(&mut self, values: impl IntoIterator<Item = Size>) -> &mut Self {
        self.add_numbers(values.into_iter().map(|value| Number::Element(DType::I32, value)))
    }

    fn add_pointer(&mut self, pointer: Pointer, bytes: usize) -> &mut Self {
        self.pointers.push((self.params.len(), pointer));
        self.params.resize(self.params.len() + bytes, 0);
        self
    }

    pub fn int(&mut self, name: &str, value: impl Into<Size>) -> &mut Self {
        self.field(format_args!("int {name}"), 4).add_ints([value.into()])
    }

    /// Arrays have one entry more than is given, since C++ allows no empty ones.
    pub fn ints(&mut self, name: &str, values: &[impl Into<Size> + Copy]) -> &mut Self {
        self.field(format_args!("int {name}[{}]", values.len() + 1), 4);
        self.add_ints(values.iter().map(|&value| value.into()).chain([0.into()]))
    }

    pub fn float(&mut self, name: &str, value: f32) -> &mut Self {
        self.element(name, DType::F32, float_bits(value).into())
    }

    /// An element of a [`Known`](umiak_schedule::Known), widened.
    pub fn element(&mut self, name: &str, dtype: DType, value: Size) -> &mut Self {
        let dtype = widened(dtype);
        self.field(format_args!("{} {name}", stored_type(dtype)), dtype.size());
        self.add_numbers([Number::Element(dtype, value)])
    }

    pub fn elements(&mut self, name: &str, dtype: DType, values: &[Size]) -> &mut Self {
        let dtype = widened(dtype);
        self.field(format_args!("{} {name}[{}]", stored_type(dtype), values.len()), dtype.size());
        self.add_numbers(values.iter().map(|&value| Number::Element(dtype, value)))
    }

    pub fn divisor(&mut self, name: &str, value: impl Into<Size>) -> &mut Self {
        self.field(format_args!("Divisor {name}"), 4).add_numbers([Number::Divisor(value.into())])
    }

    pub fn divisors(&mut self, name: &str, values: &[Size]) -> &mut Self {
        self.field(format_args!("Divisor {name}[{}]", values.len() + 1), 4);
        self.add_numbers(values.iter().copied().chain([1.into()]).map(Number::Divisor))
    }

    pub fn pointer(&mut self, name: &str, view: &View) -> &mut Self {
        self.field(format_args!("{}* {name}", stored_type(view.dtype)), 8)
            .add_pointer(Pointer::Data(view.into()), 8)
    }

    /// A pointer with extents and strides.
    pub fn tensor(&mut self, name: &str, view: &View) -> &mut Self {
        self.field(format_args!("Tensor<{}, {}> {name}", stored_type(view.dtype), view.rank()), 8);
        self.add_pointer(Pointer::Data(view.into()), 8);
        if view.rank() == 0 {
            return self.add_ints([0.into(); 2]);
        }
        self.add_ints(view.shape.iter().chain(&view.strides).copied())
    }

    pub fn tensor_map(&mut self, name: &str, map: TensorMapPlan) -> &mut Self {
        self.field(format_args!("TensorMap {name}"), 64).add_tensor_map(map)
    }

    pub fn tensor_maps(&mut self, name: &str, maps: Vec<TensorMapPlan>) -> &mut Self {
        self.field(format_args!("TensorMap {name}[{}]", maps.len()), 64);
        maps.into_iter().fold(self, Self::add_tensor_map)
    }

    fn add_tensor_map(&mut self, map: TensorMapPlan) -> &mut Self {
        self.add_pointer(Pointer::TensorMap((&map.view).into(), map.into()), TENSOR_MAP_BYTES)
    }

    /// Adds `p.counters`.
    pub fn counters(&mut self) -> &mut Self {
        self.field("u32* counters", 8).add_pointer(Pointer::Counters, 8)
    }

    pub fn finish(mut self, name: &'static str, templates: &'static [&'static str], grid: Grid) -> Launch {
        self.field("Sweep sweep", 4).add_pointer(Pointer::Sweep, 8);
        self.field("Check check", 8).add_pointer(Pointer::Check, 16);
        let Self { declarations, fields, definitions, mut params, numbers, pointers, .. } = self;
        // The driver reads the struct's trailing padding too.
        params.resize(params.len().next_multiple_of(64), 0);
        let preamble = format!("{declarations}struct Params {{\n{fields}}};\n{definitions}");
        let source =
            Source { name, preamble, templates, uses_dynamic_shared_memory: !grid.shared_bytes.is(0) };
        Launch { source, grid, params, numbers, pointers }
    }
}
