//! When `auto` looks in the cache, and when it compiles. This is arithmetic alone, with no clock.
//!
//! It is the ski-rental problem: pay for a step once the interpreter's time has come to the step's
//! cost. That time, the *stake*, counts what has been spent and what the running launch still
//! needs.

use std::time::Duration;

use softwarp_ir::Kernel;
use softwarp_jit::MAX_MISSES;

/// Writing a kernel as text and reading its entry.
const LOOK_FIXED: Duration = Duration::from_micros(200);
const LOOK_PER_OPERATION: Duration = Duration::from_micros(5);
/// LLVM's time.
const COMPILE_FIXED: Duration = Duration::from_millis(12);
const COMPILE_PER_OPERATION: Duration = Duration::from_micros(100);
/// In a basic block, an operation costs more the more there are before it, up to this many.
const COMPILE_PER_PAIR_IN_BLOCK: Duration = Duration::from_nanos(100);
const MAX_PAIRS_FOR_AN_OPERATION: u64 = 2000;
/// The interpreter's time for one warp.
const INTERPRET_PER_OPERATION: Duration = Duration::from_nanos(4);
/// Less time than this says too little about the CTAs to come.
const MIN_SAMPLE: Duration = Duration::from_micros(250);

/// `time` × `count`, saturating at 584 years.
fn times(time: Duration, count: u64) -> Duration {
    Duration::from_nanos((time.as_nanos() as u64).saturating_mul(count))
}

/// What one kernel is expected to cost.
#[derive(Clone, Copy, Debug)]
pub(super) struct Costs {
    look: Duration,
    compile: Duration,
    /// For a warp that runs each operation once.
    one_pass: Duration,
}

/// How far a launch has come on the interpreter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    pub ctas: u64,
    pub warps_per_cta: u64,
    /// How many threads run CTAs.
    pub threads: u64,
    pub ctas_ended: u64,
    /// The time of all threads together, with that of the CTAs that still run.
    pub time: Duration,
}

impl Costs {
    pub fn of(kernel: &Kernel) -> Self {
        Self::of_blocks(kernel.body.blocks.values().map(|block| block.insts.len() as u64))
    }

    /// The costs of a kernel whose basic blocks have these lengths.
    fn of_blocks(lengths: impl Iterator<Item = u64>) -> Self {
        let mut operations = 0;
        let mut pairs = 0;
        for length in lengths {
            operations += length + 1;
            pairs += length * length.min(MAX_PAIRS_FOR_AN_OPERATION);
        }
        Self {
            look: LOOK_FIXED + times(LOOK_PER_OPERATION, operations),
            compile: COMPILE_FIXED
                + times(COMPILE_PER_OPERATION, operations)
                + times(COMPILE_PER_PAIR_IN_BLOCK, pairs),
            one_pass: times(INTERPRET_PER_OPERATION, operations),
        }
    }

    /// What the interpreter still needs for a launch.
    pub fn remaining(&self, launch: Progress) -> Duration {
        let left = launch.ctas.saturating_sub(launch.ctas_ended);
        if launch.time < MIN_SAMPLE {
            return times(self.one_pass, left.saturating_mul(launch.warps_per_cta));
        }
        // The CTAs that have not started will each take as long as the started ones have so far.
        // How long those will go on is unknown, and shows in the stake as it passes.
        let running = left.min(launch.threads);
        let per_cta = launch.time.as_nanos() as u64 / (launch.ctas_ended + running).max(1);
        times(Duration::from_nanos(per_cta), left - running)
    }

    /// Whether to look in the cache. It is done early, since a kernel that is there has already
    /// proved worth compiling, and loops make the first guess at the stake too low.
    pub fn pays_to_look(&self, stake: Duration) -> bool {
        stake >= self.look / 4
    }

    /// Whether to compile a kernel that the cache has lacked `misses` times before.
    ///
    /// No single run of a short program pays for compiling. But one that keeps coming back does.
    pub fn pays_to_compile(&self, stake: Duration, misses: u32) -> bool {
        stake >= self.compile || misses >= MAX_MISSES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: Duration = Duration::from_micros(300);

    fn small_loop() -> Costs {
        Costs::of_blocks([12, 8, 5, 6].into_iter())
    }

    fn launch(ctas: u64, threads: u64) -> Progress {
        Progress { ctas, warps_per_cta: 8, threads, ctas_ended: 0, time: Duration::ZERO }
    }

    /// Plays a launch whose CTAs each take `cta_time`, polling as the scheduler does. Gives the
    /// time interpreted when `decides` first says yes.
    fn time_until(
        costs: Costs,
        mut launch: Progress,
        cta_time: Duration,
        decides: impl Fn(Duration) -> bool,
    ) -> Option<Duration> {
        let round = times(cta_time, launch.threads);
        while launch.ctas_ended < launch.ctas {
            if decides(launch.time + costs.remaining(launch)) {
                return Some(launch.time);
            }
            launch.time += POLL.min(cta_time);
            launch.ctas_ended = (launch.time.as_nanos() / round.as_nanos()) as u64 * launch.threads;
        }
        None
    }

    #[test]
    fn one_long_cta_for_each_thread_is_looked_up_and_compiled_while_it_runs() {
        let costs = small_loop();
        let until = |decides: &dyn Fn(Duration) -> bool| {
            time_until(costs, launch(2, 2), Duration::from_secs(1), decides).unwrap()
        };
        assert_eq!(until(&|stake| costs.pays_to_look(stake)), POLL);
        assert!(until(&|stake| costs.pays_to_compile(stake, 0)) < costs.compile + POLL);
    }

    #[test]
    fn many_long_ctas_are_compiled_before_the_first_ends() {
        let costs = small_loop();
        let compiles = |stake| costs.pays_to_compile(stake, 0);
        let time = time_until(costs, launch(1000, 2), Duration::from_millis(10), compiles);
        assert_eq!(time, Some(POLL));
    }

    #[test]
    fn a_large_grid_is_looked_up_before_any_of_it_runs_and_a_tiny_one_never() {
        let costs = small_loop();
        let looks = |stake| costs.pays_to_look(stake);
        let cta_time = Duration::from_micros(1);
        assert_eq!(time_until(costs, launch(4096, 2), cta_time, looks), Some(Duration::ZERO));
        assert_eq!(time_until(costs, launch(4, 2), cta_time, looks), None);
    }

    #[test]
    fn unrolled_code_must_run_longer_than_the_same_amount_in_short_blocks() {
        let compiles = |costs: Costs| {
            let decides = |stake| costs.pays_to_compile(stake, 0);
            time_until(costs, launch(2048, 1), Duration::from_micros(400), decides).is_some()
        };
        assert!(!compiles(Costs::of_blocks([4500].into_iter())));
        assert!(compiles(Costs::of_blocks([45; 100].into_iter())));
    }

    #[test]
    fn a_kernel_that_keeps_missing_the_cache_is_compiled_however_short_its_runs() {
        let costs = small_loop();
        let by_misses = [0, 1, 2].map(|misses| costs.pays_to_compile(POLL, misses));
        assert_eq!(by_misses, [false, false, true]);
    }

    #[test]
    fn the_largest_grid_overflows_nothing() {
        let largest = Progress { time: Duration::from_secs(9), ..launch(u64::MAX, 1) };
        assert!(small_loop().pays_to_compile(largest.time + small_loop().remaining(largest), 0));
    }
}
