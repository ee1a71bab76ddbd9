//! trace_pipe text as people save it. Core reads each line; this finds the lines.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use ptcorr_core::pkvm::{Body, Event, Kind, Line};
use ptcorr_hosted::text::Escaped;
use serde::Serialize;

/// Bytes beyond this in one line are not kept, and make the line unreadable.
const LINE_LIMIT: usize = 1 << 16;
const SHOWN_BYTES: usize = 100;
/// The most ftrace instances with pKVM events, and the most CPUs with losses in all other instances together.
const MAX_INSTANCES: usize = 1 << 14;
/// An instance is a folder, whose name has at most this many bytes.
const INSTANCE_NAME_LEN: usize = 255;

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
    let mut text = Vec::new();
    // Nothing in memory fails to be read.
    let _ = DecodeReaderBytes::new(head).read_to_end(&mut text);
    let mut has_event = false;
    let mut note_event = |_| {
        has_event = true;
        Ok(())
    };
    !text.iter().any(|byte| matches!(byte, 0..=8 | 0x0e..=0x1a))
        || (read(head, &mut note_event).is_ok() && has_event)
}

/// Passes each event to `sink` as soon as its line has ended.
pub(super) fn read(text: impl Read, sink: &mut dyn FnMut(Event) -> Result<()>) -> Result<Unreadable> {
    let mut lines = Lines { text: BufReader::new(DecodeReaderBytes::new(text)), after_return: false };
    let (mut unreadable, mut instances, mut line) = (Unreadable::default(), Instances::default(), Vec::new());
    for number in 1.. {
        let ended = lines.next(&mut line)?;
        let parsed = Line::parse(&line);
        let problem = match parsed {
            _ if line.len() >= LINE_LIMIT => Some("it is too long".to_owned()),
            // A name that is cut looks like that of another event.
            Ok(Line::OtherEvent) | Err(_) if !ended => Some("the file ends inside it".to_owned()),
            Ok(parsed) => instances.pass_on(Line::instance(&line), parsed, sink).map(|()| None)?,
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

/// Tells the hypervisor's losses from those of other ftrace buffers in the same report.
#[derive(Default)]
struct Instances {
    with_pkvm_events: BTreeSet<Vec<u8>>,
    /// The events lost by each other instance and CPU. They count once that instance shows a pKVM event.
    held_losses: BTreeMap<(Vec<u8>, u32), u64>,
    /// The instance of a loss on the line before, which trace-cmd does not name again.
    continued: Option<Vec<u8>>,
}

impl Instances {
    fn pass_on(&mut self, named: &[u8], line: Line, sink: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let event = match line {
            Line::Event(event) => event,
            Line::OtherEvent => {
                self.continued = None;
                return Ok(());
            }
            _ => {
                // `--boundary` prints a remark in place of the event's line, or after a loss.
                self.continued =
                    self.continued.take().or_else(|| Some(named.to_vec()).filter(|it| !it.is_empty()));
                return Ok(());
            }
        };
        let continued = self.continued.take().filter(|_| named.is_empty() && event.body.kind() != Kind::Lost);
        let instance = continued.as_deref().unwrap_or(named);
        let instance = &instance[..instance.len().min(INSTANCE_NAME_LEN)];
        let is_known = self.with_pkvm_events.contains(instance);
        ensure!(
            self.with_pkvm_events.len().max(self.held_losses.len()) <= MAX_INSTANCES,
            "it names more than {MAX_INSTANCES} ftrace buffers; report only the hypervisor's"
        );
        if event.body.kind() == Kind::Lost {
            self.continued = Some(instance.to_vec());
            if !is_known {
                let count = self.held_losses.entry((instance.to_vec(), event.cpu)).or_default();
                *count = count.saturating_add(event.body.subject());
                return Ok(());
            }
        } else if !is_known {
            self.with_pkvm_events.insert(instance.to_vec());
            let own = (instance.to_vec(), 0)..=(instance.to_vec(), u32::MAX);
            for ((_, cpu), count) in self.held_losses.extract_if(own, |_, _| true) {
                sink(Event::new(cpu, 0, Body::new(Kind::Lost, &[count])))?;
            }
        }
        sink(event)
    }
}

/// Lines that end with LF or CR, or with the CR LF and CR CR LF that adb makes.
struct Lines<R> {
    text: R,
    /// The rest of a line end may follow. To look for it at once would hold back a live stream's last line.
    after_return: bool,
}

impl<R: BufRead> Lines<R> {
    /// Reads a line, and says whether it had an end.
    fn next(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        line.clear();
        for part in *b"\r\n" {
            if self.after_return && self.available()?.first() == Some(&part) {
                self.text.consume(1);
            }
        }
        loop {
            let bytes = self.available()?;
            let length = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(bytes.len());
            // No event holds a zero, and a serial console adds some.
            line.extend(bytes[..length].iter().filter(|byte| **byte != 0).take(LINE_LIMIT - line.len()));
            let (is_last, end) = (bytes.is_empty(), bytes.get(length).copied());
            self.text.consume(length + usize::from(end.is_some()));
            self.after_return = end == Some(b'\r');
            if is_last || end.is_some() {
                return Ok(!is_last);
            }
        }
    }

    /// A compressed file that is cut short simply ends.
    fn available(&mut self) -> io::Result<&[u8]> {
        match self.text.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(&[]),
            bytes => bytes,
        }
    }
}
