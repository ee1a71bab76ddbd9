//! Traces that are written stamp by stamp, and what becomes of each stamp.

use ptcorr_core::clock::Ratio;
use ptcorr_core::correlate::{
    Buffer, ClockSlot, Config, Contradiction, GivenOffset, Stamp, Stretch, Summary, correlate,
};
use ptcorr_core::packet::Packet;
use ptcorr_tests::ip;

/// The host's TSC at time 0.
pub(super) const START: u64 = 0x2a5f_01c3_77e9;
const TICKS_PER_COUNT: u64 = 100;
const MTC_PERIOD: u8 = 3;
/// The ticks after which a TMA repeats.
pub(super) const WRAP: u64 = TICKS_PER_COUNT << 16;
/// The offset of a guest that was started long after its host.
pub(super) const BOOT: u64 = 0x1234_5678_9abc_u64.wrapping_neg();

/// A VMCS and an offset.
pub(super) type Vcpu = (u64, u64);

struct Written {
    offset: usize,
    len: usize,
    true_tsc: u64,
}

/// One CPU's trace. Times are ticks from `START`.
#[derive(Default)]
pub(super) struct Cpu {
    bytes: Vec<u8>,
    stamps: Vec<Written>,
    vmcs: Option<u64>,
    tsc_adjust: u64,
    has_no_tma: bool,
    has_no_pip: bool,
    has_mtcs: bool,
}

pub(super) fn cpu() -> Cpu {
    Cpu::default()
}

impl Cpu {
    /// From here on its TSC is so far ahead of its crystal.
    pub(super) fn adjusted(self, tsc_adjust: u64) -> Self {
        Self { tsc_adjust, ..self }
    }

    pub(super) fn without_tma(self) -> Self {
        Self { has_no_tma: true, ..self }
    }

    /// As when only user space is traced.
    pub(super) fn without_pip(self) -> Self {
        Self { has_no_pip: true, ..self }
    }

    pub(super) fn packets(mut self, packets: &[Packet]) -> Self {
        self.bytes.extend(packets.iter().flat_map(|packet| packet.encode().to_vec()));
        self
    }

    /// A PSB+ in the host.
    pub(super) fn host(self, time: u64) -> Self {
        self.psb(time, START + time, false)
    }

    /// A PSB+ in a guest.
    pub(super) fn guest(self, time: u64, (vmcs, offset): Vcpu) -> Self {
        Self { vmcs: Some(vmcs), ..self }.psb(time, (START + time).wrapping_add(offset), true)
    }

    /// A PSB+ in a guest whose clock runs at three quarters of the host's.
    pub(super) fn slow_guest(self, time: u64, vmcs: u64) -> Self {
        self.guest(time, (vmcs, ((START + time) / 4).wrapping_neg()))
    }

    /// A PEBS record in a guest, after an entry.
    pub(super) fn pebs(self, time: u64, (vmcs, offset): Vcpu) -> Self {
        let entry = [Packet::Vmcs(vmcs), Packet::Pip { cr3: 0, non_root: true }, Packet::Tip(ip::low16(0))];
        let mut this =
            Self { vmcs: Some(vmcs), ..self }.packets(&entry).packets(&[Packet::Bbp { kind: 4, wide: true }]);
        this.stamps.push(Written { offset: this.bytes.len() + 1, len: 8, true_tsc: START + time });
        let payload = (START + time).wrapping_add(offset);
        this.packets(&[Packet::Bip { id: 2, payload, wide: true }, Packet::Bep { fup: false }])
    }

    /// Each MTC that falls between two times.
    pub(super) fn mtcs(self, from: u64, to: u64) -> Self {
        let [from, to] = [from, to].map(|time| (self.crystal(time) / TICKS_PER_COUNT) >> MTC_PERIOD);
        Self { has_mtcs: true, ..self }
            .packets(&(from + 1..=to).map(|period| Packet::Mtc(period as u8)).collect::<Vec<_>>())
    }

    /// Flips bits of the last stamp.
    pub(super) fn damaged(mut self, bits: u64) -> Self {
        let Written { offset, len, .. } = *self.stamps.last().unwrap();
        self.bytes[offset..][..len].iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, flip)| *byte ^= flip);
        self
    }

    fn crystal(&self, time: u64) -> u64 {
        START + time - self.tsc_adjust
    }

    fn psb(self, time: u64, value: u64, non_root: bool) -> Self {
        let (crystal, mut this) = (self.crystal(time), self.packets(&[Packet::Psb]));
        this.stamps.push(Written { offset: this.bytes.len() + 1, len: 7, true_tsc: START + time });
        let tma = Packet::Tma {
            ctc: (crystal / TICKS_PER_COUNT) as u16,
            fast_counter: (crystal % TICKS_PER_COUNT) as u16,
        };
        let packets = [
            Some(Packet::Tsc(value & (u64::MAX >> 8))),
            (!this.has_no_tma).then_some(tma),
            (!this.has_no_pip).then_some(Packet::Pip { cr3: 0, non_root }),
            this.vmcs.map(Packet::Vmcs),
            Some(Packet::Fup(ip::low16(0))),
            Some(Packet::PsbEnd),
        ];
        this.packets(&packets.into_iter().flatten().collect::<Vec<_>>())
    }
}

