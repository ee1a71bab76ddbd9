//! Progress bars, which appear only on a terminal and only for long work.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Less than this is done before anyone could read a bar.
const LONG_WORK_BYTES: u64 = 128 << 20;

/// A bar on standard error that counts bytes, and clears itself when dropped.
pub(crate) fn bar(task: &'static str, bytes: u64) -> ProgressBar {
    if bytes < LONG_WORK_BYTES { ProgressBar::hidden() } else { shown_bar(task, bytes) }
}

fn shown_bar(task: &'static str, bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:9} {wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(bytes).with_style(style).with_message(task).with_finish(ProgressFinish::AndClear)
}

/// [`bar`], for the library to move.
pub(crate) fn start(task: &'static str, bytes: u64) -> Box<dyn Fn(u64) + Sync> {
    let bar = bar(task, bytes);
    Box::new(move |done| bar.inc(done))
}

/// [`start`], for following instructions, which takes some ten times as long for each byte.
pub(crate) fn start_decoding(task: &'static str, bytes: u64) -> Box<dyn Fn(u64) + Sync> {
    let bar = if bytes < LONG_WORK_BYTES / 10 { ProgressBar::hidden() } else { shown_bar(task, bytes) };
    Box::new(move |done| bar.inc(done))
}
