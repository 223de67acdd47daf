//! Host memory for results, reused once the caller has dropped them. Touching fresh pages takes longer than
//! the copy that fills them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use memmap2::MmapMut;
use umiak_ir::{Result, error};

/// The allocator itself reuses smaller blocks well.
const LEAST_BYTES: usize = 256 << 10;
/// Bounds what is kept unused. Callers commonly hold one set of results while they ask for the next.
const MOST_SPARES: usize = 16;
const MOST_SPARE_BYTES: usize = 256 << 20;
/// Bounds the unused ends of the spares that are lent out, since callers may keep their results for long.
const MOST_WASTED_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct HostBuffers(Arc<Home>);

#[derive(Default)]
struct Home {
    /// The most recently returned come last. Nobody waits for the lock: in a forked child it may be held for ever.
    spares: Mutex<VecDeque<Buffer>>,
    wasted_bytes: AtomicUsize,
}

/// Its capacity is a power of two, so that it also serves somewhat larger results.
struct Buffer {
    map: MmapMut,
    /// How much of it has been written, and so takes up memory.
    touched: usize,
}

struct Loan {
    /// Taken only by `drop`.
    buffer: Option<Buffer>,
    count: usize,
    home: Weak<Home>,
}

impl HostBuffers {
    /// `count` bytes, all of which `fill` must write.
    pub fn filled(&self, count: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Bytes> {
        if count < LEAST_BYTES {
            let mut bytes = vec![0; count];
            return fill(&mut bytes).map(|()| bytes.into());
        }
        let mut buffer = self.take_spare(count).map_or_else(|| Buffer::new(count), Ok)?;
        buffer.touched = buffer.touched.max(count);
        fill(&mut buffer.map[..count])?;
        self.0.wasted_bytes.fetch_add(buffer.touched - count, Ordering::Relaxed);
        Ok(Bytes::from_owner(Loan { buffer: Some(buffer), count, home: Arc::downgrade(&self.0) }))
    }

    /// The one that needs the fewest fresh pages, and then wastes the least.
    fn take_spare(&self, count: usize) -> Option<Buffer> {
        let mut spares = self.0.spares.try_lock().ok()?;
        let allowed_waste = MOST_WASTED_BYTES.saturating_sub(self.0.wasted_bytes.load(Ordering::Relaxed));
        let suits = |spare: &Buffer| {
            count <= spare.map.len() && spare.touched <= count + allowed_waste.max(count / 4)
        };
        let candidates = spares.iter().enumerate().filter(|(_, spare)| suits(spare));
        let (position, _) =
            candidates.min_by_key(|(_, spare)| (count.saturating_sub(spare.touched), spare.touched))?;
        spares.remove(position)
    }
}

impl Buffer {
    fn new(count: usize) -> Result<Self> {
        // Buffers that are too large to be kept need no room to grow.
        let capacity = if count <= MOST_SPARE_BYTES { count.next_power_of_two() } else { count };
        let map = MmapMut::map_anon(capacity)
            .map_err(|cause| error!(Runtime, "cannot allocate {count} bytes: {cause}"))?;
        // One fault then serves 2 MiB. Without huge pages, it is only slower.
        #[cfg(target_os = "linux")]
        drop(map.advise(memmap2::Advice::HugePage));
        Ok(Self { map, touched: 0 })
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.map[..self.count])
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (Some(home), Some(buffer)) = (self.home.upgrade(), self.buffer.take()) else { return };
        home.wasted_bytes.fetch_sub(buffer.touched - self.count, Ordering::Relaxed);
        let Ok(mut spares) = home.spares.try_lock() else { return };
        spares.push_back(buffer);
        while spares.len() > MOST_SPARES
            || spares.iter().map(|spare| spare.touched).sum::<usize>() > MOST_SPARE_BYTES
        {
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
    fn few_spares_are_kept() {
        let buffers = HostBuffers::default();
        drop(Vec::from_iter((0..2 * MOST_SPARES).map(|_| filled_with(&buffers, LEAST_BYTES, 0))));
        assert_eq!(buffers.0.spares.lock().unwrap().len(), MOST_SPARES);
    }

    #[test]
    fn a_large_spare_serves_small_results_until_too_much_is_wasted() {
        let buffers = HostBuffers::default();
        let reuses_large_spare = || {
            let large = buffers.filled(100 << 20, |_| Ok(())).unwrap().as_ptr();
            let small = filled_with(&buffers, LEAST_BYTES, 0);
            (small.as_ptr() == large, small)
        };
        let kept = [(); 3].map(|()| reuses_large_spare());
        assert_eq!(kept.each_ref().map(|(is_reused, _)| *is_reused), [true, true, false]);
        drop(kept);
        assert_eq!(buffers.0.wasted_bytes.load(Ordering::Relaxed), 0);
    }
}