/// A recording of some CPUs.
pub(super) struct Script {
    pub(super) cpus: Vec<Cpu>,
    pub(super) config: Config,
    pub(super) given: Vec<GivenOffset>,
    /// When the buffers were saved.
    pub(super) end: Option<u64>,
}

pub(super) struct Outcome {
    /// A word for each CPU, and a sign for each stamp: `.` is left, and rightly; `X` is made right;
    /// `E` is an estimate that is right, and `e` one that is off; `?` is unsolved; `#` is left, though it
    /// is off; `!` is made wrong.
    pub(super) signs: String,
    pub(super) summary: Summary,
    pub(super) stretches: Vec<Stretch>,
    pub(super) contradiction: Option<Contradiction>,
    /// The times of all stamps afterwards.
    pub(super) times: Vec<u64>,
}

/// Raw streams, with the ratio and the MTC period given.
pub(super) fn raw(cpus: impl Into<Vec<Cpu>>) -> Script {
    let (cpus, mut config) = (cpus.into(), Config::default());
    config.has_tma = cpus.iter().all(|cpu| !cpu.has_no_tma);
    (config.timing.tsc_ctc, config.timing.mtc_period) =
        (Ratio::new(TICKS_PER_COUNT as u32, 1), cpus.iter().any(|cpu| cpu.has_mtcs).then_some(MTC_PERIOD));
    Script { cpus, config, given: Vec::new(), end: None }
}

/// As [`raw`], with the range of time that a perf.data shows.
pub(super) fn recorded(cpus: impl Into<Vec<Cpu>>, end: u64) -> Script {
    let mut script = Script { end: Some(START + end), ..raw(cpus) };
    script.config.start_tsc = Some(START);
    script
}

impl Script {
    pub(super) fn given(self, given: &[GivenOffset]) -> Self {
        Self { given: given.to_vec(), ..self }
    }

    pub(super) fn ratio(mut self, ratio: Option<Ratio>) -> Self {
        self.config.timing.tsc_ctc = ratio;
        self
    }

    pub(super) fn signs(&self) -> String {
        self.solve().signs
    }

    pub(super) fn solve(&self) -> Outcome {
        let queues = self.cpus.iter().zip(0..);
        let mut buffers: Vec<_> =
            queues.map(|(cpu, queue)| Buffer::new(&cpu.bytes, queue).with_reference(self.end)).collect();
        let (mut stamps, mut clocks) = (vec![Stamp::EMPTY; 256], vec![ClockSlot::EMPTY; 64]);
        let solution =
            correlate(&self.config, &self.given, &mut buffers, &mut stamps, &mut clocks, |_, _, _| {})
                .unwrap();
        let (mut words, mut times) = (Vec::new(), Vec::new());
        for (cpu, buffer) in self.cpus.iter().zip(&buffers) {
            let mut after = cpu.bytes.clone();
            solution.patches(buffer).for_each(|patch| patch.apply(&mut after, 0));
            let mut sign = |stamp: &Written| {
                let value = |bytes: &[u8]| {
                    bytes[stamp.offset..][..stamp.len]
                        .iter()
                        .rfold(0, |value, byte| value << 8 | u64::from(*byte))
                };
                let is_this = |position| position == buffer.position() + stamp.offset as u64;
                let (is_moved, is_right) =
                    (value(&after) != value(&cpu.bytes), value(&after) == stamp.true_tsc);
                times.push(value(&after).wrapping_sub(START));
                match (is_moved, is_right) {
                    (false, _) if solution.unsolved().any(is_this) => '?',
                    (_, true) if solution.estimated().any(is_this) => 'E',
                    (_, false) if solution.estimated().any(is_this) => 'e',
                    (true, true) => 'X',
                    (true, false) => '!',
                    (false, true) => '.',
                    (false, false) => '#',
                }
            };
            words.push(cpu.stamps.iter().map(&mut sign).collect::<String>());
        }
        Outcome {
            signs: words.join(" "),
            summary: solution.summary(),
            stretches: solution.stretches().collect(),
            contradiction: solution.contradiction(),
            times,
        }
    }
}
