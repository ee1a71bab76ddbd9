//! Keeping things in order in borrowed storage: a stable sort, and a small map.

use crate::room::{List, NoRoom, Room};

/// A stable sort that costs little where the items are nearly in order, as perf's records and the trace's are.
pub(super) fn merge_sort<'a, T: Copy + 'a, K: Ord>(
    items: &mut [T],
    room: &impl Room<'a>,
    key: impl Fn(&T) -> K,
) -> Result<(), NoRoom> {
    merge_sort_with(items, &mut List::default(), room, key)
}

/// The same, with space to work in that serves for many sorts.
pub(super) fn merge_sort_with<'a, T: Copy, K: Ord>(
    items: &mut [T],
    spare: &mut List<'a, T>,
    room: &impl Room<'a>,
    key: impl Fn(&T) -> K,
) -> Result<(), NoRoom> {
    sort_runs(items, usize::BITS, spare, room, &key).map(|_| ())
}

/// The most bytes of a fixed room that [`merge_sort`] takes, with the list that it sorts.
pub(super) const fn bytes_to_sort<T: Copy>(count: usize) -> usize {
    List::<T>::bytes_for(count).saturating_mul(2)
}

/// Sorts as many of the first items as make up to 2 to the power of `levels` runs, and returns their number.
fn sort_runs<'a, T: Copy, K: Ord>(
    items: &mut [T],
    levels: u32,
    spare: &mut List<'a, T>,
    room: &impl Room<'a>,
    key: &impl Fn(&T) -> K,
) -> Result<usize, NoRoom> {
    let fall = items.iter().zip(items.iter().skip(1)).position(|(one, next)| key(one) > key(next));
    let mut sorted = fall.map_or(items.len(), |last| last + 1);
    for level in 0..levels {
        let Some(rest) = items.get_mut(sorted..).filter(|rest| !rest.is_empty()) else { break };
        let end = sorted + sort_runs(rest, level, spare, room, key)?;
        merge(items.get_mut(..end).unwrap_or_default(), sorted, spare, room, key)?;
        sorted = end;
    }
    Ok(sorted)
}

/// The items before `middle` are in order, and so are the others. Only those that overlap are touched.
fn merge<'a, T: Copy, K: Ord>(
    items: &mut [T],
    middle: usize,
    spare: &mut List<'a, T>,
    room: &impl Room<'a>,
    key: &impl Fn(&T) -> K,
) -> Result<(), NoRoom> {
    let Some((left, [least, ..])) = items.split_at_checked(middle) else { return Ok(()) };
    let settled = middle - left.iter().rev().take_while(|item| key(item) > key(least)).count();
    spare.truncate(0);
    spare.extend(room, left.get(settled..).unwrap_or_default())?;
    let (mut to, mut from) = (settled, middle);
    for earlier in spare.iter() {
        let bar = key(earlier);
        while let Some(later) = items.get(from).copied().filter(|later| key(later) < bar) {
            items.get_mut(to).into_iter().for_each(|slot| *slot = later);
            (to, from) = (to + 1, from + 1);
        }
        items.get_mut(to).into_iter().for_each(|slot| *slot = *earlier);
        to += 1;
    }
    Ok(())
}

/// A map with few keys, each looked up many times.
pub(super) struct SmallMap<'a, K, V> {
    pub(super) entries: List<'a, (K, V)>,
    /// The most keys. A new one moves those above it, so this bounds the time too.
    limit: usize,
    last_used: usize,
    /// A key was turned away.
    pub(super) is_overfull: bool,
}

impl<'a, K: Copy + Ord, V: Copy> SmallMap<'a, K, V> {
    pub(super) fn new(limit: usize) -> Self {
        Self { entries: List::default(), limit, last_used: 0, is_overfull: false }
    }

    pub(super) fn get(&self, key: K) -> Option<&V> {
        find(&self.entries, key)
    }

    /// The value of a key, which is `fresh` if it is new. `None` if the map is full.
    #[inline]
    pub(super) fn entry(&mut self, room: &impl Room<'a>, key: K, fresh: V) -> Result<Option<&mut V>, NoRoom> {
        let holds_key = |map: &Self| map.entries.get(map.last_used).is_some_and(|entry| entry.0 == key);
        if !holds_key(self) {
            self.last_used = self.entries.partition_point(|entry| entry.0 < key);
        }
        if !holds_key(self) {
            if self.entries.len() >= self.limit {
                self.is_overfull = true;
                return Ok(None);
            }
            let mut carried = (key, fresh);
            self.entries.push(room, carried)?;
            self.entries.iter_mut().skip(self.last_used).for_each(|slot| core::mem::swap(slot, &mut carried));
        }
        Ok(self.entries.get_mut(self.last_used).map(|entry| &mut entry.1))
    }
}

/// The value of a key, among entries in order.
pub(super) fn find<K: Ord, V>(entries: &[(K, V)], key: K) -> Option<&V> {
    let entry = entries.get(entries.partition_point(|entry| entry.0 < key))?;
    (entry.0 == key).then_some(&entry.1)
}

/// The items that have this key, of those in order of it.
pub(super) fn with_key<T, K: Ord>(items: &[T], wanted: K, key: impl Fn(&T) -> K) -> &[T] {
    let later = items.get(items.partition_point(|item| key(item) < wanted)..).unwrap_or_default();
    later.get(..later.partition_point(|item| key(item) == wanted)).unwrap_or_default()
}

/// The items before the first that fails `test`, after which all fail. It is quick where they are few.
pub(super) fn leading<T>(items: &[T], test: impl Fn(&T) -> bool) -> &[T] {
    let mut reach = 1_usize;
    while items.get(reach).is_some_and(&test) {
        reach = reach.saturating_mul(4);
    }
    let near = items.get(..reach).unwrap_or(items);
    near.get(..near.partition_point(test)).unwrap_or_default()
}
