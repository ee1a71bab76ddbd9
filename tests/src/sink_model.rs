//! Plain models of trace hardware, a byte at a time: a ring's producer, a CoreSight sink, a formatter.

pub use fastrand::Rng;

/// Memory that is written in a circle, with a record of all that ever was.
pub struct Producer {
    /// The ring or the sink's RAM.
    pub memory: Vec<u8>,
    /// Where the next byte goes.
    pub place: usize,
    /// Every byte written, in order.
    pub history: Vec<u8>,
}

impl Producer {
    /// Writes to `memory`, whatever it holds, from `place` on.
    pub fn new(memory: Vec<u8>, place: usize) -> Self {
        Self { memory, place, history: Vec::new() }
    }

    /// Appends, overwriting the oldest bytes.
    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.memory[self.place] = byte;
            self.place = (self.place + 1) % self.memory.len();
        }
        self.history.extend(bytes);
    }
}

/// One run of a sink, from being started to being stopped. Places are in bytes.
pub struct SinkRun {
    /// The sink's RAM.
    pub memory: Vec<u8>,
    /// Where the run began.
    pub read: usize,
    /// Where it ended.
    pub write: usize,
    /// Whether it filled the RAM.
    pub full: bool,
}

impl SinkRun {
    /// Captures `trace` in a RAM full of stale bytes, from a random multiple of `alignment`.
    pub fn capture(rng: &mut Rng, capacity: usize, alignment: usize, trace: &[u8]) -> Self {
        let read = rng.usize(..capacity / alignment) * alignment;
        let mut producer = Producer::new(noise(rng, capacity), read);
        producer.write(trace);
        Self { memory: producer.memory, read, write: producer.place, full: trace.len() >= capacity }
    }
}

/// Random bytes.
pub fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

/// Random bytes that often end in zeros, as flushed trace does.
pub fn trace(rng: &mut Rng, len: usize) -> Vec<u8> {
    let zeros = if rng.bool() { rng.usize(..=len.min(100)) } else { 0 };
    let mut bytes = noise(rng, len - zeros);
    bytes.resize(len, 0);
    bytes
}

/// Bursts of random bytes from the given sources, as (ID, byte).
pub fn bursts(rng: &mut Rng, ids: &[u8], len: usize) -> Vec<(u8, u8)> {
    let mut items = Vec::new();
    while items.len() < len {
        let (id, burst) = (ids[rng.usize(..ids.len())], rng.usize(1..40));
        items.extend(noise(rng, burst).into_iter().map(|byte| (id, byte)));
    }
    items
}

/// The bytes of one source.
pub fn bytes_of(items: &[(u8, u8)], source: u8) -> Vec<u8> {
    items.iter().filter(|&&(id, _)| id == source).map(|&(_, byte)| byte).collect()
}

/// Packs (ID, byte) into frames, filling the last with ID 0.
pub fn format(items: &[(u8, u8)]) -> Vec<u8> {
    let item = |index: usize| items.get(index).copied().unwrap_or((0, 0));
    let id_byte = |id: u8| (id << 1) | 1;
    let (mut frames, mut next, mut current) = (Vec::new(), 0, None);
    while next < items.len() {
        let mut flags = 0;
        for pair in 0..8 {
            let ((id, byte), (second_id, second_byte)) = (item(next), item(next + 1));
            let (bytes, flag, taken) = if current != Some(id) {
                current = Some(id);
                ([id_byte(id), byte], 0, usize::from(pair < 7))
            } else if pair == 7 {
                ([byte & !1, 0], byte & 1, 1)
            } else if second_id != id {
                current = Some(second_id);
                ([id_byte(second_id), byte], 1, 1)
            } else {
                ([byte & !1, second_byte], byte & 1, 2)
            };
            flags |= flag << pair;
            frames.extend(if pair < 7 { bytes } else { [bytes[0], flags] });
            next += taken;
        }
    }
    frames
}

/// Sends frames through a trace port, which adds frame syncs between them and half syncs anywhere.
pub fn through_port(rng: &mut Rng, frames: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (index, pair) in frames.chunks(2).enumerate() {
        if index == 0 || (index % 8 == 0 && rng.u8(..4) == 0) {
            bytes.extend([0xff, 0xff, 0xff, 0x7f].repeat(rng.usize(1..6)));
        }
        if rng.u8(..10) == 0 {
            bytes.extend([0xff, 0x7f]);
        }
        bytes.extend(pair);
    }
    bytes
}
