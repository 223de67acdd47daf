//! Generated kernels compile, which takes NVRTC but no GPU.

use umiak_cuda::planned_kernels;
use umiak_gpu::{Properties, nvrtc};

use crate::graphs::{self, Example};
use crate::planning::TURING;
use crate::{attention, fused, gates, resnets};

/// Compiles one kernel of each kind, or with `each_step`, the first choice for every step.
fn compile(example: &Example, gpu: Properties, each_step: bool) {
    let mut kernels = planned_kernels(&example.graph, &example.shapes(), gpu).unwrap();
    kernels.sort_by(|a, b| (a.name, &a.sources[0]).cmp(&(b.name, &b.sources[0])));
    kernels.dedup_by(|a, b| if each_step { a.sources[0] == b.sources[0] } else { a.name == b.name });
    let compile = |source: &String| nvrtc::compile(source, gpu).err().map(|error| error.to_string());
    let failures: Vec<_> = kernels
        .iter()
        .filter_map(|kernel| Some(format!("{}: {}", kernel.name, compile(&kernel.sources[0])?)))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs NVRTC"]
fn layers_compile_for_hopper() {
    let examples = [
        graphs::convolutions(),
        graphs::convolutions().in_half(),
        graphs::int8_convolutions(),
        graphs::transformers().in_half(),
        fused::separable_blocks().in_bf16(),
        fused::lone_layers().in_half(),
        fused::back_to_back_products().in_half(),
        fused::int8_back_to_back_products(),
        resnets::bottlenecks(false).in_bf16(),
        resnets::bottlenecks(true),
        resnets::stems(false).in_bf16(),
        attention::tiles().in_bf16(),
        attention::single_queries(),
    ];
    for example in examples {
        compile(&example, Properties::H100, false);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn layers_compile_for_the_oldest_gpus() {
    compile(&graphs::int8_convolutions(), TURING, false);
    compile(&resnets::stems(true), TURING, false);
    for example in [
        graphs::transformers(),
        resnets::stems(false),
        fused::separable_blocks(),
        fused::lone_layers(),
        attention::tiles(),
    ] {
        compile(&example.in_half(), TURING, false);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn all_other_kernels_compile() {
    compile(&graphs::reductions(), Properties::H100, true);
    for example in [graphs::reductions(), graphs::sampling_and_indexing()] {
        compile(&example.in_bf16(), Properties::H100, false);
    }
    compile(&graphs::shapes_as_data(), Properties::H100, true);
    compile(&graphs::sampling_and_indexing(), Properties::H100, true);
}

#[test]
#[ignore = "needs NVRTC"]
fn gated_layers_compile() {
    compile(&gates::gated_layers().in_half(), TURING, true);
    compile(&gates::gated_layers().in_bf16(), Properties::H100, true);
}

/// Wide tiles are at the limit of the registers, which only the compiler checks.
#[test]
#[ignore = "needs NVRTC"]
fn every_wide_tile_compiles() {
    let example = Example::new(|s| {
        let x = s.input(&[4096, 256])?;
        let y = s.linear(x, 512)?;
        s.output("y", y);
        Ok(())
    });
    let example = example.in_half();
    let mut sources =
        planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap().remove(1).sources;
    sources.retain(|source| [128, 192, 256].iter().any(|width| source.contains(&format!("m64n{width}k16"))));
    sources.sort();
    sources.dedup();
    assert!(sources.len() >= 6);
    sources.iter().for_each(|source| drop(nvrtc::compile(source, Properties::H100).unwrap()));
}
