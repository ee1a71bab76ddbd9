//! Which VM of one recording is which of another.

use std::collections::HashMap;

use crate::activity::pt::holders::own_name;
use crate::activity::pt::source::Pt;

/// A VM's own name, its pid and its least VMCS. The first that two VMs both have says whether they are the same.
type Marks = [Option<String>; 3];

/// For each VM of `after`, the same one in `before`: by its marks, or because it is the only one left on each
/// side, as when a VM was started again.
pub(super) fn twins(before: &Pt<'_>, after: &Pt<'_>) -> Vec<Option<usize>> {
    pair(&marks(before), &marks(after))
}

fn marks(source: &Pt<'_>) -> Vec<Marks> {
    let guests = &source.guests;
    let vms = guests.vms().iter().enumerate();
    vms.map(|(index, vm)| {
        let vmcs = guests.vcpus()[vm.vcpus.clone()].iter().filter_map(|vcpu| vcpu.vmcs).min();
        [own_name(source, index), vm.pid.map(|pid| pid.to_string()), vmcs.map(|vmcs| vmcs.to_string())]
    })
    .collect()
}

fn pair(earlier: &[Marks], later: &[Marks]) -> Vec<Option<usize>> {
    let (mut twins, mut is_taken) = (vec![None; later.len()], vec![false; earlier.len()]);
    let conflict = |one: &Marks, other: &Marks, levels: usize| {
        (0..levels).any(|level| one[level].is_some() && other[level].is_some() && one[level] != other[level])
    };
    for level in 0..3 {
        let mut by_mark = HashMap::<_, Vec<_>>::new();
        for (vm, marks) in earlier.iter().enumerate().rev().filter(|&(vm, _)| !is_taken[vm]) {
            by_mark.entry(&marks[level]).or_default().push(vm);
        }
        by_mark.remove(&None);
        for (twin, marks) in twins.iter_mut().zip(later).filter(|(twin, _)| twin.is_none()) {
            let Some(namesakes) = by_mark.get_mut(&marks[level]) else { continue };
            *twin = namesakes.pop_if(|vm| !conflict(&earlier[*vm], marks, level));
            twin.inspect(|&vm| is_taken[vm] = true);
        }
    }
    let gone: Vec<_> = (0..earlier.len()).filter(|&vm| !is_taken[vm]).collect();
    let new: Vec<_> = (0..later.len()).filter(|&vm| twins[vm].is_none()).collect();
    if let (&[gone], &[new]) = (&gone[..], &new[..])
        && !conflict(&earlier[gone], &later[new], 1)
    {
        twins[new] = Some(gone);
    }
    twins
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each VM is three characters, with `-` for a mark that it lacks.
    fn paired(earlier: &str, later: &str) -> Vec<Option<usize>> {
        let marks = |vm: &str| [0, 1, 2].map(|at| Some(vm[at..=at].to_owned()).filter(|mark| mark != "-"));
        let [earlier, later] = [earlier, later].map(|vms| vms.split(' ').map(marks).collect::<Vec<_>>());
        pair(&earlier, &later)
    }

    #[test]
    fn a_name_outweighs_a_pid_and_a_pid_a_vmcs() {
        assert_eq!(paired("a1x b2y", "b1x a2y"), [Some(1), Some(0)]);
        assert_eq!(paired("-1x -2y", "-2x a1y"), [Some(1), Some(0)]);
        assert_eq!(paired("--x -2y -3z", "-4y -5x"), [None, Some(0)]);
    }

    #[test]
    fn the_last_two_are_the_same_unless_their_names_differ() {
        assert_eq!(paired("-1x -2y", "-2y a3z"), [Some(1), Some(0)]);
        assert_eq!(paired("a1x", "b1x"), [None]);
    }
}
