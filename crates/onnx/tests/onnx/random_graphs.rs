//! ONNX Runtime on the optimised output must agree with the evaluator on the graph as it was built.

use umiak_ir::{Context, Evaluator, Executor, Result, bail};
use umiak_onnx::{OPSETS, Opset, Runtime, Target, export, lowest_opset};
use umiak_passes::{OptimizeOptions, optimize};
use umiak_random_graphs::{Case, Style, seeds};

const TOLERANCE: f64 = 2e-4;
/// ONNX Runtime has no `RoiAlign` beyond this opset.
const LAST_WITH_ROI_ALIGN: u32 = 21;

fn check(case: &Case) -> Result<()> {
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed)?;
    let optimised = optimize(&case.graph, &OptimizeOptions { target: umiak_passes::Target::OnnxRuntime })?;
    let Some(lowest) = lowest_opset(&optimised) else { bail!(Unsupported, "no opset can hold it") };
    let highest = if case.operators().contains("RoiAlign") { LAST_WITH_ROI_ALIGN } else { *OPSETS.end() };
    let mut rng = fastrand::Rng::with_seed(case.seed);
    let other =
        rng.choice([Target::OnnxRuntime, Target::OnnxRuntime, Target::TensorRt, Target::OpenVino]).unwrap();
    let later = rng.u32(lowest..=highest);
    let later = if other == Target::OnnxRuntime { Opset::Exactly(later) } else { Opset::AtLeast(later) };
    for (opset, target) in [(Opset::Exactly(lowest), Target::OnnxRuntime), (later, other)] {
        let run = || {
            let model = export(&optimised, opset, target)?;
            case.compare(&Runtime::load(&model, &optimised)?.run(&case.feed)?, &expected, TOLERANCE)
        };
        run().context(|| format!("{target:?}, opset {opset:?}"))?;
    }
    Ok(())
}

fn check_all(style: Style, count: u64) {
    umiak_onnx::availability().unwrap();
    let failures: Vec<_> = seeds(count).filter_map(|seed| Case::new(style, seed).failure(check)).collect();
    assert!(failures.is_empty(), "{} graphs fail:\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn mixed_operators_agree_with_the_evaluator() {
    check_all(Style::Mixed, 600);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn networks_agree_with_the_evaluator() {
    check_all(Style::Layers, 100);
}
