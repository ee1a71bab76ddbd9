//! An array that grows in borrowed storage.

use core::ops::{Deref, DerefMut};

use super::{NoRoom, Room, bytes_for};

const FIRST_CAPACITY: usize = 16;

/// Items in a row, for when their number is not known beforehand.
///
/// Growing leaves the old storage behind, so it can take four times what the items need.
#[derive(Debug)]
pub struct List<'a, T> {
    slots: &'a mut [T],
    len: usize,
}

impl<T> Default for List<'_, T> {
    fn default() -> Self {
        Self { slots: &mut [], len: 0 }
    }
}

impl<'a, T: Copy> List<'a, T> {
    /// The most bytes of a fixed room that a list takes on its way to `count` items.
    pub const fn bytes_for(count: usize) -> usize {
        let alignments = usize::BITS as usize * align_of::<T>();
        bytes_for::<T>(count.saturating_mul(4).saturating_add(FIRST_CAPACITY)).saturating_add(alignments)
    }

    /// Adds an item at the end.
    #[inline]
    pub fn push(&mut self, room: &impl Room<'a>, item: T) -> Result<(), NoRoom> {
        if self.len == self.slots.len() {
            self.reserve(room, self.len + 1, item)?;
        }
        *self.slots.get_mut(self.len).ok_or(NoRoom)? = item;
        self.len += 1;
        Ok(())
    }

    /// Adds items at the end.
    pub fn extend(&mut self, room: &impl Room<'a>, items: &[T]) -> Result<(), NoRoom> {
        let Some(first) = items.first() else { return Ok(()) };
        self.reserve(room, self.len.saturating_add(items.len()), *first)?;
        self.slots.iter_mut().skip(self.len).zip(items).for_each(|(slot, item)| *slot = *item);
        self.len += items.len();
        Ok(())
    }

    /// Makes space for `capacity` items in all. `fill` stands in the slots that are not used yet.
    #[cold]
    pub fn reserve(&mut self, room: &impl Room<'a>, capacity: usize, fill: T) -> Result<(), NoRoom> {
        if capacity > self.slots.len() {
            let capacity = capacity.max(self.slots.len().saturating_mul(2)).max(FIRST_CAPACITY);
            self.slots = room.lend_with(capacity, |index| self.get(index).copied().unwrap_or(fill))?;
        }
        Ok(())
    }

    /// How many items it can hold without growing.
    pub const fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Keeps the first `len` items, and all the storage.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The items, for as long as the room lends them.
    pub fn into_slice(self) -> &'a mut [T] {
        self.slots.get_mut(..self.len).unwrap_or_default()
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.slots.get(..self.len).unwrap_or_default()
    }
}

impl<T> DerefMut for List<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.slots.get_mut(..self.len).unwrap_or_default()
    }
}
