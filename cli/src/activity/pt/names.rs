//! What to call VMs and vCPUs.

use std::collections::HashMap;

use ptcorr_core::guests::{Guests, Vcpu, Vm};
use ptcorr_hosted::saved::SavedVms;
use ptcorr_hosted::text::{Escaped, Hex};

/// A message names no more than this many things.
const MAX_LISTED: usize = 8;

/// Escaped for a terminal.
pub(super) struct Names {
    pub(super) vms: Vec<Option<String>>,
    pub(super) vcpus: Vec<String>,
}

impl Names {
    pub(super) fn new(guests: &Guests<'_>, saved: &SavedVms) -> Self {
        let vm_name = |vm: &Vm<'_>| {
            let name = vm.pid.and_then(|pid| saved.name(pid)).map(str::as_bytes).or(vm.name)?;
            Some(Escaped(name).to_string())
        };
        let vcpus = guests.vms().iter().flat_map(|vm| labels(&guests.vcpus()[vm.vcpus.clone()]));
        Self { vms: guests.vms().iter().map(vm_name).collect(), vcpus: vcpus.collect() }
    }
}

/// Each thread's name, with as much more as it takes to tell the vCPUs of one VM apart.
fn labels(vcpus: &[Vcpu<'_>]) -> Vec<String> {
    let (mut namesakes, mut vmcs_users) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for vcpu in vcpus {
        *namesakes.entry(vcpu.name).or_default() += 1;
        *vmcs_users.entry(vcpu.vmcs).or_default() += 1;
    }
    let label = |vcpu: &Vcpu<'_>| {
        let identity = match (vcpu.vmcs, vcpu.tid, vcpu.seen_on) {
            (Some(vmcs), Some(tid), _) if vmcs_users[&vcpu.vmcs] > 1 => {
                format!("VMCS {}, thread {tid}", Hex(vmcs))
            }
            (Some(vmcs), ..) => format!("VMCS {}", Hex(vmcs)),
            (None, Some(tid), _) => format!("thread {tid}"),
            (None, None, Some(owner)) => format!("unknown VMCS on {owner}"),
            (None, None, None) => "unknown VMCS".to_owned(),
        };
        match vcpu.name.map(Escaped) {
            Some(name) if namesakes[&vcpu.name] == 1 => name.to_string(),
            Some(name) => format!("{name} ({identity})"),
            None => identity,
        }
    };
    vcpus.iter().map(label).collect()
}

/// `a, b, c and 5 more`.
pub(super) fn listed(items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.collect();
    let more = items.len().saturating_sub(MAX_LISTED);
    let shown = items[..items.len() - more].join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
