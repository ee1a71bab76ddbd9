//! Files for everyone to read, in a folder that they share with others.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::destination::Destination;
use super::{OutputFile, write_error};

/// Readable by all, as far as the umask allows.
const PUBLIC_MODE: u32 = 0o666;

/// Writes each name and its contents into `folder`, which is made if need be and may hold anything else.
///
/// No file gets its name until all are written. One that is there already with other contents needs `overwrite`.
pub fn write_public_files(folder: &Path, files: &[(String, Vec<u8>)], overwrite: bool) -> Result<()> {
    Destination::refuse_standard_output(folder)?;
    fs::create_dir_all(folder).map_err(|error| write_error(folder, &error))?;
    let mut written = Vec::new();
    for (name, contents) in files {
        let mut destination = Destination::new(&folder.join(name), None, overwrite)?;
        let has_same_size = destination.existing().is_some_and(|it| it.len() == contents.len() as u64);
        if has_same_size && fs::read(&destination.path).is_ok_and(|found| found == *contents) {
            continue;
        }
        destination.mode = PUBLIC_MODE;
        let mut file = OutputFile::checked(destination)?;
        file.write_all(contents)?;
        written.push(file);
    }
    written.into_iter().try_for_each(OutputFile::commit)
}
