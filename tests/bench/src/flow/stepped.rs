//! A trace of a real user program with no PT hardware: this one single-steps itself, and a model of the PT unit
//! is told what ran.

use std::arch::asm;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ptcorr_core::flow::{Class, ExecMode, Instruction};
use ptcorr_tests::flow::{Habits, Tracer};

use crate::workload::{Segment, Workload};

const TRAP_FLAG: i64 = 0x100;
const STEPS: usize = 2 << 20;

static ADDRESSES: [AtomicU64; STEPS] = [const { AtomicU64::new(0) }; STEPS];
static STEPPED: AtomicUsize = AtomicUsize::new(0);

/// Counts the words of a text, sorts and prints them, and compresses that.
fn work(text: &str) {
    let mut counts = BTreeMap::new();
    for word in text.split(|letter: char| !letter.is_alphanumeric()) {
        *counts.entry(word.to_lowercase()).or_insert(0_u32) += 1;
    }
    let mut words: Vec<_> = counts.into_iter().collect();
    words.sort_by_key(|(_, count)| *count);
    let report: String =
        words.iter().map(|(word, count)| format!("{word:20} {:.3}\n", f64::from(*count).ln())).collect();
    black_box(zstd::encode_all(report.as_bytes(), 3).expect("memory"));
}

extern "C" fn on_step(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: this is what the kernel passes to a handler with SA_SIGINFO.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    match ADDRESSES.get(STEPPED.fetch_add(1, Relaxed)) {
        Some(slot) => slot.store(registers[libc::REG_RIP as usize] as u64, Relaxed),
        None => registers[libc::REG_EFL as usize] &= !TRAP_FLAG,
    }
}

pub fn workload() -> Workload {
    let text = include_str!("../../../../LICENSE-APACHE");
    // SAFETY: the handler touches only atomics and its context, and takes the flag away again.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_step as *const () as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut()), 0);
        asm!("pushfq", "or qword ptr [rsp], {flag}", "popfq", flag = const TRAP_FLAG);
    }
    // Another part of the text each time, so that the branches do not repeat.
    for skipped in (0..text.len() / 2).step_by(997).cycle().take_while(|_| STEPPED.load(Relaxed) <= STEPS) {
        work(&text[skipped..]);
    }
    let mut addresses: Vec<u64> = ADDRESSES.iter().map(|address| address.load(Relaxed)).collect();
    // Each turn of a REP stops, but is no instruction of its own.
    addresses.dedup();
    let (trace, instructions) = trace(&addresses);
    let name = "a user program".into();
    Workload { name, streams: vec![trace], timing: Tracer::timing(), segments: own_code(), instructions }
}

fn trace(addresses: &[u64]) -> (Vec<u8>, u64) {
    let (mut tracer, mut instructions) = (Tracer::new(Habits::default(), addresses[0]), 0);
    for &[address, next] in addresses.array_windows() {
        // SAFETY: it is code of this process, which has just run.
        let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, Instruction::LONGEST) };
        let instruction = Instruction::decode(bytes, ExecMode::Bits64).expect("an instruction");
        // The instruction after a system call does not stop, so it is taken for the kernel's.
        assert!(instruction.class != Class::Other || next == address + u64::from(instruction.len));
        tracer.execute(address, instruction, next);
        instructions += 1;
    }
    (tracer.finish(addresses[addresses.len() - 1]), instructions)
}

fn own_code() -> Vec<Segment> {
    let maps = fs::read_to_string("/proc/self/maps").expect("Linux");
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let segment = |line| {
        let [range, "r-xp", offset, _, _, file] = str::splitn(line, 6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let (address, file) = (hex(start)?, file.trim_start());
        file.starts_with('/').then_some(Segment {
            file: file.into(),
            offset: hex(offset)?,
            size: hex(end)? - address,
            address,
            in_guest: false,
        })
    };
    maps.lines().filter_map(segment).collect()
}
