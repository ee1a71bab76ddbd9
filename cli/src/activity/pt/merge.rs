//! Every lane's events and context switches, in one order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use ptcorr_core::vmx::Event;

use super::lane::Lane;
use super::sideband::{Switch, Switches};

#[derive(Clone, Copy)]
pub(super) enum Item {
    Event(Event),
    Switch(Switch),
    /// The lane's trace ends, at this time if it is known.
    End(Option<u64>),
}

/// One lane's two streams, each with its next item.
struct Streams<'a> {
    lane: Lane<'a>,
    switches: Switches<'a>,
    next_event: Option<Item>,
    next_switch: Option<Switch>,
    /// The time of `next_event`, or else of the last event that had one.
    event_tsc: u64,
}

impl Streams<'_> {
    fn pull_event(&mut self) {
        let (item, tsc) = match self.lane.next_event() {
            Some(event) => (Item::Event(event), event.tsc),
            None => (Item::End(self.lane.now()), self.lane.now()),
        };
        (self.next_event, self.event_tsc) = (Some(item), tsc.unwrap_or(self.event_tsc));
    }

    fn due_switch(&self) -> Option<Switch> {
        self.next_switch.filter(|switch| self.next_event.is_none() || switch.tsc <= self.event_tsc)
    }

    fn next_tsc(&self) -> Option<u64> {
        self.due_switch().map(|switch| switch.tsc).or(self.next_event.map(|_| self.event_tsc))
    }

    fn take(&mut self) -> Result<Option<Item>> {
        if let Some(switch) = self.due_switch() {
            self.next_switch = self.switches.next()?;
            return Ok(Some(Item::Switch(switch)));
        }
        let item = self.next_event.take();
        if let Some(Item::Event(_)) = item {
            self.pull_event();
        }
        Ok(item)
    }
}

/// Visits each item with the index of its lane. It holds two items for each lane, however long they are.
pub(super) fn merge<'a>(
    lanes: impl Iterator<Item = (Lane<'a>, Switches<'a>)>,
    mut visit: impl FnMut(usize, &Item) -> Result<()>,
) -> Result<()> {
    let mut all = Vec::new();
    let mut due = BinaryHeap::new();
    for (lane, mut switches) in lanes {
        let next_switch = switches.next()?;
        let mut streams = Streams { lane, switches, next_event: None, next_switch, event_tsc: 0 };
        streams.pull_event();
        due.extend(streams.next_tsc().map(|tsc| Reverse((tsc, all.len()))));
        all.push(streams);
    }
    while let Some(Reverse((_, index))) = due.pop() {
        if let Some(item) = all[index].take()? {
            visit(index, &item)?;
        }
        due.extend(all[index].next_tsc().map(|tsc| Reverse((tsc, index))));
    }
    Ok(())
}
