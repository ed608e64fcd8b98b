//! Each tool against a plain `f64` reference, and the command on the examples and on bad input.

mod command;
mod flow;
mod lammps;
mod particles;
mod reduce;
mod resize;

use std::path::{Path, PathBuf};

use softwarp_gallery::Target;

fn cpu() -> Target {
    Target::cpu().unwrap()
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/gallery").join(name)
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Numbers from 0 to 1, the same on every run.
fn random(count: usize) -> impl Iterator<Item = f64> {
    let next = |state: &u64| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407))
    };
    std::iter::successors(next(&1), next)
        .map(|state| (state >> 11) as f64 / (1u64 << 53) as f64)
        .take(count)
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, tolerance: f64) {
    assert!((found - wanted).abs() <= tolerance, "{found} is not within {tolerance} of {wanted}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl std::fmt::Display>, expected: &str) {
    let message =
        result.err().unwrap_or_else(|| panic!("accepted, but expected: {expected}")).to_string();
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}
