//! Lines of `trace_pipe`, in the forms of Android, mainline Linux, their prototypes and trace-cmd.

use core::fmt;

use super::event::{Body, Event, Kind, MAX_ARGUMENTS, Reason};

/// How far into a line its CPU column may start. An instance and a task's name fit with room to spare.
const CPU_COLUMN_LIMIT: usize = 128;

/// What one line of text holds.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Line {
    /// A hypervisor event, or a loss. A line with no CPU column is CPU 0's.
    Event(Event),
    /// A well-formed event of another kind.
    OtherEvent,
    /// A blank line, a comment or a header.
    Comment,
}

/// Why a line cannot be read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LineError {
    /// It does not start like an event.
    NoTimestamp,
    /// No name follows the time.
    NoName,
    /// The event lacks one of its arguments.
    MissingArgument,
    /// An argument is not a 64-bit number.
    BadNumber,
}

impl fmt::Display for LineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoTimestamp => "it does not start with `[CPU] SECONDS.FRACTION:`",
            Self::NoName => "it has no event name",
            Self::MissingArgument => "an argument is missing",
            Self::BadNumber => "an argument is not a number",
        })
    }
}

impl core::error::Error for LineError {}

impl Line {
    /// Reads one line, with or without its line end and a byte order mark.
    pub fn parse(line: &[u8]) -> Result<Self, LineError> {
        let line = trim(line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line));
        if line.is_empty() || line.starts_with(b"#") || is_trace_cmd_header(line) {
            return Ok(Self::Comment);
        }
        if let Some(loss) = parse_loss(line) {
            return Ok(Self::Event(loss));
        }
        let (cpu, time_ns, rest) =
            after_cpu_and_time(line).or_else(|| after_bracketed_time(line)).ok_or(LineError::NoTimestamp)?;
        let (name, arguments) = next_word(rest);
        let name = name.strip_suffix(b":").unwrap_or(name);
        if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
            return Err(LineError::NoName);
        }
        let Some(kind) = kind_named(name) else { return Ok(Self::OtherEvent) };
        let mut event = Event::new(cpu, time_ns, parse_body(kind, arguments)?);
        if matches!(kind, Kind::HypEnter | Kind::HypExit) {
            event.reason = Reason::new(value_of(b"reason", arguments).unwrap_or_default());
        }
        Ok(Self::Event(event))
    }
}

fn is_trace_cmd_header(line: &[u8]) -> bool {
    line.starts_with(b"cpus=")
        || line.starts_with(b"version = ")
        || (line.starts_with(b"CPU ") && line.ends_with(b" is empty"))
}

/// `CPU:2 [LOST 17 EVENTS]`, or trace-cmd's `CPU:2 [17 EVENTS DROPPED]`; either may lack the count.
fn parse_loss(line: &[u8]) -> Option<Event> {
    let (cpu, rest) = next_word(line.strip_prefix(b"CPU:")?);
    let note = trim(rest).strip_prefix(b"[")?.strip_suffix(b"]")?;
    words(note).find(|word| matches!(*word, b"LOST" | b"DROPPED"))?;
    let count = words(note).find_map(|word| digits(word, 10)).unwrap_or(0);
    Some(Event::new(parse_cpu(cpu)?, 0, Body::new(Kind::Lost, &[count])))
}

/// `[002] 323.847422:`, perhaps with a task before it and flags within.
fn after_cpu_and_time(line: &[u8]) -> Option<(u32, u64, &[u8])> {
    (0..line.len().min(CPU_COLUMN_LIMIT)).find_map(|at| {
        let (cpu, mut rest) = split_once(line.get(at..)?.strip_prefix(b"[")?, b']')?;
        let cpu = parse_cpu(cpu)?;
        for _flags_then_time in 0..2 {
            let (word, tail) = next_word(rest);
            if let Some(time_ns) = word.strip_suffix(b":").and_then(parse_time) {
                return Some((cpu, time_ns, tail));
            }
            rest = tail;
        }
        None
    })
}

