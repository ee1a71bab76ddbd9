//! Tidying up when a signal such as Ctrl-C ends the process.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

/// Unfinished files and folders. Whoever holds the lock keeps a signal from ending the process.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
/// The signal that came, or 0.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Makes a write past `ulimit -f` fail like any other, where by default it kills the process.
pub(crate) fn survive_file_size_limit() {
    static ONCE: Once = Once::new();
    // Without the handler the process dies, which loses nothing either.
    ONCE.call_once(|| _ = flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))));
}

/// While this lives, a signal waits. It takes effect when this is dropped.
pub(super) struct Deferred(MutexGuard<'static, Vec<PathBuf>>);

impl Deferred {
    pub(super) fn begin() -> Self {
        static ONCE: Once = Once::new();
        // Without handlers a signal acts like a kill, which the outputs also survive.
        ONCE.call_once(|| _ = watch_signals());
        Self::lock()
    }

    fn lock() -> Self {
        Self(UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn signal_waits(&self) -> bool {
        RECEIVED.load(Ordering::SeqCst) != 0
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        if self.signal_waits() {
            self.0.iter().for_each(|path| remove(path));
            // Dying by the signal itself tells a calling script to stop too.
            let _ = low_level::emulate_default_handler(RECEIVED.load(Ordering::SeqCst) as i32);
        }
    }
}

fn watch_signals() -> io::Result<()> {
    let ignored = ignored_signals();
    let wanted = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
    let mut signals = Signals::new([0; 0])?;
    let handle = signals.handle();
    thread::Builder::new().spawn(move || signals.forever().for_each(|_| drop(Deferred::lock())))?;
    for signal in wanted {
        flag::register_usize(signal, Arc::clone(&RECEIVED), signal as usize)?;
        handle.add_signal(signal)?;
    }
    Ok(())
}

/// The mask of signals that the parent, `nohup` for one, told us to ignore.
fn ignored_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

fn remove(path: &Path) {
    // Another thread may still be adding files to a folder.
    for _ in 0..8 {
        match fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            _ => return,
        }
    }
}

/// A temporary name. Whatever bears it is removed when this is dropped or a signal ends the process.
pub(super) struct Scratch(PathBuf);

impl Scratch {
    /// Calls `create` with an unused, hidden name in `folder`.
    pub(super) fn create<T>(
        folder: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let mut deferred = Deferred::begin();
        let made = tempfile::Builder::new().prefix(".ptcorr-unfinished-").make_in(folder, create)?;
        let (made, path) = made.keep()?;
        deferred.0.push(path.clone());
        Ok((Self(path), made))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut deferred = Deferred::lock();
        remove(&self.0);
        deferred.0.retain(|path| *path != self.0);
    }
}
