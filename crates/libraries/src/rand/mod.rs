//! cuRAND's host API.
//!
//! XORWOW, MRG32k3a and Philox are ours. The host's half of NVIDIA's own library needs no GPU, so
//! where that is installed it keeps its generators on the host, and lends those that we lack.

mod nvidia;
mod own;

use softwarp_maths::gemm::Precision;
use softwarp_maths::random::Distribution;

use self::own::Own;
use crate::error::NO_SUCH_HANDLE;
use crate::export::version_part;
use crate::prelude::*;

pub(crate) const LIBRARY: Library = Library {
    names: RAND_STATUSES,
    bad_handle: CURAND_STATUS_NOT_INITIALIZED,
    not_started: CURAND_STATUS_INITIALIZATION_FAILED,
    bad_value: CURAND_STATUS_OUT_OF_RANGE,
    unsupported: CURAND_STATUS_TYPE_ERROR,
    not_executed: CURAND_STATUS_LAUNCH_FAILURE,
    internal: CURAND_STATUS_INTERNAL_ERROR,
};

const VERSION: [i32; 3] = [10, 4, 0];

static GENERATORS: Table<Generator> = Table::new(NO_SUCH_HANDLE);

struct Generator {
    source: Source,
    /// Where its results go. A generator on the host has none.
    stream: Option<Mutex<Handle>>,
}

enum Source {
    Own(Mutex<Own>),
    /// A host generator of NVIDIA's library.
    Nvidia(Handle),
}

/// Calls a function of NVIDIA's library, with arguments of the given types.
macro_rules! nvidia {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        nvidia::function(stringify!($name)).and_then(|address| {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            // SAFETY: that is its signature, and the pointers are the caller's or our own.
            nvidia::check(unsafe { std::mem::transmute::<usize, Function>(address)($($argument),*) })
        })
    };
}

/// Makes a host generator in NVIDIA's library. That calls some of its own functions by name, and so
/// reaches ours with its handle, which therefore has to be one of ours too.
fn create_nvidias(kind: u32) -> Result<Handle> {
    let mut handle = 0;
    nvidia!(curandCreateGeneratorHost(&raw mut handle => *mut Handle, kind => u32))?;
    let generator = Generator { source: Source::Nvidia(handle), stream: None };
    GENERATORS.insert(handle, Arc::new(generator), None);
    Ok(handle)
}

fn create(made: Out<Handle>, kind: u32, stream: Option<Mutex<Handle>>) -> Status {
    require!(!made.is_null(), "there is no place for the generator");
    let handle = match Own::new(kind)? {
        _ if stream.is_none() && nvidia::is_installed() => create_nvidias(kind)?,
        Some(own) => GENERATORS.add(Generator { source: Source::Own(Mutex::new(own)), stream }),
        None => GENERATORS.add(Generator { source: Source::Nvidia(create_nvidias(kind)?), stream }),
    };
    Ok(made.set(handle)?)
}

/// Changes a generator in one of two ways, by whose it is.
fn configure(
    handle: Handle,
    own: impl FnOnce(&mut Own) -> Status,
    nvidias: impl FnOnce(Handle) -> Status,
) -> Status {
    match &GENERATORS.get(handle)?.source {
        Source::Own(generator) => own(&mut lock(generator)),
        Source::Nvidia(generator) => nvidias(*generator),
    }
}

/// A request for numbers.
struct Request {
    function: &'static str,
    output: u64,
    count: usize,
    element: Element,
    /// What our own generators draw for it, if they can.
    distribution: Result<Distribution>,
}

impl Request {
    fn new(function: &'static str, output: u64, count: usize, distribution: Distribution) -> Self {
        Self {
            function,
            output,
            count,
            element: distribution.element(),
            distribution: Ok(distribution),
        }
    }

    fn normal(
        function: &'static str,
        output: u64,
        count: usize,
        precision: Precision,
        [mean, deviation]: [f64; 2],
    ) -> Self {
        let is_exponentiated = function.starts_with("curandGenerateLog");
        Self::new(
            function,
            output,
            count,
            Distribution::Normal { precision, mean, deviation, is_exponentiated },
        )
    }

