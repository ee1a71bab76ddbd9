//! The length decoder beside iced-x86.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use iced_x86::{Code, DecoderOptions, FlowControl, Mnemonic, Register};
use object::{Object, ObjectSection, ObjectSegment, SectionKind};
use ptcorr_core::flow::{Class, ExecMode, Instruction, Undecodable};
use ptcorr_tests::outside;

fn class_of(theirs: &iced_x86::Instruction) -> Class {
    use Mnemonic::*;
    match theirs.mnemonic() {
        Loop | Loope | Loopne | Jcxz | Jecxz | Jrcxz => Class::Conditional,
        _ if theirs.is_jcc_short_or_near() => Class::Conditional,
        Jmp if theirs.is_jmp_short_or_near() => Class::Jump,
        Jmp if theirs.is_jmp_near_indirect() => Class::IndirectJump,
        Jmp => Class::FarJump,
        Call if theirs.is_call_near() => Class::Call,
        Call if theirs.is_call_near_indirect() => Class::IndirectCall,
        Call => Class::FarCall,
        Ret => Class::Return,
        Retf | Rsm => Class::FarReturn,
        Int | Int1 | Int3 => Class::Interrupt,
        Iret | Iretd | Iretq | Uiret | Erets | Eretu => Class::InterruptReturn,
        Syscall | Sysenter => Class::Syscall,
        Sysret | Sysretq | Sysexit | Sysexitq => Class::Sysret,
        Vmlaunch | Vmresume => Class::VmEntry,
        Ptwrite => Class::Ptwrite,
        Mov if theirs.op0_register() == Register::CR3 => Class::LoadCr3,
        _ => Class::Other,
    }
}

/// No processor that has PT runs these.
fn is_of_another_maker(theirs: &iced_x86::Instruction) -> bool {
    let is_foreign = |feature| {
        let name = format!("{feature:?}");
        ["D3NOW", "XOP", "TBM", "LWP", "SSE4A", "PADLOCK", "CYRIX"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    theirs.cpuid_features().iter().any(is_foreign)
}

/// Compares each valid instruction from the first byte on, and says how many there were.
fn sweep(bytes: &[u8], mode: ExecMode) -> usize {
    let mut count = 0;
    let mut decoder = iced_x86::Decoder::new(mode as u32, bytes, DecoderOptions::NONE);
    for theirs in decoder.iter().filter(|theirs| theirs.code() != Code::INVALID) {
        let bytes = &bytes[theirs.ip() as usize..][..theirs.len()];
        let ours = Instruction::decode(bytes, mode);
        if ours.map(|ours| (ours.len.into(), ours.class)) != Ok((theirs.len(), class_of(&theirs))) {
            assert!(
                is_of_another_maker(&theirs),
                "{bytes:02x?} in {mode:?}: {ours:?}, not {:?}",
                theirs.code()
            );
            continue;
        }
        let ours = ours.expect("an instruction");
        if matches!(ours.class, Class::Conditional | Class::Jump | Class::Call) {
            assert_ne!(theirs.flow_control(), FlowControl::Next);
            let target = theirs.next_ip().wrapping_add_signed(ours.displacement.into());
            let width = match theirs.op0_kind() {
                iced_x86::OpKind::NearBranch16 => 0xffff,
                iced_x86::OpKind::NearBranch32 => 0xffff_ffff,
                _ => u64::MAX,
            };
            assert_eq!(target & width, theirs.near_branch_target(), "{bytes:02x?} in {mode:?}");
        }
        assert_eq!(
            Instruction::decode(&bytes[..bytes.len() - 1], mode),
            Err(Undecodable::Short),
            "{bytes:02x?}"
        );
        count += 1;
    }
    count
}

/// Sweeps the code sections of an ELF file, or its segments if it has no sections.
fn sweep_file(path: &Path) -> usize {
    let bytes = fs::read(path).expect("a file");
    let elf = object::File::parse(&*bytes).expect("an ELF file");
    let sections = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let mut code: Vec<&[u8]> = sections.flat_map(|section| section.data()).collect();
    if code.is_empty() {
        code.extend(elf.segments().flat_map(|segment| segment.data()));
    }
    let count = code.iter().map(|bytes| sweep(bytes, ExecMode::Bits64)).sum();
    println!("{}: {count} instructions", path.display());
    count
}

#[test]
fn every_instruction_of_a_kernel_and_its_modules() {
    let Some(kcore) = outside::kvm_emulated("calm/kcore_dir/kcore") else { return };
    assert!(sweep_file(&kcore) > 3_000_000);
}

#[test]
fn every_instruction_of_libc() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    match maps.split_whitespace().find(|word| word.contains("/libc.so")) {
        Some(libc) if cfg!(target_arch = "x86_64") => assert!(sweep_file(libc.as_ref()) > 200_000),
        _ => outside::skip("this is no x86-64 Linux with a shared libc"),
    }
}

#[test]
fn random_instructions_of_every_map_in_every_mode() {
    const STARTS: [&[u8]; 14] = [
        &[],
        &[0x0f],
        &[0x0f, 0x01],
        &[0x0f, 0x38],
        &[0x0f, 0x3a],
        &[0xc5],
        &[0xc4, 0xe1],
        &[0xc4, 0xe2],
        &[0xc4, 0xe3],
        &[0x62, 0xf1],
        &[0x62, 0xf2],
        &[0x62, 0xf3],
        &[0x62, 0xf5],
        &[0x62, 0xf6],
    ];
    let mut rng = Rng::with_seed(1);
    for mode in [ExecMode::Bits16, ExecMode::Bits32, ExecMode::Bits64] {
        let mut bytes = Vec::new();
        for _ in 0..60_000 {
            let prefixes = rng.usize(..4).saturating_sub(1);
            bytes.extend((0..prefixes).map(|_| [0x66, 0x67, 0xf2, 0xf3, 0x2e, 0x48, 0x44][rng.usize(..7)]));
            bytes.extend(STARTS[rng.usize(..STARTS.len())]);
            bytes.extend((0..8).map(|_| rng.u8(..)));
        }
        assert!(sweep(&bytes, mode) > 100_000);
    }
}

#[test]
fn instructions_that_are_newer_than_the_peer() {
    let cases: [&[u8]; 4] = [
        &[0xd5, 0x18, 0x01, 0xc0],
        &[0xd5, 0x80, 0xb6, 0x40, 0x08],
        &[0xd5, 0x08, 0xb8, 1, 2, 3, 4, 5, 6, 7, 8],
        &[0x62, 0xf4, 0xfc, 0x18, 0x81, 0xc0, 1, 2, 3, 4],
    ];
    for bytes in cases {
        let decoded = Instruction::decode(&[bytes, &[0; 8]].concat(), ExecMode::Bits64);
        assert_eq!(decoded.map(|found| (found.len.into(), found.class)), Ok((bytes.len(), Class::Other)));
    }
}

#[test]
fn no_instruction_has_more_than_15_bytes() {
    let padded =
        |prefixes| Instruction::decode(&[vec![0x66; prefixes], vec![0x90]].concat(), ExecMode::Bits64);
    assert_eq!(padded(14).map(|nop| nop.len), Ok(15));
    assert_eq!(padded(15), Err(Undecodable::Invalid));
}
