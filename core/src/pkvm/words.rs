//! Words and numbers in a line of text.

pub(super) fn digits(text: &[u8], radix: u32) -> Option<u64> {
    text.first()?;
    text.iter().try_fold(0_u64, |value, byte| {
        let digit = char::from(*byte).to_digit(16).filter(|digit| *digit < radix)?;
        value.checked_mul(radix.into())?.checked_add(digit.into())
    })
}

/// Text from a web page or a mail has no-break spaces. No event holds either of their bytes.
pub(super) fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, 0xc2 | 0xa0)
}

pub(super) fn trim(text: &[u8]) -> &[u8] {
    let text = split_while(text, is_space).1;
    let end = text.iter().rposition(|byte| !is_space(byte)).map_or(0, |last| last + 1);
    text.get(..end).unwrap_or_default()
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(is_space).filter(|word| !word.is_empty())
}

/// The first word, and all after it.
pub(super) fn next_word(text: &[u8]) -> (&[u8], &[u8]) {
    split_while(split_while(text, is_space).1, |byte| !is_space(byte))
}

/// The leading bytes that pass `test`, and the rest.
pub(super) fn split_while(text: &[u8], test: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at_checked(text.iter().take_while(|byte| test(byte)).count()).unwrap_or_default()
}

pub(super) fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let mut parts = text.splitn(2, |byte| *byte == separator);
    Some((parts.next()?, parts.next()?))
}
