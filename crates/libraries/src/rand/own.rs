//! The options and the position of a generator of ours.
//!
//! As on a GPU, the host keeps the position, and the work in the stream keeps the subsequences. So
//! each launch of a graph draws new numbers.

use std::sync::OnceLock;

use softwarp_maths::random::{Algorithm, Generator};
use softwarp_maths::{Matrix, Processor};

use super::Request;
use crate::prelude::*;

pub(super) struct Own {
    algorithm: Algorithm,
    seed: u64,
    /// Where the subsequences were started.
    origin: u64,
    /// Where the next draw starts.
    position: u64,
    /// Where they would start again, after a change of options.
    offset: u64,
    /// Made by the first work that needs it.
    state: Arc<OnceLock<Generator>>,
}

impl Own {
    /// A generator of a `curandRngType_t`, unless that is one which only NVIDIA has.
    pub fn new(kind: u32) -> Result<Option<Self>> {
        let algorithm = match kind {
            CURAND_RNG_PSEUDO_DEFAULT | CURAND_RNG_PSEUDO_XORWOW => Algorithm::Xorwow,
            CURAND_RNG_PSEUDO_MRG32K3A => Algorithm::Mrg32k3a,
            CURAND_RNG_PSEUDO_PHILOX4_32_10 => Algorithm::Philox,
            CURAND_RNG_TEST
            | CURAND_RNG_PSEUDO_MTGP32
            | CURAND_RNG_PSEUDO_MT19937
            | CURAND_RNG_QUASI_DEFAULT..=CURAND_RNG_QUASI_SCRAMBLED_SOBOL64 => return Ok(None),
            _ => return Err(Error::unsupported(format!("{kind} is no type of generator"))),
        };
        Ok(Some(Self {
            algorithm,
            seed: 0,
            origin: 0,
            position: 0,
            offset: 0,
            state: Arc::default(),
        }))
    }

    /// Starts the subsequences again, at a new offset or at the current one.
    pub fn restart_at(&mut self, offset: Option<u64>) -> Status {
        self.offset = offset.unwrap_or(self.offset);
        self.origin = self.offset;
        self.position = self.offset;
        self.state = Arc::default();
        Ok(())
    }

    pub fn set_seed(&mut self, seed: u64) -> Status {
        if std::mem::replace(&mut self.seed, seed) == seed { Ok(()) } else { self.restart_at(None) }
    }

    pub fn set_ordering(&mut self, ordering: u32) -> Status {
        use Algorithm::{Mrg32k3a, Mrg32k3aLegacy, Philox, Xorwow, XorwowSeeded};
        let is_pseudorandom =
            (CURAND_ORDERING_PSEUDO_BEST..=CURAND_ORDERING_PSEUDO_DYNAMIC).contains(&ordering);
        self.algorithm = match (self.algorithm, ordering) {
            (Xorwow | XorwowSeeded, CURAND_ORDERING_PSEUDO_SEEDED) => XorwowSeeded,
            _ if !is_pseudorandom || ordering == CURAND_ORDERING_PSEUDO_SEEDED => {
                return Err(Error::invalid(format!("{ordering} is no ordering of this generator")));
            }
            (Xorwow | XorwowSeeded, _) => Xorwow,
            (Mrg32k3a | Mrg32k3aLegacy, CURAND_ORDERING_PSEUDO_LEGACY) => Mrg32k3aLegacy,
            (Mrg32k3a | Mrg32k3aLegacy, _) => Mrg32k3a,
            (Philox, _) => Philox,
        };
        self.restart_at(None)
    }

    /// Fills device memory in a stream, or without one the host's memory at once.
    pub fn generate(&mut self, request: Request, stream: Option<Handle>) -> Status {
        let Self { algorithm, seed, origin, position, .. } = *self;
        let operand = request.operand();
        let distribution = request.distribution?;
        let count = request.count as u64;
        if distribution.is_paired() && algorithm != Algorithm::Philox && count % 2 == 1 {
            let cause = format!("normal numbers come in pairs, but n is {count}");
            return Err(Error::invalid(cause).with_status(CURAND_STATUS_LENGTH_NOT_MULTIPLE));
        }
        let state = self.state.clone();
        let fill = move |processor: Processor<'_>, output: Matrix<'_>| {
            let generator = state.get_or_init(|| Generator::new(algorithm, seed, origin));
            generator.fill(processor, position, distribution, output);
        };
        if let Some(stream) = stream {
            let mut task = Task::new(request.function, stream)?;
            let output = task.add(operand, Access::Write);
            task.submit(move |job| fill(job.processor, job.matrix(output)))?;
        } else {
            require!(request.output != 0 || count == 0, "outputPtr is null");
            // SAFETY: the caller of the API has room for that many numbers there.
            fill(Processor::SERIAL, unsafe { Matrix::new(request.output, operand.layout) });
        }

        let distance = algorithm.distance(distribution, count);
        self.position = position.wrapping_add(distance);
        // With Philox, cuRAND's offset counts the words that it is set to, but blocks of four as
        // they are drawn.
        let drawn =
            if algorithm == Algorithm::Philox { (position % 4 + distance) / 4 } else { distance };
        self.offset = self.offset.wrapping_add(drawn);
        Ok(())
    }
}
