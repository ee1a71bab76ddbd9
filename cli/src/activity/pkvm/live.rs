//! Reading a stream until it ends or the user presses Ctrl-C.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use ptcorr_hosted::output::StopRequest;

/// The longest that a request to stop goes unnoticed.
const PATIENCE: Duration = Duration::from_millis(50);
/// After that request, what is on its way is read for at most this long.
const LAST_CALL: Duration = Duration::from_millis(500);
const CHUNK_BYTES: usize = 1 << 16;

/// A thread does the reading, since a `trace_pipe` need not support `poll`.
pub(super) struct LiveStream<'a> {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    before_waiting: &'a dyn Fn() -> io::Result<()>,
    stop: StopRequest,
    stopping_since: Option<Instant>,
}

impl<'a> LiveStream<'a> {
    pub(super) fn new(stream: &File, before_waiting: &'a dyn Fn() -> io::Result<()>) -> io::Result<Self> {
        let stop = StopRequest::listen();
        let (mut stream, (sender, chunks)) = (stream.try_clone()?, mpsc::sync_channel(1));
        let mut bytes = vec![0; CHUNK_BYTES];
        thread::Builder::new().spawn(move || {
            loop {
                let chunk = match stream.read(&mut bytes) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Ok(0) => return,
                    count => count.map(|count| bytes[..count].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { chunks, chunk: Cursor::default(), before_waiting, stop, stopping_since: None })
    }

    fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        (self.before_waiting)()?;
        loop {
            if self.stop.has_come()
                && self.stopping_since.get_or_insert_with(Instant::now).elapsed() > LAST_CALL
            {
                return Ok(Vec::new());
            }
            match self.chunks.recv_timeout(PATIENCE) {
                Ok(chunk) => return chunk,
                Err(RecvTimeoutError::Timeout) if self.stopping_since.is_none() => {}
                Err(_) => return Ok(Vec::new()),
            }
        }
    }
}

impl Read for LiveStream<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = Cursor::new(self.next_chunk()?);
        }
        self.chunk.read(bytes)
    }
}
