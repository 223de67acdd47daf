//! Host memory for results, reused once the caller has dropped them. Touching fresh pages takes longer than
//! the copy that fills them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use umiak_ir::Result;

/// The allocator itself reuses smaller blocks well.
const LEAST_BYTES: usize = 256 << 10;
/// Bounds what is kept unused. Callers commonly hold one set of results while they ask for the next.
const MOST_SPARES: usize = 8;
const MOST_SPARE_BYTES: usize = 256 << 20;

/// The most recently returned come last. Nobody waits for the lock: in a forked child it may be held for ever.
type Spares = Mutex<VecDeque<Vec<u8>>>;

#[derive(Default)]
pub struct HostBuffers(Arc<Spares>);

struct Loan {
    buffer: Vec<u8>,
    home: Weak<Spares>,
}

impl HostBuffers {
    /// `count` bytes, all of which `fill` must write.
    pub fn filled(&self, count: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Bytes> {
        let mut buffer = self.take_spare(count).unwrap_or_else(|| vec![0; count]);
        fill(&mut buffer[..count])?;
        let home = if buffer.len() < LEAST_BYTES { Weak::new() } else { Arc::downgrade(&self.0) };
        Ok(Bytes::from_owner(Loan { buffer, home }).slice(..count))
    }

    /// One that would not be mostly wasted, since the caller may keep it for long.
    fn take_spare(&self, count: usize) -> Option<Vec<u8>> {
        let mut spares = self.0.try_lock().ok()?;
        let position = spares.iter().rposition(|spare| (count..=count + count / 4).contains(&spare.len()))?;
        spares.remove(position)
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let Ok(mut spares) = home.try_lock() else { return };
        spares.push_back(std::mem::take(&mut self.buffer));
        while spares.len() > MOST_SPARES || spares.iter().map(Vec::len).sum::<usize>() > MOST_SPARE_BYTES {
            spares.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled_with(buffers: &HostBuffers, count: usize, byte: u8) -> Bytes {
        let fill = |bytes: &mut [u8]| {
            bytes.fill(byte);
            Ok(())
        };
        buffers.filled(count, fill).unwrap()
    }

    #[test]
    fn a_result_is_reused_only_after_its_last_clone_has_gone() {
        let (buffers, count) = (HostBuffers::default(), 2 * LEAST_BYTES);
        let first = filled_with(&buffers, count, 1);
        let (address, clone) = (first.as_ptr(), first.clone());
        drop(first);
        let second = filled_with(&buffers, count, 2);
        assert_eq!((&clone[..], &second[..]), (&vec![1; count][..], &vec![2; count][..]));

        drop(clone);
        let third = filled_with(&buffers, count - 8, 3);
        assert_eq!((third.as_ptr(), &third[..]), (address, &vec![3; count - 8][..]));
    }

    #[test]
    fn few_spares_are_kept_and_none_goes_to_a_much_smaller_result() {
        let buffers = HostBuffers::default();
        drop(Vec::from_iter((0..2 * MOST_SPARES).map(|_| filled_with(&buffers, 2 * LEAST_BYTES, 0))));
        let _small = filled_with(&buffers, LEAST_BYTES, 0);
        assert_eq!(buffers.0.lock().unwrap().len(), MOST_SPARES);
    }
}
