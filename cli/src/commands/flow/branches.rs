//! The listings of branches and of instructions.

use std::io::Write;

use anyhow::Result;
use ptcorr_core::flow::{FlowKind, FlowRecord};
use ptcorr_core::stream::Side;
use ptcorr_core::vmx::BranchFlags;
use ptcorr_hosted::flow::Visit;
use ptcorr_hosted::text::Hex;
use serde::Serialize;

use super::line::{Address, Head, Printer, SymbolText};

/// The letters that perf gives the flags, from the lowest bit.
const FLAG_LETTERS: &str = "bcrosyiABExghDt";

fn flag_letters(flags: BranchFlags) -> String {
    FLAG_LETTERS
        .chars()
        .enumerate()
        .filter(|(bit, _)| flags.bits() >> bit & 1 != 0)
        .map(|(_, letter)| letter)
        .collect()
}

/// The first name that its flags fit.
fn branch_name(flags: BranchFlags) -> &'static str {
    use BranchFlags as Flags;
    const NAMES: [(BranchFlags, &str); 14] = [
        (Flags::TRACE_BEGIN, "trace-begin"),
        (Flags::VMENTRY, "vm-entry"),
        (Flags::VMEXIT, "vm-exit"),
        (Flags::TX_ABORT, "transaction-abort"),
        (Flags::ASYNC.union(Flags::INTERRUPT), "interrupt"),
        (Flags::ASYNC, "async"),
        (Flags::CALL.union(Flags::INTERRUPT), "int"),
        (Flags::RETURN.union(Flags::INTERRUPT), "iret"),
        (Flags::CALL.union(Flags::SYSCALLRET), "syscall"),
        (Flags::RETURN.union(Flags::SYSCALLRET), "sysret"),
        (Flags::CALL, "call"),
        (Flags::RETURN, "return"),
        (Flags::CONDITIONAL, "jcc"),
        (Flags::BRANCH, "jmp"),
    ];
    NAMES.iter().find(|(named, _)| flags.contains(*named)).map_or("jmp", |(_, name)| name)
}

fn kind_name(record: &FlowRecord) -> &'static str {
    if record.kind == FlowKind::Branch {
        branch_name(record.flags)
    } else {
        record.kind.name().to_str().unwrap_or_default()
    }
}

fn side_name(record: &FlowRecord) -> Option<&'static str> {
    record.space().side.map(|side| if side == Side::Guest { "guest" } else { "host" })
}

#[derive(Serialize)]
struct RecordLine<'t> {
    kind: &'static str,
    #[serde(flatten)]
    head: Head,
    side: Option<&'static str>,
    from: Option<Hex>,
    from_symbol: Option<SymbolText<'t>>,
    to: Option<Hex>,
    to_symbol: Option<SymbolText<'t>>,
    flags: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Hex>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tsc_is_estimate: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tsc_is_lower_bound: bool,
}

#[derive(Serialize)]
struct InstructionLine<'t> {
    kind: &'static str,
    #[serde(flatten)]
    head: &'t Head,
    side: Option<&'static str>,
    ip: Option<Hex>,
    symbol: Option<SymbolText<'t>>,
}

fn head(printer: &Printer<'_, '_>, visit: &Visit<'_, '_, '_>) -> Head {
    printer.head(visit.owner, visit.record.tsc(), visit.context.task.map(|task| task.tid), visit.context.vcpu)
}

fn print_record(
    printer: &Printer<'_, '_>,
    visit: &mut Visit<'_, '_, '_>,
    out: &mut impl Write,
) -> Result<()> {
    let (record, head) = (visit.record, head(printer, visit));
    let (kind, side, payload) = (kind_name(record), side_name(record), record.payload().map(Hex));
    let FlowRecord { tsc_is_estimate, tsc_is_lower_bound, flags, .. } = *record;
    let [from, to] = visit.ends().map(Address::from);
    if printer.json {
        let (Address(from, from_symbol), Address(to, to_symbol), flags) = (from, to, flag_letters(flags));
        let line = RecordLine {
            kind,
            head,
            side,
            from,
            from_symbol,
            to,
            to_symbol,
            flags,
            payload,
            tsc_is_estimate,
            tsc_is_lower_bound,
        };
        serde_json::to_writer(&mut *out, &line).map_err(std::io::Error::from)?;
        return Ok(writeln!(out)?);
    }
    write!(out, "{head} {:5}  {kind:11}  {from}", side.unwrap_or("-"))?;
    match (record.kind, payload) {
        (FlowKind::Branch, _) => write!(out, " => {to}")?,
        (_, Some(payload)) => write!(out, " payload={payload}")?,
        _ => {}
    }
    let remarks = [
        (flags.contains(BranchFlags::TRACE_END), " (trace ends)"),
        (flags.contains(BranchFlags::IN_TX), " (in transaction)"),
        (tsc_is_estimate, " (time estimated)"),
        (tsc_is_lower_bound, " (or later)"),
        (true, "\n"),
    ];
    Ok(remarks
        .iter()
        .filter(|(applies, _)| *applies)
        .try_for_each(|(_, remark)| out.write_all(remark.as_bytes()))?)
}

pub(super) fn print(printer: &Printer<'_, '_>, out: &mut impl Write) -> Result<Vec<String>> {
    printer.flow.visit(|visit| match visit.record.kind {
        FlowKind::Sync | FlowKind::Paging | FlowKind::End => Ok(()),
        _ => print_record(printer, visit, out),
    })
}

/// Instructions have the time of the branch that ends their run.
pub(super) fn print_instructions(printer: &Printer<'_, '_>, out: &mut impl Write) -> Result<Vec<String>> {
    printer.flow.visit(|visit| {
        let (head, side) = (head(printer, visit), side_name(visit.record));
        let start = if printer.json { String::new() } else { format!("{head} {:5}", side.unwrap_or("-")) };
        visit.instructions(|located| {
            let address @ Address(ip, symbol) = located.into();
            if !printer.json {
                return Ok(writeln!(out, "{start}  {address}")?);
            }
            let line = InstructionLine { kind: "instruction", head: &head, side, ip, symbol };
            serde_json::to_writer(&mut *out, &line).map_err(std::io::Error::from)?;
            Ok(writeln!(out)?)
        })?;
        if visit.record.kind.is_gap() { print_record(printer, visit, out) } else { Ok(()) }
    })
}
