//! Finding the files that processes mapped, and modules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::elf::Elf;
use super::notes::Notes;
use super::paths::ImagePaths;
use super::processes::Machine;
use super::records::RecordedFile;

pub(crate) struct MappedFile {
    pub(crate) recorded: RecordedFile,
    elf: OnceLock<Option<Elf>>,
}

impl MappedFile {
    pub(super) fn new(recorded: RecordedFile) -> Self {
        Self { recorded, elf: OnceLock::new() }
    }

    /// The copy in perf's cache, else the file at its own path. A file that is nowhere gets no note.
    pub(super) fn elf(&self, paths: &ImagePaths, notes: &Notes) -> Option<&Elf> {
        let load = || {
            let cached = self.recorded.build_id.as_deref().and_then(|id| paths.cached(id));
            let cached = cached.into_iter().flat_map(|entry| [entry.join("elf"), entry.join("vdso"), entry]);
            self.first_matching(cached.chain(self.own_path(paths)), notes)
        };
        self.elf.get_or_init(load).as_ref()
    }

    /// The file to which the symbols of a stripped one were moved.
    pub(super) fn debug_elf(&self, paths: &ImagePaths, notes: &Notes) -> Option<Elf> {
        let build_id = self.elf(paths, notes)?.build_id.as_deref()?;
        let places = [paths.cached(build_id).map(|entry| entry.join("debug")), paths.debug_file(build_id)];
        self.first_matching(places.into_iter().flatten(), notes)
    }

    fn first_matching(&self, places: impl Iterator<Item = PathBuf>, notes: &Notes) -> Option<Elf> {
        let open =
            |path: &Path| notes.accept(path, Elf::open_matching(path, self.recorded.build_id.as_deref()));
        places.filter(|path| path.is_file()).find_map(|path| open(&path))
    }

    fn own_path(&self, paths: &ImagePaths) -> Option<PathBuf> {
        let root = match self.recorded.machine {
            Machine::Host => paths.host_root(),
            Machine::Nested => return None,
            Machine::Guest(pid) => paths.guest_mount.as_ref()?.join(pid?.to_string()),
        };
        let path = Path::new(OsStr::from_bytes(&self.recorded.name)).strip_prefix("/").ok()?;
        // A guest names its files, and must not reach the host's with them.
        let stays_inside = path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        stays_inside.then(|| root.join(path))
    }
}
