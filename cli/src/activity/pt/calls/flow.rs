//! From the command line to a decoder, and what its stacks are called.

use anyhow::{Result, ensure};
use ptcorr_hosted::flow::{Flow, FlowSelection, Level, Strand};
use ptcorr_hosted::text::Escaped;

use crate::activity::pt::source::Pt;
use crate::progress;

/// Fails, with the reason, if the recording has no branches to follow.
pub(crate) fn flow_of<'f, 'a>(source: &'f Pt<'a>) -> Result<Flow<'f, 'a>> {
    let recording = &source.correlated.recording;
    ensure!(
        recording.pt_config().is_none_or(|config| config.branch),
        "{} was recorded with branch=0, so it does not show which code ran; record again with branch=1",
        source.name()
    );
    let vcpus = 0..source.guests.vcpus().len();
    let mut flow = Flow::new(&source.correlated, &source.guests, &source.symbols);
    flow.selection = FlowSelection {
        time: source.filter.time.map(|_| source.window),
        owners: Some(source.guests.owners().filter(|owner| source.selects_owner(*owner)).collect()),
        vcpus: (!source.filter.vm.is_empty()).then(|| vcpus.map(|vcpu| source.selects_vcpu(vcpu)).collect()),
    };
    flow.threads = source.threads;
    flow.progress = Some(progress::start_decoding);
    Ok(flow)
}

pub(crate) fn strand_name(source: &Pt<'_>, strand: Strand) -> String {
    match strand {
        Strand::Vcpu(vcpu) => source.full_label(vcpu),
        Strand::Thread(task) => match source.guests.schedule().name(task.tid) {
            Some(name) => format!("{} {}", Escaped(name), task.tid.cast_signed()),
            None => format!("thread {}", task.tid.cast_signed()),
        },
        Strand::Idle(owner) => format!("idle on {owner}"),
        Strand::Unknown(owner) => owner.to_string(),
    }
}

/// `function` is the name of a level that is one.
pub(crate) fn level_name(source: &Pt<'_>, level: Level, function: &str) -> String {
    match level {
        Level::Host(_) | Level::Guest(_) => function.to_owned(),
        Level::Exit(id) => match id.and_then(|id| source.guests.exit(id)?.reason) {
            Some(reason) => format!("exit: {reason}"),
            None => "exit".to_owned(),
        },
        Level::SwitchedOut => "switched out".to_owned(),
        Level::NotTraced => "[not traced]".to_owned(),
        Level::Gap(kind) => format!("[{}]", kind.name().to_string_lossy()),
    }
}
