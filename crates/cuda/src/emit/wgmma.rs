//! Hopper's tensor-core instruction, which multiplies 64 rows by some columns over 32 bytes of depth. It names each of
//! its sums, so it is written out for each width.

use umiak_ir::DType;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Factors {
    /// Both in shared memory.
    Shared,
    /// The first in registers.
    Registers,
    /// The same, and the second has its depth outermost.
    RegistersByTransposed,
}

/// Defines an overload of `multiply_async`.
pub fn definition(dtype: DType, cols: usize, factors: Factors) -> String {
    let (form, sum, constraint) = match dtype {
        DType::I8 => ("k32.s32.s8.s8", "int", 'r'),
        DType::F16 => ("k16.f32.f16.f16", "float", 'f'),
        DType::BF16 => ("k16.f32.bf16.bf16", "float", 'f'),
        DType::F32 => ("k8.f32.tf32.tf32", "float", 'f'),
        _ => unreachable!("tensor cores do not multiply {dtype}"),
    };
    // Floats have a sign for each factor, and 16-bit ones in shared memory may be transposed.
    let settings = match factors {
        _ if dtype == DType::I8 => "",
        _ if dtype == DType::F32 => ", 1, 1",
        Factors::Shared => ", 1, 1, 0, 0",
        Factors::Registers => ", 1, 1, 0",
        Factors::RegistersByTransposed => ", 1, 1, 1",
    };
    let count = cols / 2;
    let list =
        |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (second, accumulates) = (count, count + 1);
    let (parameter, first, inputs) = match factors {
        Factors::Shared => ("u64 first", format!("%{}", count + 2), r#""l"(first)"#.into()),
        _ => (
            "const u32 (&first)[4]",
            format!("{{{}}}", list(4, &|i| format!("%{}", count + 2 + i))),
            list(4, &|i| format!(r#""r"(first[{i}])"#)),
        ),
    };
    let registers = list(count, &|i| format!("%{i}"));
    let sums = list(count, &|i| format!(r#""+{constraint}"(sums[{}][{}])"#, i / 4, i % 4));
    format!(
        r#"INLINE void multiply_async({sum} (&sums)[{}][4], {parameter}, u64 second, int accumulates) {{
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{accumulates}, 0;"
               " wgmma.mma_async.sync.aligned.m64n{cols}{form} {{{registers}}}, {first}, %{second}, adds{settings}; }}"
               : {sums} : "l"(second), "r"(accumulates), {inputs});
}}"#,
        cols / 8
    )
}
