//! The service and its processes, with real LLVM. Each test has a service of its own.
//! `SOFTWARP_LLVM` chooses the LLVM, and may name llvmlite's.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softwarp_machine::Simd;

use super::protocol::Reply;
use super::service::{Job, Service};
use super::{Request, find, llvmlite, recipe};
use crate::cache::{Cache, Key};
use crate::{Config, Error, MAX_FRAME_BYTES};

const PLAIN: &str = "define i32 @block() { ret i32 7 }";
/// Valid, but the processor has no such instruction, and LLVM aborts.
#[cfg(target_arch = "aarch64")]
const FATAL: &str = "declare <16 x i8> @llvm.aarch64.crypto.aesimc(<16 x i8>)
    define <16 x i8> @block(<16 x i8> %x) {
        %y = call <16 x i8> @llvm.aarch64.crypto.aesimc(<16 x i8> %x)
        ret <16 x i8> %y
    }";
#[cfg(target_arch = "x86_64")]
const FATAL: &str = "declare <2 x i64> @llvm.x86.aesni.aesimc(<2 x i64>)
    define <2 x i64> @block(<2 x i64> %x) {
        %y = call <2 x i64> @llvm.x86.aesni.aesimc(<2 x i64> %x)
        ret <2 x i64> %y
    }";

struct Bench {
    service: &'static Service,
    request: Request,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Bench {
    /// One with a single compiler process, if there is an LLVM.
    fn new() -> Option<Self> {
        let libraries = Config::from_variables(|name| std::env::var_os(name)).libraries();
        let libraries = libraries.inspect_err(|error| eprintln!("skipped: {error}")).ok()?;
        let text = String::new();
        Some(Self {
            service: Box::leak(Box::new(Service::new(1))),
            request: Request { libraries, simd: Simd::Baseline, cache: None, digest: 1, text },
            warnings: Arc::default(),
        })
    }

    fn submit(&mut self, text: &str) -> Arc<Job> {
        let warnings = self.warnings.clone();
        let warn = move |warning: &str| warnings.lock().unwrap().push(warning.to_owned());
        self.request.text = text.to_owned();
        self.service.submit("k", &self.request, Arc::new(warn))
    }

    fn compile(&mut self, text: &str) -> Reply {
        reply(&self.submit(text))
    }

    /// Starts the compiler, and gives its id.
    fn start(&mut self) -> libc::pid_t {
        self.compile(PLAIN).unwrap();
        self.service.processes()[0]
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.lock().unwrap().clone()
    }
}

fn reply(job: &Job) -> Reply {
    // The limit only turns a hang into a failure.
    job.wait(Duration::from_secs(120)).expect("no reply")
}

fn signal(process: libc::pid_t, signal: libc::c_int) {
    // SAFETY: the test has started this process.
    assert_eq!(unsafe { libc::kill(process, signal) }, 0);
}

#[test]
fn llvm_is_loaded_by_a_process_that_is_not_our_child_and_has_none_of_our_files() {
    let Some(mut bench) = Bench::new() else { return };
    let file = tempfile::NamedTempFile::new().unwrap();
    // SAFETY: a plain `dup` gives a descriptor that survives `exec`, as C programs' do.
    let inheritable = unsafe { libc::dup(std::os::fd::AsRawFd::as_raw_fd(&file)) };
    assert!(inheritable >= 0);
    let process = bench.start();

    let has_llvm = |process: &str| {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        maps.contains("libLLVM")
    };
    assert!(has_llvm(&process.to_string()) || llvmlite::is_library(&bench.request.libraries[0]));
    assert!(!has_llvm("self"));
    // SAFETY: it asks after one process, without waiting.
    assert_eq!(unsafe { libc::waitpid(process, std::ptr::null_mut(), libc::WNOHANG) }, -1);
    for entry in Path::new(&format!("/proc/{process}/fd")).read_dir().unwrap() {
        let target = entry.unwrap().path().read_link().unwrap();
        assert!(target.to_string_lossy().starts_with("socket:"), "it holds {target:?}");
    }
}

#[test]
fn a_kill_costs_a_warning_and_no_job() {
    let Some(mut bench) = Bench::new() else { return };
    let process = bench.start();
    // Stopped, it cannot answer before it is killed. The large job overflows the socket's buffer,
    // and submitting it must still not block.
    signal(process, libc::SIGSTOP);
    let mut large = format!("{PLAIN}\n;");
    for number in 0..400_000_u32 {
        // Hashes do not compress.
        large += &format!("{:x}", crate::cache::hash(&[&number.to_le_bytes()]));
    }
    let jobs = [PLAIN, &large, PLAIN].map(|text| bench.submit(text));
    signal(process, libc::SIGKILL);
    for job in jobs {
        assert!(reply(&job).unwrap().bytes.starts_with(b"\x7fELF"));
    }
    assert_eq!(
        bench.warnings(),
        ["warning: `k` is compiled again, as the compiler's process was killed"]
    );
}

#[test]
fn an_abort_fails_only_the_job_that_caused_it() {
    let Some(mut bench) = Bench::new() else { return };
    let fatal = bench.submit(FATAL);
    let innocent = bench.submit(PLAIN);
    let error = reply(&fatal).unwrap_err();
    assert!(matches!(&error, Error::Crashed(said) if said.contains("Cannot select")), "{error}");
    reply(&innocent).unwrap();
    assert_eq!(bench.warnings().len(), 1);
}

#[test]
fn a_frame_that_the_stack_cannot_hold_is_refused() {
    let Some(mut bench) = Bench::new() else { return };
    let limit = recipe::frame_limit();
    let with_frame = |bytes: usize| {
        format!(
            "define void @block(ptr %callee) {limit} {{
                %frame = alloca [{bytes} x i8]
                call void %callee(ptr %frame)
                ret void
            }}"
        )
    };
    bench.compile(&with_frame(MAX_FRAME_BYTES / 2)).unwrap();
    assert!(matches!(bench.compile(&with_frame(MAX_FRAME_BYTES + 64)), Err(Error::FrameTooLarge)));
}

#[test]
fn an_entry_is_keyed_by_the_library_that_loaded() {
    let Some(mut bench) = Bench::new() else { return };
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("libLLVM-99.so");
    std::fs::write(&broken, "no library").unwrap();
    let working = bench.request.libraries[0].clone();
    let cache = Cache::new(folder.path().join("cache"));
    cache.create().unwrap();
    bench.request.libraries = [broken.clone(), working.clone()].into();
    bench.request.cache = Some(cache.folder().to_owned());

    let object = bench.compile(PLAIN).unwrap();
    let entry = |library| cache.read(Key { digest: 1, library: find::stamp(library).unwrap() });
    assert_eq!(object.library, working);
    assert_eq!(entry(&working), Some(object.bytes));
    assert_eq!(entry(&broken), None);
}

#[test]
fn a_fork_of_the_host_compiles_by_itself_and_disturbs_nothing() {
    let Some(mut bench) = Bench::new() else { return };
    bench.service = Service::get();
    bench.start();
    // SAFETY: the fork uses only the allocator and a service of its own, and ends with `_exit`.
    let status = unsafe {
        let fork = libc::fork();
        if fork == 0 {
            bench.service = Service::get();
            let is_fresh = bench.service.processes().is_empty();
            libc::_exit((!is_fresh || bench.compile(PLAIN).is_err()).into());
        }
        let mut status = -1;
        libc::waitpid(fork, &raw mut status, 0);
        status
    };
    assert_eq!(status, 0);
    bench.compile(PLAIN).unwrap();
    assert_eq!(bench.warnings(), [""; 0]);
}
