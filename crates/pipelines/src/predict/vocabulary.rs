//! From a formula model's tokens to text. Its tokenizer is a byte-level BPE, of which only the table is needed.

use std::collections::HashMap;

use umiak_ir::{Result, ensure};

use super::latex;
use crate::models::{Config, Fields};

const END: i64 = 2;

pub(super) struct Vocabulary {
    /// The bytes of each token, which are none for the special ones.
    tokens: HashMap<i64, Vec<u8>>,
    is_latex_ocr: bool,
}

impl Vocabulary {
    pub fn read(config: &Config) -> Result<Self> {
        let after = config.fields().get("PostProcess");
        let files = after.get("character_dict");
        let tokenizer =
            if files.has("fast_tokenizer_file") { files.get("fast_tokenizer_file") } else { files };
        let id = |field: Fields| field.needed(Fields::number).map(|id| id as i64);
        let mut tokens = HashMap::new();
        for (token, number) in tokenizer.get("model").get("vocab").entries()? {
            tokens.insert(
                id(number)?,
                token.chars().map(byte).collect::<Option<_>>().unwrap_or_else(|| token.into()),
            );
        }
        ensure!(!tokens.is_empty(), Model, "its `character_dict` holds no vocabulary");
        let mut added = Vec::new();
        for token in tokenizer.get("added_tokens").items()? {
            added.push((id(token.get("id"))?, token));
        }
        let configured = files.get("tokenizer_config_file").get("added_tokens_decoder").entries()?;
        added.extend(configured.into_iter().filter_map(|(id, token)| Some((id.parse().ok()?, token))));
        for (id, token) in added {
            let is_special = token.get("special").flag()? == Some(true);
            tokens.insert(
                id,
                if is_special { Vec::new() } else { token.get("content").needed(Fields::text)?.into() },
            );
        }
        Ok(Self { tokens, is_latex_ocr: after.get("name").text()?.as_deref() == Some("LaTeXOCRDecode") })
    }

    pub fn formula(&self, ids: &[i64]) -> String {
        let tokens = ids.iter().take_while(|&&id| id != END).filter_map(|id| self.tokens.get(id));
        let bytes: Vec<_> = tokens.flatten().copied().collect();
        let text = String::from_utf8_lossy(&bytes);
        if self.is_latex_ocr { latex::tidy_for_latex_ocr(&text) } else { latex::tidy_for_unimernet(&text) }
    }
}

/// A byte-level vocabulary spells each byte that is not printable as a character from U+0100 on.
fn byte(character: char) -> Option<u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    match u8::try_from(character) {
        Ok(byte) => Some(byte).filter(is_printable),
        Err(_) => (0..=u8::MAX).filter(|byte| !is_printable(byte)).nth(character as usize - 0x100),
    }
}
