//! Tests that run the `ptcorr` command.

mod activity;
mod container;
mod correlation;
mod extract;
mod run;
