//! Tests that run the `ptcorr` command.

mod activity;
mod collector;
mod container;
mod correlation;
mod extract;
mod flow;
mod record;
mod run;
mod safety;
mod scenarios;
mod stats;
