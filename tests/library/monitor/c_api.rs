//! Forgetting, exit reasons and totals, as C uses them.

use std::{mem, ptr};

use ptcorr_core::packet::{Ip, Packet};
use ptcorr_ffi::config::{ptcorr_config, ptcorr_offset};
use ptcorr_ffi::live::*;
use ptcorr_ffi::monitor::*;
use ptcorr_ffi::status::*;
use ptcorr_ffi::vmx::*;

use super::encode;

const TABLE_LEN: usize = 16;
const CPUID: u32 = 10;
const HLT: u32 = 12;

/// A monitor with its tables, on a trace that has a TSC packet for each event.
struct Hypervisor {
    monitor: ptcorr_monitor,
    tables: ptcorr_monitor_tables,
}

fn leak_zeroed<T>(len: usize) -> *mut T {
    // SAFETY: the tables' types hold only integers.
    (0..len).map(|_| unsafe { mem::zeroed() }).collect::<Vec<T>>().leak().as_mut_ptr()
}

fn pip(non_root: bool) -> Packet {
    Packet::Pip { cr3: 0x5000, non_root }
}

fn psb(non_root: bool, vmcs: u64, tsc: u64) -> Vec<Packet> {
    vec![Packet::Psb, pip(non_root), Packet::Vmcs(vmcs), Packet::Tsc(tsc), Packet::PsbEnd]
}

/// A stay in the guest, whose clock is `offset` ahead.
fn stay(vmcs: u64, offset: u64, entry: u64, exit: u64) -> Vec<Packet> {
    let ip = Ip::full(0x1234);
    let (enter, leave) =
        (vec![pip(true), Packet::Tip(ip)], vec![Packet::Fup(ip), pip(false), Packet::Tip(ip)]);
    [psb(false, vmcs, entry), enter, psb(true, vmcs, exit + offset), leave].concat()
}

impl Hypervisor {
    fn new(notes_len: usize) -> Self {
        let config = ptcorr_config { size: size_of::<ptcorr_config>() as u32, ..Default::default() };
        let tables = ptcorr_monitor_tables {
            size: size_of::<ptcorr_monitor_tables>() as u32,
            reserved: 0,
            clocks: leak_zeroed(TABLE_LEN),
            clocks_len: TABLE_LEN,
            totals: leak_zeroed(TABLE_LEN),
            totals_len: TABLE_LEN,
            notes: leak_zeroed(notes_len),
            notes_len,
        };
        // SAFETY: the state is plain integers, and the tables are never freed.
        unsafe {
            let mut monitor = mem::zeroed();
            assert_eq!(ptcorr_monitor_init(&mut monitor, size_of_val(&monitor), &config, &tables), PTCORR_OK);
            Self { monitor, tables }
        }
    }

    fn give(&mut self, vmcs: u64, offset: u64) -> ptcorr_status {
        let clock =
            ptcorr_offset { size: size_of::<ptcorr_offset>() as u32, vmcs, offset, ..Default::default() };
        // SAFETY: the table has this length.
        unsafe { ptcorr_vmcs_table_give(self.tables.clocks, TABLE_LEN, &clock) }
    }

    fn note(&mut self, tsc: u64, vmcs: u64, reason: u32) {
        // SAFETY: the monitor is ours.
        assert_eq!(unsafe { ptcorr_monitor_note_exit(&mut self.monitor, tsc, vmcs, reason, tsc) }, PTCORR_OK);
    }

    fn forget(&mut self, vmcs: u64) -> ptcorr_status {
        // SAFETY: the monitor is ours.
        unsafe { ptcorr_monitor_forget(&mut self.monitor, vmcs) }
    }

    /// Gives the exits.
    fn feed(&mut self, packets: &[Packet]) -> Vec<ptcorr_vmx_event> {
        let (bytes, mut exits) = (encode(packets), Vec::new());
        let mut rest = &bytes[..];
        loop {
            let (mut event, mut used, mut count) = (ptcorr_vmx_event::default(), 0, 0);
            let (start, size) = (rest.as_ptr(), size_of_val(&event));
            // SAFETY: each pointer is to a live value of its size.
            let status = unsafe {
                ptcorr_monitor_feed(
                    &mut self.monitor,
                    start,
                    rest.len(),
                    &mut used,
                    &mut event,
                    size,
                    1,
                    &mut count,
                )
            };
            rest = &rest[used..];
            exits.extend((count == 1 && event.kind == PTCORR_VMX_EXIT).then_some(event));
            if status != PTCORR_AGAIN {
                assert_eq!(status, PTCORR_OK);
                return exits;
            }
        }
    }

    fn reasons(&mut self, packets: &[Packet]) -> Vec<Option<u32>> {
        let reason = |exit: &ptcorr_vmx_event| {
            (exit.flags & PTCORR_VMX_HAS_EXIT_REASON != 0).then_some(exit.exit_reason)
        };
        self.feed(packets).iter().map(reason).collect()
    }

    fn totals(&self, vmcs: u64) -> Option<ptcorr_vcpu_totals> {
        // SAFETY: the table has this length, and no call is running.
        let table = unsafe { &*ptr::slice_from_raw_parts(self.tables.totals, TABLE_LEN) };
        table.iter().find(|totals| totals.vmcs == vmcs && totals.entries > 0).copied()
    }

