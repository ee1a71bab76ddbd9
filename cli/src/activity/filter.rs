//! `--time`, `--cpu` and `--vm`.

use std::fmt;
use std::ops::RangeInclusive;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Selection")]
pub(crate) struct Filter {
    /// Only from time A to time B: seconds as perf and trace_pipe print them, TSC values with 0x, or times
    /// from the start, such as 10ms,25ms or +1.5,+2. Either may be left out. Also perf's 0%-10% and 10%/2
    #[arg(long, value_name = "A,B", value_parser = parse_window)]
    pub(crate) time: Option<[Option<TimeBound>; 2]>,

    /// Only these CPUs, such as 0,2-3
    #[arg(long, short = 'C', value_name = "LIST", value_delimiter = ',', value_parser = parse_cpus)]
    cpu: Vec<RangeInclusive<u32>>,

    /// Only these VMs, each by its number in the report or its pid, or single vCPUs, by thread id or by
    /// VMCS with 0x. For pKVM, the thread ids in `vcpu=`
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_guest)]
    pub(crate) vm: Vec<GuestId>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum TimeBound {
    Nanoseconds(u64),
    Tsc(u64),
    /// Nanoseconds after the trace starts.
    FromStart(u64),
    /// So far through the trace, where [`WHOLE_TRACE`] is its end.
    Share(u64),
}

/// 100%, in the billionths of a percent that [`TimeBound::Share`] counts.
pub(crate) const WHOLE_TRACE: u64 = 100_000_000_000;

impl TimeBound {
    /// Whether it counts from the trace's start.
    pub(crate) fn is_relative(self) -> bool {
        matches!(self, Self::FromStart(_) | Self::Share(_))
    }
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

    /// Whether `--time` counts from the trace's start, and so means something in any recording.
    pub(crate) fn has_relative_time(&self) -> bool {
        self.time.into_iter().flatten().flatten().any(TimeBound::is_relative)
    }

    pub(crate) fn is_set(&self) -> bool {
        self.time.is_some() || !self.cpu.is_empty() || !self.vm.is_empty()
    }
}

fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

fn parse_window(text: &str) -> Result<[Option<TimeBound>; 2], String> {
    use TimeBound::{FromStart, Nanoseconds, Share, Tsc};
    if text.matches([',', '/']).count() + text.matches("%-").count() > 1 {
        return Err("give one range of time, with a point before any decimals".to_owned());
    }
    if let Some((size, number)) = text.split_once('/') {
        return parse_slice(size.trim(), number.trim());
    }
    let (start, end) = text
        .split_once(',')
        .or_else(|| text.split_once('-').filter(|(start, _)| start.trim_end().ends_with('%')))
        .ok_or(
            "give two times with a comma between, such as 12.5,12.75 or 10ms,25ms, or a share such as 0%-10%",
        )?;
    match [parse_moment(start.trim())?, parse_moment(end.trim())?] {
        [Some(start), Some(end)] if start.is_relative() != end.is_relative() => Err(
            "one time counts from the start and the other does not; give both the same way, as in 0ms,5ms"
                .to_owned(),
        ),
        [Some(Nanoseconds(start)), Some(Nanoseconds(end))]
        | [Some(Tsc(start)), Some(Tsc(end))]
        | [Some(FromStart(start)), Some(FromStart(end))]
        | [Some(Share(start)), Some(Share(end))]
            if start > end =>
        {
            Err("the first time is after the second".to_owned())
        }
        window => Ok(window),
    }
}

/// perf's `10%/2`: the second slice of 10%.
fn parse_slice(size: &str, number: &str) -> Result<[Option<TimeBound>; 2], String> {
    let (Ok(Some(TimeBound::Share(size @ 1..))), Ok(number @ 1..)) =
        (parse_moment(size), number.parse::<u64>())
    else {
        return Err("give a percentage and a slice's number from 1, such as 10%/2".to_owned());
    };
    match size.checked_mul(number) {
        Some(end @ ..=WHOLE_TRACE) => Ok([end - size, end].map(|share| Some(TimeBound::Share(share)))),
        _ => Err("that slice ends after 100%".to_owned()),
    }
}

