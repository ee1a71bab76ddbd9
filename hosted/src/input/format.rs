//! Telling a raw Intel PT stream from other files, which may hold one.

use infer::MatcherType;
use ptcorr_core::packet::find_psb;
use ptcorr_core::perf_data::File;

use super::live::is_pkvm_text;

/// How far into a file a raw stream must show a PSB: twice the longest PSB period.
pub(super) const RAW_PROBE_BYTES: usize = 128 << 20;

const TRACE_DAT_MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// A raw stream may start with any bytes, so a magic of two or three would now and then match by chance.
const WEAK_MAGICS: [&str; 8] = ["gz", "bz2", "Z", "swf", "ps", "eot", "crx", "cpio"];

/// Whether the bytes are Intel PT with no container: they hold a PSB, and are no archive.
pub fn is_raw_pt(bytes: &[u8]) -> bool {
    let is_other = bytes.starts_with(TRACE_DAT_MAGIC)
        || archive_kind(bytes).is_some_and(|kind| !WEAK_MAGICS.contains(&kind));
    !is_other && find_psb(&bytes[..bytes.len().min(RAW_PROBE_BYTES)]).is_some()
}

/// The usual extension of a compressed file or an archive.
fn archive_kind(bytes: &[u8]) -> Option<&'static str> {
    infer::get(bytes).filter(|kind| kind.matcher_type() == MatcherType::Archive).map(|kind| kind.extension())
}

/// Says what a file is that is neither a perf.data nor raw Intel PT, and what to do.
pub fn not_a_trace(name: &str, bytes: &[u8]) -> String {
    other_format(name, bytes).unwrap_or_else(|| {
        format!(
            "{name} is not a trace: it has neither a perf.data header nor an Intel PT sync point (PSB); record \
             with `perf record -e intel_pt//`"
        )
    })
}

/// The same, only for a file of a known kind that holds no bare hardware trace, such as an archive.
pub fn other_format(name: &str, bytes: &[u8]) -> Option<String> {
    if bytes.starts_with(TRACE_DAT_MAGIC) {
        return Some(format!(
            "{name} is a trace.dat of trace-cmd; for its pKVM events, pipe `trace-cmd report` into ptcorr"
        ));
    }
    if is_pkvm_text(&bytes[..bytes.len().min(1 << 20)]) {
        return Some(format!(
            "{name} holds pKVM events, not Intel PT; `ptcorr events`, `stats` and `timeline` read it"
        ));
    }
    let compressed =
        |tool: &str| format!("{name} is compressed with {tool}; expand it first, with `{tool} -d`");
    Some(match archive_kind(bytes)? {
        "gz" => compressed("gzip"),
        "bz2" => compressed("bzip2"),
        "zst" => compressed("zstd"),
        "lz" => compressed("lzip"),
        tool @ ("xz" | "lz4") => compressed(tool),
        kind @ ("tar" | "zip" | "7z" | "rar" | "cpio" | "ar") => {
            format!("{name} is a {kind} archive; unpack it, and name the recording inside")
        }
        _ => return None,
    })
}

/// Whether the start of a stream is worth reading on from.
pub(super) fn may_be_trace(bytes: &[u8]) -> bool {
    // A Perfetto trace starts with the tag of its first packet, which is also a newline.
    let is_perfetto = bytes.first() == Some(&b'\n') && !bytes.iter().take(1 << 16).all(u8::is_ascii);
    File::has_magic(bytes) || is_perfetto || archive_kind(bytes) == Some("gz") || is_raw_pt(bytes)
}
