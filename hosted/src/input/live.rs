//! Streams that never end, as a hypervisor's `trace_pipe` does.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use ptcorr_core::pkvm::Line;

/// How much text may come before the first event.
const HEAD_LIMIT: usize = 1 << 20;

/// Whether a whole line of `text` is a pKVM event.
pub(super) fn is_pkvm_text(text: &[u8]) -> bool {
    let mut lines = text.split(|byte| matches!(byte, b'\n' | b'\r'));
    lines.next_back();
    lines.any(|line| matches!(Line::parse(line), Ok(Line::Event(_))))
}

/// Reads no further than it takes to tell whether a stream is pKVM text. Gives those bytes and the answer.
pub(super) fn read_head(mut stream: &File) -> io::Result<(Vec<u8>, bool)> {
    let (mut head, mut chunk, mut line_start) = (Vec::new(), [0; 1 << 12], 0);
    while head.len() < HEAD_LIMIT {
        let fresh = match stream.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            count => &chunk[..count?],
        };
        head.extend(fresh);
        // Every binary format has a zero early on.
        if fresh.is_empty() || fresh.contains(&0) {
            break;
        }
        if let Some(end) = fresh.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')) {
            if is_pkvm_text(&head[line_start..]) {
                return Ok((head, true));
            }
            line_start = head.len() - fresh.len() + end;
        }
    }
    Ok((head, false))
}
