//! Tools and recordings that are not part of the project.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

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

/// Finds a file in the reference material, or skips if there is no such material.
///
/// That folder is `$PTCORR_SHARED`, or else `shared` beside the checkout.
///
/// # Panics
///
/// If the folder is there and the file is not.
pub fn shared(relative: &str) -> Option<PathBuf> {
    let folder = env::var_os("PTCORR_SHARED").map_or_else(|| project_root().join("../shared"), PathBuf::from);
    if !folder.exists() {
        skip(&format!("{} is missing, and with it {relative}", folder.display()));
        return None;
    }
    Some(existing(folder.join(relative)))
}

/// Finds one of the recordings that real KVM and perf made on an emulated CPU, or skips as [`shared`] does.
///
/// `relative` is such as `calm`, `calm.truth` or `guests/web`. All tests share these files, so copy one to change it.
pub fn kvm_emulated(relative: &str) -> Option<PathBuf> {
    static UNPACKED: OnceLock<PathBuf> = OnceLock::new();
    let archive = shared("data/kvm-emulated/recordings.tar.xz")?;
    Some(existing(UNPACKED.get_or_init(|| unpack(&archive)).join(relative)))
}

fn existing(file: PathBuf) -> PathBuf {
    assert!(file.exists(), "the reference material lacks {}", file.display());
    file
}

/// Unpacks under `target`, once for each version of the archive and for all test processes.
fn unpack(archive: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(archive).expect("the archive is readable"));
    let parent = project_root().join("target/kvm-emulated");
    let (folder, staged) = (parent.join(format!("{:016x}", hasher.finish())), parent.join("staged"));
    fs::create_dir_all(&parent).expect("target is writable");
    let lock = File::create(parent.join("lock")).expect("target is writable");
    lock.lock().expect("target allows locks");
    if !folder.exists() {
        // An interrupted run may have left some of it.
        let _ = fs::remove_dir_all(&staged);
        fs::create_dir(&staged).expect("target is writable");
        let tar = Command::new("tar").arg("-xJf").arg(archive).arg("-C").arg(&staged).status();
        assert!(
            tar.is_ok_and(|status| status.success()),
            "tar and xz could not unpack {}",
            archive.display()
        );
        fs::rename(&staged, &folder).expect("target is writable");
    }
    folder
}
