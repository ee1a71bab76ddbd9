//! Offsets as people have them written down.

use core::fmt;
use core::ops::Range;

use super::{GivenOffset, GuestClock};
use crate::packet::NO_VMCS;

/// What is wrong with a word of an offset list.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SpecFault {
    /// It is no 64-bit number.
    Number,
    /// The multiplier is not between 1/16 and 16.
    Multiplier,
    /// The VMCS has more than 40 bits.
    Vmcs,
    /// A line of perf's is incomplete.
    PerfLine,
}

/// A fault in an offset list, and where it is.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct SpecError {
    /// The bytes of the text that are at fault.
    pub span: Range<usize>,
    /// What is wrong.
    pub fault: SpecFault,
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.fault {
            SpecFault::Number => "expected a 64-bit number: decimal, or hex with 0x",
            SpecFault::Multiplier => {
                "expected a multiplier with 48 fraction bits (0x1000000000000 is 1), from 1/16 to 16"
            }
            SpecFault::Vmcs => "expected a VMCS as perf prints it: its address divided by 4096",
            SpecFault::PerfLine => "expected `VMCS: NUMBER  TSC Offset NUMBER`",
        })
    }
}

impl core::error::Error for SpecError {}

/// Reads `OFFSET[*MULTIPLIER][:VMCS[,VMCS]...]` items, and the lines that perf's dry run prints.
///
/// Numbers are C literals, and an offset may be negative. `#` starts a comment.
pub fn parse_offsets(text: &[u8], mut each: impl FnMut(GivenOffset)) -> Result<(), SpecError> {
    let mut words = Words { text, at: 0 };
    loop {
        words.skip_space();
        if words.at >= text.len() {
            return Ok(());
        }
        if words.take(b"VMCS") {
            words.expect(b":")?;
            let vmcs = words.vmcs()?;
            words.expect(b"TSC")?;
            words.expect(b"Offset")?;
            each(GivenOffset::new(Some(vmcs), GuestClock::new(words.offset()?)));
        } else if words.take(b"ERROR:") {
            // perf mixes its complaints with the offsets that it finds.
            words.skip_line();
        } else {
            words.item(&mut each)?;
        }
    }
}

struct Words<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Words<'a> {
    fn item(&mut self, each: &mut impl FnMut(GivenOffset)) -> Result<(), SpecError> {
        let mut clock = GuestClock::new(self.offset()?);
        if self.take(b"*") {
            let (multiplier, span) = self.number()?;
            clock = GuestClock::scaled(clock.offset(), multiplier)
                .ok_or(SpecError { span, fault: SpecFault::Multiplier })?;
        }
        if !self.take(b":") {
            each(GivenOffset::new(None, clock));
            return Ok(());
        }
        loop {
            each(GivenOffset::new(Some(self.vmcs()?), clock));
            if !self.take(b",") {
                return Ok(());
            }
        }
    }

    fn offset(&mut self) -> Result<u64, SpecError> {
        let negative = self.take(b"-") || self.take("\u{2212}".as_bytes());
        match self.number()? {
            (magnitude, span) if negative && magnitude > 1 << 63 => {
                Err(SpecError { span, fault: SpecFault::Number })
            }
            (magnitude, _) => Ok(if negative { magnitude.wrapping_neg() } else { magnitude }),
        }
    }

    fn vmcs(&mut self) -> Result<u64, SpecError> {
        let (vmcs, span) = self.number()?;
        if vmcs < NO_VMCS { Ok(vmcs) } else { Err(SpecError { span, fault: SpecFault::Vmcs }) }
    }

    fn number(&mut self) -> Result<(u64, Range<usize>), SpecError> {
        let (word, span) = self.word();
        let (radix, digits) = match word {
            [b'0', b'x' | b'X', digits @ ..] => (16, digits),
            [b'0', ..] => (8, word),
            _ => (10, word),
        };
        let number = digits.iter().try_fold(0_u64, |number, &digit| {
            let digit = char::from(digit).to_digit(16).map(u64::from).filter(|digit| *digit < radix)?;
            number.checked_mul(radix)?.checked_add(digit)
        });
        match number {
            Some(number) if !digits.is_empty() => Ok((number, span)),
            _ => Err(SpecError { span, fault: SpecFault::Number }),
        }
    }

    fn word(&mut self) -> (&'a [u8], Range<usize>) {
        self.skip_space();
        let start = self.at;
        while self.space_len() == 0 && self.rest().first().is_some_and(|byte| !b":,*#".contains(byte)) {
            self.at += 1;
        }
        (self.text.get(start..self.at).unwrap_or_default(), start..self.at)
    }

    fn expect(&mut self, literal: &[u8]) -> Result<(), SpecError> {
        if self.take(literal) {
            Ok(())
        } else {
            Err(SpecError { span: self.word().1, fault: SpecFault::PerfLine })
        }
    }

    fn take(&mut self, literal: &[u8]) -> bool {
        self.skip_space();
        let found = self.rest().get(..literal.len()).is_some_and(|word| word.eq_ignore_ascii_case(literal));
        self.at += if found { literal.len() } else { 0 };
        found
    }

    fn skip_space(&mut self) {
        loop {
            match (self.space_len(), self.rest().first()) {
                (0, Some(b'#')) => self.skip_line(),
                (0, _) => return,
                (len, _) => self.at += len,
            }
        }
    }

    fn skip_line(&mut self) {
        self.at += self.rest().iter().take_while(|byte| !b"\r\n".contains(byte)).count();
    }

    /// Pasted text brings no-break spaces and byte order marks with it.
    fn space_len(&self) -> usize {
        match self.rest() {
            [0xef, 0xbb, 0xbf, ..] => 3,
            [0xc2, 0xa0, ..] => 2,
            [byte, ..] => byte.is_ascii_whitespace().into(),
            [] => 0,
        }
    }

    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }
}
