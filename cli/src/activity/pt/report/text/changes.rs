//! What changed since the baseline, a sentence each.

use std::io::{self, Write};

use super::cells::{holders_text, left, write_rows};
use crate::activity::layout::{Unit, percent, show_rate};
use crate::activity::pt::report::changes::{Amount, Change, ChangeKind, Comparison};

/// A rate that changes by less than this factor is called the same: the exits then changed in length.
const SAME_RATE: f64 = 1.2;

pub(super) fn write(comparison: &Comparison, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
    let baseline = format!("{} ({})", comparison.name, unit.show(comparison.traced));
    if comparison.changes.is_empty() {
        return writeln!(out, "\nLittle changed since {baseline}");
    }
    writeln!(out, "\nWhat changed most since {baseline}")?;
    let row = |change: &Change| vec![left("", &change.subject), left("", sentence(change, comparison, unit))];
    write_rows(out, comparison.changes.iter().map(row))
}

fn sentence(change: &Change, comparison: &Comparison, unit: Unit) -> String {
    let (before, after, name) = (change.before, change.after, change.name.as_deref().unwrap_or_default());
    let [was, is] = [before, after].map(|amount| percent(amount.time, amount.of));
    let [took, takes] = [before, after].map(|amount| unit.show(amount.time));
    let has_risen =
        u128::from(after.time) * u128::from(before.of) > u128::from(before.time) * u128::from(after.of);
    let shares = format!("{} from {was} to {is}", if has_risen { "rose" } else { "fell" });
    let times = format!("for {takes} instead of {took} ({is} of its time instead of {was})");
    let site = change.site.text();
    let text = match change.kind {
        ChangeKind::Idle => format!("idle time {shares}"),
        ChangeKind::Recorder => format!("the recorder's share {shares}"),
        ChangeKind::HostTask if before.time == 0 => format!("{name} is new, and takes {is} of the CPUs"),
        ChangeKind::HostTask if after.time == 0 => format!("{name} is gone, and took {was} of the CPUs"),
        ChangeKind::HostTask => format!("the share of {name} {shares}"),
        ChangeKind::NewVm => format!("is new, and runs for {takes}"),
        ChangeKind::GoneVm => format!("of {} is gone, and ran for {took}", comparison.name),
        ChangeKind::InGuest => format!("in the guest {times}"),
        ChangeKind::ExitHandling => format!("handling exits {times}"),
        ChangeKind::Blocked => format!("blocked in the host {times}"),
        ChangeKind::Preempted => format!("preempted {times}"),
        ChangeKind::Woken => format!("waiting to run after wake-ups {times}"),
        ChangeKind::Reason => format!("{name} exits {}", frequency(before, after, unit)),
        ChangeKind::Access => {
            let from = site.map(|site| format!(", from {site}")).unwrap_or_default();
            format!("{name} {}{from}", frequency(before, after, unit))
        }
        ChangeKind::GuestIp => {
            format!("exits at {} {}", site.unwrap_or_default(), frequency(before, after, unit))
        }
    };
    match &change.waited_behind[..] {
        [] => text,
        holders => format!("{text},\n  behind {}", holders_text(holders, change.vm, unit)),
    }
}

/// `4.6 times as often (1514/s instead of 329; 9.21 ms instead of 2.10 ms)`.
fn frequency(before: Amount, after: Amount, unit: Unit) -> String {
    let [was, is] = [before, after].map(|amount| match amount.exits_per_second {
        Some(rate) => (rate, show_rate(Some(rate))),
        None => (amount.exits as f64 / amount.of.max(1) as f64, amount.exits.to_string()),
    });
    let how = match is.0 / was.0 {
        _ if before.exits == 0 => "for the first time".to_owned(),
        _ if after.exits == 0 => "no more".to_owned(),
        factor if factor >= SAME_RATE => format!("{factor:.1} times as often"),
        factor if factor <= 1.0 / SAME_RATE => format!("{:.0}% less often", (1.0 - factor) * 100.0),
        _ => "about as often".to_owned(),
    };
    let per_second = if unit == Unit::Ticks { "" } else { "/s" };
    let [took, takes] = [before, after].map(|amount| unit.show(amount.time));
    format!("{how} ({}{per_second} instead of {}; {takes} instead of {took})", is.1, was.1)
}
