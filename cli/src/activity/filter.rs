//! `--time`, `--cpu` and `--vm`.

use std::fmt;
use std::ops::RangeInclusive;

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Filter {
    /// Only from time A to time B, in seconds as perf and trace_pipe print them, or as TSC values with
    /// 0x. Either may be left out
    #[arg(long, value_name = "A,B", value_parser = parse_window)]
    pub(crate) time: Option<[Option<Moment>; 2]>,

    /// Only these CPUs, such as 0,2-3
    #[arg(long, short = 'C', value_name = "LIST", value_delimiter = ',', value_parser = parse_cpus)]
    cpu: Vec<RangeInclusive<u32>>,

    /// Only these VMs, each by its number in the report or its pid, or single vCPUs, by thread id or by
    /// VMCS with 0x. For pKVM, the thread ids in `vcpu=`
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_guest)]
    pub(crate) vm: Vec<GuestId>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Moment {
    Nanoseconds(u64),
    Tsc(u64),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum GuestId {
    /// A VM's number, a process or a thread.
    Number(u32),
    Vmcs(u64),
}

impl fmt::Display for GuestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Vmcs(vmcs) => write!(f, "{vmcs:#x}"),
        }
    }
}

impl Filter {
    /// Trace that follows a thread has no CPU, and passes only when no CPU was asked for.
    pub(crate) fn takes_cpu(&self, cpu: Option<u32>) -> bool {
        self.cpu.is_empty() || cpu.is_some_and(|cpu| self.cpu.iter().any(|range| range.contains(&cpu)))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.time.is_some() || !self.cpu.is_empty() || !self.vm.is_empty()
    }
}

/// A stretch of time, both ends included, in the unit of the input's own clock.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Window {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Window {
    pub(crate) const ALL: Self = Self { start: 0, end: u64::MAX };

    pub(crate) fn contains(self, time: u64) -> bool {
        (self.start..=self.end).contains(&time)
    }

    /// The part of `other` that lies within.
    pub(crate) fn clip(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start <= end).then_some(Self { start, end })
    }

    pub(crate) fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// The least window that holds `time` and `window`, if there is one.
    pub(crate) fn widen(window: Option<Self>, time: u64) -> Self {
        let Self { start, end } = window.unwrap_or(Self { start: time, end: time });
        Self { start: start.min(time), end: end.max(time) }
    }
}

fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

fn parse_window(text: &str) -> Result<[Option<Moment>; 2], String> {
    let (start, end) =
        text.split_once(',').ok_or("give two times with a comma between, such as 12.5,12.75")?;
    match [parse_moment(start.trim())?, parse_moment(end.trim())?] {
        [Some(Moment::Nanoseconds(start)), Some(Moment::Nanoseconds(end))]
        | [Some(Moment::Tsc(start)), Some(Moment::Tsc(end))]
            if start > end =>
        {
            Err("the first time is after the second".to_owned())
        }
        window => Ok(window),
    }
}

fn parse_moment(text: &str) -> Result<Option<Moment>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let moment = match hex_digits(text) {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(Moment::Tsc),
        None => parse_seconds(text).map(Moment::Nanoseconds),
    };
    moment
        .map(Some)
        .ok_or_else(|| format!("{text:?} is neither seconds, with up to 9 decimals, nor 0x and a TSC"))
}

/// In integers: a float cannot hold every nanosecond of a long uptime.
fn parse_seconds(text: &str) -> Option<u64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let valid = fraction.len() <= 9 && text != "." && !text.contains('+');
    valid.then(|| format!("{seconds}{fraction:0<9}").parse().ok())?
}

fn parse_cpus(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give CPU numbers and ranges, such as 0,2-3".to_owned()),
    }
}

fn parse_guest(text: &str) -> Result<GuestId, String> {
    let id = match hex_digits(text.trim()) {
        Some(digits) => u64::from_str_radix(digits, 16).map(GuestId::Vmcs),
        None => text.trim().parse().map(GuestId::Number),
    };
    id.map_err(|_| "give a VM's number or pid, a vCPU's thread id, or 0x and a VMCS".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact() {
        let late = Some(Moment::Nanoseconds(18_446_744_073_709_551_615));
        assert_eq!(
            parse_window(" .5, 18446744073.709551615"),
            Ok([Some(Moment::Nanoseconds(500_000_000)), late])
        );
        assert_eq!(parse_window(",0X1f"), Ok([None, Some(Moment::Tsc(31))]));
        assert_eq!(parse_window("7,"), Ok([Some(Moment::Nanoseconds(7_000_000_000)), None]));
    }

    #[test]
    fn unclear_times_are_refused() {
        for text in
            ["1", "2,1", "1,5,2,5", "1.0000000001,2", "-1,2", ".,1", "1e3,", "10%,20%", ",18446744074"]
        {
            assert!(parse_window(text).is_err(), "{text}");
        }
    }
}
