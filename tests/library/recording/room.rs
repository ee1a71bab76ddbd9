//! The list and the sort that work in borrowed storage.

use proptest::prelude::*;
use ptcorr_core::room::{List, Room, sort_by_key};
use ptcorr_hosted::room::{Arena, HeapRoom};

proptest! {
    #[test]
    fn the_sort_agrees_with_the_standard_one(mut items: Vec<u8>) {
        let mut expected = items.clone();
        expected.sort_unstable();
        sort_by_key(&mut items, |item| *item);
        prop_assert_eq!(items, expected);
    }

    #[test]
    fn a_list_keeps_its_items_as_it_grows(runs: Vec<Vec<u16>>) {
        let arena = Arena::default();
        let (room, mut list) = (HeapRoom::new(&arena, None), List::default());
        for (index, run) in runs.iter().enumerate() {
            if index % 2 == 0 {
                list.extend(&room, run).unwrap();
            } else {
                run.iter().for_each(|item| list.push(&room, *item).unwrap());
            }
        }
        prop_assert_eq!(list.into_slice().to_vec(), runs.concat());
    }
}

#[test]
fn a_loan_that_cannot_be_had_is_an_error() {
    let arena = Arena::default();
    assert!(HeapRoom::new(&arena, None).lend(usize::MAX / 16, 0_u64).is_err());
}
