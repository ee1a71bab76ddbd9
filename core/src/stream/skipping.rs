//! Passing over packets that the interpreter need not see one by one.

use super::interpreter::{Interpreter, StreamFlags};
use super::step::Step;
use crate::clock::MtcRun;
use crate::packet::Packet;
use crate::packet::routine::{self, Pass, Passed};
use crate::search::Engine;

impl Interpreter {
    /// Passes over PAD, TNT, TIP, MTC and CYC packets, if it is at rest, and gives the MTCs.
    /// The last IP is lost.
    #[inline(always)]
    pub(crate) fn pass_routine(&mut self, input: &mut &[u8]) -> MtcRun {
        self.pass::<false>(input).map_or(MtcRun::EMPTY, |passed| passed.mtcs)
    }

    /// As `pass_routine`, but it keeps the last IP. It also gives the bytes, and where the last MTC ends.
    #[cfg(feature = "vmx")]
    #[inline(always)]
    pub(crate) fn pass_keeping_ip<'a>(&mut self, input: &mut &'a [u8]) -> Option<(MtcRun, &'a [u8], usize)> {
        let bytes = *input;
        let Passed { len, mtcs, mtcs_end, tips } = self.pass::<true>(input)?;
        // Widest first: a narrower TIP counts only if it comes after the wider ones.
        let mut latest = 0;
        for after in tips.into_iter().rev() {
            if after > latest
                && let Some(tip) = bytes.get(after - 1..).and_then(<[u8]>::first_chunk::<8>)
            {
                latest = after;
                crate::packet::Ip::new(tip[0] >> 5, u64::from_le_bytes(*tip) >> 8)
                    .and_then(|ip| self.expand(ip));
            }
        }
        Some((mtcs, bytes.get(..len)?, mtcs_end))
    }

    #[inline(always)]
    fn pass<const DETAILS: bool>(&mut self, input: &mut &[u8]) -> Option<Passed> {
        // On 32 bits the state machine is no gain, and firmware has better uses for its 2 KiB.
        let is_worth_it = cfg!(target_pointer_width = "64") && self.engine() != Engine::PLAIN;
        (is_worth_it && self.is_at_rest() && routine::is_ahead(input)).then(|| {
            let passed = self.engine().run(Pass::<DETAILS>(input));
            self.decoder.skip(input, passed.len);
            passed
        })
    }

    /// Passes over the PAD packets that come next, or most of them. Half of a PSB+ is padding.
    #[inline(always)]
    pub(crate) fn pass_pads(&mut self, input: &mut &[u8]) {
        if self.decoder.is_between_packets()
            && !self.state.contains(StreamFlags::AFTER_CYC_02)
            && let Some(next) = input.first_chunk()
        {
            self.decoder.skip(input, (u128::from_le_bytes(*next).trailing_zeros() / 8).min(15) as usize);
        }
    }

    /// The address that the next compressed one is relative to.
    #[cfg(feature = "flow")]
    pub(crate) const fn last_ip(&self) -> u64 {
        self.last_ip
    }

    /// Passes over routine packets that the caller, having found it at rest, has read itself.
    #[cfg(feature = "flow")]
    pub(crate) fn pass_read(&mut self, input: &mut &[u8], len: usize, last_ip: u64) {
        self.decoder.skip(input, len);
        self.last_ip = last_ip;
    }

    /// Passes over bytes that the caller knows to be whole packets. Whether a PIP still holds is then unknown.
    pub(crate) fn jump(&mut self, input: &mut &[u8], len: usize) {
        if len > 0 {
            self.decoder.skip(input, len);
            self.state -= StreamFlags::ENABLED | StreamFlags::SIDE_IS_FRESH;
        }
    }

    /// Takes in a PIP, VMCS or OVF that a jump is about to pass over.
    pub(crate) fn note(&mut self, packet: Packet) -> Step {
        let step = self.interpret(packet, 0);
        self.branch(step)
    }
}
