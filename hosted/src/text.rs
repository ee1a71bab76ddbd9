//! Values as they appear in messages and reports.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ptcorr_core::correlate::GuestClock;
use serde::{Serialize, Serializer};

/// A 64-bit value as `0x...`; a string in JSON, whose readers often round large numbers.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Hex(pub u64);

impl Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A name from a recording, a guest or a symbol file, shown so that it cannot control a terminal.
#[derive(Clone, Copy)]
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(plain) = printable(self.0).filter(|text| !text.contains('\\')) {
            return f.pad(plain);
        }
        let mut escaped = String::new();
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character == '\\' || is_control(character) {
                    escaped.extend(character.escape_default());
                } else {
                    escaped.push(character);
                }
            }
            write!(escaped, "{}", chunk.invalid().escape_ascii())?;
        }
        f.pad(&escaped)
    }
}

impl Serialize for Escaped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Whether a character steers a terminal, or breaks, hides or reorders the text around it.
fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
        )
}

fn printable(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains(is_control))
}

/// `1 buffer`, `2 buffers`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A path for a message or a printed command. Pasted into a shell, it names the file.
pub fn shown(path: &Path) -> String {
    let looks_like_an_option = matches!(path.as_os_str().as_bytes(), [b'-', _, ..]);
    if looks_like_an_option { shell_word(Path::new(".").join(path)) } else { shell_word(path) }
}

/// One word of a printed command, quoted if the shell needs that.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "%+,-./:=@_".contains(it) || it > '\u{a0}';
    match printable(bytes) {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.to_owned(),
        Some(text) if let Ok(quoted) = shlex::try_quote(text) => quoted.into_owned(),
        // Only this form of quoting can spell a byte that must not be printed.
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}

/// A path as a JSON value: exact, or as [`shown`] if it is not UTF-8, which JSON cannot hold.
pub fn json_path(path: &Path) -> String {
    path.to_str().map_or_else(|| shown(path), str::to_owned)
}

/// A clock in the syntax of `--offsets`.
pub fn clock_text(clock: GuestClock) -> String {
    if clock.is_scaled() {
        format!("{:#x}*{:#x}", clock.offset(), clock.multiplier())
    } else {
        Hex(clock.offset()).to_string()
    }
}