    fn poisson(function: &'static str, output: u64, count: usize) -> Self {
        let what = "this generator's Poisson numbers; call curand_poisson in a kernel";
        let distribution = Err(Error::unimplemented(what));
        Self { function, output, count, element: I32, distribution }
    }

    fn operand(&self) -> Operand {
        Operand::array("outputPtr", Place::single(self.output), self.element, self.count)
    }

    /// `nvidias` makes the same request of one of NVIDIA's generators, into the host's memory.
    fn serve(self, handle: Handle, nvidias: impl FnOnce(Handle, u64) -> Status) -> Status {
        let generator = GENERATORS.get(handle)?;
        let stream = generator.stream.as_ref().map(|stream| *lock(stream));
        match (&generator.source, stream) {
            (Source::Own(own), _) => lock(own).generate(self, stream),
            (Source::Nvidia(lent), None) => nvidias(*lent, self.output),
            (Source::Nvidia(lent), Some(stream)) => {
                self.operand().resolve(cuda::libraries::start()?).map_err(Error::invalid)?;
                let bytes = self.count * self.element.bytes();
                let mut words = vec![0_u64; bytes.div_ceil(8)];
                nvidias(*lent, words.as_mut_ptr() as u64)?;
                let values = &bytemuck::cast_slice(&words)[..bytes];
                Ok(cuda::libraries::stream(stream)?.write(self.output, values)?)
            }
        }
    }
}

