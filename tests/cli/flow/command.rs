//! Each form of `ptcorr flow`, and each source of code.

use ptcorr_core::packet::{Ip, Packet};
use ptcorr_tests::images::{Binary, NOP, Op, RET, Sideband};
use serde_json::{Value, json};

use super::scene::{
    LONG_MODE, ROUND_TICKS, START_TSC, Scene, VCPU_TID, VM_PID, encode, guest, host, instructions, tip,
};
use crate::run::ExpectStatus;

const FLOW: &str = "flow perf.data --guest-kernel 444=guest";

fn lines(scene: &Scene, words: &str) -> Vec<Value> {
    let output = scene.ptcorr(&format!("{words} --json")).exits(0).stdout;
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The values of some keys, with a space between.
fn columns(lines: &[Value], keys: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    lines.iter().map(|line| keys.iter().map(|key| cell(&line[key])).collect::<Vec<_>>().join(" ")).collect()
}

/// The host's instructions, the guests', and the gaps.
fn counts(scene: &Scene, words: &str) -> (u64, u64, u64) {
    let total = &scene.ptcorr(&format!("{words} --count --json")).exits(0).json()["total"];
    ["host", "guest", "gaps"].map(|key| total[key].as_u64().unwrap()).into()
}

#[test]
fn branches_lead_through_the_guest_and_back() {
    let lines = lines(&Scene::new(1), FLOW);
    let expected = [
        "trace-begin bB host null vcpu_run+0x0",
        "call bc host vcpu_run+0x0 vmx_vcpu_run+0x0",
        "vm-entry bcg host vmx_vcpu_run+0x0 io_serial_out+0x1",
        "return br guest io_serial_out+0x1 guest_main+0x5",
        "jmp b guest guest_main+0x5 guest_main+0x0",
        "call bc guest guest_main+0x0 io_serial_out+0x0",
        "vm-exit bcyh guest io_serial_out+0x0 vmx_vcpu_run+0x10",
        "return br host vmx_vcpu_run+0x10 vcpu_run+0x5",
        "call bc host vcpu_run+0x5 vmx_handle_exit+0x0",
        "jcc bo host vmx_handle_exit+0x2 vmx_handle_exit+0x9",
        "return br host vmx_handle_exit+0x9 vcpu_run+0xa",
        "jmp b host vcpu_run+0xa vcpu_run+0x0",
    ];
    assert_eq!(columns(&lines, &["kind", "flags", "side", "from_symbol", "to_symbol"]), expected);
    let [cpu, tid, vm, tsc] = ["cpu", "tid", "vm", "tsc"].map(|key| &lines[7][key]);
    assert_eq!(json!([cpu, tid, vm, tsc]), json!([0, VCPU_TID, 1, format!("{:#x}", START_TSC + 240)]));
}

#[test]
fn every_form_has_the_same_instructions_on_any_number_of_threads() {
    let (scene, (in_host, in_guest)) = (Scene::new(600), instructions(600));
    assert_eq!(counts(&scene, FLOW), (in_host, in_guest, 0));
    let output = |form: &str| {
        let [one, many] =
            [1, 5].map(|threads| scene.ptcorr(&format!("{FLOW}{form} --threads {threads}")).exits(0).stdout);
        assert!(one == many && !one.is_empty(), "{form}");
        one
    };
    assert_eq!(output(" --instructions").lines().count() as u64, in_host + in_guest);
    let weights = output(" --folded")
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum::<u64>();
    assert_eq!(weights, in_host + in_guest);
    assert_eq!(output("").matches("trace-begin").count(), 1);
    assert_eq!(output(" --calls").matches("vmx_handle_exit").count(), 600);
}

#[test]
fn a_psb_period_may_hold_any_number_of_records() {
    let scene =
        Scene::with(8000, |_, rounds| rounds[1..8000].iter_mut().for_each(|round| drop(round.drain(..7))));
    let (in_host, in_guest) = instructions(8000);
    assert_eq!(counts(&scene, &format!("{FLOW} --time 0x1,")), (in_host, in_guest, 0));
}

#[test]
fn a_guest_with_no_image_leaves_the_host_whole_and_says_what_to_give() {
    let scene = Scene::new(20);
    assert_eq!(counts(&scene, "flow perf.data"), (instructions(20).0, 0, 20));
    let notes = scene.ptcorr("flow perf.data --count").exits(0).stderr;
    assert!(notes.contains("20 gaps: there is no code for the kernel of the VM with pid 444"), "{notes}");
    assert!(notes.contains("--guest-kernel 444=DIR"), "{notes}");

    scene.put("guest/kcore", &guest().kcore()[..0x1010]);
    assert_eq!(counts(&scene, FLOW).0, instructions(20).0);
    assert!(scene.ptcorr(FLOW).exits(0).stderr.contains("guest/kcore is not used: it is cut short"));
}

#[test]
fn stacks_hold_across_exits_and_switches() {
    let folded = Scene::new(50).ptcorr(&format!("{FLOW} --folded")).exits(0).stdout;
    let stacks: Vec<_> = folded.lines().map(|line| line.split_once(';').unwrap()).collect();
    let of = |strand: &str| {
        Vec::from_iter(stacks.iter().filter(|(own, _)| own.contains(strand)).map(|(_, stack)| *stack))
    };
    let expected = [
        "guest_main 100",
        "guest_main;io_serial_out 49",
        "guest_main;io_serial_out;exit;vcpu_run 149",
        "guest_main;io_serial_out;exit;vcpu_run;vmx_handle_exit 210",
        "guest_main;io_serial_out;exit;vcpu_run;vmx_handle_exit;__switch_to 10",
        "guest_main;io_serial_out;exit;vcpu_run;vmx_handle_exit;schedule 10",
        "guest_main;io_serial_out;exit;vcpu_run;vmx_vcpu_run 99",
        "io_serial_out 1",
        "vcpu_run 1",
        "vcpu_run;vmx_vcpu_run 1",
    ];
    assert_eq!(of("VM 1"), expected, "{folded}");
    assert_eq!(
        of("back:up 9"),
        ["__switch_to 1", "worker 20", "worker;__switch_to 9", "worker;schedule 10"],
        "{folded}"
    );
}

#[test]
fn no_frame_outlives_an_overflow() {
    let scene = Scene::with(3, |_, rounds| {
        rounds[1].truncate(13);
        rounds[1].push(Packet::Ovf);
    });
    let calls = columns(&lines(&scene, &format!("{FLOW} --calls")), &["depth", "name"]);
    let gap = calls.iter().position(|call| call == "0 [overflow]").unwrap();
    assert_eq!(calls[gap + 1..gap + 4], ["0 vcpu_run", "1 vmx_vcpu_run", "0 io_serial_out"], "{calls:?}");
}

#[test]
fn a_selection_gives_just_its_part_of_the_whole() {
    let (scene, [from, to]) =
        (Scene::new(600), [301, 306].map(|round| START_TSC + round * ROUND_TICKS + 300));
    let whole = lines(&scene, FLOW);
    let tsc = |line: &Value| u64::from_str_radix(&line["tsc"].as_str().unwrap()[2..], 16).unwrap();
    let part =
        |wanted: &dyn Fn(&Value) -> bool| Vec::from_iter(whole.iter().filter(|line| wanted(line)).cloned());
    assert_eq!(
        lines(&scene, &format!("{FLOW} --time {from:#x},{to:#x}")),
        part(&|line| (from..=to).contains(&tsc(line)))
    );
    assert!(lines(&scene, &format!("{FLOW} --vm {VM_PID}")) == part(&|line| line["tid"] == VCPU_TID));
    assert_eq!(lines(&scene, &format!("{FLOW} --cpu 1")), [] as [Value; 0]);
}

#[test]
fn a_narrow_time_reads_no_code_that_ran_at_other_times() {
    let scene = Scene::with(600, |_, rounds| rounds[300].truncate(7));
    scene.put("guest/kcore", "cut");
    let start = START_TSC + 300 * ROUND_TICKS;
    let notes = |from: u64| {
        scene.ptcorr(&format!("{FLOW} --count --time {from:#x},{:#x}", start + 20)).exits(0).stderr
    };
    assert!(!notes(start + 10).contains("guest/kcore"));
    assert!(notes(start - 10).contains("guest/kcore"));
}

#[test]
fn a_text_poke_holds_from_its_time_whichever_code_was_saved() {
    const WIDE_NOP: &[u8] = b"\x66\x90";
    let scene = Scene::with(600, |sideband, _| {
        let at = |round| START_TSC + round * ROUND_TICKS - 200;
        sideband.text_poke(at(100), host().address("vmx_handle_exit"), b"\x90\x90", WIDE_NOP);
        sideband.text_poke(at(450), host().address("vmx_handle_exit"), WIDE_NOP, b"\x90\x90");
    });
    let mut later = host();
    later.put("vmx_handle_exit", 0, &[Op::Bytes(WIDE_NOP)]);
    for saved in [host(), later] {
        scene.put("perf.data/kcore_dir/kcore", saved.kcore());
        assert_eq!(counts(&scene, FLOW), (instructions(600).0 - 350, instructions(600).1, 0));
    }
}

#[test]
fn a_vmlinux_gives_code_where_there_is_no_kcore() {
    let scene = Scene::new(20);
    std::fs::remove_dir_all(scene.path("perf.data/kcore_dir")).unwrap();
    assert!(scene.ptcorr(FLOW).exits(0).stderr.contains("record with --kcore"));
    scene.put("vmlinux", host().at(0xffff_ffff_8100_0000).elf());
    assert_eq!(
        counts(&scene, &format!("{FLOW} --vmlinux vmlinux")),
        (instructions(20).0, instructions(20).1, 0)
    );
}

/// `main` calls `work`, which has so many NOPs, and then jumps away.
fn program(nops: usize, build_id: u8) -> Binary {
    let mut program = Binary::new(0x40_1000, &["main", "work"]);
    program.put("main", 0, &[Op::Call("work"), Op::Bytes(b"\xff\xe0")]);
    program.put("work", 0, &Vec::from_iter((0..nops).map(|_| NOP).chain([RET])));
    program.build_id = [build_id; 20];
    program
}

fn run_of(program: &Binary) -> [Packet; 3] {
    [Packet::TipPge(Ip::full(program.base)), tip(program.base + 5), Packet::TipPgd(Ip::full(0x1000))]
}

#[test]
fn each_process_runs_its_own_file() {
    let (scene, mut sideband, programs) =
        (Scene::empty(), Sideband::default(), [program(1, 0x11), program(3, 0x22)]);
    let mut packets = vec![Packet::Psb, Packet::Tsc(START_TSC), LONG_MODE, Packet::PsbEnd];
    sideband.mmap(1, 0, "/bin/one", &programs[0]);
    sideband.mmap(2, 0, "[vdso]", &programs[1]);
    for turn in 0..4 {
        let (tsc, pid) = (START_TSC + 1000 * turn, 1 + turn as u32 % 2);
        sideband.pt.switch(0, tsc, (3 - pid, 3 - pid), (pid, pid));
        packets.push(Packet::Tsc(tsc + 500));
        packets.extend(run_of(&programs[pid as usize - 1]));
    }
    sideband.pt.trace(0, 0, &encode(&packets), START_TSC + 5000);
    scene.put("perf.data", sideband.pt.finish());
    assert!(scene.ptcorr("flow perf.data").exits(0).stderr.contains("no code for /bin/one"));

    scene.put("root/bin/one", programs[0].elf());
    scene.put(&format!("cache/.build-id/22/{}/vdso", "22".repeat(19)), programs[1].elf());
    assert_eq!(counts(&scene, "flow perf.data --symfs root"), (2 * 4 + 2 * 6, 0, 0));
}

#[test]
fn a_guests_program_comes_from_its_hypervisor_or_its_own_records() {
    let user = guest().at(0x40_1000);
    let scene = |add: &dyn Fn(&mut Sideband)| {
        let scene = Scene::with(20, |sideband, rounds| {
            add(sideband);
            for round in &mut rounds[..20] {
                let port = user.address("io_serial_out");
                round[8..11].copy_from_slice(&[
                    tip(port + 1),
                    tip(user.base + 5),
                    Packet::Fup(Ip::full(port)),
                ]);
            }
        });
        scene.put(&format!("cache/.build-id/b1/{}/elf", "b1".repeat(19)), user.elf());
        scene
    };
    let in_hypervisor = scene(&|sideband| sideband.mmap(VM_PID, 0, "/bin/vmm", &user));
    assert_eq!(counts(&in_hypervisor, "flow perf.data").1, 0);
    assert_eq!(counts(&in_hypervisor, "flow perf.data --guest-code").1, instructions(20).1);

    let merged = scene(&|sideband| {
        sideband.merge_guest(VM_PID, VCPU_TID, |guest| {
            guest.mmap(7, 0, "/bin/server", &user);
            guest.guest_switch(START_TSC - 50, 7);
            guest.guest_switch(START_TSC + 15 * ROUND_TICKS - 50, 8);
        });
    });
    assert_eq!(counts(&merged, "flow perf.data"), (instructions(20).0, instructions(15).1, 5));
}

#[test]
fn a_raw_stream_takes_elf_files_and_bare_code() {
    let (scene, program) = (Scene::empty(), program(1, 1));
    let moved = program.at(0x7f00_0000_0000);
    scene.put("trace", encode(&[&[Packet::Psb, LONG_MODE, Packet::PsbEnd][..], &run_of(&moved)].concat()));
    scene.put("a:out", program.elf());
    scene.put("code", &program.code);
    let named =
        columns(&lines(&scene, "flow trace --instructions --elf a:out:0x7f0000000000"), &["ip", "symbol"]);
    let expected = [
        "0x7f0000000000 main+0x0",
        "0x7f0000000040 work+0x0",
        "0x7f0000000041 work+0x1",
        "0x7f0000000005 main+0x5",
    ];
    assert_eq!(named, expected);
    assert_eq!(counts(&scene, "flow trace --raw code:0X7F0000000000"), (4, 0, 0));
    assert_eq!(counts(&scene, "flow trace --elf a:out"), (0, 0, 1));
    assert!(scene.ptcorr("flow trace --raw code").exits(2).stderr.contains("its address"));
}
