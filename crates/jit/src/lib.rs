//! Internal to softwarp: the SIMD compiler.
//!
//! A kernel is specialised for its block's shape, analysed (`plan`), written as LLVM text (`emit`), compiled by the
//! system's LLVM (`llvm`) unless the `cache` has the object, loaded (`link`), and run (`run`).

#![cfg_attr(
    not(test),
    warn(clippy::panic, clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)
)]

mod cache;
mod emit;
mod layout;
mod link;
mod llvm;
mod plan;
mod run;
mod target;

pub use run::Compiled;
pub use softwarp_ir::analysis::Geometry;

use cache::Cache;
use link::Code;
use llvm::{Llvm, find};
use softwarp_ir::Kernel;
use softwarp_machine::Simd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The most IR instructions that the JIT takes. LLVM would need minutes for more.
pub const MOST_INSTRUCTIONS: usize = 100_000;
/// The stack that [`Jit::compile`] should have, since LLVM recurses.
pub const COMPILER_STACK: usize = 64 << 20;

/// Why there is no compiled code.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The user has turned the JIT off.
    #[error(
        "the JIT is off, as SOFTWARP_LLVM is `none`; unset that, and have LLVM 15 or later (`apt install libllvm15`)"
    )]
    Disabled,
    /// There is no LLVM.
    #[error(
        "the JIT needs LLVM 15 or later, and none was found; install it (`apt install libllvm15`, `dnf install \
         llvm-libs` or `conda install -c conda-forge llvmdev`), or set SOFTWARP_LLVM to the path of a libLLVM"
    )]
    NotFound,
    /// There is one, but it is of no use.
    #[error("the JIT found {}, but it failed to load: {reason}; set SOFTWARP_LLVM to a libLLVM of 15 or later", path.display())]
    Unloadable {
        /// The library.
        path: PathBuf,
        /// What the system's loader said.
        reason: String,
    },
    /// The JIT has no back end for this processor.
    #[error("the JIT makes x86-64 code only")]
    Processor,
    /// The system does not give executable memory.
    #[error("the system refused memory for compiled code: {0}")]
    NoCodeMemory(String),
    /// The kernel is past [`MOST_INSTRUCTIONS`].
    #[error(
        "the JIT takes up to {MOST_INSTRUCTIONS} operations, and the kernel has {0} once its calls are inlined"
    )]
    TooLarge(usize),
    /// Specialising has taken the kernel past a limit of the IR.
    #[error(transparent)]
    Limit(#[from] softwarp_ir::TooLarge),
    /// A bug in softwarp.
    #[error("internal error in the JIT: {0}")]
    Internal(String),
}

/// Which LLVM to use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Library {
    /// The system's.
    #[default]
    Search,
    /// This one.
    At(PathBuf),
    /// None.
    Off,
}

/// The state of the disk cache.
#[derive(Clone, Debug)]
pub struct CacheReport {
    /// Where it is.
    pub folder: PathBuf,
    /// How many kernels it has and their bytes, or why it is not used.
    pub contents: Result<(usize, u64), String>,
}

/// A compiler. Making one costs nothing: it looks for LLVM, and loads it, only when it must.
pub struct Jit {
    simd: Simd,
    library: Library,
    cache: Option<Cache>,
    /// Where to write each kernel that is compiled, as IR and as LLVM text.
    listings: Option<PathBuf>,
    candidates: OnceLock<Result<Vec<PathBuf>, Error>>,
    llvm: OnceLock<Result<(Llvm, PathBuf), Error>>,
}

/// A kernel as LLVM text.
pub struct Source {
    text: String,
    key: u128,
    map: run::Map,
    kernel: Kernel,
    geometry: Geometry,
}

impl Source {
    /// The specialised IR and the LLVM text, for those who debug softwarp.
    fn listing(&self) -> String {
        let ir: String = format!("{:?}\n{}", self.kernel.info.name, self.kernel.body)
            .lines()
            .map(|line| format!("; {line}\n"))
            .collect();
        ir + &self.text
    }
}

