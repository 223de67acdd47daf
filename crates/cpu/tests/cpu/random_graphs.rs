//! Random graphs combine layouts, views and fusions in ways that no hand-made example does.

use umiak_random_graphs::{Case, Style, seeds};

use crate::assert_all_pass;

const TOLERANCE: f64 = 2e-4;

#[test]
fn mixed_operators_agree() {
    assert_all_pass(seeds(1000).map(|seed| Case::new(Style::Mixed, seed)), TOLERANCE);
}

#[test]
fn networks_agree() {
    assert_all_pass(seeds(150).map(|seed| Case::new(Style::Layers, seed)), TOLERANCE);
}
