//! Hypervisor activity: what events, stats and timeline share.

mod distribution;
mod filter;
pub(crate) mod layout;
mod perfetto;
mod pkvm;
mod pt;
mod source;

pub(crate) use filter::parse_duration;
pub(crate) use layout::notes as write_notes;
pub(crate) use pkvm::{info as pkvm_info, stats as pkvm_stats};
pub(crate) use pt::{Pt, StatsRequest, calls, stats as vm_stats};
pub(crate) use source::{Source, SourceArgs};

#[derive(clap::Args)]
pub(crate) struct StatsOptions {
    /// Print the report as JSON
    #[arg(long)]
    pub(crate) json: bool,

    /// Also show the histogram and lists of each vCPU, or of each pKVM reason
    #[arg(long)]
    pub(crate) each: bool,

    /// How many items each list has
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=100))]
    top: u16,
}

impl StatsOptions {
    pub(crate) fn top(&self) -> usize {
        self.top.into()
    }
}

/// What a timeline holds.
pub(crate) struct Drawn {
    pub(crate) slices: u64,
    pub(crate) notes: Vec<String>,
}
