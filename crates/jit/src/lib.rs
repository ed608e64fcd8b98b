//! Internal to softwarp: the SIMD compiler.
//!
//! A kernel is specialised for its CTA's shape, analysed (`plan`), and written as LLVM text
//! (`emit`). Unless the `cache` has the object, LLVM compiles it, in another process
//! (`llvm`). It is then loaded (`link`) and run (`run`).

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod cache;
mod config;
mod emit;
mod error;
mod layout;
mod link;
mod llvm;
mod perf;
mod plan;
mod range;
mod run;
mod target;
#[cfg(test)]
mod testing;

pub use cache::{MAX_MISSES, cache_folder, create_private_folder};
pub use config::{Config, Library};
pub use error::Error;
pub use plan::advice::slow_places;
pub use run::Compiled;
pub use softwarp_ir::analysis::Geometry;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use softwarp_ir::Kernel;
use softwarp_machine::{STACK_BYTES, Simd, demangle};

use cache::{Cache, Key};
use link::Code;
use llvm::service::{Job, Service};
use llvm::{Request, find, recipe};
use target::Target;

/// The most IR instructions that the JIT takes. LLVM would need minutes for more.
pub const MAX_INSTRUCTIONS: usize = 100_000;
/// The largest frame of a compiled function. The rest of the stack is for what it calls.
pub const MAX_FRAME_BYTES: usize = STACK_BYTES / 2;

/// Tells the user of trouble that costs no result. Any thread may call it.
pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// The state of the disk cache.
#[derive(Clone, Debug)]
pub struct CacheReport {
    /// Where it is.
    pub folder: PathBuf,
    /// How many kernels it has and their bytes, or why it is not used.
    pub contents: Result<(usize, u64), String>,
}

/// A compiler. Making one costs nothing: it looks for LLVM, and starts it, only when it must.
pub struct Jit {
    config: Config,
    simd: Simd,
    cache: Option<Cache>,
    warn: Warn,
    libraries: OnceLock<Result<Arc<[PathBuf]>, Error>>,
}

/// A kernel as LLVM text.
pub struct Source {
    request: Request,
    map: run::Map,
    kernel: Arc<Kernel>,
    geometry: Geometry,
}

impl Source {
    /// The specialised IR, the plan and the LLVM text, for those who debug softwarp.
    fn listing(&self, simd: Simd) -> String {
        let plan = plan::access::listing(&self.kernel, self.geometry, simd);
        let ir: String = format!("{:?}\n{}\n{plan}", self.kernel.info.name, self.kernel.body)
            .lines()
            .map(|line| format!("; {line}\n"))
            .collect();
        ir + &self.request.text
    }
}

/// A kernel that LLVM is working on. If this is dropped, the object still goes into the cache.
pub struct Compilation {
    source: Box<Source>,
    job: Arc<Job>,
}

/// How a [`Compilation`] stands.
pub enum Progress {
    /// It goes on.
    Pending(Compilation),
    /// It has ended, with this code and after this much of LLVM's time.
    Done(Box<Compiled>, Duration),
    /// It has ended without code.
    Failed(Error),
}

impl Jit {
    /// A compiler for a level of vector instructions that this processor has.
    pub fn new(config: Config, simd: Simd, warn: Warn) -> Jit {
        Jit {
            simd: simd.min(Simd::detect()),
            cache: config.cache.clone().map(Cache::new),
            config,
            warn,
            libraries: OnceLock::new(),
        }
    }

    fn libraries(&self) -> Result<&Arc<[PathBuf]>, Error> {
        self.libraries.get_or_init(|| self.config.libraries()).as_ref().map_err(Error::clone)
    }

    /// Whether there is an LLVM to try, and the kernel is within the limit.
    pub fn accepts(&self, kernel: &Kernel) -> Result<(), Error> {
        self.libraries()?;
        let size = kernel.body.size();
        if size <= MAX_INSTRUCTIONS { Ok(()) } else { Err(Error::TooLarge(size)) }
    }

    /// Has LLVM loaded, and gives its path and, if the name tells, its major version.
    pub fn load_llvm(&self) -> Result<(PathBuf, Option<u32>), Error> {
        let request = Request { cache: None, ..self.request(String::new())? };
        let job = Service::get().submit("an empty module", &request, self.warn.clone());
        let object = loop {
            if let Some(reply) = job.wait(Duration::from_secs(1)) {
                break reply?;
            }
        };
        let version = find::version_in_name(&object.library);
        Ok((object.library, version))
    }

