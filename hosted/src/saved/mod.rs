//! What `ptcorr record` saves beside perf's data: each VM's name, and each vCPU's thread and clocks.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ptcorr_core::correlate::GuestClock;
use ptcorr_core::guests::ThreadClock;
use serde::{Deserialize, Serialize};

use crate::input::Input;
use crate::text::{Hex, shown};

/// The file's name in a recording's folder.
pub const VMS_FILE: &str = "vms.json";

/// Room for about 80,000 vCPUs.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The VMs that ran while a recording was made.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct SavedVms {
    /// In the order in which they were found.
    pub vms: Vec<SavedVm>,
}

/// One process that has a VM.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct SavedVm {
    /// The process.
    pub pid: u32,
    /// What QEMU's `-name` says. It may hold any characters.
    #[serde(default)]
    pub name: Option<String>,
    /// Those that have run, if KVM's debugfs could be read.
    #[serde(default)]
    pub vcpus: Vec<SavedVcpu>,
}

/// One vCPU.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct SavedVcpu {
    /// KVM's number for it, as in `kvm_entry`.
    pub id: u32,
    /// The thread that runs it, where the kernel tells.
    pub tid: Option<u32>,
    /// Each clock that it was seen with, in order. While it runs a nested guest, KVM shows that guest's.
    #[serde(default)]
    pub clocks: Vec<SavedClock>,
}

/// A guest's clock, as KVM had it.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(try_from = "ClockText", into = "ClockText")]
pub struct SavedClock(pub GuestClock);

/// Numbers are text, because readers of JSON often round large ones.
#[derive(Deserialize, Serialize)]
struct ClockText {
    offset: String,
    multiplier: String,
}

impl From<SavedClock> for ClockText {
    fn from(SavedClock(clock): SavedClock) -> Self {
        Self { offset: Hex(clock.offset()).to_string(), multiplier: Hex(clock.multiplier()).to_string() }
    }
}

impl TryFrom<ClockText> for SavedClock {
    type Error = &'static str;

    fn try_from(text: ClockText) -> Result<Self, Self::Error> {
        let number = |text: &str| {
            let text = text.trim().to_ascii_lowercase();
            let number = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
            number.ok_or("an offset or multiplier is not 0x and at most 16 hex digits")
        };
        let clock = GuestClock::scaled(number(&text.offset)?, number(&text.multiplier)?);
        clock.map(Self).ok_or("a multiplier is not between 1/16 and 16, with 48 fraction bits")
    }
}

impl SavedVms {
    /// What was saved with a recording, which is nothing unless `ptcorr record` made it.
    ///
    /// The recording is of use without it, so report an error and go on.
    pub fn of(input: &Input) -> Result<Self> {
        let path = input.path().join(VMS_FILE);
        if !input.is_folder() || !path.exists() {
            return Ok(Self::default());
        }
        Self::read(&path).with_context(|| format!("the names and clocks in {} are not used", shown(&path)))
    }

    fn read(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        // People add names by hand, and some editors add a byte order mark.
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(File::open(path)?);
        Ok(serde_json::from_reader(BufReader::new(text))?)
    }

    /// Writes the contents of [`VMS_FILE`].
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        out.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())
    }

    /// The name of the VM in this process.
    pub fn name(&self, pid: u32) -> Option<&str> {
        self.vms.iter().find(|vm| vm.pid == pid)?.name.as_deref()
    }

    /// Each clock, with the thread of the vCPU that had it, or with its process where the kernel did not tell.
    pub fn clocks(&self) -> impl Iterator<Item = ThreadClock> {
        let vcpus =
            self.vms.iter().flat_map(|vm| vm.vcpus.iter().map(|vcpu| (vcpu.tid.unwrap_or(vm.pid), vcpu)));
        vcpus.flat_map(|(tid, vcpu)| vcpu.clocks.iter().map(move |clock| ThreadClock { tid, clock: clock.0 }))
    }
}
