//! Timing, and comparing two things that take turns.

use std::time::Instant;

use crate::Result;

const ROUNDS: usize = 5;

/// The median time of `count` calls, one after another, in milliseconds.
pub(crate) async fn latency(count: usize, mut call: impl AsyncFnMut() -> Result) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..count {
        let began = Instant::now();
        call().await?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(times))
}

/// Calls per second, when each of `callers` makes `each` of them, one after another.
pub(crate) async fn rate<C>(
    callers: &mut [C],
    each: usize,
    call: impl AsyncFn(&mut C) -> Result,
) -> Result<f64> {
    let (began, count) = (Instant::now(), callers.len() * each);
    let work = callers.iter_mut().map(async |caller| {
        for _ in 0..each {
            call(caller).await?;
        }
        Result::Ok(())
    });
    futures::future::try_join_all(work).await?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

/// Prints the median of each side, and that of the rounds' ratios. A first round warms both up, and does
/// not count. Taking turns lets a change in the machine's load fall on both alike.
pub(crate) async fn compare(
    what: &str,
    names: [&str; 2],
    mut one: impl AsyncFnMut() -> Result<f64>,
    mut other: impl AsyncFnMut() -> Result<f64>,
) -> Result {
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        rounds.push((one().await?, other().await?));
    }
    let (one, other): (Vec<_>, Vec<_>) = rounds.drain(1..).unzip();
    let mut ratios: Vec<_> = one.iter().zip(&other).map(|(one, other)| one / other).collect();
    ratios.sort_by(f64::total_cmp);
    println!(
        "{what}: {} {:.2}, {} {:.2}, ratio {:.2} ({:.2} to {:.2})",
        names[0],
        median(one),
        names[1],
        median(other),
        ratios[ROUNDS / 2],
        ratios[0],
        ratios[ROUNDS - 1],
    );
    Ok(())
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
