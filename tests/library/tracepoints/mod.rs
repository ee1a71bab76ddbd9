//! Tracepoints, read by the formats that a recording carries.

mod c_api;
mod decoding;
mod formats;
mod real;

use ptcorr_core::tracepoint::{Formats, Tracepoint};
use ptcorr_tests::sim::tracing_data::{Format, tracing_data};

/// `kvm_exit` as Linux 5.10 has it on x86.
fn x86_exit() -> Format {
    let fields = ["u32 exit_reason", "u64 guest_rip", "u32 isa", "u64 info1", "u64 info2", "u32 vcpu_id"];
    Format::new("kvm:kvm_exit", 11, &fields)
}

fn pio() -> Format {
    Format::new("kvm:kvm_pio", 12, &["u32 rw", "u32 port", "u32 size", "u32 count", "u32 val"])
}

/// Decodes `raw` in a recording that has this format alone.
fn decode<'a>(format: &Format, raw: &'a [u8]) -> Option<Tracepoint<'a>> {
    let formats = Formats::parse(&tracing_data(std::slice::from_ref(format)));
    formats.decode(formats.kind_with_id(format.id.into())?, raw)
}
