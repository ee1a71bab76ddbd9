//! The command that merges a guest's own recording into the corrected one.

use std::path::{Path, PathBuf};

use ptcorr_core::correlate::Certainty;
use ptcorr_hosted::text::{Hex, shown};

use super::facts::VmFacts;

/// perf takes one clock for a VM, so this names the one with the most stamps.
pub(super) fn guest_data_command(vm: &VmFacts, corrected: Option<&Path>) -> Option<String> {
    let row = vm.stretches.iter().max_by_key(|row| row.stamps)?;
    let is_guests_own = match row.certainty {
        Certainty::Confirmed | Certainty::Given => true,
        // An earlier run leaves 0 where the guest's offset was.
        Certainty::Exact => row.clock.offset() != 0,
        _ => false,
    };
    let offset = if is_guests_own { Hex(row.clock.offset()).to_string() } else { "OFFSET".to_owned() };
    let pid = vm.pid.map_or_else(|| "PID".to_owned(), |pid| pid.to_string());
    let scale = if row.clock.is_scaled() { format!(",{}", row.rate()) } else { String::new() };
    let corrected = corrected.unwrap_or(Path::new("OUT"));
    let merged = shown(&unused_name(vm.vm, corrected)?);
    Some(format!("perf inject -i {} --guest-data=FILE,{pid},{offset}{scale} -o {merged}", shown(corrected)))
}

/// perf empties its output before it reads, so that must be no file of the user's, nor the one to be written.
fn unused_name(vm: u32, corrected: &Path) -> Option<PathBuf> {
    let names = (1..).map(|nth| if nth == 1 { format!("vm{vm}.data") } else { format!("vm{vm}-{nth}.data") });
    names.map(PathBuf::from).find(|name| !corrected.ends_with(name) && name.symlink_metadata().is_err())
}
