//! Tidying up when a signal such as Ctrl-C ends the process.

use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

/// Signals this close together are one: `timeout` and `sudo` pass on what the terminal has sent already.
const ECHO: Duration = Duration::from_secs(1);

/// What a signal has to mind before it ends the process.
struct Obligations {
    /// Unfinished files and folders, to be removed.
    scratch: Vec<PathBuf>,
    /// How many [`Deferred`] live.
    deferrals: usize,
    /// The first signal is a [`StopRequest`].
    stops_gently: bool,
    stop_requested: Option<Instant>,
}

static OBLIGATIONS: Mutex<Obligations> =
    Mutex::new(Obligations { scratch: Vec::new(), deferrals: 0, stops_gently: false, stop_requested: None });
static WATCH_SIGNALS: Once = Once::new();
/// The signal that came, or 0.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Makes a write past `ulimit -f` fail like any other, where by default it kills the process.
pub fn survive_file_size_limit() {
    static ONCE: Once = Once::new();
    // Without the handler the process dies, which loses nothing either.
    ONCE.call_once(|| _ = flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))));
}

/// For a caller that handles SIGINT, SIGTERM and SIGHUP itself. Call it before any output is created.
pub fn leave_signals_to_caller() {
    WATCH_SIGNALS.call_once(|| {});
}

fn obligations() -> MutexGuard<'static, Obligations> {
    OBLIGATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While any of these lives, a signal waits. It takes effect when the last is dropped.
pub(super) struct Deferred(());

impl Deferred {
    pub(super) fn begin() -> Self {
        // Without handlers a signal acts like a kill, which the outputs also survive.
        WATCH_SIGNALS.call_once(|| _ = watch_signals());
        obligations().deferrals += 1;
        Self(())
    }

    pub(super) fn signal_waits(&self) -> bool {
        RECEIVED.load(Ordering::SeqCst) != 0
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        let mut obligations = obligations();
        obligations.deferrals -= 1;
        if obligations.deferrals == 0 && self.signal_waits() {
            if obligations.stops_gently
                && obligations.stop_requested.get_or_insert_with(Instant::now).elapsed() < ECHO
            {
                return RECEIVED.store(0, Ordering::SeqCst);
            }
            obligations.scratch.iter().for_each(|path| remove(path));
            // Dying by the signal itself tells a calling script to stop too.
            let _ = low_level::emulate_default_handler(RECEIVED.load(Ordering::SeqCst) as i32);
        }
    }
}

/// For work that has no end of its own: the first Ctrl-C, SIGTERM or SIGHUP only asks it to stop, so that its result
/// can still be written. A later one ends the process.
pub struct StopRequest(());

impl StopRequest {
    /// This holds until the process ends.
    pub fn listen() -> Self {
        let _deferred = Deferred::begin();
        obligations().stops_gently = true;
        Self(())
    }

    /// Whether the signal has come.
    pub fn has_come(&self) -> bool {
        obligations().stop_requested.is_some()
    }
}

fn watch_signals() -> io::Result<()> {
    let wanted = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new([0; 0])?;
    let handle = signals.handle();
    thread::Builder::new().spawn(move || signals.forever().for_each(|_| drop(Deferred::begin())))?;
    for signal in wanted {
        flag::register_usize(signal, Arc::clone(&RECEIVED), signal as usize)?;
        handle.add_signal(signal)?;
    }
    Ok(())
}

/// Whether the parent, `nohup` for one, told us to ignore a signal.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in `action`, for which all zeros are valid too.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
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
        let _deferred = Deferred::begin();
        let made = tempfile::Builder::new().prefix(".ptcorr-unfinished-").make_in(folder, create)?;
        let (made, path) = made.keep()?;
        obligations().scratch.push(path.clone());
        Ok((Self(path), made))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Leaves whatever bears the name where it is.
    pub(super) fn keep(mut self) -> PathBuf {
        obligations().scratch.retain(|path| *path != self.0);
        // The empty path names nothing to remove.
        std::mem::take(&mut self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _deferred = Deferred::begin();
        remove(&self.0);
        obligations().scratch.retain(|path| *path != self.0);
    }
}
