//! Recognises the files that people pass by mistake, so that the message can name the way out.

use std::borrow::Cow;

use umiak_ir::{Error, Result, bail, error};

const UTF8_MARK: &[u8] = b"\xEF\xBB\xBF";

/// The text of a file after its byte-order mark and leading white space.
fn significant(file: &[u8]) -> &[u8] {
    file.strip_prefix(UTF8_MARK).unwrap_or(file).trim_ascii_start()
}

/// The text of a file that opens as a JSON object, in UTF-8 or in the UTF-16 that PowerShell writes.
pub(super) fn json_text(file: &[u8]) -> Option<Result<Cow<'_, str>>> {
    let not_unicode = || error!(Model, "its JSON is not valid UTF-8 or UTF-16");
    let unit: fn([u8; 2]) -> u16 = match file {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        // A protobuf graph opens with a newline byte, and then a length that may look like `{`.
        _ => {
            let text = significant(file);
            let after_brace = text.strip_prefix(b"{")?.trim_ascii_start();
            let is_json = matches!(after_brace, [] | [b'"' | b'}', ..]);
            return is_json.then(|| str::from_utf8(text).map(Cow::Borrowed).map_err(|_| not_unicode()));
        }
    };
    let units: Vec<u16> = file[2..].as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    Some(String::from_utf16(&units).map(Cow::Owned).map_err(|_| not_unicode()))
}

/// What to say of a file that is no protobuf, if it is a JSON graph under a comment or the like.
pub(super) fn wrapped_json(file: &[u8]) -> Option<Error> {
    let is_wrapped = has_pir_key(&file[..file.len().min(4096)]);
    is_wrapped.then(|| {
        error!(Model, "it is a JSON graph with other text before its opening `{{`; remove that text")
    })
}

/// Whether a text has the key that tells a PIR graph from other JSON.
pub(super) fn has_pir_key(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\"base_code\"").is_some()
}

pub(super) fn is_tar(file: &[u8]) -> bool {
    file.get(257..262) == Some(b"ustar")
}

/// Refuses a file that is plainly neither a Paddle graph nor Paddle weights.
pub(super) fn refuse_foreign(file: &[u8]) -> Result<()> {
    let text = significant(file);
    let opens_with = |word: &[u8]| text.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word));
    let cause = match file {
        [] => "it is empty; the download or copy probably failed",
        _ if opens_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the file itself; run `git lfs pull`, or download the file"
        }
        _ if [&b"<!doctype"[..], b"<html", b"<head", b"<?xml"].into_iter().any(opens_with) => {
            "it is a web page (HTML), not the file itself; download it again from its direct link"
        }
        [0x80, 2..=5, ..] => {
            "it is a Python pickle, such as a training checkpoint (.pdparams); export an inference model \
             with paddle.jit.save or your suite's export script"
        }
        [0x1F, 0x8B, ..] | [0xFD, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', ..] => {
            "it is a compressed archive; unpack it and pass the folder"
        }
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; unpack it and pass the folder",
        // ONNX opens with its IR version, then its producer, domain, graph or opsets.
        [0x08, 1..=31, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A | 0x42, ..] => {
            "it is an ONNX model; Umiak reads Paddle models (.json or .pdmodel) and writes ONNX"
        }
        _ => return Ok(()),
    };
    bail!(Model, "{cause}")
}
