//! `stats` for Intel PT: the tallies. [`super::report`] shows them.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use ptcorr_core::vmx::{Event, Kind};

use super::guests::Guests;
use super::merge::Item;
use super::report::Report;
use super::source::Pt;
use super::stays::{Activity, Observer, RoundTrip, Span, Stays};
use crate::activity::distribution::{Distribution, Frequent, Heaviest};
use crate::activity::filter::Window;
use crate::activity::{StatsOptions, layout};

/// Real basic exit reasons lie below this. Any others are counted together, to bound memory.
const LAST_REASON: u32 = 255;

/// Exits and their latencies, in the report's unit.
#[derive(Default)]
pub(super) struct Exits {
    pub(super) count: u64,
    pub(super) latencies: Distribution,
    pub(super) unresolved: u64,
}

/// One VM or vCPU. Times are in ticks.
pub(super) struct Tally {
    pub(super) in_guest: u64,
    pub(super) exit_handling: u64,
    pub(super) switched_out: u64,
    pub(super) exits: Exits,
    pub(super) by_reason: BTreeMap<u32, Exits>,
    pub(super) guest_ips: Frequent,
    /// With the vCPU.
    pub(super) longest: Heaviest<(usize, RoundTrip)>,
}

impl Tally {
    fn new(top: usize) -> Self {
        Self {
            in_guest: 0,
            exit_handling: 0,
            switched_out: 0,
            exits: Exits::default(),
            by_reason: BTreeMap::new(),
            guest_ips: Frequent::default(),
            longest: Heaviest::new(top),
        }
    }

    fn exits_like(&mut self, exit: &Event) -> impl Iterator<Item = &mut Exits> {
        let reason = exit.exit_reason.map(|reason| (reason & 0xffff).min(LAST_REASON));
        [&mut self.exits].into_iter().chain(reason.map(|reason| self.by_reason.entry(reason).or_default()))
    }
}

pub(super) struct Tallies<'a> {
    pub(super) source: &'a Pt<'a>,
    pub(super) guests: &'a Guests,
    pub(super) vms: Vec<Tally>,
    pub(super) vcpus: Vec<Tally>,
}

impl Tallies<'_> {
    /// The tallies of a vCPU and of its VM; none unless it and the lane are selected.
    fn of(&mut self, vcpu: usize, lane: usize) -> impl Iterator<Item = &mut Tally> {
        let about = &self.guests.vcpus[vcpu];
        let is_selected = about.is_selected && self.source.selects_lane(lane);
        [&mut self.vcpus[vcpu], &mut self.vms[about.vm]].into_iter().filter(move |_| is_selected)
    }

    fn count_exit(&mut self, lane: usize, item: &Item) {
        if let Item::Event(exit @ Event { kind: Kind::Exit, .. }) = item
            && self.source.selects(lane, exit.tsc)
            && let Some(vcpu) = self.guests.index_of(lane, exit)
        {
            for tally in self.of(vcpu, lane) {
                tally.exits_like(exit).for_each(|exits| exits.count += 1);
                exit.guest_ip.inspect(|ip| tally.guest_ips.add(*ip));
            }
        }
    }
}

impl Observer for Tallies<'_> {
    fn span(&mut self, vcpu: usize, span: &Span<'_>) -> Result<()> {
        let ticks = self.source.window.clip(span.tsc).map_or(0, Window::length);
        for tally in self.of(vcpu, span.lane) {
            let total = match span.activity {
                Activity::Guest => &mut tally.in_guest,
                Activity::ExitHandling => &mut tally.exit_handling,
                Activity::SwitchedOut => &mut tally.switched_out,
            };
            *total = total.saturating_add(ticks);
        }
        Ok(())
    }

    fn round_trip(&mut self, vcpu: usize, trip: &RoundTrip) {
        if !self.source.window.contains(trip.tsc.start) {
            return;
        }
        let latency = self.source.time_base.duration(trip.handling);
        for tally in self.of(vcpu, trip.exit_lane) {
            if latency == 0 {
                tally.exits_like(&trip.exit).for_each(|exits| exits.unresolved += 1);
            } else {
                tally.exits_like(&trip.exit).for_each(|exits| exits.latencies.add(latency));
                tally.longest.offer(latency, || (vcpu, *trip));
            }
        }
    }
}

pub(crate) fn stats(source: &Pt<'_>, options: &StatsOptions, out: &mut dyn Write) -> Result<()> {
    let guests = Guests::find(source)?;
    let fresh = |count| (0..count).map(|_| Tally::new(options.top())).collect();
    let tallies =
        Tallies { source, guests: &guests, vms: fresh(guests.vms.len()), vcpus: fresh(guests.vcpus.len()) };
    let mut stays = Stays::new(&guests, source.lane_count(), source.has_switches(), tallies);
    let findings = source.run(|lane, item| {
        stays.observer.count_exit(lane, item);
        stays.feed(lane, item)
    })?;
    let report = Report::new(&stays.observer, findings, options.top());
    if options.json {
        layout::json_report(out, &report)
    } else {
        Ok(report.write(&source.name(), options.each, out)?)
    }
}
