//! Lines of `trace_pipe`, in the forms of Android, mainline Linux, their prototypes and trace-cmd.

use core::fmt;

use super::columns::{Columns, parse_cpu};
use super::event::{Body, Event, Kind, MAX_ARGUMENTS, Reason};
use super::words::{digits, next_word, split_once, trim, words};

/// How lines start that trace-cmd prints beside the events: headers, stack traces, `--debug`, and the end of `-w`.
const TRACE_CMD_REMARKS: [&[u8]; 10] = [
    b"cpus=",
    b"version = ",
    b"=> ",
    b"PADDING: ",
    b"TIME EXTEND: ",
    b"TIME STAMP: ",
    b"Average wakeup latency: ",
    b"Maximum Latency: ",
    b"Minimum Latency: ",
    b"RT task timings:",
];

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
    /// `trace-cmd report -l` has run the time into flags that end with a digit.
    TimeJoinsFlags,
    /// The time is below 0, and has wrapped.
    NegativeTime,
}

impl fmt::Display for LineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoTimestamp => "it does not start with `[CPU] SECONDS.FRACTION:`",
            Self::NoName => "it has no event name",
            Self::MissingArgument => "an argument is missing",
            Self::BadNumber => "an argument is not a number",
            Self::TimeJoinsFlags => "its time runs into the flags (report without -l)",
            Self::NegativeTime => "its time is below 0 (report without --align-ts)",
        })
    }
}

impl core::error::Error for LineError {}

impl Line {
    /// Reads one line, with or without its line end and a byte order mark.
    pub fn parse(line: &[u8]) -> Result<Self, LineError> {
        let untrimmed = without_byte_order_mark(line);
        let line = trim(untrimmed);
        let (_, remark) = split_instance(line);
        // A task's name may start with `#` too, but it is indented.
        let is_comment =
            line.starts_with(b"#") && (untrimmed.starts_with(b"#") || Columns::of(line).is_none());
        if line.is_empty() || is_comment {
            return Ok(Self::Comment);
        }
        if let Some(loss) = parse_loss(remark) {
            return Ok(Self::Event(loss));
        }
        let Some(Columns { cpu, time_ns, rest }) = Columns::of(line) else {
            let is_remark = is_trace_cmd_remark(line) || is_trace_cmd_remark(remark);
            return if is_remark { Ok(Self::Comment) } else { Err(LineError::NoTimestamp) };
        };
        let (name, arguments) = match next_word(rest) {
            // `trace-cmd report --ts-diff` adds the time since the event before.
            ([b'(', b'+', .., b')'], rest) => next_word(rest),
            first => first,
        };
        let name = name.strip_suffix(b":").unwrap_or(name);
        if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
            return Err(LineError::NoName);
        }
        let Some(kind) = kind_named(name) else { return Ok(Self::OtherEvent) };
        let time_ns = time_ns.ok_or(LineError::TimeJoinsFlags)?;
        if time_ns.cast_signed() < 0 {
            return Err(LineError::NegativeTime);
        }
        let mut event = Event::new(cpu, time_ns, parse_body(kind, arguments)?);
        if matches!(kind, Kind::HypEnter | Kind::HypExit) {
            event.reason = Reason::new(value_of(b"reason", arguments).unwrap_or_default()).into_lowercase();
        }
        Ok(Self::Event(event))
    }

    /// The ftrace buffer that a line of `trace-cmd report` is from; empty for the main one, and for other text.
    ///
    /// A loss concerns only the events of its own buffer. The line that follows it is the first of those, and has
    /// no such name.
    pub fn instance(line: &[u8]) -> &[u8] {
        split_instance(trim(without_byte_order_mark(line))).0
    }
}

fn without_byte_order_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line)
}

fn split_instance(line: &[u8]) -> (&[u8], &[u8]) {
    match next_word(line) {
        ([name @ .., b':'], rest) if !name.starts_with(b"[") => (name, trim(rest)),
        _ => (&[], line),
    }
}

fn is_trace_cmd_remark(line: &[u8]) -> bool {
    TRACE_CMD_REMARKS.iter().any(|start| line.starts_with(start))
        || (line.starts_with(b"CPU ") && line.ends_with(b" is empty"))
        || (line.starts_with(b"CPU:") && trim(next_word(line).1).starts_with(b"[SUBBUFFER START]"))
}

/// `CPU:2 [LOST 17 EVENTS]`, or trace-cmd's `CPU:2 [17 EVENTS DROPPED]`; either may lack the count.
fn parse_loss(line: &[u8]) -> Option<Event> {
    let (cpu, rest) = next_word(line.strip_prefix(b"CPU:")?);
    let (note, b"") = split_once(trim(rest).strip_prefix(b"[")?, b']')? else { return None };
    let mut words = words(note);
    let count = match [words.next()?, words.next()?, words.next().unwrap_or_default()] {
        [b"LOST", b"EVENTS", b""] | [b"EVENTS", b"DROPPED", b""] => 0,
        [b"LOST", count, b"EVENTS"] | [count, b"EVENTS", b"DROPPED"] => digits(count, 10)?,
        _ => return None,
    };
    Some(Event::new(parse_cpu(cpu)?, 0, Body::new(Kind::Lost, &[count])))
}

fn kind_named(name: &[u8]) -> Option<Kind> {
    let short_names = [(&b"enter"[..], Kind::HypEnter), (b"exit", Kind::HypExit)];
    let names =
        Kind::ALL.iter().filter(|kind| **kind != Kind::Lost).map(|kind| (kind.name().to_bytes(), *kind));
    names.chain(short_names).find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, kind)| kind)
}

/// The key under which the kernel prints a field, and its radix when it has no `0x`.
fn printed_as(kind: Kind, field: &[u8]) -> (&[u8], u32) {
    match (kind, field) {
        (Kind::HostFfaCall, b"func_id") => (b"ffa_func", 10),
        (Kind::HostFfaCall, b"res_a4") => (b"a4", 16),
        (Kind::HostFfaCall, [b'r', b'e', b's', b'_', register @ ..]) => (register, 10),
        (Kind::VcpuIllegalTrap, b"esr") => (b"esr_el2", 16),
        _ => (field, 10),
    }
}

fn parse_body(kind: Kind, text: &[u8]) -> Result<Body, LineError> {
    let mut arguments = [0; MAX_ARGUMENTS];
    for (slot, field) in arguments.iter_mut().zip(kind.fields()) {
        let name = field.name().to_bytes();
        let (key, radix) = printed_as(kind, name);
        // `trace-cmd report -R` prints the field's own name.
        *slot = match value_of(key, text).or_else(|| value_of(name, text)) {
            Some(value) => parse_number(value, radix).ok_or(LineError::BadNumber)?,
            // Only mainline names the vCPU.
            None if matches!(kind, Kind::HypEnter | Kind::HypExit) => 0,
            None => return Err(LineError::MissingArgument),
        };
    }
    Ok(Body::new(kind, &arguments))
}

fn value_of<'a>(key: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let value = words(text)
        .find_map(|word| split_once(word, b'=').filter(|(own, _)| own.eq_ignore_ascii_case(key)))?
        .1;
    Some(value.strip_suffix(b",").unwrap_or(value))
}

fn parse_number(text: &[u8], radix: u32) -> Option<u64> {
    match text {
        [b'0', b'x' | b'X', hex @ ..] => digits(hex, 16),
        [b'-', magnitude @ ..] => 0_i64.checked_sub_unsigned(digits(magnitude, 10)?).map(i64::cast_unsigned),
        _ => digits(text, radix),
    }
}
