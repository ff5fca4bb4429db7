//! Keeping a process that runs for weeks as small as its live data.

/// Hands freed heap back to the system. glibc keeps it, so one scan of a large repo would otherwise
/// set the daemon's size for good.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// glibc gives each busy thread an arena of its own, and `malloc_trim` barely shrinks those.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}