    fn counts(&self) -> ptcorr_live_counts {
        let mut counts = ptcorr_live_counts::default();
        // SAFETY: both are ours.
        let status = unsafe { ptcorr_monitor_get_counts(&self.monitor, &mut counts, size_of_val(&counts)) };
        assert_eq!(status, PTCORR_OK);
        counts
    }
}

#[test]
fn a_table_of_16_serves_100_000_vcpus_that_start_and_end() {
    let (mut hypervisor, mut running, mut rng) =
        (Hypervisor::new(1), Vec::new(), fastrand::Rng::with_seed(1));
    for number in 1..=100_000 {
        if running.len() == TABLE_LEN {
            assert_eq!(hypervisor.forget(running.swap_remove(rng.usize(..TABLE_LEN))), PTCORR_OK);
        }
        // So few pages that most are soon used again, with another offset.
        let vmcs = std::iter::repeat_with(|| rng.u64(1..40)).find(|page| !running.contains(page)).unwrap();
        let (offset, now) = (number << 33, number * 10_000);
        running.push(vmcs);
        assert_eq!(hypervisor.give(vmcs, offset), PTCORR_OK);
        hypervisor.note(now + 750, vmcs, HLT);

        let exits = hypervisor.feed(&stay(vmcs, offset, now, now + 700));
        assert_eq!((exits.len(), exits[0].tsc, exits[0].exit_reason), (1, now + 700, HLT));
        let totals = hypervisor.totals(vmcs).unwrap();
        assert_eq!((totals.exits, totals.guest_ticks, totals.latency_ticks), (1, 700, 0));
    }
    let counts = hypervisor.counts();
    assert_eq!((counts.rewritten, counts.unsolved, counts.table_full), (100_000, 0, 0));
    assert_eq!(hypervisor.forget(40), PTCORR_ABSENT);
}

#[test]
fn without_forgetting_a_full_table_is_reported() {
    let mut hypervisor = Hypervisor::new(0);
    for vmcs in 1..=17 {
        assert_eq!(hypervisor.give(vmcs, 0), if vmcs == 17 { PTCORR_E_TABLE_FULL } else { PTCORR_OK });
        assert_eq!(hypervisor.feed(&stay(vmcs, 0, vmcs * 1000, vmcs * 1000 + 500)).len(), 1);
    }
    assert_eq!(hypervisor.counts().table_full, 2);
}

#[test]
fn totals_count_reasons_time_and_latencies_but_nothing_across_a_gap_or_a_load() {
    let mut hypervisor = Hypervisor::new(8);
    hypervisor.give(7, 1 << 40);
    for (tsc, reason) in [(1350, CPUID), (2550, HLT), (9950, HLT), (20_150, 1 << 31 | 33)] {
        hypervisor.note(tsc, 7, reason);
    }
    let stay = |entry, exit| stay(7, 1 << 40, entry, exit);
    let (lost, load) = (vec![Packet::Ovf], vec![Packet::Vmcs(7)]);
    hypervisor.feed(
        &[stay(1000, 1300), stay(2000, 2500), lost, stay(9000, 9900), load, stay(20_000, 20_100)].concat(),
    );

    let totals = hypervisor.totals(7).unwrap();
    assert_eq!((totals.entries, totals.exits, totals.guest_ticks), (4, 4, 300 + 500 + 900 + 100));
    assert_eq!([CPUID, HLT, 33].map(|reason| totals.exits_by_reason[reason as usize]), [1, 2, 1]);
    assert_eq!((totals.latency_ticks, totals.longest_latency), (700, 700));
    assert_eq!((totals.latencies[10], totals.latencies.iter().sum::<u64>()), (1, 1));
}

#[test]
fn no_exit_gets_another_exits_reason() {
    let stay = |number: u64| stay(7, 0, number * 1000, number * 1000 + 500);
    let noted = |notes_len| {
        let mut hypervisor = Hypervisor::new(notes_len);
        hypervisor.give(7, 0);
        (1..=4).for_each(|number| hypervisor.note(number * 1000 + 550, 7, number as u32));
        hypervisor
    };
    let overwritten = noted(2).reasons(&[1, 2, 3, 4].map(stay).concat());
    assert_eq!(overwritten, [None, None, Some(3), Some(4)]);
    let around_a_gap = noted(4).reasons(&[stay(1), vec![Packet::Ovf], stay(4)].concat());
    assert_eq!(around_a_gap, [Some(1), Some(4)]);
}

#[test]
fn event_trace_gives_the_reason_with_no_note() {
    let mut packets = stay(7, 0, 1000, 1500);
    let exit =
        [Packet::Evd { kind: 2, payload: CPUID.into() }, Packet::Cfe { kind: 8, vector: 0, fup: true }];
    packets.splice(packets.len() - 3..packets.len() - 3, exit);
    let mut hypervisor = Hypervisor::new(0);
    assert_eq!(hypervisor.reasons(&packets), [Some(CPUID)]);
    assert_eq!(hypervisor.totals(7).unwrap().exits_by_reason[CPUID as usize], 1);
}
