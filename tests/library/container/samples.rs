//! Random events and samples, written by the test writer and read back.

use fastrand::Rng;
use ptcorr_core::perf_data::{Attr, File, RecordKind, Sample, SampleId};
use ptcorr_tests::perf_writer::{Event, Fields, Layout, Machine, Origin, Writer, flag, sample::*};

pub(super) fn random_event(rng: &mut Rng, attr_size: u32) -> Event {
    // A writer cannot set what its attr has no room for.
    let mut up_to = |end: u32, mask: u64| if attr_size >= end { rng.u64(..) & mask } else { 0 };
    let event = Event {
        config: up_to(0, !0),
        period: up_to(0, !0),
        sample_type: up_to(0, (1 << 25) - 1),
        read_format: up_to(0, 0x1f),
        flags: up_to(0, !(3 << 15)),
        precise_ip: up_to(0, 3) as u8,
        branch_sample_type: up_to(80, (1 << 20) - 1),
        sample_regs_user: up_to(88, !0),
        sample_stack_user: up_to(92, !0) as u32,
        sample_regs_intr: up_to(104, !0),
        aux_sample_size: up_to(116, !0) as u32,
        ..Event::default()
    };
    let one_weight = if event.sample_type & WEIGHT != 0 { !WEIGHT_STRUCT } else { !0 };
    Event { sample_type: event.sample_type & one_weight, ..event }
}

/// Makes up the fields from PERIOD on, and lists their values in the order of [`values_of`].
pub(super) struct SampleMaker<'a> {
    pub(super) rng: &'a mut Rng,
    pub(super) fields: Fields,
    pub(super) values: Vec<u64>,
}

impl SampleMaker<'_> {
    fn put(&mut self, put: impl FnOnce(Fields) -> Fields) {
        self.fields = put(self.fields.clone());
    }

    fn words(&mut self, count: u64) {
        for _ in 0..count {
            let value = self.rng.u64(..);
            self.put(|fields| fields.u64(value));
            self.values.push(value);
        }
    }

    fn count(&mut self, most: u64, unit: u64) -> u64 {
        let count = self.rng.u64(..=most) * unit;
        self.put(|fields| fields.u64(count));
        count
    }

    fn bytes(&mut self, count: u64) {
        let bytes: Vec<u8> = (0..count).map(|_| self.rng.u8(..)).collect();
        self.values.extend(bytes.iter().map(|&byte| u64::from(byte)));
        self.put(|fields| fields.raw(&bytes));
    }

    fn counters(&mut self, format: u64) {
        let (times, extras) =
            (u64::from((format & 0b11).count_ones()), u64::from((format & 0b1_0100).count_ones()));
        if format & 8 == 0 {
            let value_at = self.values.len();
            self.words(1 + times);
            self.values[value_at..].rotate_left(1);
            self.words(extras);
        } else {
            let count = self.count(3, 1);
            self.words(times + count * (1 + extras));
        }
    }

    fn branches(&mut self, wanted: u64) {
        let count = self.count(4, 1);
        self.words(wanted >> 17 & 1);
        for _ in 0..count {
            self.words(2);
            let flags = [1, 1, 1, 1, 16, 4].map(|width| (self.rng.u64(..1 << width), width));
            self.values.extend(flags.map(|(value, _)| value));
            self.put(|fields| fields.bit_fields(flags));
        }
        self.words(count * (wanted >> 19 & 1));
    }

    fn registers(&mut self, mask: u64) {
        let abi = self.count(2, 1);
        self.values.push(abi);
        for number in (0..64).filter(|number| abi != 0 && mask >> number & 1 != 0) {
            self.values.push(number);
            self.words(1);
        }
    }

    pub(super) fn make(&mut self, event: &Event) {
        let wire_order = [
            PERIOD,
            READ,
            CALLCHAIN,
            RAW,
            BRANCH_STACK,
            REGS_USER,
            STACK_USER,
            WEIGHT,
            WEIGHT_STRUCT,
            DATA_SRC,
            TRANSACTION,
            REGS_INTR,
            PHYS_ADDR,
            CGROUP,
            DATA_PAGE_SIZE,
            CODE_PAGE_SIZE,
            AUX,
        ];
        for field in wire_order.into_iter().filter(|field| event.sample_type & field != 0) {
            match field {
                READ => self.counters(event.read_format),
                CALLCHAIN => {
                    let count = self.count(5, 1);
                    self.words(count);
                }
                RAW => {
                    let size = self.rng.u32(..4) * 8 + 4;
                    self.put(|fields| fields.u32(size));
                    self.bytes(size.into());
                }
                BRANCH_STACK => self.branches(event.branch_sample_type),
                REGS_USER => self.registers(event.sample_regs_user),
                REGS_INTR => self.registers(event.sample_regs_intr),
                STACK_USER => {
                    let size = self.count(3, 8);
                    if size != 0 {
                        self.bytes(size - 8);
                        self.put(|fields| fields.u64(0).u64(size - 8));
                    }
                }
                AUX => {
                    let size = self.count(3, 8);
                    self.bytes(size);
                }
                _ => self.words(1),
            }
        }
    }
}

