//! The few calls of LLVM's C API that turn text into an object file. They are the same from LLVM 15 on.

mod exit;
pub mod find;

use crate::Error;
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use softwarp_machine::Simd;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

type Ref = *mut c_void;
type Text = *const c_char;

/// The emitter leaves little to find: these make registers of its variables and tidy up.
const PASSES: &CStr = c"function(sroa,early-cse,simplifycfg,loop-mssa(licm))";
const TRIPLE: &CStr = c"x86_64-unknown-linux-gnu";
const OPTIMISE_LESS: c_int = 1;
const POSITION_INDEPENDENT: c_int = 2;
const SMALL_CODE_MODEL: c_int = 3;
const OBJECT_FILE: c_int = 1;

macro_rules! api {
    ($($name:ident($($arg:ty),*) $(-> $result:ty)?;)*) => {
        /// A loaded libLLVM. It is never unloaded, as its static destructors do not allow that.
        #[allow(non_snake_case)]
        pub struct Llvm {
            $($name: unsafe extern "C" fn($($arg),*) $(-> $result)?,)*
        }

        impl Llvm {
            /// # Safety
            /// The library must be a libLLVM, and stay loaded.
            unsafe fn bind(library: &Library) -> Result<Llvm, libloading::Error> {
                // SAFETY: the types are those of LLVM's headers.
                unsafe { Ok(Llvm { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }
        }
    };
}

api! {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMContextCreate() -> Ref;
    LLVMContextDispose(Ref);
    LLVMCreateMemoryBufferWithMemoryRangeCopy(Text, usize, Text) -> Ref;
    LLVMParseIRInContext(Ref, Ref, *mut Ref, *mut *mut c_char) -> c_int;
    LLVMVerifyModule(Ref, c_int, *mut *mut c_char) -> c_int;
    LLVMGetTargetFromTriple(Text, *mut Ref, *mut *mut c_char) -> c_int;
    LLVMCreateTargetMachine(Ref, Text, Text, Text, c_int, c_int, c_int) -> Ref;
    LLVMDisposeTargetMachine(Ref);
    LLVMCreateTargetDataLayout(Ref) -> Ref;
    LLVMSetModuleDataLayout(Ref, Ref);
    LLVMDisposeTargetData(Ref);
    LLVMSetTarget(Ref, Text);
    LLVMCreatePassBuilderOptions() -> Ref;
    LLVMDisposePassBuilderOptions(Ref);
    LLVMRunPasses(Ref, Text, Ref, Ref) -> Ref;
    LLVMConsumeError(Ref);
    LLVMTargetMachineEmitToMemoryBuffer(Ref, Ref, c_int, *mut *mut c_char, *mut Ref) -> c_int;
    LLVMGetBufferStart(Ref) -> *const u8;
    LLVMGetBufferSize(Ref) -> usize;
    LLVMDisposeMemoryBuffer(Ref);
    LLVMDisposeMessage(*mut c_char);
    // Only here to refuse an LLVM older than 15 whose file name does not tell.
    LLVMPointerTypeInContext();
}

/// The processor to compile for, and its features. The levels are those of the x86-64 ABI, so they are the same on
/// every host, and an LLVM that is older than the processor does no harm.
fn target(simd: Simd) -> (&'static CStr, &'static CStr) {
    match simd {
        Simd::Baseline => (c"x86-64", c""),
        Simd::Avx2 => (
            c"x86-64-v3",
            c"-movbe,+fast-variable-crosslane-shuffle,+fast-variable-perlane-shuffle",
        ),
        Simd::Avx512 => (c"x86-64-v4", c"-movbe,-prefer-256-bit"),
    }
}

/// All that decides the object beside the text and LLVM itself.
pub fn recipe(simd: Simd) -> impl std::fmt::Debug {
    (target(simd), PASSES, OPTIMISE_LESS)
}

/// Runs a function when it is dropped.
struct Owned(Ref, unsafe extern "C" fn(Ref));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each is made from an object of LLVM's and the function that disposes of it.
        unsafe { (self.1)(self.0) }
    }
}

impl Llvm {
    /// Loads the library privately, since the process may have another LLVM of its own.
    pub fn load(path: &Path) -> Result<Llvm, Error> {
        let failed = |error: libloading::Error| Error::Unloadable {
            path: path.to_owned(),
            reason: error.to_string(),
        };
        let _busy = exit::Busy::begin()?;
        // SAFETY: the user or the system has named this file as a libLLVM; it is never unloaded.
        unsafe {
            let library = std::mem::ManuallyDrop::new(
                Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL).map_err(failed)?,
            );
            let llvm = Llvm::bind(&library).map_err(failed)?;
            let _ = llvm.LLVMPointerTypeInContext;
            for initialise in [
                llvm.LLVMInitializeX86TargetInfo,
                llvm.LLVMInitializeX86Target,
                llvm.LLVMInitializeX86TargetMC,
                llvm.LLVMInitializeX86AsmPrinter,
            ] {
                initialise();
            }
            exit::wait_at_exit();
            Ok(llvm)
        }
    }

    /// Makes a call that may give a message, and returns that if the call fails.
    fn attempt(&self, call: impl FnOnce(*mut *mut c_char) -> c_int) -> Result<(), Error> {
        let mut message = null_mut();
        let failed = call(&raw mut message) != 0;
        let mut text = CString::default();
        if !message.is_null() {
            // SAFETY: LLVM has allocated a C string there.
            unsafe {
                text = CStr::from_ptr(message).to_owned();
                (self.LLVMDisposeMessage)(message);
            }
        }
        if failed {
            Err(Error::Internal(text.to_string_lossy().chars().take(1000).collect()))
        } else {
            Ok(())
        }
    }

    /// Compiles a module's text to an ELF object. Threads may do so at once, as each has a context of its own.
    pub fn compile(&self, text: &str, simd: Simd) -> Result<Vec<u8>, Error> {
        const RETURN_STATUS: c_int = 2;
        let (mut module, mut backend, mut object) = (null_mut(), null_mut(), null_mut());
        let (processor, features) = target(simd);
        let _busy = exit::Busy::begin()?;
        // SAFETY: the calls follow LLVM's documentation. The parser takes the buffer, and the context owns the module.
        unsafe {
            let context = Owned((self.LLVMContextCreate)(), self.LLVMContextDispose);
            let buffer = (self.LLVMCreateMemoryBufferWithMemoryRangeCopy)(
                text.as_ptr().cast(),
                text.len(),
                c"kernel".as_ptr(),
            );
            self.attempt(|message| {
                (self.LLVMParseIRInContext)(context.0, buffer, &raw mut module, message)
            })?;
            // The back end would abort the process over a malformed module.
            self.attempt(|message| (self.LLVMVerifyModule)(module, RETURN_STATUS, message))?;
            self.attempt(|message| {
                (self.LLVMGetTargetFromTriple)(TRIPLE.as_ptr(), &raw mut backend, message)
            })?;
            let machine = (self.LLVMCreateTargetMachine)(
                backend,
                TRIPLE.as_ptr(),
                processor.as_ptr(),
                features.as_ptr(),
                OPTIMISE_LESS,
                POSITION_INDEPENDENT,
                SMALL_CODE_MODEL,
            );
            let machine = Owned(machine, self.LLVMDisposeTargetMachine);
            let layout =
                Owned((self.LLVMCreateTargetDataLayout)(machine.0), self.LLVMDisposeTargetData);
            (self.LLVMSetModuleDataLayout)(module, layout.0);
            (self.LLVMSetTarget)(module, TRIPLE.as_ptr());

            let options =
                Owned((self.LLVMCreatePassBuilderOptions)(), self.LLVMDisposePassBuilderOptions);
            let error = (self.LLVMRunPasses)(module, PASSES.as_ptr(), machine.0, options.0);
            if !error.is_null() {
                (self.LLVMConsumeError)(error);
                return Err(Error::Internal("this LLVM does not know the passes".into()));
            }
            self.attempt(|message| {
                (self.LLVMTargetMachineEmitToMemoryBuffer)(
                    machine.0,
                    module,
                    OBJECT_FILE,
                    message,
                    &raw mut object,
                )
            })?;
            let object = Owned(object, self.LLVMDisposeMemoryBuffer);
            Ok(std::slice::from_raw_parts(
                (self.LLVMGetBufferStart)(object.0),
                (self.LLVMGetBufferSize)(object.0),
            )
            .to_vec())
        }
    }
}
