//! Keeping what people have changed in a `config.pbtxt`.

use std::path::Path;
use std::{fs, io};

use umiak_ir::{Context, Result, bail};

/// Starts the comment that holds the checksum of the config as Umiak wrote it.
const STAMP: &str = "# Umiak keeps your edits as long as you keep this line: ";

/// What to write at `path` for the `generated` config, or `None` if the file there has edits and can stay.
pub fn config_to_write(path: &Path, generated: &str) -> Result<Option<String>> {
    let stamp = format!("{STAMP}{}", checksum(generated));
    let stamped = format!("{generated}{stamp}\n");
    let existing = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Some(stamped)),
        read => read.context(|| format!("cannot read {}", path.display()))?,
    };
    let existing = String::from_utf8_lossy(&existing);
    let (stamps, lines): (Vec<_>, Vec<_>) = existing.lines().partition(|line| line.starts_with(STAMP));
    let body: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    if body == generated || stamps == [format!("{STAMP}{}", checksum(&body))] {
        return Ok(Some(stamped));
    }
    // Either the edits began from this very config, or they only add to it.
    let mut rest = lines.iter();
    let tensor_count = |text: &str| text.matches("data_type").count();
    let only_adds = generated.lines().all(|line| rest.any(|other| other.trim() == line.trim()))
        && tensor_count(&body) == tensor_count(generated);
    if stamps == [stamp] || stamps.is_empty() && only_adds {
        return Ok(None);
    }
    bail!(
        Input,
        "{} has been edited, and the model's tensors, back end or batching now differ from it; \
         move it away, package again, and repeat your edits",
        path.display()
    )
}

fn checksum(text: &str) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    format!("{:08x}", crc.sum())
}
