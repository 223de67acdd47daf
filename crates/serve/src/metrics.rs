//! What Prometheus reads. No label comes from a request's text, so their number is bounded.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    pub pages: Counter,
    pub accepted: Gauge,
    pub busy_workers: Gauge,
    pub ready: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("umiak"),
            requests: Family::default(),
            // From 2 ms to over 4 minutes.
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.002, 2.0, 18))),
            pages: Counter::default(),
            accepted: Gauge::default(),
            busy_workers: Gauge::default(),
            ready: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "requests",
            "Requests by route and status; 499 if the client left",
            metrics.requests.clone(),
        );
        registry.register("request_duration_seconds", "Time to answer, by route", metrics.durations.clone());
        registry.register("pages", "Pages and images that were answered", metrics.pages.clone());
        registry.register(
            "accepted_requests",
            "Requests that wait or are being worked on",
            metrics.accepted.clone(),
        );
        registry.register(
            "busy_workers",
            "Pages and runs that are being worked on",
            metrics.busy_workers.clone(),
        );
        registry.register("ready", "1 if requests are taken", metrics.ready.clone());
        metrics
    }

    pub fn record(&self, route: &str, status: u16, duration: Duration) {
        let route = ("route", route.to_owned());
        self.requests.get_or_create(&vec![route.clone(), ("status", status.to_string())]).inc();
        self.durations.get_or_create(&vec![route]).observe(duration.as_secs_f64());
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