    /// The state of the disk cache, unless it is turned off.
    pub fn cache_report(&self) -> Option<CacheReport> {
        let cache = self.cache.as_ref()?;
        let contents = cache.create().map(|()| cache.usage()).map_err(|error| error.to_string());
        Some(CacheReport { folder: cache.folder().to_owned(), contents })
    }

    /// Writes a kernel as LLVM text, in about a hundredth of the time that compiling it takes.
    ///
    /// The kernel must be specialised for `geometry`.
    pub fn source(&self, kernel: &Arc<Kernel>, geometry: Geometry) -> Result<Box<Source>, Error> {
        self.accepts(kernel)?;
        let kernel = Arc::clone(kernel);
        let (text, map) = emit::emit(&kernel, geometry, Target::of(self.simd));
        Ok(Box::new(Source { request: self.request(text)?, map, kernel, geometry }))
    }

    fn request(&self, text: String) -> Result<Request, Error> {
        let recipe = format!("{} {:?}", env!("CARGO_PKG_VERSION"), recipe::summary(self.simd));
        // Only the host makes the folder: a compiler that outlives it must not bring one back.
        let cache = self.cache.as_ref().filter(|cache| cache.create().is_ok());
        Ok(Request {
            libraries: self.libraries()?.clone(),
            simd: self.simd,
            cache: cache.map(|cache| cache.folder().to_owned()),
            digest: cache::hash(&[recipe.as_bytes(), text.as_bytes()]),
            text,
        })
    }

    /// The code from the cache, or else the source again.
    pub fn cached(&self, source: Box<Source>) -> Result<Box<Compiled>, Box<Source>> {
        let Some(cache) = &self.cache else { return Err(source) };
        // Which of the libraries loads is known only to a compiler, so each may have an entry.
        let Request { libraries, digest, .. } = &source.request;
        let code = libraries.iter().find_map(|library| {
            let object = cache.read(Key { digest: *digest, library: find::stamp(library)? })?;
            Code::load(&object, emit::ENTRY).ok()
        });
        match code {
            Some(code) => Ok(self.install(code, *source)),
            None => Err(source),
        }
    }

    /// Records that the cache lacked a kernel. Says how often it did before, up to [`MAX_MISSES`].
    pub fn note_miss(&self, source: &Source) -> u32 {
        self.cache.as_ref().map_or(0, |cache| cache.note_miss(source.request.digest))
    }

    /// Whether LLVM has so much to do that a kernel which can wait should not be added.
    pub fn is_busy(&self) -> bool {
        Service::get().is_busy()
    }

    /// Starts to compile, and does not wait.
    pub fn compile(&self, source: Box<Source>) -> Compilation {
        if let Some(folder) = &self.config.listings {
            let path = folder.join(format!("{:032x}.ll", source.request.digest));
            if let Err(error) = std::fs::write(&path, source.listing(self.simd)) {
                (self.warn)(&format!("warning: {}: {error}", path.display()));
            }
        }
        let name = demangle(&source.kernel.info.name);
        let job = Service::get().submit(&name, &source.request, self.warn.clone());
        Compilation { source, job }
    }

    /// Loads a compilation's code if it ends within `patience`. With none, this is a cheap poll.
    pub fn finish(&self, compilation: Compilation, patience: Duration) -> Progress {
        let job = &compilation.job;
        let reply = if patience.is_zero() { job.poll() } else { job.wait(patience) };
        let object = match reply {
            None => return Progress::Pending(compilation),
            Some(Err(error)) => return Progress::Failed(error),
            Some(Ok(object)) => object,
        };
        match Code::load(&object.bytes, emit::ENTRY) {
            Ok(code) => Progress::Done(self.install(code, *compilation.source), object.time),
            Err(error) => Progress::Failed(error),
        }
    }

    fn install(&self, mut code: Code, source: Source) -> Box<Compiled> {
        if self.config.perf_map {
            // A perf map cannot say that a range has passed to another kernel.
            code.never_unmap();
            let name = demangle(&source.kernel.info.name);
            if let Err(error) = perf::announce(code.range(), &name) {
                (self.warn)(&format!("warning: `perf` will not know `{name}`: {error}"));
            }
        }
        Box::new(Compiled::new(code, source.map, source.kernel, source.geometry))
    }
}
