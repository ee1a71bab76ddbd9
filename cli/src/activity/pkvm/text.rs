//! trace_pipe text as people save it. Core reads each line; this finds the lines.

use std::io::{self, BufRead, Read};

use anyhow::Result;
use ptcorr_core::pkvm::{Event, Line};
use ptcorr_hosted::text::Escaped;
use serde::Serialize;

/// Bytes beyond this in one line are not kept, and make the line unreadable.
const LINE_LIMIT: usize = 1 << 16;
const SHOWN_BYTES: usize = 100;

/// The lines that could not be read.
#[derive(Default, Serialize)]
pub(super) struct Unreadable {
    pub(super) count: u64,
    pub(super) first: Option<BadLine>,
}

#[derive(Serialize)]
pub(super) struct BadLine {
    pub(super) number: u64,
    pub(super) text: String,
    pub(super) problem: String,
}

/// Whether a file that starts with `head` is text: it has no binary bytes, or it has an event.
pub(super) fn recognises(head: &[u8]) -> bool {
    let is_binary = |byte: &u8| matches!(byte, 0..=8 | 0x0e..=0x1a);
    let is_event = |line| matches!(Line::parse(line), Ok(Line::Event(_)));
    utf16_decoder(head).is_some() || !head.iter().any(is_binary) || head.split(is_line_end).any(is_event)
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn utf16_decoder(head: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match head {
        [0xff, 0xfe, _, 0, ..] | [b'\t'..0x7f, 0, b'\t'..0x7f, 0, b'\t'..0x7f, 0, b'\t'..0x7f, 0, ..] => {
            Some(u16::from_le_bytes)
        }
        [0xfe, 0xff, 0, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// Passes each event to `sink`, in the order of the file.
pub(super) fn read(mut text: impl BufRead, sink: &mut dyn FnMut(Event) -> Result<()>) -> Result<Unreadable> {
    match utf16_decoder(text.fill_buf()?) {
        Some(decode) => read_lines(io::BufReader::new(Narrowed { wide: text, decode }), sink),
        None => read_lines(text, sink),
    }
}

fn read_lines(mut text: impl BufRead, sink: &mut dyn FnMut(Event) -> Result<()>) -> Result<Unreadable> {
    let mut unreadable = Unreadable::default();
    let mut line = Vec::new();
    for number in 1.. {
        let ended = next_line(&mut text, &mut line)?;
        let problem = match Line::parse(&line) {
            _ if line.len() >= LINE_LIMIT => Some("it is too long".to_owned()),
            Ok(Line::Event(event)) => sink(event).map(|()| None)?,
            // A name that is cut looks like that of another event.
            Ok(Line::OtherEvent) | Err(_) if !ended => Some("the file ends inside it".to_owned()),
            Ok(_) => None,
            Err(error) => Some(error.to_string()),
        };
        if let Some(problem) = problem {
            unreadable.count += 1;
            let text = || Escaped(&line[..line.len().min(SHOWN_BYTES)]).to_string();
            unreadable.first.get_or_insert_with(|| BadLine { number, text: text(), problem });
        }
        if !ended {
            break;
        }
    }
    Ok(unreadable)
}

/// Reads a line, and says whether it had an end: LF or CR, or the CR LF and CR CR LF that adb makes.
fn next_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let bytes = available(text)?;
        let length = bytes.iter().position(is_line_end).unwrap_or(bytes.len());
        line.extend(&bytes[..length.min(LINE_LIMIT - line.len())]);
        let (is_last, has_end) = (bytes.is_empty(), length < bytes.len());
        text.consume(length);
        if is_last {
            return Ok(false);
        }
        if has_end {
            break;
        }
    }
    for part in *b"\r\r\n" {
        if available(text)?.first() == Some(&part) {
            text.consume(1);
        }
    }
    Ok(true)
}

/// A compressed file that is cut short simply ends.
fn available(text: &mut impl BufRead) -> io::Result<&[u8]> {
    match text.fill_buf() {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(&[]),
        bytes => bytes,
    }
}

/// UTF-16, which PowerShell's `>` writes, as ASCII. Events hold nothing else.
struct Narrowed<R> {
    wide: R,
    decode: fn([u8; 2]) -> u16,
}

impl<R: BufRead> Read for Narrowed<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        for (count, slot) in out.iter_mut().enumerate() {
            let mut unit = [0; 2];
            match self.wide.read_exact(&mut unit) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(count),
                result => result?,
            }
            *slot = match (self.decode)(unit) {
                0xfeff | 0xa0 => b' ',
                unit @ ..0x80 => unit as u8,
                _ => b'?',
            };
        }
        Ok(out.len())
    }
}