impl Jit {
    /// A compiler for a level of vector instructions that this processor has, with the cache that the environment names.
    pub fn new(simd: Simd, library: Library) -> Jit {
        let cache = cache::folder_from_environment().map(Cache::new);
        let listings = std::env::var_os("SOFTWARP_LISTINGS").map(PathBuf::from);
        Jit {
            simd: simd.min(Simd::detect()),
            library,
            cache,
            listings,
            candidates: OnceLock::new(),
            llvm: OnceLock::new(),
        }
    }

    fn candidates(&self) -> Result<&[PathBuf], Error> {
        let found = self.candidates.get_or_init(|| match &self.library {
            Library::Off => Err(Error::Disabled),
            _ if !cfg!(target_arch = "x86_64") => Err(Error::Processor),
            Library::At(path) => Ok(vec![path.clone()]),
            Library::Search => {
                Some(find::candidates()).filter(|found| !found.is_empty()).ok_or(Error::NotFound)
            }
        });
        found.as_deref().map_err(Error::clone)
    }

    /// Whether there is an LLVM to try. It is not loaded yet.
    pub fn available(&self) -> Result<(), Error> {
        self.candidates().map(|_| ())
    }

    /// Whether there is an LLVM to try, and the kernel is within the limit.
    pub fn accepts(&self, kernel: &Kernel) -> Result<(), Error> {
        self.available()?;
        let size = kernel.body.size();
        if size <= MOST_INSTRUCTIONS { Ok(()) } else { Err(Error::TooLarge(size)) }
    }

    fn llvm(&self) -> Result<&(Llvm, PathBuf), Error> {
        let loaded = self.llvm.get_or_init(|| {
            let mut attempts =
                self.candidates()?.iter().map(|path| Ok((Llvm::load(path)?, path.clone())));
            let first = attempts.next().unwrap_or(Err(Error::NotFound));
            first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))
        });
        loaded.as_ref().map_err(Error::clone)
    }

    /// Loads LLVM, and gives its path and, if the name tells, its major version.
    pub fn load_llvm(&self) -> Result<(&Path, Option<u32>), Error> {
        self.llvm().map(|(_, path)| (path.as_path(), find::version_in_name(path)))
    }

    /// The state of the disk cache, unless it is turned off.
    pub fn cache_report(&self) -> Option<CacheReport> {
        let cache = self.cache.as_ref()?;
        let contents = cache
            .open()
            .map(|()| cache.entries())
            .map(|entries| (entries.len(), entries.iter().map(|entry| entry.1).sum()));
        Some(CacheReport { folder: cache.folder().to_owned(), contents })
    }

    /// Writes a kernel as LLVM text, which takes about a hundredth of the time that compiling it does.
    pub fn source(&self, kernel: &Kernel, geometry: Geometry) -> Result<Source, Error> {
        self.accepts(kernel)?;
        let library = &self.candidates()?[0];
        let kernel = kernel.specialised(geometry)?;
        let (text, map) = emit::emit(&kernel, geometry, self.simd);
        let stamp = std::fs::metadata(library).map(|about| (about.len(), about.mtime())).ok();
        let maker = format!(
            "{} {library:?} {stamp:?} {:?}",
            env!("CARGO_PKG_VERSION"),
            llvm::recipe(self.simd)
        );
        Ok(Source {
            key: cache::hash(&[maker.as_bytes(), text.as_bytes()]),
            text,
            map,
            kernel,
            geometry,
        })
    }

    /// The code from the cache, or else the source again.
    pub fn cached(&self, source: Box<Source>) -> Result<Compiled, Box<Source>> {
        let object = self.cache.as_ref().and_then(|cache| cache.read(source.key));
        match object.and_then(|object| Code::load(&object, emit::ENTRY).ok()) {
            Some(code) => {
                Ok(Compiled::new(code, source.map, source.kernel, source.geometry, self.simd))
            }
            None => Err(source),
        }
    }

    /// Compiles, and keeps the object in the cache.
    pub fn compile(&self, source: Source) -> Result<Compiled, Error> {
        if let Some(folder) = &self.listings {
            let _ =
                std::fs::write(folder.join(format!("{:032x}.ll", source.key)), source.listing());
        }
        let object = self.llvm()?.0.compile(&source.text, self.simd)?;
        let code = Code::load(&object, emit::ENTRY)?;
        if let Some(cache) = &self.cache {
            cache.write(source.key, &object);
        }
        Ok(Compiled::new(code, source.map, source.kernel, source.geometry, self.simd))
    }
}
