//! What stacks and functions cost in all.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::Result;
use ptcorr_core::guests::Exit;

use super::names::NameId;
use super::run::Flow;
use super::strand::{CallEvent, Level, StackChange, Strand};

/// What was spent while a function or stack was the innermost.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct CallCost {
    /// Of the host's TSC.
    pub ticks: u64,
    /// Instructions.
    pub instructions: u64,
}

impl CallCost {
    /// Adds what a strand spent from `last` to an event.
    fn add(&mut self, last: u64, event: &CallEvent) {
        self.ticks += event.tsc - last;
        self.instructions += event.instructions;
    }
}

/// Functions by name, the dearest first.
pub type FunctionCosts = Vec<(String, CallCost)>;

/// Each with the class of the exit that it lies in.
type ClassedLevels<K> = Vec<(Level, Option<K>)>;

/// One stack, and its own cost.
#[derive(Clone, Debug)]
pub struct FoldedStack<'s> {
    /// From the strand's name to the innermost level's.
    pub names: Vec<&'s str>,
    /// What it cost.
    pub cost: CallCost,
}

/// Every stack that has been met, each as its caller and one more name.
#[derive(Default)]
struct Tree {
    texts: Vec<String>,
    text_ids: HashMap<String, u32>,
    nodes: Vec<(Option<u32>, u32, CallCost)>,
    children: HashMap<(Option<u32>, u32), u32>,
}

impl Tree {
    fn text_id(&mut self, text: String) -> u32 {
        *self.text_ids.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            self.texts.len() as u32 - 1
        })
    }

    fn child(&mut self, parent: Option<u32>, text: u32) -> u32 {
        *self.children.entry((parent, text)).or_insert_with(|| {
            self.nodes.push((parent, text, CallCost::default()));
            self.nodes.len() as u32 - 1
        })
    }
}

impl Flow<'_, '_> {
    /// Visits each distinct stack once, in order of names. Time on no CPU, and that of lost trace, is left out.
    ///
    /// `level_name` also gets a function's name. Stacks whose names are equal count as one.
    pub fn folded(
        &self,
        strand_name: impl Fn(Strand) -> String,
        level_name: impl Fn(Level, &str) -> String,
        mut visit: impl FnMut(&FoldedStack<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let (mut tree, mut texts) = (Tree::default(), HashMap::<Level, u32>::new());
        // Each strand's node, last time, and whether that counts.
        let mut places: Vec<(u32, u64, bool)> = Vec::new();
        let notes = self.calls(&mut |events, strands, names| {
            for strand in &strands[places.len()..] {
                let text = tree.text_id(strand_name(*strand));
                places.push((tree.child(None, text), 0, false));
            }
            for event in events {
                let (node, last, is_running) = &mut places[event.strand as usize];
                let (parent, _, cost) = &mut tree.nodes[*node as usize];
                cost.add(if *is_running && *last != 0 { *last } else { event.tsc }, event);
                (*node, *is_running) = match event.change {
                    StackChange::Leave => (parent.unwrap_or(*node), event.depth > 0),
                    StackChange::Enter(level) | StackChange::Restore(level) => {
                        let text = match level {
                            Level::Host(name) | Level::Guest(name) => *texts
                                .entry(level)
                                .or_insert_with(|| tree.text_id(level_name(level, names.text(name)))),
                            _ => tree.text_id(level_name(level, "")),
                        };
                        (tree.child(Some(*node), text), !level.is_absence())
                    }
                };
                *last = event.tsc;
            }
            Ok(())
        })?;

        let names = |node: usize| {
            let path = std::iter::successors(Some(&tree.nodes[node]), |(parent, ..)| {
                Some(&tree.nodes[(*parent)? as usize])
            });
            let mut names: Vec<_> = path.map(|(_, text, _)| tree.texts[*text as usize].as_str()).collect();
            names.reverse();
            names
        };
        let costly = tree.nodes.iter().enumerate().filter(|(_, (.., cost))| *cost != CallCost::default());
        let mut stacks: Vec<_> =
            costly.map(|(node, (.., cost))| FoldedStack { names: names(node), cost: *cost }).collect();
        stacks.sort_unstable_by(|one, other| one.names.cmp(&other.names));
        stacks.iter().try_for_each(&mut visit)?;
        Ok(notes)
    }

    /// For each class of exits, the host's functions by their own cost.
    ///
    /// What cannot be followed, such as untraced user space, is listed under `level_name`.
    pub fn host_functions<K: Copy + Eq + Hash>(
        &self,
        class: impl Fn(&Exit) -> K,
        level_name: impl Fn(Level) -> String,
    ) -> Result<(HashMap<K, FunctionCosts>, Vec<String>)> {
        let mut costs = HashMap::<(K, Level), CallCost>::new();
        let mut texts = HashMap::<NameId, String>::new();
        // Each strand's levels and last time.
        let mut places: Vec<(ClassedLevels<K>, u64)> = Vec::new();
        let notes = self.calls(&mut |events, strands, names| {
            places.resize_with(strands.len(), Default::default);
            for event in events {
                let (levels, last) = &mut places[event.strand as usize];
                let (top, outer) = levels.last().map_or((Level::SwitchedOut, None), |top| *top);
                if let Some(class) =
                    outer.filter(|_| !top.is_absence() && (event.tsc > *last || event.instructions > 0))
                {
                    let cost = costs.entry((class, top)).or_insert_with(|| {
                        if let Level::Host(name) = top {
                            texts.insert(name, names.text(name).to_owned());
                        }
                        CallCost::default()
                    });
                    cost.add(*last, event);
                }
                match event.change {
                    StackChange::Leave => drop(levels.pop()),
                    StackChange::Enter(Level::Exit(id)) | StackChange::Restore(Level::Exit(id)) => {
                        let exit = id.and_then(|id| self.locator.guests.exit(id));
                        levels.push((Level::Exit(None), exit.as_ref().map(&class)));
                    }
                    StackChange::Enter(level) | StackChange::Restore(level) => levels.push((level, outer)),
                }
                *last = event.tsc;
            }
            Ok(())
        })?;

        let mut classes = HashMap::<K, Vec<_>>::new();
        for ((class, level), cost) in costs {
            let name = if let Level::Host(name) = level { texts[&name].clone() } else { level_name(level) };
            classes.entry(class).or_default().push((name, cost));
        }
        classes
            .values_mut()
            .for_each(|functions| functions.sort_by(|one, other| (other.1, &one.0).cmp(&(one.1, &other.0))));
        Ok((classes, notes))
    }
}
