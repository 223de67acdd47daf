//! The rewrites together change no result of a random graph.

use umiak_ir::{Evaluator, Executor, Result};
use umiak_random_graphs::{Case, Style, seeds};
use umiak_schedule::rearranged_for_vectors;

fn check(case: &Case) -> Result<()> {
    let rewritten = rearranged_for_vectors(case.graph.clone(), 8)?;
    rewritten.verify()?;
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed)?;
    case.compare(&Evaluator::new(rewritten).run(&case.feed)?, &expected, 2e-4)
}

#[test]
fn random_graphs_keep_their_results() {
    for (style, count) in [(Style::Mixed, 500), (Style::Layers, 100)] {
        let failures = Vec::from_iter(seeds(count).filter_map(|seed| Case::new(style, seed).failure(check)));
        assert!(failures.is_empty(), "{} graphs fail:\n{}", failures.len(), failures.join("\n\n"));
    }
}