fn values_of(sample: &Sample<'_>) -> Vec<u64> {
    let bytes = |bytes: Option<&[u8]>| {
        bytes.unwrap_or_default().iter().map(|&byte| u64::from(byte)).collect::<Vec<_>>()
    };
    let registers = |registers: &Option<ptcorr_core::perf_data::Registers<'_>>| -> Vec<u64> {
        let Some(registers) = registers else { return Vec::new() };
        [registers.abi]
            .into_iter()
            .chain(registers.iter().flat_map(|(number, value)| [number.into(), value]))
            .collect()
    };
    let mut values = Vec::from_iter(sample.period);
    if let Some(counters) = &sample.counters {
        values.extend(counters.time_enabled.into_iter().chain(counters.time_running));
        values.extend(counters.iter().flat_map(|it| [Some(it.value), it.id, it.lost]).flatten());
    }
    values.extend(sample.callchain.clone().unwrap_or_default());
    values.extend(bytes(sample.raw));
    if let Some(branches) = &sample.branches {
        values.extend(branches.hardware_index);
        for it in branches.iter() {
            values.extend([it.from, it.to]);
            values.extend([it.mispredicted, it.predicted, it.in_transaction, it.abort].map(u64::from));
            values.extend([u64::from(it.cycles), it.kind.into()]);
        }
        values.extend(branches.iter().filter_map(|it| it.counters));
    }
    values.extend(registers(&sample.user_registers));
    values.extend(bytes(sample.user_stack));
    values.extend([sample.weight, sample.data_source, sample.transaction].into_iter().flatten());
    values.extend(registers(&sample.interrupt_registers));
    values.extend(
        [sample.physical_address, sample.cgroup, sample.data_page_size, sample.code_page_size]
            .into_iter()
            .flatten(),
    );
    values.extend(bytes(sample.aux.map(|(_, trace)| trace)));
    values
}

fn assert_attr(attr: &Attr, event: &Event) {
    assert_eq!(
        (
            attr.config,
            attr.period,
            attr.sample_type.bits(),
            attr.read_format,
            attr.flags.bits(),
            attr.precise_ip
        ),
        (event.config, event.period, event.sample_type, event.read_format, event.flags, event.precise_ip)
    );
    assert_eq!(
        (
            attr.branch_sample_type,
            attr.sample_regs_user,
            attr.sample_stack_user,
            attr.sample_regs_intr,
            attr.aux_sample_size
        ),
        (
            event.branch_sample_type,
            event.sample_regs_user,
            event.sample_stack_user,
            event.sample_regs_intr,
            event.aux_sample_size
        )
    );
}

