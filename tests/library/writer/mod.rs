//! Core's writer of perf.data, read back.

use ptcorr_core::packet::{Decoder, Packet, find_psb};
use ptcorr_core::perf_data::{AuxFlags, AuxtraceInfo, Body, CpuModel, Feature, File};
use ptcorr_core::writer::{TraceSetup, TraceWriter};
use ptcorr_tests::sim::{Scenario, Simulation};

fn setup(scenario: &Scenario) -> TraceSetup {
    TraceSetup::at_frequency(scenario.cpus, scenario.config().timing, 2_400_000_000).unwrap()
}

fn header(setup: &TraceSetup) -> Vec<u8> {
    let mut bytes = Vec::new();
    setup.write_header(&mut |more| bytes.extend_from_slice(more));
    bytes
}

/// The AUX offset and the padded trace of each record, and the AUX offset of each loss.
fn read_back(bytes: &[u8]) -> (Vec<(usize, &[u8])>, Vec<usize>) {
    let (mut buffers, mut losses) = (Vec::new(), Vec::new());
    for record in File::parse(bytes).unwrap().records().map(Result::unwrap) {
        assert_eq!(record.offset() % 8, 0);
        match record.body().unwrap() {
            Body::Auxtrace(buffer) => buffers.push((buffer.offset as usize, buffer.payload)),
            Body::Aux(aux) if aux.flags == AuxFlags::TRUNCATED => {
                losses.push((aux.offset + aux.size) as usize)
            }
            _ => {}
        }
    }
    (buffers, losses)
}

fn joined(buffers: &[(usize, &[u8])]) -> Vec<u8> {
    let mut trace = Vec::new();
    for (offset, payload) in buffers {
        assert!(trace.len() - offset < 8 && trace.drain(offset..).all(|byte| byte == 0));
        trace.extend_from_slice(payload);
    }
    trace
}

#[test]
fn the_header_says_how_the_trace_was_made() {
    let scenario = Scenario { cpus: 3, mtc_period: 9, tsc_ctc: (250, 3), ..Scenario::default() };
    let mut setup = setup(&scenario);
    // TraceEn, CYCEn, OS, ToPA, TSCEn, and a PSB period of 2.
    (setup.control, setup.exclude_user, setup.cpu_signature) = (0x0200_0507, true, Some(0xb06a2));
    let bytes = header(&setup);
    let file = File::parse(&bytes).unwrap();
    let Some(AuxtraceInfo::IntelPt(info)) = file.auxtrace_info() else { panic!("no PT") };
    let pt = info.config(file.events()).unwrap();

    assert!(pt.tsc && pt.mtc && pt.cyc && pt.per_cpu && pt.exclude_user);
    assert!(!(pt.branch || pt.snapshot || pt.exclude_kernel));
    assert_eq!((pt.mtc_period, pt.psb_period, pt.tsc_ctc_ratio), (9, 2, Some((250, 3))));
    assert_eq!(pt.max_non_turbo_ratio, 24);
    assert!(file.time_conv().unwrap().to_ns(2_400_000_000).abs_diff(1_000_000_000) <= 1);
    assert_eq!(file.feature(Feature::NRCPUS).unwrap().number(), Some(3));
    assert_eq!(file.feature(Feature::EVENT_DESC).unwrap().event_names().collect::<Vec<_>>(), [b"intel_pt//"]);
    let cpu = CpuModel::parse(file.feature(Feature::CPUID).unwrap().text().unwrap()).unwrap();
    assert_eq!((cpu.family, cpu.model, cpu.stepping), (6, 186, 2));
}

#[test]
fn a_slow_counter_has_a_conversion_and_a_stopped_one_none() {
    let at = |hz| TraceSetup::at_frequency(1, Default::default(), hz).map(|setup| setup.time.to_ns(hz));
    assert_eq!((at(1_000_000), at(0)), (Some(1_000_000_000), None));
}

#[test]
fn chunks_of_any_size_give_the_same_trace_in_records_of_whole_packets() {
    let scenario =
        Scenario { cpus: 1, bytes_per_cpu: 16 << 10, cyc: true, decoys: 0.3, ..Scenario::default() };
    let (trace, setup) = (&Simulation::run(&scenario).cpus[0].recorded[3..], setup(&scenario));
    let decodable = &trace[find_psb(trace).unwrap()..];
    let starts: Vec<_> =
        Decoder::new().packets(decodable).map(|item| item.unwrap().offset as usize).collect();
    for size in [1, 2, 3, 7, 16, 17, 1000, trace.len()] {
        let (mut bytes, mut writer) = (header(&setup), TraceWriter::new(&setup, 0));
        for chunk in trace.chunks(size) {
            writer.write(chunk, None, &mut |more| bytes.extend_from_slice(more));
        }
        let (buffers, losses) = read_back(&bytes);
        assert!(joined(&buffers)[..decodable.len()] == *decodable && losses.is_empty(), "chunks of {size}");
        assert!(buffers.iter().all(|(offset, _)| starts.binary_search(offset).is_ok()), "chunks of {size}");
    }
}

#[test]
fn a_loss_lies_between_a_whole_packet_and_a_psb() {
    let scenario = Scenario { cpus: 1, bytes_per_cpu: 16 << 10, ..Scenario::default() };
    let (cpu, setup) = (&Simulation::run(&scenario).cpus[0], setup(&scenario));
    let (tsc_packet, after) = (cpu.stamps[2].offset - 1, &cpu.recorded[cpu.stamps[4].offset..]);
    let (mut bytes, mut writer) = (header(&setup), TraceWriter::new(&setup, 0));
    let send = &mut |more: &[u8]| bytes.extend_from_slice(more);
    writer.write(&cpu.recorded[..tsc_packet + 4], None, send);
    writer.mark_loss(None, send);
    writer.mark_loss(None, send);
    writer.write(after, None, send);

    let (buffers, losses) = read_back(&bytes);
    assert_eq!(losses, [tsc_packet]);
    let expected = [&cpu.recorded[..tsc_packet], &after[find_psb(after).unwrap()..]].concat();
    assert!(joined(&buffers).starts_with(&expected));
}

#[test]
fn trace_that_the_cpu_restarts_after_a_loss_is_kept_from_its_first_byte() {
    let encode =
        |packets: &[Packet]| packets.iter().flat_map(|packet| packet.encode().to_vec()).collect::<Vec<_>>();
    let before = encode(&[Packet::Psb, Packet::PsbEnd]);
    let after = encode(&[Packet::Tsc(900), Packet::Tma { ctc: 9, fast_counter: 0 }, Packet::Mtc(2)]);
    let setup = setup(&Scenario::default());
    let (mut bytes, mut writer) = (header(&setup), TraceWriter::new(&setup, 0));
    let send = &mut |more: &[u8]| bytes.extend_from_slice(more);
    writer.write(&before, None, send);
    writer.mark_loss(None, send);
    writer.write(&after, None, send);
    assert!(joined(&read_back(&bytes).0).starts_with(&[before, after].concat()));
}
