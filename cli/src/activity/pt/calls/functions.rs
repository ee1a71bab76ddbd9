//! The host's functions in which each reason for an exit spends its time.

use std::io::{self, Write};

use anyhow::Result;
use ptcorr_hosted::flow::CallCost;
use serde::Serialize;

use super::flow::{flow_of, level_name};
use crate::activity::layout::{self, Unit};
use crate::activity::pt::source::Pt;

/// In JSON, a list of reasons.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct HostFunctions {
    reasons: Vec<ReasonFunctions>,
    #[serde(skip)]
    unit: Unit,
    #[serde(skip)]
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize)]
struct ReasonFunctions {
    /// `None` where no tracepoint tells.
    reason: Option<String>,
    #[serde(flatten)]
    total: Spent,
    functions: Vec<FunctionSpent>,
}

#[derive(Serialize)]
struct FunctionSpent {
    function: String,
    #[serde(flatten)]
    own: Spent,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
struct Spent {
    /// In the report's unit.
    time: u64,
    instructions: u64,
}

impl HostFunctions {
    /// Keeps the `top` functions of each reason.
    pub(crate) fn find(source: &Pt<'_>, top: usize) -> Result<Self> {
        let (classes, notes) =
            flow_of(source)?.host_functions(|exit| exit.reason, |level| level_name(source, level, ""))?;
        let spent = |cost: CallCost| Spent {
            time: source.time_base.duration(cost.ticks),
            instructions: cost.instructions,
        };
        let mut reasons = Vec::new();
        for (reason, functions) in classes {
            let ticks = functions.iter().map(|(_, cost)| cost.ticks).sum();
            let instructions = functions.iter().map(|(_, cost)| cost.instructions).sum();
            let functions = functions
                .into_iter()
                .take(top)
                .map(|(function, cost)| FunctionSpent { function, own: spent(cost) });
            let (reason, total) =
                (reason.map(|reason| reason.to_string()), spent(CallCost { ticks, instructions }));
            reasons.push(ReasonFunctions { reason, total, functions: functions.collect() });
        }
        reasons.sort_by(|one, other| (other.total, &one.reason).cmp(&(one.total, &other.reason)));
        Ok(Self { reasons, unit: source.time_base.unit(), notes })
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\nHost functions by exit reason (own time, without what they call)")?;
        if self.reasons.is_empty() {
            return writeln!(out, "  no exit's handling could be followed");
        }
        let mut rows = vec![layout::headings(&["reason", "function", "time", "share", "instructions"])];
        for ReasonFunctions { reason, total, functions } in &self.reasons {
            let row = |reason: &str, function: &str, own: Spent| {
                let (time, share) = (self.unit.show(own.time), layout::percent(own.time, total.time));
                vec![reason.to_owned(), function.to_owned(), time, share, own.instructions.to_string()]
            };
            rows.push(row(reason.as_deref().unwrap_or("unknown"), "(all)", *total));
            rows.extend(functions.iter().map(|function| row("", &function.function, function.own)));
        }
        layout::table(out, "<<>>>", &rows)
    }
}
