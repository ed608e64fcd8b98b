//! Random numbers in the order of cuRAND's host API.
//!
//! A generator is many subsequences of one algorithm, as many as the GPU would have threads. They
//! take turns: each gives one value, or a pair of normal ones, or with Philox always four.

mod distribution;
mod mrg32k3a;
mod philox;
mod xorwow;

use std::sync::{Mutex, PoisonError};

pub use self::distribution::Distribution;
use self::mrg32k3a::Mrg32k3a;
use self::philox::Philox;
use self::xorwow::Xorwow;
use crate::matrix::Matrix;
use crate::processor::Processor;

/// How many subsequences a thread takes at once. It divides the number of them.
const GROUP: usize = 512;

/// An algorithm, with the ordering of its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Marsaglia's XORWOW, in 4,096 subsequences that lie 2^67 apart.
    Xorwow,
    /// The same, but each subsequence starts from a seed of its own.
    XorwowSeeded,
    /// L'Ecuyer's MRG32k3a, in 81,920 subsequences that lie 2^76 apart.
    Mrg32k3a,
    /// The same in 4,096.
    Mrg32k3aLegacy,
    /// Philox 4x32-10 of Salmon and others, in 65,536 subsequences.
    Philox,
}

impl Algorithm {
    fn subsequences(self) -> usize {
        match self {
            Self::Xorwow | Self::XorwowSeeded | Self::Mrg32k3aLegacy => 4096,
            Self::Mrg32k3a => 81920,
            Self::Philox => 65536,
        }
    }

    fn values_in_turn(self, distribution: Distribution) -> usize {
        match self {
            Self::Philox => 4,
            _ if distribution.is_paired() => 2,
            _ => 1,
        }
    }

    /// The number of positions in a turn. Only with Philox can a draw stop within one.
    fn positions_in_turn(self) -> u64 {
        if self == Self::Philox { 4 } else { 1 }
    }

    /// How far `count` values move the position.
    pub fn distance(self, distribution: Distribution, count: u64) -> u64 {
        count * self.positions_in_turn() / self.values_in_turn(distribution) as u64
    }

    /// The position within a round of turns.
    pub fn wrap(self, position: u64) -> u64 {
        position % (self.subsequences() as u64 * self.positions_in_turn())
    }
}

/// A subsequence of some algorithm.
trait Source: Clone + Send + 'static {
    /// The next 32 random bits.
    fn bits(&mut self) -> u32;

    /// The next number in (0, 1].
    fn single(&mut self) -> f32 {
        // The middle of one of 2^32 intervals.
        (self.bits() as f32 + 0.5) / 4_294_967_296.0
    }

    /// The next number in (0, 1], of two words.
    fn double(&mut self) -> f64 {
        let low = u64::from(self.bits());
        let high = u64::from(self.bits());
        ((low ^ (high << 21)) as f64 + 0.5) / 9_007_199_254_740_992.0
    }
}

/// The state of all of a generator's subsequences.
pub struct Generator {
    algorithm: Algorithm,
    groups: Vec<Box<dyn Group>>,
}

impl Generator {
    /// The state after `offset` random words.
    pub fn new(algorithm: Algorithm, seed: u64, offset: u64) -> Self {
        fn grouped<S: Source>(count: usize, offset: u64, all: impl Fn(u64) -> Vec<S>) -> Groups {
            // Those that have had their turn in the current round are one further.
            let rounds = offset / count as u64;
            let ahead = (offset % count as u64) as usize;
            let mut sources = all(rounds);
            if ahead > 0 {
                sources[..ahead].clone_from_slice(&all(rounds + 1)[..ahead]);
            }
            sources.chunks(GROUP).map(|group| Box::new(Mutex::new(group.to_vec())) as _).collect()
        }
        type Groups = Vec<Box<dyn Group>>;

        let count = algorithm.subsequences();
        let turns = offset / algorithm.positions_in_turn();
        let groups = match algorithm {
            Algorithm::Xorwow => grouped(count, turns, |skip| Xorwow::spaced(seed, count, skip)),
            Algorithm::XorwowSeeded => {
                grouped(count, turns, |skip| Xorwow::seeded(seed, count, skip))
            }
            Algorithm::Mrg32k3a | Algorithm::Mrg32k3aLegacy => {
                grouped(count, turns, |skip| Mrg32k3a::spaced(seed, count, skip))
            }
            Algorithm::Philox => grouped(count, turns, |skip| Philox::spaced(seed, count, skip)),
        };
        Self { algorithm, groups }
    }

    /// Fills a vector, starting with the subsequence whose turn it is at `position`.
    pub fn fill(
        &self,
        processor: Processor<'_>,
        position: u64,
        distribution: Distribution,
        output: Matrix<'_>,
    ) {
        let algorithm = self.algorithm;
        let values_in_turn = algorithm.values_in_turn(distribution);
        let first =
            algorithm.wrap(position) * values_in_turn as u64 / algorithm.positions_in_turn();
        let draw = Draw {
            distribution,
            values_in_turn,
            values_in_round: values_in_turn * algorithm.subsequences(),
            first: first as usize,
            output,
        };
        processor.split(self.groups.len(), 8 * output.rows() / self.groups.len(), &|groups| {
            for index in groups {
                self.groups[index].fill(index * GROUP * values_in_turn, &draw);
            }
        });
    }
}

/// A request for values, which are numbered from the start of the current round.
struct Draw<'a> {
    distribution: Distribution,
    values_in_turn: usize,
    values_in_round: usize,
    /// The number of the output's first value.
    first: usize,
    output: Matrix<'a>,
}

/// Adjacent subsequences.
trait Group: Send + Sync {
    /// Does its part of a draw, which in the first round starts at the value `start`.
    fn fill(&self, start: usize, draw: &Draw<'_>);
}

impl<S: Source> Group for Mutex<Vec<S>> {
    fn fill(&self, start: usize, draw: &Draw<'_>) {
        let mut sources = self.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = draw.values_in_turn;
        let end = draw.first + draw.output.rows();
        let mut values = Vec::new();
        for start in (start..end).step_by(draw.values_in_round) {
            // The values of this round that are wanted, from the group's first.
            let from = draw.first.saturating_sub(start);
            let to = (end - start).min(GROUP * turn);
            if from >= to {
                continue;
            }
            values.clear();
            for source in &mut sources[from / turn..to / turn] {
                draw.distribution.sample(source, turn, &mut values);
            }
            if !to.is_multiple_of(turn) {
                // The next draw starts within this turn, so it takes the same one again.
                draw.distribution.sample(&mut sources[to / turn].clone(), turn, &mut values);
            }
            let place = start + from - draw.first;
            draw.output.slice(place..place + to - from).write(&values[from % turn..][..to - from]);
        }
    }
}