fn assert_origin(id: SampleId, origin: &Origin, sample_type: u64) {
    let has = |fields: u64| sample_type & fields != 0;
    assert_eq!(id.task.map(|task| (task.pid, task.tid)), has(TID).then_some((origin.pid, origin.tid)));
    assert_eq!(id.time, has(TIME).then_some(origin.time));
    assert_eq!(id.id, has(ID | IDENTIFIER).then_some(origin.id));
    assert_eq!(id.stream_id, has(STREAM_ID).then_some(origin.id));
    assert_eq!(id.cpu, has(CPU).then_some(origin.cpu));
}

/// Up to three events that can be told apart, by IDENTIFIER or by an ID that all place alike.
fn random_events(rng: &mut Rng, attr_size: u32) -> Vec<Event> {
    const PLACING: u64 = IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU;
    let mut events: Vec<Event> = (0..rng.u64(1..=3))
        .map(|index| Event { ids: vec![10 + index, 20 + index], ..random_event(rng, attr_size) })
        .collect();
    let (first, is_alone) = (events[0].clone(), events.len() == 1);
    for event in events.iter_mut().filter(|_| !is_alone) {
        event.flags |= flag::SAMPLE_ID_ALL;
        event.sample_type = match first.sample_type & IDENTIFIER {
            0 => event.sample_type & !PLACING | first.sample_type & PLACING | ID,
            _ => event.sample_type | IDENTIFIER,
        };
    }
    events
}

#[test]
fn every_field_survives_any_attr_size_sample_type_and_byte_order() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let attr_size = [0, rng.u32(8..=32) * 8, rng.u32(64..200)][rng.usize(..3)];
        let layout = Layout { big_endian: rng.bool(), pipe: rng.bool(), attr_size, ..Layout::default() };
        let events = random_events(rng, attr_size);
        let mut writer = Writer::new(layout, &Machine::default(), events.clone());
        let mut written = Vec::new();
        for _ in 0..4 {
            let event = rng.usize(..events.len());
            let (id, time) = (events[event].ids[rng.usize(..2)], rng.u64(..));
            let origin = Origin { event, id, time, pid: rng.u32(..), tid: rng.u32(..), cpu: rng.u32(..4096) };
            let mut maker = SampleMaker { rng, fields: writer.fields(), values: Vec::new() };
            maker.make(&events[event]);
            writer.sample(&origin, !time, time / 3, &maker.fields);
            writer.comm(1, 2, b"name", &origin);
            written.push((origin, maker.values));
        }

        let bytes = writer.finish();
        let file = File::parse(&bytes).unwrap();
        assert_eq!(file.events().count(), events.len(), "seed {seed}");
        for (read, event) in file.events().zip(&events) {
            assert_attr(&read.attr, event);
            assert_eq!(read.attr.size, attr_size.max(64));
            assert_eq!(read.ids.collect::<Vec<_>>(), event.ids);
        }
        let records: Vec<_> = file.records().map(Result::unwrap).filter(|it| it.kind().is_kernel()).collect();
        assert_eq!(records.len(), 2 * written.len());
        for (&[record, comm], (origin, values)) in records.as_chunks().0.iter().zip(&written) {
            assert_eq!((record.kind(), comm.kind()), (RecordKind::SAMPLE, RecordKind::COMM));
            let ((index, event), own) = (file.event_of(&record).unwrap(), &events[origin.event]);
            assert_eq!((index, file.event_of(&comm).unwrap().0), (origin.event, origin.event), "seed {seed}");
            let sample = record.sample(&event.attr).unwrap();
            assert_eq!(&values_of(&sample), values, "seed {seed}");
            assert_eq!(sample.ip, (own.sample_type & IP != 0).then_some(!origin.time));
            assert_eq!(sample.address, (own.sample_type & ADDR != 0).then_some(origin.time / 3));
            assert_origin(sample.id, origin, own.sample_type);
            let trailer = if own.flags & flag::SAMPLE_ID_ALL == 0 { 0 } else { own.sample_type };
            assert_origin(comm.sample_id(&event.attr), origin, trailer);
            if let Some((offset, trace)) = sample.aux {
                assert_eq!(bytes[offset as usize..].as_ptr(), trace.as_ptr());
            }
        }
    }
}
