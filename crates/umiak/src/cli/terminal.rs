//! What the program prints. Everything is escaped here, because names come from the model.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};
use log::{Level, LevelFilter};
use umiak_ir::{Result, error};

/// Spells out control characters and those that reorder text, so that none acts on the terminal.
pub fn escape(text: &str) -> String {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

fn escape_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(escape).collect::<Vec<_>>().join("\n")
}

/// Prints a command's result, and a line break, on standard output.
pub fn print(text: impl Display) -> Result<()> {
    write_output(format!("{}\n", escape_lines(text)).as_bytes())
}

/// Prints a command's result as JSON.
pub fn print_json(data: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(data).map_err(|cause| error!(Io, "{cause}"))?;
    // JSON leaves these two ranges of control characters as they are.
    let spell = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    write_output(text.chars().chain(['\n']).map(spell).collect::<String>().as_bytes())
}

/// A reader that stops early, such as `head`, is no failure.
pub fn write_output(bytes: &[u8]) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Says on standard error what was done, unless `-q` was given.
pub fn summary(text: impl Display) {
    if log::log_enabled!(Level::Warn) {
        report("", Style::new(), text);
    }
}

/// Whether to draw progress: only on a terminal, and not with `-q`.
pub fn shows_progress() -> bool {
    io::stderr().is_terminal() && log::log_enabled!(Level::Warn)
}

/// Lines up rows of cells in columns, two spaces apart.
pub fn table<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| escape(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{indent}{}", cells.trim_end())
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn byte_size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

pub(super) fn report_error(error: impl Display) {
    report("error: ", AnsiColor::Red.on_default().bold(), error);
}

/// `anstream` drops the colour when standard error is no terminal or `NO_COLOR` is set.
fn report(label: &str, style: Style, text: impl Display) {
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{}", escape_lines(text));
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record) {
        match record.level() {
            Level::Error => report_error(record.args()),
            Level::Warn => report("warning: ", AnsiColor::Yellow.on_default().bold(), record.args()),
            _ => report("", Style::new(), record.args()),
        }
    }

    fn flush(&self) {}
}

pub(super) fn start_logging(level: LevelFilter) {
    // A host program that has its own logger keeps it.
    let _ = log::set_logger(&Logger);
    log::set_max_level(level);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_chinese_is_kept() {
        assert_eq!(escape("图\x1b[2J\r\u{9b}\u{202e}"), "图\\u{1b}[2J\\r\\u{9b}\\u{202e}");
    }

    #[test]
    fn a_name_cannot_add_a_row_to_a_table() {
        let rows = [["a\nb".to_owned(), "1".to_owned()], ["c".to_owned(), "2".to_owned()]];
        assert_eq!(table("  ", rows), "  a\\nb  1\n  c     2");
    }
}