fn parse_moment(text: &str) -> Result<Option<TimeBound>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let moment = if let Some(digits) = hex_digits(text) {
        u64::from_str_radix(digits, 16).ok().map(TimeBound::Tsc)
    } else if let Some(percent) = text.strip_suffix('%') {
        parse_decimal(percent.trim_end(), 9).filter(|share| *share <= WHOLE_TRACE).map(TimeBound::Share)
    } else if text.starts_with('+') || text.ends_with(['s', 'S']) {
        parse_duration(text.strip_prefix('+').unwrap_or(text)).map(TimeBound::FromStart)
    } else {
        parse_decimal(text, 9).map(TimeBound::Nanoseconds)
    };
    moment.map(Some).ok_or_else(|| {
        format!(
            "{text:?} is not seconds with up to 9 decimals, 0x and a TSC, a time from the start such as 10ms, \
             or a percentage up to 100%"
        )
    })
}

/// Nanoseconds, from a number with `ns`, `us`, `ms` or `s`. With no unit it is seconds.
pub(crate) fn parse_duration(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let units = [("ns", 0), ("us", 3), ("µs", 3), ("μs", 3), ("ms", 6), ("s", 9), ("", 9)];
    let (number, places) =
        units.iter().find_map(|(unit, places)| Some((text.strip_suffix(unit)?, *places)))?;
    parse_decimal(number.trim_end(), places)
}

/// The number times ten to the power of `places`. A float could not hold every nanosecond of a long uptime.
fn parse_decimal(text: &str, places: usize) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let valid = fraction.len() <= places && !matches!(text, "" | ".") && !text.contains('+');
    valid.then(|| format!("{whole}{fraction:0<places$}").parse().ok())?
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
        let late = Some(TimeBound::Nanoseconds(18_446_744_073_709_551_615));
        assert_eq!(
            parse_window(" .5, 18446744073.709551615"),
            Ok([Some(TimeBound::Nanoseconds(500_000_000)), late])
        );
        assert_eq!(parse_window(",0X1f"), Ok([None, Some(TimeBound::Tsc(31))]));
        assert_eq!(parse_window("7,"), Ok([Some(TimeBound::Nanoseconds(7_000_000_000)), None]));
    }

    #[test]
    fn times_count_from_the_start_with_a_unit_or_a_plus() {
        let from_start = |start, end| Ok([start, end].map(|time| Some(TimeBound::FromStart(time))));
        assert_eq!(parse_window("10ms, 2.5 S"), from_start(10_000_000, 2_500_000_000));
        assert_eq!(parse_window("+7ns,+.5"), from_start(7, 500_000_000));
        assert_eq!(parse_window("1.5µs,2us"), from_start(1500, 2000));
    }

    #[test]
    fn percentages_are_perfs() {
        let second_tenth = Ok([1, 2].map(|tenths| Some(TimeBound::Share(WHOLE_TRACE / 10 * tenths))));
        for text in ["10%/2", "10%-20%", "10%,20%", " 10.0 % - 20 % "] {
            assert_eq!(parse_window(text), second_tenth, "{text}");
        }
    }

    #[test]
    fn unclear_times_are_refused() {
        let absolute = ["1", "2,1", "1,5,2,5", "1.0000000001,2", "-1,2", ".,1", "1e3,", ",18446744074"];
        let relative = ["12.5,+1", "2ms,1ms", "ms,", "1.5ns,", "++1,", "+,", "1m,"];
        let shares = ["10%/0", "10%/11", "0%/1", "0%-101%", "20%-10%", "10%/1,10%/3", "0%-10%,30%-40%"];
        for text in [&absolute[..], &relative, &shares].concat() {
            assert!(parse_window(text).is_err(), "{text}");
        }
    }
}
