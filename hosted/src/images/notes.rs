//! What is wrong with the files of code and symbols.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::text::shown;

/// Sorted, so that their order does not depend on which thread met a file first.
#[derive(Default)]
pub(crate) struct Notes(Mutex<BTreeSet<String>>);

impl Notes {
    pub(crate) fn add(&self, note: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(note);
    }

    /// The value, or else a note on why the file is of no use.
    pub(crate) fn accept<T>(&self, path: &Path, loaded: Result<T>) -> Option<T> {
        loaded.map_err(|error| self.add(format!("{} is not used: {error:#}", shown(path)))).ok()
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
