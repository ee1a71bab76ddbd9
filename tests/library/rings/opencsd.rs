//! The deformatter against OpenCSD's `trc_pkt_lister`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use ptcorr_core::coresight::{Deformatter, Event, Framing};
use ptcorr_tests::outside;
use ptcorr_tests::sink_model::{bursts, format, noise, through_port};

/// The least that makes the lister read `t.bin`.
const SETUP: [(&str, &str); 4] = [
    (
        "snapshot.ini",
        "[snapshot] version=1.0 [device_list] device0=cpu.ini device1=etm.ini [trace] metadata=trace.ini",
    ),
    (
        "trace.ini",
        "[trace_buffers] buffers=b [b] name=B file=t.bin format=coresight [source_buffers] E=B [core_trace_sources] C=E",
    ),
    ("cpu.ini", "[device] name=C class=core type=Cortex-A53"),
    (
        "etm.ini",
        "[device] name=E class=trace_source type=ETM4 [regs] TRCCONFIGR=0 TRCTRACEIDR=0x6f TRCIDR0=0x28000EA1 TRCIDR1=0x4100F403 TRCIDR2=0x488",
    ),
];

type Streams = BTreeMap<Option<u8>, Vec<u8>>;

fn theirs(lister: &Path, framing: Framing, bytes: &[u8]) -> Streams {
    let folder = tempfile::tempdir().unwrap();
    for (name, words) in SETUP {
        fs::write(folder.path().join(name), words.replace(' ', "\n") + "\n").unwrap();
    }
    fs::write(folder.path().join("t.bin"), bytes).unwrap();
    let output = Command::new(lister)
        .current_dir(&folder)
        .args(["-ss_dir", ".", "-o_raw_unpacked", "-logstdout"])
        .args((framing == Framing::Port).then_some("-tpiu_hsync"))
        .output()
        .unwrap();
    let mut streams = Streams::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some((id, data)) = line.split_once("ID_DATA[").and_then(|(_, rest)| rest.split_once("];")) {
            let id = id.strip_prefix("0x").map(|id| u8::from_str_radix(id, 16).unwrap());
            let data = data.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap());
            streams.entry(id).or_default().extend(data);
        }
    }
    streams.retain(|_, bytes| !bytes.is_empty());
    streams
}

#[track_caller]
fn assert_agrees(lister: &Path, framing: Framing, bytes: &[u8]) {
    let mut ours = Streams::new();
    for event in super::frames::events(&mut Deformatter::new(framing), bytes, || 1000) {
        let Event::Data(run) = event else { panic!("the lister does not know {event:?}") };
        ours.entry(run.id()).or_default().extend(run.bytes());
    }
    let theirs = theirs(lister, framing, bytes);
    assert!(!theirs.is_empty());
    assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>());
    for (id, bytes) in ours {
        assert!(bytes == theirs[&id], "ID {id:x?} differs");
    }
}

#[test]
fn agrees_on_real_captures() {
    let Some(lister) = outside::tool("trc_pkt_lister") else { return };
    let Some(folder) = outside::shared("data/opencsd") else { return };
    for name in
        ["TC2/cstrace.bin", "juno-uname-002/trace.bin", "juno_r1_1/cstrace.bin", "juno_r1_1/cstraceitm.bin"]
    {
        assert_agrees(&lister, Framing::Memory, &fs::read(folder.join(name)).unwrap());
    }
}

#[test]
fn agrees_on_random_frames() {
    let Some(lister) = outside::tool("trc_pkt_lister") else { return };
    let mut frames = noise(&mut Rng::with_seed(1), 16 * 2000);
    // The lister decodes ID 0x6f, the one in its setup, and gives up on noise.
    frames.iter_mut().filter(|byte| **byte == (0x6f << 1) | 1).for_each(|byte| *byte = 0x21);
    assert_agrees(&lister, Framing::Memory, &frames);
}

#[test]
fn agrees_on_a_trace_port() {
    let Some(lister) = outside::tool("trc_pkt_lister") else { return };
    let mut rng = Rng::with_seed(2);
    let frames = format(&bursts(&mut rng, &[0x10, 0x11, 0x12], 20_000));
    assert_agrees(&lister, Framing::Port, &through_port(&mut rng, &frames));
}