export!(
    fn curandCreateGenerator(made: Out<Handle>, kind: u32) -> Status {
        cuda::libraries::start()?;
        create(made, kind, Some(Mutex::new(0)))
    }

    fn curandCreateGeneratorHost(made: Out<Handle>, kind: u32) -> Status {
        create(made, kind, None)
    }

    fn curandDestroyGenerator(handle: Handle) -> Status {
        let Source::Nvidia(lent) = GENERATORS.remove(handle)?.source else { return Ok(()) };
        GENERATORS.forget(lent);
        nvidia!(curandDestroyGenerator(lent => Handle))
    }

    fn curandGetVersion(version: Out<i32>) -> Status {
        Ok(version.set(VERSION[0] * 1000 + VERSION[1] * 100 + VERSION[2])?)
    }

    fn curandGetProperty(kind: u32, value: Out<i32>) -> Status {
        version_part(VERSION, kind, value)
    }

    fn curandSetStream(handle: Handle, stream: Handle) -> Status {
        if let Some(own) = &GENERATORS.get(handle)?.stream {
            *lock(own) = stream;
        }
        Ok(())
    }

    fn curandSetPseudoRandomGeneratorSeed(handle: Handle, seed: u64) -> Status {
        configure(
            handle,
            |own| own.set_seed(seed),
            |lent| nvidia!(curandSetPseudoRandomGeneratorSeed(lent => Handle, seed => u64)),
        )
    }

    fn curandSetGeneratorOffset(handle: Handle, offset: u64) -> Status {
        configure(
            handle,
            |own| own.restart_at(Some(offset)),
            |lent| nvidia!(curandSetGeneratorOffset(lent => Handle, offset => u64)),
        )
    }

    fn curandSetGeneratorOrdering(handle: Handle, ordering: u32) -> Status {
        configure(
            handle,
            |own| own.set_ordering(ordering),
            |lent| nvidia!(curandSetGeneratorOrdering(lent => Handle, ordering => u32)),
        )
    }

    fn curandSetQuasiRandomGeneratorDimensions(handle: Handle, count: u32) -> Status {
        configure(
            handle,
            |_| Err(Error::unsupported("the generator is not quasirandom")),
            |lent| nvidia!(curandSetQuasiRandomGeneratorDimensions(lent => Handle, count => u32)),
        )
    }

    fn curandGenerateSeeds(handle: Handle) -> Status {
        configure(
            handle,
            |own| own.restart_at(None),
            |lent| nvidia!(curandGenerateSeeds(lent => Handle)),
        )
    }

    fn curandGenerate(handle: Handle, output: u64, count: usize) -> Status {
        let request = Request::new("curandGenerate", output, count, Distribution::Bits);
        request.serve(
            handle,
            |lent, output| nvidia!(curandGenerate(lent => Handle, output => u64, count => usize)),
        )
    }

    fn curandGenerateUniform(handle: Handle, output: u64, count: usize) -> Status {
        let request = Request::new(
            "curandGenerateUniform",
            output,
            count,
            Distribution::Uniform(Precision::Single),
        );
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateUniform(lent => Handle, output => u64, count => usize))
        })
    }

    fn curandGenerateUniformDouble(handle: Handle, output: u64, count: usize) -> Status {
        let request = Request::new(
            "curandGenerateUniformDouble",
            output,
            count,
            Distribution::Uniform(Precision::Double),
        );
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateUniformDouble(lent => Handle, output => u64, count => usize))
        })
    }

    fn curandGenerateNormal(
        handle: Handle,
        output: u64,
        count: usize,
        mean: f32,
        deviation: f32,
    ) -> Status {
        let request = Request::normal(
            "curandGenerateNormal",
            output,
            count,
            Precision::Single,
            [mean.into(), deviation.into()],
        );
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateNormal(
                lent => Handle, output => u64, count => usize, mean => f32, deviation => f32
            ))
        })
    }

    fn curandGenerateNormalDouble(
        handle: Handle,
        output: u64,
        count: usize,
        mean: f64,
        deviation: f64,
    ) -> Status {
        let request = Request::normal(
            "curandGenerateNormalDouble",
            output,
            count,
            Precision::Double,
            [mean, deviation],
        );
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateNormalDouble(
                lent => Handle, output => u64, count => usize, mean => f64, deviation => f64
            ))
        })
    }

    fn curandGenerateLogNormal(
        handle: Handle,
        output: u64,
        count: usize,
        mean: f32,
        deviation: f32,
    ) -> Status {
        let request = Request::normal(
            "curandGenerateLogNormal",
            output,
            count,
            Precision::Single,
            [mean.into(), deviation.into()],
        );
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateLogNormal(
                lent => Handle, output => u64, count => usize, mean => f32, deviation => f32
            ))
        })
    }

    fn curandGenerateLogNormalDouble(
        handle: Handle,
        output: u64,
        count: usize,
        mean: f64,
        deviation: f64,
    ) -> Status {
        let request = Request::normal(
            "curandGenerateLogNormalDouble",
            output,
            count,
            Precision::Double,
            [mean, deviation],
        );
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateLogNormalDouble(
                lent => Handle, output => u64, count => usize, mean => f64, deviation => f64
            ))
        })
    }

    fn curandGenerateLongLong(handle: Handle, output: u64, count: usize) -> Status {
        let distribution = Err(Error::unsupported("only SOBOL64 gives words of 64 bits"));
        let request = Request {
            function: "curandGenerateLongLong",
            output,
            count,
            element: I64,
            distribution,
        };
        request.serve(handle, |lent, output| {
            nvidia!(curandGenerateLongLong(lent => Handle, output => u64, count => usize))
        })
    }

    fn curandGeneratePoisson(handle: Handle, output: u64, count: usize, lambda: f64) -> Status {
        let request = Request::poisson("curandGeneratePoisson", output, count);
        request.serve(handle, |lent, output| {
            nvidia!(curandGeneratePoisson(lent => Handle, output => u64, count => usize, lambda => f64))
        })
    }

    fn curandGeneratePoissonMethod(
        handle: Handle,
        output: u64,
        count: usize,
        lambda: f64,
        method: u32,
    ) -> Status {
        let request = Request::poisson("curandGeneratePoissonMethod", output, count);
        request.serve(handle, |lent, output| {
            nvidia!(curandGeneratePoissonMethod(
                lent => Handle, output => u64, count => usize, lambda => f64, method => u32
            ))
        })
    }

    fn curandGetDirectionVectors32(vectors: u64, set: u32) -> Status {
        nvidia!(curandGetDirectionVectors32(vectors => u64, set => u32))
    }

    fn curandGetDirectionVectors64(vectors: u64, set: u32) -> Status {
        nvidia!(curandGetDirectionVectors64(vectors => u64, set => u32))
    }

    fn curandGetScrambleConstants32(constants: u64) -> Status {
        nvidia!(curandGetScrambleConstants32(constants => u64))
    }

    fn curandGetScrambleConstants64(constants: u64) -> Status {
        nvidia!(curandGetScrambleConstants64(constants => u64))
    }
);
