//! Running NVIDIA's programs.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use umiak_ir::{Context, ErrorKind, Result, bail, interrupt};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MOST_QUOTED_LINES: usize = 3;

pub fn private_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("umiak-").tempdir().context(|| "cannot make a temporary folder")
}

/// All that the program prints. It is killed on an interrupt.
pub fn run(command: &mut Command) -> Result<String> {
    log::debug!("running {command:?}");
    let mut log = tempfile::tempfile().context(|| "cannot make a temporary file")?;
    let started = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn();
    let mut child = started
        .context(|| "it cannot be started")
        .map_err(|error| error.with_kind(ErrorKind::Unavailable))?;
    let status = loop {
        let status = child.try_wait()?;
        if let Err(interrupted) = interrupt::check() {
            drop(child.kill().and_then(|()| child.wait()));
            return Err(interrupted);
        }
        match status {
            Some(status) => break status,
            None => std::thread::sleep(POLL_INTERVAL),
        }
    };
    let mut bytes = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut bytes))?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    text.lines().for_each(|line| log::debug!("{line}"));
    if !status.success() {
        bail!(Runtime, "{}", causes(&text).unwrap_or_else(|| status.to_string()));
    }
    Ok(text)
}

/// The first errors in a TensorRT log, or else its last line.
fn causes(log: &str) -> Option<String> {
    let errors = log.lines().filter_map(|line| Some(line.split_once("[E] ")?.1.trim()));
    // Where there is no GPU, CUDA's complaint about that accompanies every real error.
    let (of_cuda, others): (Vec<_>, Vec<_>) = errors.partition(|error| error.contains("Cuda Runtime"));
    let errors = if others.is_empty() { of_cuda } else { others };
    match &errors[..errors.len().min(MOST_QUOTED_LINES)] {
        [] => log.lines().rfind(|line| !line.trim().is_empty()).map(Into::into),
        first => Some(first.join("\n  ")),
    }
}
