//! A small trace for each rule of the solver, in the order of its steps.

mod assign;
mod hosts;
mod learn;
mod offsets;
mod script;
