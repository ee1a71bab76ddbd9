//! The container in which perf saves the text of each recorded tracepoint's format.

use crate::perf_data::ByteOrder;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Walks tracing data. Nothing in it is aligned, and its numbers are in the recorded machine's order.
pub(super) struct TracingData<'a> {
    pub(super) rest: &'a [u8],
    pub(super) order: ByteOrder,
}

impl<'a> TracingData<'a> {
    /// Calls `visit` with each format's system and text. `None` where the data is cut or is none; `rest`
    /// then starts at the item at fault.
    pub(super) fn walk(&mut self, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        self.rest = self.rest.strip_prefix(MAGIC)?;
        let _version = self.string()?;
        let [big_endian, _size_of_long] = self.array()?;
        self.order = if big_endian == 0 { ByteOrder::Little } else { ByteOrder::Big };
        let _page_size = self.u32()?;
        for _header_page_and_header_event in 0..2 {
            self.string()?;
            self.text()?;
        }
        for _ftrace_format in 0..self.u32()? {
            self.text()?;
        }
        for _ in 0..self.u32()? {
            let system = self.string()?;
            for _ in 0..self.u32()? {
                visit(system, self.text()?);
            }
        }
        Some(())
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        let bytes = self.array()?;
        Some(match self.order {
            ByteOrder::Little => u32::from_le_bytes(bytes),
            ByteOrder::Big => u32::from_be_bytes(bytes),
        })
    }

    /// Bytes up to a NUL.
    fn string(&mut self) -> Option<&'a [u8]> {
        let (string, rest) = self.rest.split_at_checked(self.rest.iter().position(|&byte| byte == 0)?)?;
        self.rest = rest.get(1..)?;
        Some(string)
    }

    /// Bytes after their 64-bit length.
    fn text(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.rest.split_first_chunk()?;
        let length = match self.order {
            ByteOrder::Little => u64::from_le_bytes(*length),
            ByteOrder::Big => u64::from_be_bytes(*length),
        };
        let (text, rest) = rest.split_at_checked(usize::try_from(length).ok()?)?;
        self.rest = rest;
        Some(text)
    }
}
