//! Targets without vector registers.

use super::generic::Task;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Unit {}

pub(super) fn units() -> impl Iterator<Item = Unit> {
    core::iter::empty()
}

impl Unit {
    pub(super) fn name(self) -> &'static str {
        match self {}
    }

    pub(super) fn run<T: Task>(self, _: T) -> T::Output {
        match self {}
    }
}
