//! Turns a recording in pipe form into file form.
