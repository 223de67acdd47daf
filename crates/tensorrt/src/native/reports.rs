//! What the builder's process tells its parent.
#![cfg_attr(not(unix), allow(dead_code, reason = "only Unix has such a process"))]

use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

/// Each is sent as a length, then that much JSON.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Log {
        level: usize,
        message: String,
    },
    Progress {
        phase: String,
        step: u32,
        steps: u32,
    },
    Failed {
        kind: usize,
        message: String,
    },
    /// That many raw bytes follow.
    Done {
        value: serde_json::Value,
        bytes: usize,
    },
}

/// Set only in a child.
static PARENT: OnceLock<Mutex<File>> = OnceLock::new();

/// Makes this process a child.
pub fn send_to(parent: File) {
    PARENT.get_or_init(|| Mutex::new(parent));
}

/// Logs in the caller's process, whose logger may need locks or an interpreter that a child lacks.
pub fn log(level: log::Level, message: String) {
    match PARENT.get() {
        Some(_) if level <= log::max_level() => tell(&Report::Log { level: level as usize, message }, &[]),
        Some(_) => {}
        None => log::log!(level, "{message}"),
    }
}

/// Whether this is a child, in which nothing of the caller's may be called.
pub fn is_child() -> bool {
    PARENT.get().is_some()
}

pub fn tell(report: &Report, attachment: &[u8]) {
    let (Some(parent), Ok(text)) = (PARENT.get(), serde_json::to_vec(report)) else { return };
    let mut parent = parent.lock().unwrap_or_else(PoisonError::into_inner);
    // A parent that has gone takes its child with it.
    drop(
        [&text.len().to_ne_bytes()[..], &text, attachment].iter().try_for_each(|part| parent.write_all(part)),
    );
}
