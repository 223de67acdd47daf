//! `--timings`: how fast the pages came, and where their time went.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub struct Statistics {
    start: Instant,
    opened: Duration,
    first_page: Option<Duration>,
    /// The milliseconds of each page in each stage.
    stages: BTreeMap<&'static str, Vec<f64>>,
}

impl Statistics {
    /// Made once the models are open.
    pub fn new(start: Instant) -> Self {
        Self { start, opened: start.elapsed(), first_page: None, stages: BTreeMap::new() }
    }

    /// The last stage is all that follows decoding.
    pub fn add(&mut self, decoding: Duration, stages: &[(&'static str, Duration)]) {
        self.first_page.get_or_insert(self.start.elapsed());
        let Some((&(_, answer), parts)) = stages.split_last() else { return };
        for &(name, time) in parts.iter().chain(&[("decoding", decoding), ("page", decoding + answer)]) {
            self.stages.entry(name).or_default().push(time.as_secs_f64() * 1e3);
        }
    }

    pub fn report(mut self) -> Value {
        let (seconds, pages) =
            (self.start.elapsed().as_secs_f64(), self.stages.get("page").map_or(0, Vec::len));
        let median = |times: &mut Vec<f64>| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        };
        let medians: BTreeMap<_, _> =
            self.stages.iter_mut().map(|(name, times)| (*name, median(times))).collect();
        json!({
            "pages": pages,
            "seconds": seconds,
            "seconds_to_open": self.opened.as_secs_f64(),
            "seconds_to_first_page": self.first_page.map(|time| time.as_secs_f64()),
            "median_ms": medians,
        })
    }
}
