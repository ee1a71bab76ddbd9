//! The images, as the decoder asks for them.

use std::collections::HashMap;

use ptcorr_core::flow::{Code, Image, Space};
use ptcorr_core::recording::Owner;

use super::context::Locator;
use crate::images::{KERNEL_HALF, Machine, Process};

/// Code as it was from a host TSC on.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Version {
    /// A kernel, which all its processes and vCPUs share, with the files that lie everywhere.
    Shared(Machine, u64),
    Mapped(Process, u64),
}

/// Numbers the versions of code, for one block cache.
pub(super) struct NumberedCode<'f, 'a> {
    locator: &'f Locator<'f, 'a>,
    /// Whose trace is being decoded.
    pub(super) owner: Owner,
    versions: Vec<Version>,
    ids: HashMap<Version, u32>,
}

impl<'f, 'a> NumberedCode<'f, 'a> {
    pub(super) fn new(locator: &'f Locator<'f, 'a>) -> Self {
        Self { locator, owner: Owner::Cpu(0), versions: Vec::new(), ids: HashMap::new() }
    }

    fn id(&mut self, version: Version) -> u32 {
        *self.ids.entry(version).or_insert_with(|| {
            self.versions.push(version);
            self.versions.len() as u32 - 1
        })
    }
}

impl Code for NumberedCode<'_, '_> {
    fn image(&mut self, space: Space, address: u64, time: Option<u64>) -> Option<Image> {
        let (images, tsc) = (self.locator.images, time.unwrap_or(u64::MAX - 1));
        let context = self.locator.context(self.owner, space, time);
        let (process, machine) = (context.process, context.process.machine);
        if !images.shared_code(machine, address, tsc).is_empty() {
            let unchanged = images.kernel(machine).unchanged(tsc);
            return Some(Image {
                id: self.id(Version::Shared(machine, unchanged.start)),
                until: unchanged.end,
            });
        }
        let version = Version::Mapped(process, images.unchanged(process, tsc).start);
        let is_mapped = address < KERNEL_HALF && !images.mapped_code(process, address, tsc).is_empty();
        is_mapped.then(|| Image { id: self.id(version), until: context.valid.end })
    }

    fn read(&mut self, image: u32, address: u64) -> &[u8] {
        match self.versions[image as usize] {
            Version::Shared(machine, tsc) => self.locator.images.shared_code(machine, address, tsc),
            Version::Mapped(..) if address >= KERNEL_HALF => &[],
            Version::Mapped(process, tsc) => self.locator.images.mapped_code(process, address, tsc),
        }
    }
}
