//! Tools and recordings that are not part of the project.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The root of the checkout.
pub fn project_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Says that the current test is skipped, past the harness's capture of output.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let _ = writeln!(io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("test"));
}

/// Skips for want of a tool. In CI, which installs them all, that is a failure.
pub fn skip_without_tool(name: &str) {
    assert!(env::var_os("CI").is_none(), "{name} is not installed");
    skip(&format!("{name} is not installed"));
}

/// Finds a program on `PATH`, or skips.
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    if found.is_none() {
        skip_without_tool(name);
    }
    found
}

/// Finds a file in the reference material, or skips.
///
/// That folder is `$PTCORR_SHARED`, or else `shared` beside the checkout.
pub fn shared(relative: &str) -> Option<PathBuf> {
    let folder = env::var_os("PTCORR_SHARED").map_or_else(|| project_root().join("../shared"), PathBuf::from);
    let file = folder.join(relative);
    if !file.exists() {
        skip(&format!("the reference material has no {relative}"));
        return None;
    }
    Some(file)
}
