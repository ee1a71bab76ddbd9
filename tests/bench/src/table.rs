//! Timing contestants against each other.

use std::time::Instant;

const ROUNDS: usize = 7;

/// Something to time. It panics if its answer is wrong.
pub type Row<'a> = (String, Box<dyn FnMut() + 'a>);

pub fn row<'a>(name: impl Into<String>, work: impl FnMut() + 'a) -> Row<'a> {
    (name.into(), Box::new(work))
}

/// Prints each row's median, and its speed relative to the first. Rows take turns, so that noise hits all alike.
pub fn race(title: &str, bytes: usize, mut rows: Vec<Row<'_>>, mut between: impl FnMut()) {
    let mut times = vec![Vec::new(); rows.len()];
    for _ in 0..ROUNDS {
        for ((_, work), times) in rows.iter_mut().zip(&mut times) {
            between();
            let start = Instant::now();
            work();
            times.push(start.elapsed());
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    let median = |index: usize| times[index][ROUNDS / 2].as_secs_f64();
    println!("\n|{title}|ms|MB/s|Speed|\n|-|-:|-:|-:|");
    for (index, (name, _)) in rows.iter().enumerate() {
        let seconds = median(index);
        println!(
            "|{name}|{:.1}|{:.0}|{:.2}|",
            seconds * 1e3,
            bytes as f64 / seconds / 1e6,
            median(0) / seconds
        );
    }
}
