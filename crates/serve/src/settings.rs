//! What the operator of a server chooses.

use std::time::Duration;

use umiak_pipelines::Limits;

#[derive(Clone)]
pub struct Settings {
    /// An address or a name of this machine.
    pub host: String,
    /// 0 takes any that is free.
    pub port: u16,
    /// What clients must send as a bearer token.
    pub token: Option<String>,
    /// The hosts, each perhaps with a port, that a request's URL may name.
    pub fetch_from: Vec<String>,
    /// The most bytes in a request's body, or in a fetched file.
    pub max_body: usize,
    /// The most pixels in a page.
    pub max_pixels: usize,
    /// The most pages in a request.
    pub max_pages: usize,
    /// How many requests may wait beside those that are being worked on.
    pub max_queue: usize,
    /// The longest that a request may take, from its first line to its reply.
    pub timeout: Duration,
    /// Whether PaddleX's routes return pictures to a request that does not say.
    pub visualize: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8080,
            token: None,
            fetch_from: Vec::new(),
            max_body: 64 << 20,
            max_pixels: 40_000_000,
            max_pages: 100,
            max_queue: 128,
            timeout: Duration::from_secs(300),
            visualize: true,
        }
    }
}

impl Settings {
    pub(crate) fn file_limits(&self) -> Limits {
        Limits { pixels: self.max_pixels, pages: self.max_pages, bytes: self.max_body as u64 }
    }
}

/// How long a client may send or take nothing, in or between requests, before its connection is closed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
