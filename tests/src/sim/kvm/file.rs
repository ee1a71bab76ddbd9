//! A run as a perf.data.

use super::notice::{Logged, Notice};
use super::{Hardware, KvmRun, SwitchRecords, TrueTask};
use crate::perf_writer::{AuxBuffer, Event, Layout, Machine, Origin, PtSetup, PtWriter, Writer, kind};
use crate::sim::Recording;
use crate::sim::recording::Copied;
use crate::sim::tracing_data::tracing_data;

/// perf empties the rings one after another, this often. So records are in order only for each CPU.
const ROUND_TICKS: u64 = 1_000_000;
const RECORD_LOST: u32 = 2;
const RECORD_LOST_SAMPLES: u32 = 13;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const SWITCH_OUT: u16 = 1 << 13;
const SWITCH_PREEMPTED: u16 = 1 << 14;

struct Recorder<'a> {
    run: &'a KvmRun,
    setup: PtSetup,
    writer: Writer,
    /// PT if it is on, the sideband's event, and the tracepoints.
    events: Vec<Event>,
    sideband: usize,
}

impl KvmRun {
    /// Writes the run as perf would have recorded it. Its `bytes` are the file.
    pub fn perf_data(&self) -> Recording {
        let mut recorder = Recorder::new(self);
        recorder.describe_start();
        let mut logs: Vec<&[Logged]> = self.logs.iter().map(Vec::as_slice).collect();
        let mut waiting: Vec<Copied> = (0..)
            .zip(&self.simulation.cpus)
            .flat_map(|(cpu, trace)| self.simulation.copies(cpu, trace))
            .collect();
        waiting.sort_by_key(|copy| std::cmp::Reverse(copy.reference));
        let mut copies = Vec::new();
        let firsts =
            |logs: &[&[Logged]]| logs.iter().filter_map(|log| log.first()).map(|first| first.tsc).min();
        while let Some(start) =
            firsts(&logs).into_iter().chain(waiting.last().map(|copy| copy.reference)).min()
        {
            let end = start + ROUND_TICKS;
            for (cpu, log) in (0..).zip(&mut logs) {
                let due =
                    log.split_off(..log.partition_point(|logged| logged.tsc < end)).expect("it is in range");
                due.iter().for_each(|logged| recorder.write(cpu, logged));
            }
            while let Some(copy) = waiting.pop_if(|copy| copy.reference < end) {
                copies.push(recorder.copy_trace(copy));
            }
            recorder.writer.finish_round();
        }
        recorder.count_losses();
        copies.sort_by_key(|copy| copy.cpu);
        Recording::new(&self.simulation, recorder.writer.finish(), copies)
    }
}

impl<'a> Recorder<'a> {
    fn new(run: &'a KvmRun) -> Self {
        let scenario = &run.scenario;
        let tracepoints = run.formats.iter().map(|format| (format.name.clone(), format.id.into())).collect();
        let switch_records = matches!(scenario.switches, SwitchRecords::CpuWide | SwitchRecords::PerTask);
        let setup = PtSetup { tracepoints, switch_records, ..run.simulation.setup() };
        let (layout, mut events) = (Layout { pipe: scenario.pipe, ..Layout::default() }, setup.events());
        let mut writer = if scenario.pt {
            PtWriter::new(layout, &setup).writer
        } else {
            events.remove(0);
            let (arch, cpuid) = match scenario.hardware {
                Hardware::Vmx => ("x86_64", setup.cpuid.as_str()),
                Hardware::Svm => ("x86_64", "AuthenticAMD,25,1,1"),
                Hardware::Arm => ("aarch64", "0x00000000413fd0c1"),
            };
            let machine =
                Machine { arch: arch.into(), cpuid: cpuid.into(), cpus: setup.cpus, ..Machine::default() };
            Writer::new(layout, &machine, events.clone())
        };
        if !run.formats.is_empty() {
            writer.tracing_data(&tracing_data(&run.formats));
        }
        Self { run, setup, writer, events, sideband: scenario.pt.into() }
    }

    fn origin(&self, event: usize, cpu: u32, tsc: u64, task: &TrueTask) -> Origin {
        let (id, time) = (self.events[event].ids[cpu as usize], self.setup.time(tsc));
        Origin { event, id, pid: task.pid, tid: task.tid, time, cpu }
    }

    fn is_watched(&self, task: &TrueTask) -> bool {
        self.run.scenario.switches != SwitchRecords::PerTask
            || self.run.simulation.vms.iter().any(|vm| vm.pid == task.pid)
    }

