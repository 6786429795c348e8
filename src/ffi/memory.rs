//! Memory of our own, outside DuckDB's buffer manager.

use std::sync::atomic::{AtomicU32, AtomicU64};

/// # Safety
/// All zeroes is a value of it, and it is not empty.
pub unsafe trait Zeroable {}
unsafe impl Zeroable for AtomicU32 {}
unsafe impl Zeroable for AtomicU64 {}
unsafe impl Zeroable for [AtomicU64; 3] {}

/// At least one zero, on huge pages where there are any. `None` if memory is short.
pub fn zeroed<T: Zeroable>(count: usize) -> Option<Box<[T]>> {
    let layout = std::alloc::Layout::array::<T>(count.max(1)).ok()?;
    // SAFETY: the size is not zero, all zeroes is a `T`, and the box frees this layout.
    unsafe {
        let start = std::ptr::NonNull::new(std::alloc::alloc_zeroed(layout))?.as_ptr();
        advise_huge_pages(start, layout.size());
        let items = std::ptr::slice_from_raw_parts_mut(start.cast(), count.max(1));
        Some(Box::from_raw(items))
    }
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, length: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    if length > skipped + HUGE_PAGE {
        let length = (length - skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range is ours, and the advice changes none of its contents.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: *mut u8, _: usize) {}

/// Starts fetching `item` into the cache, where the processor can be asked to.
#[inline(always)]
pub fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch reads nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(item);
}
