//! Where the decoder gets its code from.

use crate::stream::Side;

/// An address space, as far as the trace shows it.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Space {
    /// Who runs. It is unknown only if a VMCS is loaded and no PIP has come, as in a trace of user mode alone.
    pub side: Option<Side>,
    /// Bits 51:12 of the loaded VMCS's address, as perf prints them. It stays loaded while the host runs.
    pub vmcs: Option<u64>,
    /// The address of the page tables.
    pub cr3: Option<u64>,
}

/// Code that is mapped together, such as a kernel with its modules, or a process.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Image {
    /// Names the code in the cache, so code that has changed needs another id, or a cleared cache.
    /// Decoding is fastest where few branches lead from one image to another.
    pub id: u32,
    /// The host TSC from which the decoder must ask again, or `u64::MAX`.
    pub until: u64,
}

/// The code that was traced.
pub trait Code {
    /// The image that holds an address at a host TSC.
    ///
    /// The decoder asks when the space changes, tracing begins, or the last image ends or lacks the address.
    fn image(&mut self, space: Space, address: u64, tsc: Option<u64>) -> Option<Image>;

    /// Some or all of an image's bytes from an address on, or none if it does not hold that address.
    fn read(&mut self, image: u32, address: u64) -> &[u8];
}

/// Bytes of code at an address.
#[derive(Clone, Copy, Debug)]
pub struct CodeSection<'a> {
    /// The address of the first byte.
    pub address: u64,
    /// The code.
    pub bytes: &'a [u8],
    /// The spaces that hold it: what is `None` here may be anything. An unknown side counts as the host.
    pub space: Space,
}

impl<'a> CodeSection<'a> {
    /// A section of every address space.
    pub const fn new(address: u64, bytes: &'a [u8]) -> Self {
        Self { address, bytes, space: Space { side: None, vmcs: None, cr3: None } }
    }

    fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(offset..).filter(|bytes| !bytes.is_empty())
    }

    fn is_in(&self, space: Space) -> bool {
        self.space.side.is_none_or(|side| side == space.side.unwrap_or(Side::Host))
            && self.space.vmcs.is_none_or(|vmcs| Some(vmcs) == space.vmcs)
            && self.space.cr3.is_none_or(|cr3| Some(cr3) == space.cr3)
    }
}

/// Code that never changes, as a short list. The sections of one address space must not overlap.
#[derive(Clone, Copy, Debug)]
pub struct CodeSections<'a, S = CodeSection<'a>>(pub &'a [S]);

/// Sections of the same spaces make one image, which is named after the first of them.
impl<'a, S: Copy + Into<CodeSection<'a>>> Code for CodeSections<'a, S> {
    fn image(&mut self, space: Space, address: u64, _tsc: Option<u64>) -> Option<Image> {
        let mut all = self.0.iter().map(|section| (*section).into());
        let found =
            all.clone().find(|section| section.is_in(space) && section.bytes_at(address).is_some())?;
        let first = all.position(|section| section.space == found.space)?;
        Some(Image { id: first as u32, until: u64::MAX })
    }

    fn read(&mut self, image: u32, address: u64) -> &[u8] {
        let mut rest = self.0.iter().skip(image as usize).map(|section| (*section).into()).peekable();
        let space = rest.peek().map(|first| first.space);
        rest.find_map(|section| section.bytes_at(address).filter(|_| Some(section.space) == space))
            .unwrap_or_default()
    }
}
