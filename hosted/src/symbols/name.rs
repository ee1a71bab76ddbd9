//! Names as people read them.

use std::fmt::{self, Display};

use cpp_demangle::DemangleOptions;
use serde::{Serialize, Serializer};

use crate::text::Escaped;

/// A place in a function. It is shown, in JSON too, as `name+0x1a`.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Symbol {
    /// The function's name, demangled and safe to print.
    pub name: String,
    /// Bytes from its start.
    pub offset: u64,
}

impl Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}+{:#x}", self.name, self.offset))
    }
}

impl Serialize for Symbol {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A short mangled name can stand for an endless one.
const MAX_DEMANGLED_BYTES: usize = 4096;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Without parameters and hashes, as perf shows them.
fn demangled(name: &[u8]) -> Option<String> {
    use fmt::Write;
    let mut text = Bounded(String::new());
    match rustc_demangle::try_demangle(str::from_utf8(name).ok()?) {
        Ok(rust) => write!(text, "{rust:#}").ok()?,
        Err(_) => {
            let options = DemangleOptions::new().no_params().no_return_type();
            cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &options).ok()?;
        }
    }
    Some(text.0)
}

pub(crate) fn readable(name: &[u8]) -> String {
    let is_mangled = name.starts_with(b"_Z") || name.starts_with(b"_R");
    let demangled = if is_mangled { demangled(name) } else { None };
    Escaped(demangled.as_ref().map_or(name, |text| text.as_bytes())).to_string()
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn names_are_demangled_and_harmless() {
        assert_eq!(readable(b"_ZN3kvm4Vcpu3runEi"), "kvm::Vcpu::run");
        assert_eq!(readable(b"_ZN3vmm4vcpu3run17h0123456789abcdefE"), "vmm::vcpu::run");
        assert_eq!(readable(b"_RNvNtCs1234_3vmm4vcpu3run"), "vmm::vcpu::run");
        assert_eq!(readable(b"_Zero"), "_Zero");
        assert!(!readable(b"a\x1b[2J\nb").contains(['\x1b', '\n']));
    }
}
