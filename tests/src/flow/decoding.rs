//! Decoding a whole trace into a list.

use ptcorr_core::flow::{Cache, Code, FlowDecoder, FlowRecord, Instruction};

/// The sizes of what a decoder is lent. None may change what it gives.
#[derive(Clone, Copy, Debug)]
pub struct Lent {
    /// Words of cache.
    pub cache: usize,
    /// Bytes of trace at a time.
    pub chunk: usize,
    /// Room for records.
    pub records: usize,
}

impl Lent {
    /// Plenty of each.
    pub const AMPLE: Self = Self { cache: 1 << 14, chunk: usize::MAX, records: 256 };
    /// So little that the fast path never runs.
    pub const LEAST: Self = Self { cache: 0, chunk: 1, records: 1 };

    /// Feeds the decoder until the trace or its part ends.
    pub fn decode(self, decoder: &mut FlowDecoder, trace: &[u8], code: &mut dyn Code) -> Vec<FlowRecord> {
        let mut storage = vec![u64::MAX; self.cache];
        let (mut cache, mut room, mut all) =
            (Cache::new(&mut storage), vec![FlowRecord::EMPTY; self.records], vec![]);
        let mut feed = |decoder: &mut FlowDecoder, mut input: &[u8]| loop {
            let count = decoder.decode(&mut input, code, &mut cache, &mut room);
            all.extend_from_slice(&room[..count]);
            if count < room.len() {
                assert!(input.is_empty() || decoder.is_done());
                break;
            }
        };
        trace.chunks(self.chunk).for_each(|chunk| feed(decoder, chunk));
        decoder.finish();
        feed(decoder, &[]);
        all
    }
}

/// The address of each instruction of the records.
pub fn addresses(records: &[FlowRecord], code: &mut dyn Code) -> Vec<u64> {
    let mut all = Vec::new();
    for record in records {
        let mut address = record.start;
        for _ in 0..record.instructions {
            all.push(address);
            let image = code.image(record.space(), address, record.tsc()).expect("code that ran");
            let instruction = Instruction::decode(code.read(image.id, address), record.mode);
            address += u64::from(instruction.expect("an instruction that ran").len);
        }
    }
    all
}
