//! How often each rule fired.

use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Report(BTreeMap<&'static str, usize>);

impl Report {
    pub fn record(&mut self, rule: &'static str) {
        *self.0.entry(rule).or_default() += 1;
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }

    pub fn log(&self) {
        for (rule, count) in &self.0 {
            log::info!("rule {rule} fired {count} time{}", if *count == 1 { "" } else { "s" });
        }
    }

    #[cfg(test)]
    pub fn count(&self, rule: &str) -> usize {
        self.0.get(rule).copied().unwrap_or(0)
    }
}
