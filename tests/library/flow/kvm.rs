//! Real KVM and perf on an emulated CPU, whose log has the truth. It goes through the C interface.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every pointer is to a live local")]

use std::ffi::c_void;
use std::fs;
use std::mem::zeroed;
use std::path::Path;
use std::ptr::{null, null_mut};

use object::{Object, ObjectSegment};
use ptcorr_ffi::branch::*;
use ptcorr_ffi::flow::*;
use ptcorr_ffi::recording::workspace::ptcorr_workspace;
use ptcorr_ffi::recording::*;
use ptcorr_ffi::status::*;
use ptcorr_tests::flow::{c_code, c_section};
use ptcorr_tests::outside;

/// One CPU's totals, and its VM entries and exits.
struct Followed {
    cpu: u32,
    counts: ptcorr_flow_counts,
    crossings: Vec<ptcorr_flow_record>,
}

unsafe extern "C" fn keep_crossing(crossings: *mut c_void, record: *const ptcorr_flow_record) -> i32 {
    let (crossings, record) = unsafe { (&mut *crossings.cast::<Vec<_>>(), *record) };
    let has = |flags| record.branch_flags & flags != 0;
    if has(PTCORR_IP_FLAG_VMENTRY | PTCORR_IP_FLAG_VMEXIT) && !has(PTCORR_IP_FLAG_TRACE_END) {
        crossings.push(record);
    }
    0
}

unsafe extern "C" fn stop(_: *mut c_void, _: *const ptcorr_flow_record) -> i32 {
    1
}

/// The guests' kernels lie at different addresses, so they need no VMCS.
fn follow(folder: &Path, guests: &[&str]) -> Vec<Followed> {
    let guests = guests.iter().map(|name| (format!("../guests/{name}/kcore"), PTCORR_FLOW_IN_GUEST));
    let kcores = guests.chain([("kcore_dir/kcore".into(), PTCORR_FLOW_IN_HOST)]);
    let kcores: Vec<_> = kcores.map(|(path, side)| (fs::read(folder.join(path)).unwrap(), side)).collect();
    let mut sections = Vec::new();
    for (bytes, side) in &kcores {
        for segment in object::File::parse(&bytes[..]).unwrap().segments() {
            let section = c_section(segment.address(), segment.data().unwrap());
            sections.push(ptcorr_flow_section { flags: (*side).into(), ..section });
        }
    }
    let (file, mut memory, mut cache) =
        (fs::read(folder.join("data")).unwrap(), vec![0_u8; 32 << 20], vec![0; 1 << 19]);
    let (mut all, mut cpu, mut tid) = (Vec::new(), 0, 0);
    unsafe {
        let (size, len) = (size_of::<ptcorr_workspace>() as u32, memory.len());
        let workspace = ptcorr_workspace { size, memory: memory.as_mut_ptr().cast(), len, ..zeroed() };
        let (mut recording, size) = (zeroed(), size_of::<ptcorr_recording>());
        let status = ptcorr_recording_correlate(
            &mut recording,
            size,
            file.as_ptr(),
            file.len(),
            null(),
            &workspace,
            &mut 0,
        );
        assert_eq!(status, PTCORR_OK);
        let mut code = c_code(&sections, &mut cache);
        let mut visit = |stream, each, context| {
            let (mut counts, size) = (ptcorr_flow_counts::default(), size_of::<ptcorr_flow_counts>());
            (
                ptcorr_flow_visit_stream(
                    &recording,
                    stream,
                    0,
                    &mut code,
                    Some(each),
                    context,
                    &mut counts,
                    size,
                ),
                counts,
            )
        };
        while ptcorr_flow_get_stream(&recording, all.len(), &mut cpu, &mut tid) == PTCORR_OK {
            let mut crossings = Vec::new();
            let (status, counts) = visit(all.len(), keep_crossing, (&raw mut crossings).cast());
            assert_eq!(status, PTCORR_OK);
            all.push(Followed { cpu, counts, crossings });
        }
        assert_eq!([0, 2].map(|stream| visit(stream, stop, null_mut()).0), [PTCORR_E_STOPPED, PTCORR_END]);
    }
    all
}

#[test]
fn counts_and_crossings_are_the_emulators_with_the_guests_code_or_without() {
    for name in ["manual", "calm", "troubled"] {
        let Some(folder) = outside::kvm_emulated(name) else { return };
        let truth = fs::read_to_string(folder.with_extension("truth")).unwrap();
        let (with, without) = (follow(&folder, &["web", "db"]), follow(&folder, &[]));
        assert_eq!((with.len(), without.len()), (2, 2));
        for (Followed { cpu, counts, crossings }, hosts) in with.iter().zip(without) {
            let line = format!("insns {cpu} {} {}", counts.host, counts.guest);
            assert!(truth.lines().any(|true_line| true_line == line), "{name}: {line}");
            assert_eq!((counts.gaps, counts.unknown_side, hosts.counts.host), (0, 0, counts.host), "{name}");
            assert_eq!(hosts.crossings.len(), crossings.len(), "{name}");

            let rows = truth.lines().map(|line| line.split(' ').collect::<Vec<_>>());
            let mut rows: Vec<_> =
                rows.filter(|row| matches!(row[0], "entry" | "exit") && row[1] == cpu.to_string()).collect();
            // User mode was not traced.
            rows.retain(|row| row[4].len() == 16);
            assert_eq!(rows.len(), crossings.len(), "{name}");
            for (row, record) in rows.iter().zip(crossings) {
                let [tsc, vmcs, guest_ip] =
                    [2, 3, 4].map(|column| u64::from_str_radix(row[column], 16).unwrap());
                let found = if row[0] == "entry" { record.to } else { record.from };
                assert_eq!((found, record.vmcs), (guest_ip, vmcs), "{name}: {row:?}");
                assert!(record.tsc.abs_diff(tsc) < 2000, "{name}: {row:?} at {:x}", record.tsc);
            }
        }
    }
}
