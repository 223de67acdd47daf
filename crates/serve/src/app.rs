//! What all requests share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::{Semaphore, watch};

use crate::failure::{Failure, Outcome};
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::services::Services;
use crate::settings::Settings;

/// All the bodies in memory together may be this many times the largest one.
const LARGEST_BODIES: usize = 16;
/// But small limits on one body do not make a busy server refuse.
const LEAST_BODY_BYTES: usize = 256 << 20;

pub struct App {
    pub settings: Settings,
    pub metrics: Metrics,
    /// One permit for each byte of a body that may be held.
    pub body_bytes: Arc<Semaphore>,
    pub loaded: OnceLock<Arc<Loaded>>,
    pub has_lost_device: AtomicBool,
    /// Becomes true when the server is to finish its requests and stop.
    pub stopping: watch::Sender<bool>,
}

pub struct Loaded {
    pub services: Services,
    pub queue: Queue,
}

impl App {
    pub fn new(settings: Settings) -> Self {
        let body_bytes =
            settings.max_body.saturating_mul(LARGEST_BODIES).clamp(LEAST_BODY_BYTES, Semaphore::MAX_PERMITS);
        Self {
            settings,
            metrics: Metrics::new(),
            body_bytes: Arc::new(Semaphore::new(body_bytes)),
            loaded: OnceLock::new(),
            has_lost_device: AtomicBool::new(false),
            stopping: watch::Sender::new(false),
        }
    }

    /// The models, if they can work.
    pub fn ready(&self) -> Outcome<&Arc<Loaded>> {
        if self.has_lost_device.load(Ordering::Relaxed) {
            return Err(Failure::unavailable("the GPU no longer answers"));
        }
        self.loaded.get().ok_or_else(|| Failure::unavailable("the models are still being loaded; try again"))
    }

    pub async fn until_stopping(&self) {
        // The sender is a field of `self`, so it is not dropped meanwhile.
        let _ = self.stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }
}
