//! A collector's output, and pipe form turned into file form.
