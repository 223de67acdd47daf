//! Memory for large tensors that are written once.

use memmap2::MmapMut;

use crate::{Element, Result, Tensor};

const HUGE_PAGE_BYTES: usize = 2 << 20;

impl Tensor {
    /// A tensor whose zeros `fill` replaces. A large one asks for huge pages, since faulting in ordinary
    /// ones takes several times as long as filling them.
    pub fn filled<T: Element>(shape: &[usize], fill: impl FnOnce(&mut [T])) -> Result<Self> {
        let count = shape.iter().product::<usize>();
        let size = count * size_of::<T>();
        if size < HUGE_PAGE_BYTES {
            let mut values = vec![T::default(); count];
            fill(&mut values);
            return Ok(Self::new(shape, values));
        }
        // Linux aligns a map to huge pages only if it is a whole number of them.
        let mut pages = MmapMut::map_anon(size.next_multiple_of(HUGE_PAGE_BYTES))?;
        // Only a hint, which a kernel without huge pages refuses.
        #[cfg(target_os = "linux")]
        let _ = pages.advise_range(memmap2::Advice::HugePage, 0, size - size % HUGE_PAGE_BYTES);
        fill(bytemuck::cast_slice_mut(&mut pages[..size]));
        Self::from_bytes(T::DTYPE, shape, bytes::Bytes::from_owner(pages).slice(..size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_around_a_huge_page_hold_what_was_written_and_zeros() -> Result<()> {
        let page = HUGE_PAGE_BYTES / size_of::<f32>();
        for count in [1, page - 1, page, page + 1] {
            let mut expected = vec![0f32; count];
            expected[count - 1] = 7.0;
            assert_eq!(
                Tensor::filled(&[count], |values| values[count - 1] = 7f32)?,
                Tensor::vector(&expected)
            );
        }
        Ok(())
    }
}
