//! Tests that run the `ptcorr` command.

mod activity;
mod container;
mod extract;
mod run;
