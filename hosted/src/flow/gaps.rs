//! Why instructions are missing, and what would bring them back.

use std::collections::BTreeMap;

use ptcorr_core::flow::{FlowKind, FlowRecord};

use super::context::Context;
use crate::images::{Images, KERNEL_HALF, Machine};
use crate::text::{Escaped, counted};

/// More lines than this hide the report that they are notes to.
const MAX_NOTES: usize = 8;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Cause<'f> {
    Overflow,
    Lost,
    Damage,
    UnknownReturn,
    NoCode(Whose<'f>),
    WrongCode(Whose<'f>),
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Whose<'f> {
    Kernel(Machine),
    File(Machine, &'f [u8]),
    Unmapped(Machine),
}

/// For each cause, how often and at which address first.
#[derive(Default)]
pub(super) struct GapTally<'f>(BTreeMap<Cause<'f>, (u64, u64)>);

impl<'f> GapTally<'f> {
    pub(super) fn add(&mut self, images: &'f Images<'_>, context: &Context, record: &FlowRecord) {
        let (machine, tsc) = (context.process.machine, record.tsc().unwrap_or(u64::MAX - 1));
        let whose = || match record.from {
            KERNEL_HALF.. => Whose::Kernel(machine),
            address => images
                .file_name(context.process, address, tsc)
                .map_or(Whose::Unmapped(machine), |name| Whose::File(machine, name)),
        };
        let cause = match record.kind {
            FlowKind::Overflow => Cause::Overflow,
            FlowKind::Lost => Cause::Lost,
            FlowKind::Damage => Cause::Damage,
            FlowKind::UnknownReturn => Cause::UnknownReturn,
            FlowKind::NoCode => Cause::NoCode(whose()),
            _ => Cause::WrongCode(whose()),
        };
        self.0.entry(cause).or_insert((0, record.from)).0 += 1;
    }

    /// The commonest first.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut causes: Vec<_> = self.0.iter().collect();
        causes.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        let rest = causes.split_off(causes.len().min(MAX_NOTES));
        let note = |(cause, (count, first)): (&Cause<'_>, &(u64, u64))| {
            format!("{}: {}", counted(*count, "gap"), cause.explain(*first))
        };
        let mut notes: Vec<_> = causes.into_iter().map(note).collect();
        if !rest.is_empty() {
            let count = rest.iter().map(|(_, (count, _))| count).sum();
            notes.push(format!("{} of other causes; `ptcorr flow` lists each", counted(count, "gap")));
        }
        notes
    }
}

impl Cause<'_> {
    fn explain(self, first: u64) -> String {
        match self {
            Self::Overflow => "the CPU dropped packets".to_owned(),
            Self::Lost => "trace is missing".to_owned(),
            Self::Damage => "the trace is damaged; `ptcorr correlate --verify` says where".to_owned(),
            Self::UnknownReturn => "a return leads to a call that lies in an earlier gap".to_owned(),
            Self::NoCode(whose) => {
                format!("there is no code for {}, as at {first:#x}; {}", whose.name(), whose.remedy())
            }
            Self::WrongCode(whose @ Whose::Kernel(_)) => format!(
                "the trace does not fit the code of {}, as at {first:#x}; a kernel patches itself, so only a kcore \
                 of the same boot is what ran",
                whose.name()
            ),
            Self::WrongCode(whose) => {
                format!("the trace does not fit the code of {}, as at {first:#x}", whose.name())
            }
        }
    }
}

fn machine_name(machine: Machine) -> String {
    match machine {
        Machine::Host => "the host".to_owned(),
        Machine::Guest(Some(pid)) => format!("the VM with pid {pid}"),
        Machine::Nested => "a nested guest".to_owned(),
        Machine::Guest(None) => "a guest".to_owned(),
    }
}

impl Whose<'_> {
    fn name(self) -> String {
        match self {
            Self::Kernel(machine) => format!("the kernel of {}", machine_name(machine)),
            Self::File(Machine::Host, name) => Escaped(name).to_string(),
            Self::File(machine, name) => format!("{} in {}", Escaped(name), machine_name(machine)),
            Self::Unmapped(machine) => format!("a program in {}", machine_name(machine)),
        }
    }

    fn remedy(self) -> String {
        match self {
            Self::Kernel(Machine::Host) => "record with --kcore".to_owned(),
            Self::Kernel(Machine::Guest(pid)) => {
                let pid = pid.map(|pid| format!("{pid}=")).unwrap_or_default();
                format!("give --guest-kernel {pid}DIR, with copies of its kcore and kallsyms")
            }
            Self::File(_, name) if !name.starts_with(b"/") || name.starts_with(b"//") => {
                "perf saved no copy of it".to_owned()
            }
            Self::File(Machine::Host, _) => {
                "bring perf's build-id cache (`perf archive`), or give --symfs".to_owned()
            }
            Self::File(..) => "give --guestmount".to_owned(),
            Self::Unmapped(Machine::Host | Machine::Nested) | Self::Kernel(Machine::Nested) => {
                "give its file with --elf or --raw".to_owned()
            }
            Self::Unmapped(_) => {
                "merge in the guest's records with `perf inject --guest-data`, or give --guest-code or --elf"
                    .to_owned()
            }
        }
    }
}
