//! libipt as a judge of extracted files.

use std::path::Path;
use std::process::Command;

use ptcorr_tests::outside;

use crate::run::ExpectStatus;

/// The TSCs that libipt reads from a file, which must decode from its first byte to its last.
///
/// `None` if libipt is not installed.
pub(super) fn tscs(trace: &Path) -> Option<Vec<u64>> {
    let compiler = outside::tool("cc")?;
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("print_tscs");
    let source = outside::project_root().join("tests/cli/extract/print_tscs.c");
    let built = Command::new(compiler).arg(source).arg("-lipt").arg("-o").arg(&program).output().unwrap();
    if !built.status.success() {
        let errors = String::from_utf8_lossy(&built.stderr);
        outside::skip_without_tool(&format!("libipt ({})", errors.trim()));
        return None;
    }
    Some(Command::new(program).arg(trace).exits(0).stdout.lines().map(|line| line.parse().unwrap()).collect())
}
