//! The command that merges a guest's own recording into the corrected one.

use std::path::{Path, PathBuf};

use ptcorr_hosted::text::shown;

use super::facts::VmFacts;

/// perf takes one clock for a VM, so this names the proven one with the most stamps.
pub(super) fn guest_data_command(vm: &VmFacts, corrected: Option<&Path>) -> Option<String> {
    let row = vm.stretches.iter().max_by_key(|row| (row.is_guests_own(), row.stamps))?;
    let clock = match (row.is_guests_own(), row.clock.is_scaled()) {
        (true, false) => row.offset.to_string(),
        (true, true) => format!("{},{}", row.offset, row.rate()),
        (false, false) => "OFFSET".to_owned(),
        (false, true) => "OFFSET,RATE".to_owned(),
    };
    let pid = vm.pid.map_or_else(|| "PID".to_owned(), |pid| pid.to_string());
    let corrected = corrected.unwrap_or(Path::new("OUT"));
    let merged = shown(&unused_name(vm.vm, corrected)?);
    Some(format!("perf inject -i {} --guest-data=FILE,{pid},{clock} -o {merged}", shown(corrected)))
}

/// perf empties its output before it reads, so that must be no file of the user's, nor the one to be written.
fn unused_name(vm: u32, corrected: &Path) -> Option<PathBuf> {
    let names = (1..).map(|nth| if nth == 1 { format!("vm{vm}.data") } else { format!("vm{vm}-{nth}.data") });
    names.map(PathBuf::from).find(|name| !corrected.ends_with(name) && name.symlink_metadata().is_err())
}
