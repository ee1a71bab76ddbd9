//! Writing results so that no failure loses a recording or leaves part of an output.

mod copy;
mod destination;
mod edit;
mod exclusive;
mod file;
mod folder;
mod in_place;
mod interrupt;
mod journal;
mod public;
mod replaceable;
mod undo_file;
mod way_back;

use std::io;
use std::path::Path;

pub use copy::PatchedCopy;
pub use edit::Edit;
pub use file::OutputFile;
pub use folder::OutputFolder;
pub use in_place::{InPlace, Start, undo};
pub use interrupt::{StopRequest, is_ignored, leave_signals_to_caller, survive_file_size_limit};
pub use public::write_public_files;
pub use replaceable::is_perfs;
pub(crate) use way_back::refuse_if_interrupted;

use crate::text::shown;

/// Says that `path` could not be written, why, and what to do.
fn write_error(path: &Path, error: &io::Error) -> io::Error {
    let advice = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space, or write elsewhere",
        io::ErrorKind::FileTooLarge => "; raise the limit on file size (ulimit -f), or write elsewhere",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            "; write to a folder that you may change"
        }
        io::ErrorKind::NotFound => "; make its folder first",
        io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty => {
            "; it appeared while ptcorr ran, and only --overwrite replaces it"
        }
        _ => "",
    };
    io::Error::new(error.kind(), format!("cannot write {}: {error}{advice}", shown(path)))
}
