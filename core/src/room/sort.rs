//! A heapsort, since the standard library's sorts either allocate or can panic.

/// Sorts in place. Items with equal keys may change places, unless all are in order already.
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.iter().zip(items.iter().skip(1)).all(|(one, next)| key(one) <= key(next)) {
        return;
    }
    for root in (0..items.len() / 2).rev() {
        sink(items, root, &key);
    }
    let mut heap = items;
    while let [greatest, .., last] = heap {
        core::mem::swap(greatest, last);
        heap = heap.split_last_mut().map_or(&mut [], |(_, rest)| rest);
        sink(heap, 0, &key);
    }
}

/// Moves the item at `at` down until neither child is greater.
fn sink<T, K: Ord>(heap: &mut [T], mut at: usize, key: &impl Fn(&T) -> K) {
    while let Some((above, below)) = heap.split_at_mut_checked(at.saturating_mul(2).saturating_add(1)) {
        let is_second = matches!(&*below, [first, second, ..] if key(first) < key(second));
        let child_at = above.len() + usize::from(is_second);
        match (above.get_mut(at), below.get_mut(usize::from(is_second))) {
            (Some(parent), Some(child)) if key(parent) < key(child) => core::mem::swap(parent, child),
            _ => return,
        }
        at = child_at;
    }
}