/// The prototypes' `[  323.847422]`.
fn after_bracketed_time(line: &[u8]) -> Option<(u32, u64, &[u8])> {
    let (time, rest) = split_once(line.strip_prefix(b"[")?, b']')?;
    Some((0, parse_time(trim(time))?, rest))
}

fn parse_cpu(text: &[u8]) -> Option<u32> {
    digits(trim(text), 10)?.try_into().ok()
}

fn parse_time(text: &[u8]) -> Option<u64> {
    let (seconds, fraction) = split_once(text, b'.')?;
    let missing_digits = 9_u32.checked_sub(fraction.len().try_into().ok()?)?;
    let nanoseconds = digits(fraction, 10)?.checked_mul(10_u64.checked_pow(missing_digits)?)?;
    digits(seconds, 10)?.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

fn kind_named(name: &[u8]) -> Option<Kind> {
    match name {
        b"enter" => Some(Kind::HypEnter),
        b"exit" => Some(Kind::HypExit),
        _ => Kind::ALL.iter().copied().find(|kind| *kind != Kind::Lost && kind.name().to_bytes() == name),
    }
}

/// The key under which the kernel prints a field, and its radix when it has no `0x`.
fn printed_as(kind: Kind, field: &[u8]) -> (&[u8], u32) {
    match (kind, field) {
        (Kind::HostFfaCall, b"func_id") => (b"ffa_func", 16),
        (Kind::HostFfaCall, [b'r', b'e', b's', b'_', register @ ..]) => (register, 16),
        (Kind::VcpuIllegalTrap, b"esr") => (b"esr_el2", 16),
        _ => (field, 10),
    }
}

fn parse_body(kind: Kind, text: &[u8]) -> Result<Body, LineError> {
    let mut arguments = [0; MAX_ARGUMENTS];
    for (slot, field) in arguments.iter_mut().zip(kind.fields()) {
        let name = field.name().to_bytes();
        let (key, radix) = printed_as(kind, name);
        let value = value_of(key, text).map(|value| (value, radix));
        *slot = match value.or_else(|| Some((value_of(name, text)?, 10))) {
            Some((value, radix)) => parse_number(value, radix).ok_or(LineError::BadNumber)?,
            // Only mainline names the vCPU.
            None if matches!(kind, Kind::HypEnter | Kind::HypExit) => 0,
            None => return Err(LineError::MissingArgument),
        };
    }
    Ok(Body::new(kind, &arguments))
}

fn value_of<'a>(key: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let value = words(text).find_map(|word| word.strip_prefix(key)?.strip_prefix(b"="))?;
    Some(value.strip_suffix(b",").unwrap_or(value))
}

fn parse_number(text: &[u8], radix: u32) -> Option<u64> {
    match text {
        [b'0', b'x' | b'X', hex @ ..] => digits(hex, 16),
        [b'-', magnitude @ ..] => 0_i64.checked_sub_unsigned(digits(magnitude, 10)?).map(i64::cast_unsigned),
        _ => digits(text, radix),
    }
}

fn digits(text: &[u8], radix: u32) -> Option<u64> {
    text.first()?;
    text.iter().try_fold(0_u64, |value, byte| {
        let digit = char::from(*byte).to_digit(16).filter(|digit| *digit < radix)?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    })
}

/// Text from a web page or a mail has no-break spaces. No event holds either of their bytes.
fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, 0xc2 | 0xa0)
}

fn trim(text: &[u8]) -> &[u8] {
    let start = text.iter().position(|byte| !is_space(byte)).unwrap_or(0);
    let end = text.iter().rposition(|byte| !is_space(byte)).map_or(0, |last| last + 1);
    text.get(start..end).unwrap_or_default()
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(is_space)
}

fn next_word(text: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = trim(text).splitn(2, is_space);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let mut parts = text.splitn(2, |byte| *byte == separator);
    Some((parts.next()?, parts.next()?))
}
