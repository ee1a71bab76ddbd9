//! Which VM of one recording is which of another.

use std::collections::BTreeMap;

use crate::activity::pt::holders::own_name;
use crate::activity::pt::report::tallies::Tallies;

/// For each VM of `after`, the same one in `before`: by its own name, its pid or a VMCS; or because it is the
/// only one left on each side, as when a VM was started again.
pub(super) fn twins(before: &Tallies<'_>, after: &Tallies<'_>) -> Vec<Option<usize>> {
    let marks = |tallies: &Tallies<'_>| -> Vec<[Option<String>; 3]> {
        let guests = &tallies.source.guests;
        let of_vm = |(vm, vcpus): &(usize, Vec<usize>)| {
            let vmcs = vcpus.iter().filter_map(|&vcpu| guests.vcpus()[vcpu].vmcs).min();
            let pid = guests.vms()[*vm].pid;
            [own_name(tallies.source, *vm), pid.map(|pid| pid.to_string()), vmcs.map(|vmcs| vmcs.to_string())]
        };
        tallies.vms.iter().map(of_vm).collect()
    };
    let (mut unmatched, later): (BTreeMap<_, _>, _) =
        (marks(before).into_iter().enumerate().collect(), marks(after));
    let mut twins = vec![None; later.len()];
    // The first mark that both have decides.
    let verdict = |one: &[Option<String>; 3], other: &[Option<String>; 3]| {
        one.iter().zip(other).find_map(|(one, other)| Some(one.as_ref()? == other.as_ref()?))
    };
    for (twin, marks) in twins.iter_mut().zip(&later) {
        *twin =
            unmatched.iter().find(|(_, other)| verdict(marks, other) == Some(true)).map(|(&place, _)| place);
        twin.inspect(|place| drop(unmatched.remove(place)));
    }
    let left: Vec<_> = (0..twins.len()).filter(|&place| twins[place].is_none()).collect();
    if let (&[place], &[(&earlier, marks)]) = (&left[..], &Vec::from_iter(&unmatched)[..])
        && (marks[0].is_none() || later[place][0].is_none())
    {
        twins[place] = Some(earlier);
    }
    twins
}
