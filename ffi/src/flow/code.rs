//! The traced code, and the cache of what decoders learn of it.

use core::ffi::c_void;

use ptcorr_core::flow::{Cache, Code, CodeSection, CodeSections, Image, Space};
use ptcorr_core::stream::Side;

use super::record::{
    PTCORR_FLOW_HAS_CR3, PTCORR_FLOW_HAS_TSC, PTCORR_FLOW_HAS_VMCS, PTCORR_FLOW_IN_GUEST,
    PTCORR_FLOW_IN_HOST, space_flags,
};
use crate::args::{Growable, array, array_mut, check, read_sized};
use crate::state::{self, Storage};
use crate::status::{PTCORR_E_NULL, PTCORR_E_RANGE, PTCORR_OK, ptcorr_status, status_of};

/// Bytes of code at an address. The sections of one address space must not overlap.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_flow_section {
    /// The address of the first byte.
    pub address: u64,
    /// The code.
    pub bytes: *const u8,
    /// How many bytes it has.
    pub length: usize,
    /// With `PTCORR_FLOW_HAS_VMCS`: bits 51:12 of the VMCS's address.
    pub vmcs: u64,
    /// With `PTCORR_FLOW_HAS_CR3`: the address of the page tables.
    pub cr3: u64,
    /// 0 for every address space. `PTCORR_FLOW_IN_HOST` or `PTCORR_FLOW_IN_GUEST`, `PTCORR_FLOW_HAS_VMCS` and
    /// `PTCORR_FLOW_HAS_CR3` each narrow that.
    pub flags: u64,
}

/// A section whose bytes `ptcorr_flow_code_from_sections` has checked, and its caller has vouched for.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct CheckedSection(ptcorr_flow_section);

impl From<CheckedSection> for CodeSection<'_> {
    fn from(CheckedSection(section): CheckedSection) -> Self {
        let has = |flag: u32| section.flags & u64::from(flag) != 0;
        let host = has(PTCORR_FLOW_IN_HOST).then_some(Side::Host);
        let space = Space {
            side: host.or(has(PTCORR_FLOW_IN_GUEST).then_some(Side::Guest)),
            vmcs: has(PTCORR_FLOW_HAS_VMCS).then_some(section.vmcs),
            cr3: has(PTCORR_FLOW_HAS_CR3).then_some(section.cr3),
        };
        // SAFETY: the caller vouched for the bytes, for as long as the code is used.
        let bytes = unsafe { array(section.bytes, section.length) }.unwrap_or_default();
        Self { address: section.address, bytes, space }
    }
}

/// An address in an address space, at a time. A field that is not known is 0, and lacks its flag.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_flow_place {
    /// `sizeof(ptcorr_flow_place)` in the library.
    pub size: u32,
    /// `PTCORR_FLOW_IN_*` and `PTCORR_FLOW_HAS_*`.
    pub flags: u32,
    /// The address.
    pub address: u64,
    /// The host's TSC.
    pub tsc: u64,
    /// Bits 51:12 of the loaded VMCS's address.
    pub vmcs: u64,
    /// The address of the page tables.
    pub cr3: u64,
}

/// Names the image that holds a place: code that is mapped together, such as a kernel with its modules.
///
/// Returns `PTCORR_OK` with a number of its own choice in `image`, or else `PTCORR_ABSENT`. Code that has
/// changed needs another number. It may lower `until` to the host TSC from which it must be asked again.
pub type ptcorr_flow_image_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        place: *const ptcorr_flow_place,
        image: *mut u32,
        until: *mut u64,
    ) -> ptcorr_status,
>;

/// Points `bytes` at some or all of an image's code from an address on, and returns how many bytes that is.
///
/// Returns 0 if the image does not hold the address. The bytes must last until either callback is next called.
pub type ptcorr_flow_read_fn = Option<
    unsafe extern "C" fn(context: *mut c_void, image: u32, address: u64, bytes: *mut *const u8) -> usize,
>;

/// Code that is found on demand, as in a guest's memory. The callbacks must not unwind, or use this code.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ptcorr_flow_callbacks {
    /// `sizeof(ptcorr_flow_callbacks)`.
    pub size: u32,
    /// Must be 0.
    pub flags: u32,
    /// Called when the address space changes, tracing begins, or the last image ends or lacks an address.
    pub image: ptcorr_flow_image_fn,
    /// Called for code that is not in the cache.
    pub read: ptcorr_flow_read_fn,
    /// Passed to both.
    pub context: *mut c_void,
}

// SAFETY: two `u32` and then words, with no padding; zero is a null pointer.
unsafe impl Growable for ptcorr_flow_callbacks {
    const FIRST_SIZE: usize = 8 + 3 * size_of::<usize>();
}

