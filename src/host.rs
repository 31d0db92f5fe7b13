//! This machine: its name, address, cores and clock, and the settings of the process on it.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

pub fn name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}

/// The address of the first interface that is up and not loopback, IPv4 first.
pub fn ip() -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces.iter().filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    let best = usable.min_by_key(|interface| (!interface.is_oper_up(), interface.ip().is_ipv6()));
    best.map_or(IpAddr::from([127, 0, 0, 1]), if_addrs::Interface::ip)
}

/// How many threads one job may use: one a core, up to where more would only wait for its serial part and take memory.
pub fn threads() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    CORES.min(8)
}

/// Microseconds since 1970, UTC.
pub fn now_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_time() -> std::time::Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the call to write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Adjusts the process for a long run of large buffers and many open files.
pub fn prepare_process() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // The usual soft limit of 1024 is less than one file source may use.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();

    // glibc would give each block-sized buffer back to the kernel, and fault it in again for the next block.
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` only sets thresholds, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
        // librdkafka makes four small allocations a message and frees them on another thread. Fast bins would hand
        // them out again scattered, and every walk over a batch would miss the cache at each message.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// Gives the kernel back the memory that a burst of work has left free.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` touches only free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
