//! Records that say which code lies at an address.

use super::bytes::{Cursor, until_nul};
use super::record::{Mode, Record, RecordKind};
use super::sample_id::Task;

const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const PROT_EXEC: u32 = 4;
const KSYMBOL_UNREGISTER: u16 = 1;
/// The field that holds a build ID with its size, or a device and inode.
const IDENTITY_BYTES: u64 = 24;
const LONGEST_BUILD_ID: usize = 20;

/// A file was mapped.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Mmap<'a> {
    /// Who mapped it.
    pub task: Task,
    /// The first address.
    pub address: u64,
    /// The length in bytes.
    pub length: u64,
    /// The offset in the mapped file.
    pub file_offset: u64,
    /// Its path, which may hold any bytes.
    pub name: &'a [u8],
    /// The file's build ID, with `perf record --buildid-mmap`.
    pub build_id: Option<&'a [u8]>,
    /// Whether it may hold code.
    pub executable: bool,
}

impl<'a> Mmap<'a> {
    pub(super) fn read(record: &Record<'a>, fields: &mut Cursor<'a>) -> Option<Self> {
        let (task, address, length, file_offset) =
            (Task::read(fields)?, fields.u64()?, fields.u64()?, fields.u64()?);
        let (mut build_id, mut executable) = (None, record.misc() & MISC_MMAP_DATA == 0);
        if record.kind() == RecordKind::MMAP2 {
            if let [size, _, _, _, id @ ..] = fields.take(IDENTITY_BYTES)?
                && record.misc() & MISC_MMAP_BUILD_ID != 0
            {
                build_id = id.get(..usize::from(*size)).filter(|id| !id.is_empty());
            }
            let (protection, _flags) = (fields.u32()?, fields.u32()?);
            // perf gives no protection to the kernel's text when it makes up these records.
            executable &= protection & PROT_EXEC != 0 || record.mode().is_kernel();
        }
        Some(Self { task, address, length, file_offset, name: until_nul(fields.rest), build_id, executable })
    }
}

/// The kernel changed its own code.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct TextPoke<'a> {
    /// The first address.
    pub address: u64,
    /// The bytes before; none where the code is new.
    pub old: &'a [u8],
    /// The bytes after; none where the code is gone.
    pub new: &'a [u8],
}

impl<'a> TextPoke<'a> {
    pub(super) fn read(fields: &mut Cursor<'a>) -> Option<Self> {
        let (address, old, new) = (fields.u64()?, fields.u16()?, fields.u16()?);
        Some(Self { address, old: fields.take(old.into())?, new: fields.take(new.into())? })
    }
}

/// The kernel made or removed some code, such as a BPF program.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Ksymbol<'a> {
    /// The first address.
    pub address: u64,
    /// The length in bytes.
    pub length: u32,
    /// Whether it is gone.
    pub removed: bool,
    /// Its name, which may hold any bytes.
    pub name: &'a [u8],
}

impl<'a> Ksymbol<'a> {
    pub(super) fn read(fields: &mut Cursor<'a>) -> Option<Self> {
        let (address, length, _kind, flags) = (fields.u64()?, fields.u32()?, fields.u16()?, fields.u16()?);
        Some(Self { address, length, removed: flags & KSYMBOL_UNREGISTER != 0, name: until_nul(fields.rest) })
    }
}

/// The build ID of a file that was mapped.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct BuildId<'a> {
    /// For a guest's file, the process that runs the guest.
    pub pid: u32,
    /// Whose code it is.
    pub mode: Mode,
    /// The ID. Before perf 5.10, a shorter one is filled up with zeros to 20 bytes.
    pub id: &'a [u8],
    /// Its path, which may hold any bytes.
    pub name: &'a [u8],
}

impl<'a> BuildId<'a> {
    pub(super) fn read(record: &Record<'a>) -> Option<Self> {
        let mut fields = record.fields;
        let (pid, identity) = (fields.u32()?, fields.take(IDENTITY_BYTES)?);
        let (id, rest) = identity.split_at_checked(LONGEST_BUILD_ID)?;
        let id =
            if record.misc() & MISC_BUILD_ID_SIZE == 0 { id } else { id.get(..(*rest.first()?).into())? };
        Some(Self { pid, mode: record.mode(), id, name: until_nul(fields.rest) })
    }
}
