//! What changed since the baseline, a sentence each.

use std::io::{self, Write};

use super::cells::holders_text;
use crate::activity::layout::{Unit, percent, show_rate};
use crate::activity::pt::report::changes::{Amount, Change, ChangeKind, Comparison};

/// A rate that changes by less than this factor is called the same: the exits then changed in length.
const SAME_RATE: f64 = 1.2;

pub(super) fn write(comparison: &Comparison, unit: Unit, out: &mut dyn Write) -> io::Result<()> {
    let baseline = format!("{} ({} traced)", comparison.name, unit.show(comparison.traced));
    if comparison.changes.is_empty() {
        return writeln!(out, "\nLittle changed since {baseline}");
    }
    writeln!(out, "\nWhat changed most since {baseline}")?;
    for changes in comparison.changes.chunk_by(|one, next| (one.vm, &one.subject) == (next.vm, &next.subject))
    {
        let is_headline =
            matches!(changes[0].kind, ChangeKind::Lost | ChangeKind::NewVm | ChangeKind::GoneVm);
        let headline =
            if is_headline { format!(" {}", sentence(&changes[0], comparison, unit)) } else { String::new() };
        writeln!(out, "  {}{headline}", changes[0].subject)?;
        let mut has_named_holders = false;
        for change in &changes[usize::from(is_headline)..] {
            writeln!(out, "    {}", sentence(change, comparison, unit))?;
            if !change.waited_behind.is_empty() && !std::mem::replace(&mut has_named_holders, true) {
                writeln!(out, "      behind {}", holders_text(&change.waited_behind, change.vm, unit))?;
            }
        }
    }
    Ok(())
}

fn sentence(change: &Change, comparison: &Comparison, unit: Unit) -> String {
    let (before, after, name) = (change.before, change.after, change.name.as_deref().unwrap_or_default());
    let [was, is] = [before, after].map(|amount| percent(amount.time, amount.of));
    let [took, takes] = [before, after].map(|amount| unit.show(amount.time));
    let has_risen =
        u128::from(after.time) * u128::from(before.of) > u128::from(before.time) * u128::from(after.of);
    let shares = format!("{} from {was} to {is}", if has_risen { "rose" } else { "fell" });
    let times = format!("for {takes} instead of {took} ({is} of its time instead of {was})");
    let site = change.site.text().unwrap_or_default();
    let mut often = frequency(before, after, unit);
    if comparison.is_timed_alike {
        often += &format!(", for {takes} instead of {took}");
    }
    match change.kind {
        ChangeKind::Idle => format!("idle time {shares}"),
        ChangeKind::Recorder => format!("the recorder's share {shares}"),
        ChangeKind::HostTask if before.time == 0 => format!("{name} is new, and takes {is} of the CPUs"),
        ChangeKind::HostTask if after.time == 0 => format!("{name} is gone, and took {was} of the CPUs"),
        ChangeKind::HostTask => format!("the share of {name} {shares}"),
        ChangeKind::NewVm => format!("is new, and runs for {takes}"),
        ChangeKind::GoneVm => format!("of {} is gone, and ran for {took}", comparison.name),
        ChangeKind::Lost => format!("lost {is} of its time instead of {was}"),
        ChangeKind::InGuest => format!("in the guest {times}"),
        ChangeKind::ExitHandling => format!("handling exits {times}"),
        ChangeKind::Blocked => format!("blocked in the host {times}"),
        ChangeKind::Preempted => format!("preempted {times}"),
        ChangeKind::Woken => format!("waiting to run after wake-ups {times}"),
        ChangeKind::Reason => format!("{name} exits: {often}"),
        ChangeKind::Access if site.is_empty() => format!("{name}: {often}"),
        ChangeKind::Access => format!("{name} from {site}: {often}"),
        ChangeKind::GuestIp => format!("exits at {site}: {often}"),
    }
}

/// `4.6 times as often (1514/s instead of 329)`.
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
    format!("{how} ({}{per_second} instead of {})", is.1, was.1)
}