impl Code for ptcorr_flow_callbacks {
    fn image(&mut self, space: Space, address: u64, tsc: Option<u64>) -> Option<Image> {
        let place = ptcorr_flow_place {
            size: size_of::<ptcorr_flow_place>() as u32,
            flags: space_flags(space) | tsc.map_or(0, |_| PTCORR_FLOW_HAS_TSC),
            address,
            tsc: tsc.unwrap_or(0),
            vmcs: space.vmcs.unwrap_or(0),
            cr3: space.cr3.unwrap_or(0),
        };
        let mut image = Image { id: 0, until: u64::MAX };
        // SAFETY: the caller vouched for the callback and its context.
        let status = unsafe { self.image?(self.context, &place, &mut image.id, &mut image.until) };
        (status == PTCORR_OK).then_some(image)
    }

    fn read(&mut self, image: u32, address: u64) -> &[u8] {
        let mut bytes = core::ptr::null();
        // SAFETY: the caller vouched for the callback, and for its bytes until the next call, which ends the borrow.
        unsafe {
            let length = self.read.map_or(0, |read| read(self.context, image, address, &mut bytes));
            array(bytes, length).unwrap_or_default()
        }
    }
}

/// The traced code with its cache. Any number of decoders may use it, one at a time. It may be moved.
#[repr(C)]
pub struct ptcorr_flow_code {
    opaque: [u64; 32],
}

pub(crate) struct CachedCode {
    origin: Origin,
    cache: Cache<'static>,
}

enum Origin {
    Sections(CodeSections<'static, CheckedSection>),
    Callbacks(ptcorr_flow_callbacks),
}

impl CachedCode {
    pub(super) fn parts(&mut self) -> (&mut dyn Code, &mut Cache<'static>) {
        match &mut self.origin {
            Origin::Sections(sections) => (sections, &mut self.cache),
            Origin::Callbacks(callbacks) => (callbacks, &mut self.cache),
        }
    }
}

impl Storage for ptcorr_flow_code {
    type Value = CachedCode;
    const TAG: [u8; 4] = *b"flco";
}

/// The caller vouches for the pointers, and for the cache as long as the code is used.
unsafe fn init(
    code: *mut ptcorr_flow_code,
    code_size: usize,
    origin: Origin,
    cache: *mut c_void,
    cache_size: usize,
) -> Result<(), ptcorr_status> {
    let (words, count) = (cache.cast::<u64>(), cache_size / size_of::<u64>());
    // SAFETY: the same promise as this function's caller made. The words are written before they are borrowed.
    unsafe {
        state::clear(code, code_size)?;
        array_mut(words.cast::<core::mem::MaybeUninit<u64>>(), count)?.fill(core::mem::MaybeUninit::new(0));
        state::init(code, code_size, CachedCode { origin, cache: Cache::new(array_mut(words, count)?) })
    }
}

/// Prepares code that is a short list of sections.
///
/// `cache` is aligned to 8 bytes and has any size, even 0: that changes the speed and nothing else. A block of
/// code takes 48 bytes of it, and a busy kernel runs some 50,000. The code borrows the cache, the list and its
/// bytes. If any of those change, prepare it again. Returns `PTCORR_E_RANGE` for a section's unknown flag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_code_from_sections(
    code: *mut ptcorr_flow_code,
    code_size: usize,
    sections: *const ptcorr_flow_section,
    count: usize,
    cache: *mut c_void,
    cache_size: usize,
) -> ptcorr_status {
    const SIDES: u64 = (PTCORR_FLOW_IN_HOST | PTCORR_FLOW_IN_GUEST) as u64;
    const KNOWN: u64 = SIDES | (PTCORR_FLOW_HAS_VMCS | PTCORR_FLOW_HAS_CR3) as u64;
    // SAFETY: the caller vouches for the pointers, for as long as the code is used.
    status_of(|| unsafe {
        check(code)?;
        let sections = array(sections.cast::<CheckedSection>(), count)?;
        for CheckedSection(section) in sections {
            array(section.bytes, section.length)?;
            if section.flags & !KNOWN != 0 || section.flags & SIDES == SIDES {
                return Err(PTCORR_E_RANGE);
            }
        }
        init(code, code_size, Origin::Sections(CodeSections(sections)), cache, cache_size)
    })
}

/// Prepares code that callbacks supply. It borrows their context, and a cache as for sections.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ptcorr_flow_code_from_callbacks(
    code: *mut ptcorr_flow_code,
    code_size: usize,
    callbacks: *const ptcorr_flow_callbacks,
    cache: *mut c_void,
    cache_size: usize,
) -> ptcorr_status {
    // SAFETY: the caller vouches for the pointers, for as long as the code is used.
    status_of(|| unsafe {
        let callbacks = read_sized(callbacks)?;
        if callbacks.flags != 0 {
            return Err(PTCORR_E_RANGE);
        }
        callbacks.image.zip(callbacks.read).ok_or(PTCORR_E_NULL)?;
        init(code, code_size, Origin::Callbacks(callbacks), cache, cache_size)
    })
}
