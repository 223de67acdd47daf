//! What the program prints. Everything is escaped here, because names come from the model.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use log::{Level, LevelFilter};
use umiak_ir::{Result, error};

/// Whether the character acts on a terminal: a control character, or one that reorders or breaks a line.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that would act on the terminal.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// Escapes an error or a warning. Its later lines are indented, so that a line break in a name cannot start
/// what looks like another message.
pub fn escape_message(text: impl Display) -> String {
    text.to_string().replace("\n  ", "\n").split('\n').map(escape).collect::<Vec<_>>().join("\n  ")
}

/// Prints a command's result, and a line break, on standard output.
pub fn print(text: impl Display) -> Result<()> {
    let lines: String = text.to_string().split('\n').map(|line| escape(line) + "\n").collect();
    write_output(lines.as_bytes())
}

/// Prints a command's result as JSON.
pub fn print_json(data: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(data).map_err(|cause| error!(Io, "{cause}"))?;
    write_output((escape_json(&text) + "\n").as_bytes())
}

/// Spells out the characters that would act on the terminal, as JSON does.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        // JSON itself escapes only the control characters of ASCII, so a line break here is its own.
        if !matches!(c, ' '..='~' | '\n') && is_active(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// A reader that stops early, such as `head`, is no failure.
pub fn write_output(bytes: &[u8]) -> Result<()> {
    write_while_read(bytes).map(drop)
}

/// As [`write_output`], and says whether the reader is still there.
pub fn write_while_read(bytes: &[u8]) -> Result<bool> {
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// Says on standard error what was done, unless `-q` was given.
pub fn summary(text: impl Display) {
    if log::log_enabled!(Level::Warn) {
        report("", Style::new(), text);
    }
}

/// A bar that shows only on a terminal, and not with `-q`. Dropping it clears it.
pub fn progress_bar(template: &'static str) -> ProgressBar {
    if !io::stderr().is_terminal() || !log::log_enabled!(Level::Warn) {
        return ProgressBar::hidden();
    }
    ProgressBar::new(0).with_style(ProgressStyle::with_template(template).expect("the template is valid"))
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
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#}{}", escape_message(text));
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
    fn a_name_cannot_start_a_message() {
        assert_eq!(escape_message("no `x\nwrote y`:\n  x"), "no `x\n  wrote y`:\n  x");
    }

    #[test]
    fn a_name_cannot_add_a_row_to_a_table() {
        let rows = [["a\nb".to_owned(), "1".to_owned()], ["c".to_owned(), "2".to_owned()]];
        assert_eq!(table("  ", rows), "  a\\nb  1\n  c     2");
    }
}
