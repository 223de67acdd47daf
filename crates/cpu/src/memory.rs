//! Aligned memory: the arena, packed weights, and each thread's scratch.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapMut;
use umiak_ir::{Bytes, Error, Result, Tensor, error};
use umiak_schedule::Buffer;
use umiak_simd::Block;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start at a cache line. They are reached only through raw addresses.
pub struct Pages {
    start: NonNull<u8>,
    size: usize,
    /// Without it, the bytes are on the heap.
    map: Option<MmapMut>,
}

// SAFETY: the bytes are owned, and whoever uses their address answers for races.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Pages {
    /// Large ones ask for huge pages, which spare a streaming kernel most of its TLB misses.
    pub fn new(size: usize) -> Result<Self> {
        let exhausted = || exhausted(size);
        if size < HUGE_PAGE / 2 {
            // SAFETY: the layout is not empty.
            let start = NonNull::new(unsafe { alloc_zeroed(Self::layout(size)) }).ok_or_else(exhausted)?;
            return Ok(Self { start, size, map: None });
        }
        let size = size.checked_next_multiple_of(HUGE_PAGE).ok_or_else(exhausted)?;
        let mut map = MmapMut::map_anon(size).map_err(|_| exhausted())?;
        // Only a hint, which a kernel without huge pages refuses.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { start: NonNull::from(&mut map[..]).cast(), size, map: Some(map) })
    }

    fn layout(size: usize) -> Layout {
        Layout::from_size_align(size.max(1), CACHE_LINE).expect("heap blocks are small")
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.map.is_none() {
            // SAFETY: `new` allocated it with this layout.
            unsafe { dealloc(self.start(), Self::layout(self.size)) }
        }
    }
}

/// Hands out parts of large blocks, so that small layers' weights are on huge pages too, in the order of their use.
#[derive(Default)]
pub struct Slabs {
    current: Option<Arc<Pages>>,
    used: usize,
    total: usize,
}

/// A part of a slab.
pub struct Piece {
    slab: Arc<Pages>,
    offset: usize,
}

impl Slabs {
    pub fn take(&mut self, size: usize) -> Result<Piece> {
        let size = size.next_multiple_of(CACHE_LINE);
        self.total += size;
        let slab = match &self.current {
            Some(slab) if self.used + size <= slab.size() => slab.clone(),
            _ => {
                self.used = 0;
                self.current
                    .insert(Arc::new(Pages::new(size.max((2 * self.total).min(8 * HUGE_PAGE)))?))
                    .clone()
            }
        };
        self.used += size;
        Ok(Piece { slab, offset: self.used - size })
    }
}

impl Piece {
    pub fn start(&self) -> *mut u8 {
        self.slab.start().wrapping_add(self.offset)
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code)] [u8; CACHE_LINE]);

/// Bytes that grow to the most that was ever asked for.
#[derive(Default)]
pub struct Room(Vec<Line>);

impl Room {
    /// Earlier contents, and addresses, last only until more is asked for.
    pub fn reserve<T>(&mut self, count: usize) -> *mut T {
        let lines = (count * size_of::<T>()).div_ceil(CACHE_LINE);
        if lines > self.0.len() {
            self.0 = vec![Line([0; CACHE_LINE]); lines];
        }
        self.0.as_mut_ptr().cast()
    }
}

/// One thread's working memory. Each field has one use, so that a kernel can hold several at once.
#[derive(Default)]
pub struct Scratch {
    /// A kernel's input, converted or padded.
    pub staged: Room,
    /// Its results, on their way to pointwise code.
    pub head: Room,
    /// What lies between those two.
    pub inner: Room,
    /// The addresses of a product's rows.
    pub rows: Vec<*const u8>,
    /// A pointwise program's registers and operands.
    pub registers: Room,
    pub operands: Vec<Block>,
    /// The lines that a chain holds of its inner images.
    pub window_room: Room,
    pub windows: Vec<Window>,
}

// SAFETY: the addresses mean nothing between jobs.
unsafe impl Send for Scratch {}

/// Some lines of a buffer that exists only in a thread's scratch.
#[derive(Clone, Copy)]
pub struct Window {
    pub buffer: Buffer,
    /// Where the buffer would start if all of it were there.
    pub base: *mut u8,
    pub start: *mut u8,
    /// The first line held, and the one after the last.
    pub first: usize,
    pub end: usize,
    /// No line from here on is needed.
    pub limit: usize,
}

/// Where a run's buffers are.
#[derive(Default)]
pub struct Frame {
    pub working: Vec<*mut u8>,
    pub constants: Vec<*mut u8>,
}

// SAFETY: jobs write disjoint parts of the buffers, and the addresses mean nothing between runs.
unsafe impl Send for Frame {}
// SAFETY: as for `Send`.
unsafe impl Sync for Frame {}

impl Frame {
    pub fn base(&self, buffer: Buffer) -> *mut u8 {
        match buffer {
            Buffer::Working(index) => self.working[index],
            Buffer::Constant(index) => self.constants[index],
        }
    }
}

/// Bytes for a tensor that have not been written yet.
pub struct Words {
    words: Vec<MaybeUninit<u64>>,
    size: usize,
}

/// Words that have all been written.
struct Written(Words);

impl AsRef<[u8]> for Written {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller of `into_bytes` vouched that they are initialised.
        unsafe { std::slice::from_raw_parts(self.0.words.as_ptr().cast(), self.0.size) }
    }
}

impl Words {
    pub fn new(size: usize) -> Result<Self> {
        let mut words = Vec::new();
        words.try_reserve_exact(size.div_ceil(8)).map_err(|_| exhausted(size))?;
        Ok(Self { words, size })
    }

    pub fn start(&mut self) -> *mut u8 {
        self.words.as_mut_ptr().cast()
    }

    /// # Safety
    /// Every byte must have been written.
    pub unsafe fn into_bytes(self) -> Bytes {
        Bytes::from_owner(Written(self))
    }
}

fn exhausted(size: usize) -> Error {
    error!(Runtime, "out of memory: {} MiB more are needed", size.div_ceil(1 << 20))
}

/// The tensor, or a copy if its elements are not at multiples of their size, as in a mapped file they need not be.
pub fn aligned(tensor: &Tensor) -> Result<Tensor> {
    if tensor.bytes().as_ptr().addr().is_multiple_of(tensor.dtype().size()) {
        Ok(tensor.clone())
    } else {
        copied(tensor)
    }
}

pub fn copied(tensor: &Tensor) -> Result<Tensor> {
    let mut words = Words::new(tensor.bytes().len())?;
    // SAFETY: the copy fills all the new bytes.
    let bytes = unsafe {
        words.start().copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len());
        words.into_bytes()
    };
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), bytes)
}
