//! Thread names and context switches.
//!
//! A perf.data orders switches only within a CPU, and can hold many millions. So they are sorted by lane into
//! a temporary file, and read back a block at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use ptcorr_core::perf_data::{Body, Task};
use ptcorr_hosted::input::{Entry, Owner, Recording};
use ptcorr_hosted::text::Escaped;

const SWITCH_BYTES: usize = 17;
const BLOCK_BYTES: usize = 512 * SWITCH_BYTES;

/// A thread comes onto a CPU, or leaves it.
#[derive(Clone, Copy)]
pub(super) struct Switch {
    pub(super) tsc: u64,
    pub(super) task: Task,
    pub(super) out: bool,
}

impl Switch {
    fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.tsc.to_ne_bytes());
        bytes.extend([self.task.pid, self.task.tid].map(u32::to_ne_bytes).as_flattened());
        bytes.push(self.out.into());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (tsc, rest) = bytes.split_first_chunk()?;
        let ([pid, tid, ..], _) = rest.as_chunks() else { return None };
        let task = Task { pid: u32::from_ne_bytes(*pid), tid: u32::from_ne_bytes(*tid) };
        Some(Self { tsc: u64::from_ne_bytes(*tsc), task, out: *rest.get(8)? != 0 })
    }
}

#[derive(Default)]
struct LaneSwitches {
    /// The numbers of its full blocks in the file.
    blocks: Vec<u64>,
    tail: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Sideband {
    lanes: HashMap<Owner, LaneSwitches>,
    file: Option<File>,
    blocks_written: u64,
    pub(super) has_switches: bool,
}

impl Sideband {
    pub(super) fn new(recording: &Recording<'_>) -> Result<Self> {
        let lanes = recording.queues.iter().map(|queue| (queue.owner, LaneSwitches::default())).collect();
        let mut sideband = Self { lanes, ..Self::default() };
        let Some(conversion) = recording.time_conv else { return Ok(sideband) };
        recording.data.walk(|entry| {
            let (task, out) = match (entry.record.body(), entry.id.task) {
                (Ok(Body::Switch(switch)), Some(task)) => {
                    sideband.has_switches = true;
                    (task, switch.out)
                }
                (Ok(Body::ItraceStart(task)), _) => (task, false),
                _ => return Ok(()),
            };
            let Some(time) = entry.id.time.filter(|time| *time != 0) else { return Ok(()) };
            let switch = Switch { tsc: conversion.to_tsc(time), task, out };
            sideband
                .add(entry, switch)
                .context("cannot keep context switches in a temporary file; check TMPDIR")
        })?;
        // The thread that tracing started in is soon out of date if no switch follows.
        Ok(if sideband.has_switches { sideband } else { Self::default() })
    }

    fn add(&mut self, entry: &Entry<'_>, switch: Switch) -> io::Result<()> {
        let cpu = entry.id.cpu.map(Owner::Cpu).filter(|cpu| self.lanes.contains_key(cpu));
        let Some(lane) = self.lanes.get_mut(&cpu.unwrap_or(Owner::Thread(switch.task.tid))) else {
            return Ok(());
        };
        switch.append_to(&mut lane.tail);
        if lane.tail.len() == BLOCK_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile()?),
            };
            file.write_all(&lane.tail)?;
            lane.tail.clear();
            lane.blocks.push(self.blocks_written);
            self.blocks_written += 1;
        }
        Ok(())
    }

    pub(super) fn switches(&self, owner: Owner) -> Switches<'_> {
        let (blocks, tail) =
            self.lanes.get(&owner).map_or((&[][..], &[][..]), |lane| (&lane.blocks, &lane.tail));
        Switches { file: self.file.as_ref(), blocks, tail, block: Vec::new(), at: 0 }
    }
}

/// One lane's switches, in time order.
pub(super) struct Switches<'a> {
    file: Option<&'a File>,
    blocks: &'a [u64],
    tail: &'a [u8],
    block: Vec<u8>,
    at: usize,
}

impl Switches<'_> {
    pub(super) fn next(&mut self) -> io::Result<Option<Switch>> {
        if self.at == self.block.len() {
            let Some((file, number)) = self.file.zip(self.blocks.split_off_first()) else {
                return Ok(self.tail.split_off(..SWITCH_BYTES).and_then(Switch::read));
            };
            self.block.resize(BLOCK_BYTES, 0);
            file.read_exact_at(&mut self.block, number * BLOCK_BYTES as u64)?;
            self.at = 0;
        }
        self.at += SWITCH_BYTES;
        Ok(Switch::read(&self.block[self.at - SWITCH_BYTES..]))
    }
}

/// What the recording says of a thread.
#[derive(Clone, Default)]
pub(super) struct Thread {
    pub(super) pid: Option<u32>,
    /// Its last name, escaped.
    pub(super) name: Option<String>,
}

/// Fills in the threads that are keys of `threads`.
pub(super) fn describe(recording: &Recording<'_>, threads: &mut HashMap<u32, Thread>) -> Result<()> {
    recording.data.walk(|entry| {
        let (task, name) = match entry.record.body() {
            Ok(Body::Comm(comm)) => (comm.task, Some(comm.name)),
            Ok(Body::Fork { task, .. } | Body::ItraceStart(task)) => (task, None),
            _ => return Ok(()),
        };
        if let Some(thread) = threads.get_mut(&task.tid) {
            thread.pid = Some(task.pid);
            thread.name = name.map(|name| Escaped(name).to_string()).or(thread.name.take());
        }
        Ok(())
    })?;
    Ok(())
}
