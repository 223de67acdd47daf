//! Refuses a JSON graph that is past a limit by scanning its text. Parsing is many times slower, as it goes
//! over nested values once for each level.

use memchr::memmem;
use umiak_ir::Result;

use crate::limits;

/// A file up to this size, as those of real models are, is too short to break most limits.
const SMALL_FILE: usize = 8 << 20;
/// An operator, its regions, a region, its blocks, a block, and its operators.
const BRACKETS_PER_BLOCK: usize = 6;

pub(super) fn check_limits(text: &str) -> Result<()> {
    let count_past =
        |word: &str, limit: usize| memmem::find_iter(text.as_bytes(), word).take(limit + 1).count();
    // Every operator has the key of its results, and every tensor a type.
    limits::check(count_past(r#""O""#, limits::OPERATORS), limits::OPERATORS, "operators")?;
    let is_small = text.len() <= SMALL_FILE;
    if is_small && count_past(r#""regions""#, limits::NESTING) <= limits::NESTING {
        return Ok(());
    }
    limits::check(count_past("t_dtensor", limits::VARIABLES), limits::VARIABLES, "variables")?;
    check_brackets(text)
}

/// Checks how deeply brackets nest, and how many items they hold.
fn check_brackets(text: &str) -> Result<()> {
    let (mut bytes, mut items, mut outer_items) = (text.bytes(), 1, Vec::new());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => skip_string(&mut bytes),
            b',' => {
                items += 1;
                limits::check(items, limits::NUMBERS, "items in one list")?;
            }
            b']' | b'}' => items = outer_items.pop().unwrap_or(1),
            b'[' | b'{' => {
                outer_items.push(std::mem::replace(&mut items, 1));
                // The innermost operator's types and attributes take up to two levels' worth.
                let levels = (outer_items.len() / BRACKETS_PER_BLOCK).saturating_sub(2);
                limits::check(levels, limits::NESTING, "levels of nested blocks")?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn skip_string(bytes: &mut std::str::Bytes) {
    while bytes.find(|&byte| byte == b'"' || byte == b'\\') == Some(b'\\') {
        bytes.next();
    }
}
