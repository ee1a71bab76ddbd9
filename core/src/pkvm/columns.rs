//! The columns before an event's name: perhaps a task, then the CPU, perhaps flags, and the time.

use super::words::{digits, is_space, next_word, split_once, split_while, trim};

/// How far into a line its CPU column may start. An instance and a task's name fit with room to spare.
const CPU_COLUMN_LIMIT: usize = 128;
/// The most bytes in a task's name. The task chooses them, and ftrace prints them as they are.
const TASK_NAME_LEN: usize = 15;
/// The length of the latency flags, as in `d..1.`.
const FLAGS_LEN: usize = 5;
/// trace-cmd pads whole nanoseconds to this width, so only a longer time touches the flags.
const TIME_WIDTH: usize = 12;

pub(super) struct Columns<'a> {
    pub(super) cpu: u32,
    /// `None` where nothing shows where the flags end and the time starts.
    pub(super) time_ns: Option<u64>,
    /// The event's name and arguments.
    pub(super) rest: &'a [u8],
}

impl<'a> Columns<'a> {
    /// Reads a line that has been trimmed.
    ///
    /// A task's name can spell columns, and so can the arguments. The true ones are the first that follow a pid
    /// and are too long for a name.
    pub(super) fn of(line: &'a [u8]) -> Option<Self> {
        let starts = || (0..line.len().min(CPU_COLUMN_LIMIT)).filter_map(|at| line.get(at..));
        let after_task =
            |text: &'a [u8]| Self::after_pid(text).filter(|it| text.len() - it.rest.len() > TASK_NAME_LEN);
        starts().find_map(after_task).or_else(|| {
            // A name with a line end in it makes a short line of its own.
            if line.len() < TASK_NAME_LEN {
                return None;
            }
            starts().find_map(Self::bracketed_cpu).or_else(|| Self::bracketed_time(line))
        })
    }

    /// `-77 [002] ...`, with Android's `(  70)` for the process between; or `-77 2d..1. ...` from `trace-cmd report -l`.
    fn after_pid(text: &'a [u8]) -> Option<Self> {
        let (pid, rest) = next_word(text.strip_prefix(b"-")?);
        digits(pid, 10)?;
        let mut rest = trim(rest);
        if rest.starts_with(b"(") {
            rest = trim(split_once(rest, b')')?.1);
        }
        Self::bracketed_cpu(rest).or_else(|| {
            let (cpu, rest) = split_while(rest, u8::is_ascii_digit);
            rest.first().filter(|flag| !is_space(flag))?;
            Self::after_cpu(parse_cpu(cpu)?, rest)
        })
    }

    /// `[002] 323.847422:`.
    fn bracketed_cpu(text: &'a [u8]) -> Option<Self> {
        let (cpu, rest) = split_once(text.strip_prefix(b"[")?, b']')?;
        Self::after_cpu(parse_cpu(cpu)?, rest)
    }

    fn after_cpu(cpu: u32, text: &'a [u8]) -> Option<Self> {
        let (word, rest) = next_word(text);
        let (time_ns, rest) = match word.strip_suffix(b":") {
            Some(time) if let Some(time_ns) = parse_time(time) => (Some(time_ns), rest),
            Some(joined) => {
                digits(joined.last_chunk::<TIME_WIDTH>()?, 10)?;
                (time_joined_to_flags(joined), rest)
            }
            None => {
                let (time, rest) = next_word(rest);
                (Some(parse_time(time.strip_suffix(b":")?)?), rest)
            }
        };
        Some(Self { cpu, time_ns, rest })
    }

    /// The prototypes' `[  323.847422]`.
    fn bracketed_time(line: &'a [u8]) -> Option<Self> {
        let (time, rest) = split_once(line.strip_prefix(b"[")?, b']')?;
        Some(Self { cpu: 0, time_ns: Some(parse_seconds(trim(time))?), rest })
    }
}

pub(super) fn parse_cpu(text: &[u8]) -> Option<u32> {
    digits(trim(text), 10)?.try_into().ok()
}

/// trace-cmd 3.1 prints the boot clock, which is the hypervisor's, in whole nanoseconds.
fn parse_time(text: &[u8]) -> Option<u64> {
    digits(text, 10).or_else(|| parse_seconds(text))
}

/// `d..1.323847422000`, or with `-R` the flags as a number, which only if it is 0 has a known length.
fn time_joined_to_flags(text: &[u8]) -> Option<u64> {
    if let Some(time) = text.strip_prefix(b"-0x0") {
        return digits(time, 10);
    }
    match text.split_at_checked(FLAGS_LEN)? {
        ([.., b'.'], time) => digits(time, 10),
        _ => None,
    }
}

fn parse_seconds(text: &[u8]) -> Option<u64> {
    let (seconds, fraction) = split_once(text, b'.')?;
    let missing_digits = 9_u32.checked_sub(fraction.len().try_into().ok()?)?;
    let nanoseconds = digits(fraction, 10)?.checked_mul(10_u64.checked_pow(missing_digits)?)?;
    digits(seconds, 10)?.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}
