//! Models as they come: folders, archives, names on the hub, and the YAML files that list their steps.

mod archive;
mod config;
mod hub;
mod locate;

pub(crate) use self::config::{Config, Fields, Suite, read_text};
pub use self::hub::{Download, Progress};
pub use self::locate::ModelFiles;
