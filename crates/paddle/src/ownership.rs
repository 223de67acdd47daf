//! Making a program independent of its files.

use std::ops::Range;

use bytes::Bytes;
use umiak_ir::{Context, Result, Tensor, copy_bytes};

use crate::Program;
use crate::read::Store;

/// What is read later from beside a graph is configuration, such as `inference.yml`.
const LARGEST_NEIGHBOUR_BYTES: usize = 32 << 20;

impl Program {
    /// Copies all that is mapped. A mapped file that is exported anew would change the weights under a session,
    /// or end the process with SIGBUS.
    pub fn into_owned(mut self) -> Result<Self> {
        let label = self.label.clone();
        self.copy_files().context(|| label)?;
        Ok(self)
    }

    fn copy_files(&mut self) -> Result<()> {
        self.graph_file = copy_bytes(&self.graph_file)?;
        let mut moves: Vec<(Range<usize>, Bytes)> = Vec::new();
        for file in &mut self.stored {
            let old = addresses(file);
            *file = copy_bytes(file)?;
            moves.push((old, file.clone()));
        }
        moves.sort_by_key(|(old, _)| (old.start, old.end));
        for weights in self.code.variables.iter_mut().filter_map(|variable| variable.weights.as_mut()) {
            let old = addresses(weights.bytes());
            let file = moves[..moves.partition_point(|(file, _)| file.start <= old.start)].last();
            *weights = match file.filter(|(file, _)| old.end <= file.end) {
                Some((file, copy)) => {
                    let bytes = copy.slice(old.start - file.start..old.end - file.start);
                    Tensor::from_bytes(weights.dtype(), weights.shape(), bytes)?
                }
                None => weights.copied()?,
            };
        }
        if let Some((Store::Archive { files, .. }, _)) = &mut self.home {
            let is_weights = |file: &Bytes| moves.iter().any(|(old, _)| *old == addresses(file));
            files.retain(|_, file| file.len() <= LARGEST_NEIGHBOUR_BYTES && !is_weights(file));
            for file in files.values_mut() {
                *file = copy_bytes(file)?;
            }
        }
        Ok(())
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}
