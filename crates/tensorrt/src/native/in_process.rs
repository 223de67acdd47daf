//! Stands in for `isolation` where there is no `fork`.

use umiak_ir::{Bytes, Result};

use crate::Progress;

pub fn isolated<T>(
    progress: &Progress,
    work: impl Fn(&Progress) -> Result<(T, Bytes)>,
) -> Result<(T, Bytes)> {
    work(progress)
}