    /// Names the threads that are there already, and starts PT.
    fn describe_start(&mut self) {
        let (run, idle) = (self.run, &self.run.tasks[0]);
        let successors = &run.simulation.vms[run.scenario.base.vms as usize..];
        for task in &run.tasks[1..] {
            if self.is_watched(task) && successors.iter().all(|vm| vm.pid != task.pid) {
                let origin = Origin { time: 0, ..self.origin(self.sideband, 0, 0, idle) };
                self.writer.comm(task.pid, task.tid, task.name.as_bytes(), &origin);
            }
        }
        for cpu in (0..self.setup.cpus).filter(|_| run.scenario.pt) {
            let origin = self.origin(0, cpu, run.scenario.base.start_tsc, idle);
            self.writer.kernel_record(kind::ITRACE_START, 0, self.writer.fields().u64(0), &origin);
        }
    }

    /// As perf 6.1 does at the end.
    fn count_losses(&mut self) {
        for (cpu, &count) in (0..).zip(&self.run.lost).filter(|(_, count)| **count > 0) {
            let origin = Origin { time: 0, ..self.origin(self.sideband, cpu, 0, &self.run.tasks[0]) };
            self.writer.kernel_record(RECORD_LOST_SAMPLES, 0, self.writer.fields().u64(count), &origin);
        }
    }

    fn copy_trace(&mut self, copy: Copied) -> Copied {
        let Copied { cpu, reference, .. } = copy;
        let (offset, trace) =
            (copy.range.start as u64, &self.run.simulation.cpus[cpu as usize].recorded[copy.range.clone()]);
        if !self.setup.snapshot {
            self.writer.aux(
                offset,
                trace.len() as u64,
                0,
                &self.origin(0, cpu, reference, &self.run.tasks[0]),
            );
        }
        let header = AuxBuffer { offset, reference, queue: cpu, tid: None, cpu: Some(cpu) };
        Copied { file_offset: self.writer.auxtrace(&header, trace).expect("nothing is compressed"), ..copy }
    }

    fn write(&mut self, cpu: u32, logged: &Logged) {
        let (run, task) = (self.run, &self.run.tasks[logged.task]);
        let (origin, fields) = (self.origin(self.sideband, cpu, logged.tsc, task), self.writer.fields());
        if let Some((format, mut raw)) = logged.sample(run.scenario.hardware, &run.formats, &run.tasks) {
            // With the size before it, it ends on 8 bytes.
            raw.resize((raw.len() + 4).next_multiple_of(8) - 4, 0);
            if self.is_watched(task) {
                let origin = self.origin(self.sideband + 1 + format, cpu, logged.tsc, task);
                self.writer.sample(
                    &origin,
                    0xffff_ffff_c0a0_0000,
                    0,
                    &fields.u64(1).u32(raw.len() as u32).raw(&raw),
                );
            }
            return;
        }
        match logged.notice {
            Notice::Switch { next, preempted } => self.switch(cpu, logged, &run.tasks[next], preempted),
            Notice::Lost { records } => {
                self.writer.kernel_record(RECORD_LOST, 0, fields.words(&[origin.id, records]), &origin);
            }
            Notice::Birth { task: child } => {
                let TrueTask { pid, tid, name } = &run.tasks[child];
                let parent = if pid == tid { 1 } else { *pid };
                let body = fields.u32(*pid).u32(parent).u32(*tid).u32(parent).u64(origin.time);
                self.writer.kernel_record(RECORD_FORK, 0, body, &origin);
                self.writer.comm(*pid, *tid, name.as_bytes(), &origin);
            }
            Notice::Death => {
                let body = fields.u32(task.pid).u32(1).u32(task.tid).u32(1).u64(origin.time);
                self.writer.kernel_record(RECORD_EXIT, 0, body, &origin);
            }
            _ => {}
        }
    }

    fn switch(&mut self, cpu: u32, logged: &Logged, next: &TrueTask, preempted: bool) {
        let previous = &self.run.tasks[logged.task];
        let out = SWITCH_OUT | if preempted { SWITCH_PREEMPTED } else { 0 };
        for (misc, task, other) in [(out, previous, next), (0, next, previous)] {
            let (origin, fields) = (self.origin(self.sideband, cpu, logged.tsc, task), self.writer.fields());
            match self.run.scenario.switches {
                SwitchRecords::CpuWide => {
                    self.writer.kernel_record(
                        kind::SWITCH_CPU_WIDE,
                        misc,
                        fields.u32(other.pid).u32(other.tid),
                        &origin,
                    );
                }
                SwitchRecords::PerTask if self.is_watched(task) => {
                    self.writer.kernel_record(kind::SWITCH, misc, fields, &origin);
                }
                _ => {}
            }
        }
    }
}
