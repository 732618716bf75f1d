"""Tunes glibc's allocator for a process that constantly allocates and frees large arrays."""

import contextlib
import ctypes
import mmap
import os
import platform
from pathlib import Path


def keep_freed_memory() -> None:
    """Stops glibc from handing each large array back to the system, only to fault it in again at once."""
    if platform.libc_ver()[0] == "glibc":
        # These are the numbers of M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX in malloc.h.
        trim_threshold = -1
        mmap_max = -4
        arena_max = -8
        for option, value in ((mmap_max, 0), (trim_threshold, -1), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def use_huge_pages() -> None:
    """Grows the heap by untouched address space, which costs no memory, and asks for 2 MB pages there.

    Call `keep_freed_memory` first, or glibc returns the space to the system at once.
    """
    if platform.libc_ver()[0] != "glibc" or _address_space_is_limited():
        return
    libc = ctypes.CDLL(None)
    size = os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(size)):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


def _address_space_is_limited() -> bool:
    import resource  # Windows lacks it.

    limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    with contextlib.suppress(OSError):
        # In mode 2, the kernel does not overcommit memory.
        return limits != {resource.RLIM_INFINITY} or Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2"
    return True


def give_back_freed_memory() -> None:
    """Returns freed memory to the system. Call it once after freeing much that will not be needed again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
