//! The few calls of LLVM's C API that turn text into an object file. They are the same from LLVM 15
//! on. Only the compiler process makes them.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use softwarp_machine::Simd;

use super::recipe::{self, OPTIMISATION_LEVEL, OPTIONS, PASSES, TRIPLE};
use crate::Error;
use crate::target::Architecture;

type Ref = *mut c_void;
type Text = *const c_char;
type DiagnosticHandler = unsafe extern "C" fn(Ref, Ref);

/// LLVM's name for the host's back end.
const BACK_END: &str = match Architecture::HOST {
    Architecture::X86_64 => "X86",
    Architecture::Aarch64 => "AArch64",
};
const POSITION_INDEPENDENT: c_int = 2;
const SMALL_CODE_MODEL: c_int = 3;
const OBJECT_FILE: c_int = 1;
const RETURN_STATUS: c_int = 2;
const SEVERITY_ERROR: c_int = 0;
/// How much of one of LLVM's messages is kept.
const MAX_MESSAGE: usize = 1000;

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
    LLVMParseCommandLineOptions(c_int, *const Text, Text);
    LLVMContextCreate() -> Ref;
    LLVMContextDispose(Ref);
    LLVMContextSetDiagnosticHandler(Ref, DiagnosticHandler, Ref);
    LLVMGetDiagInfoDescription(Ref) -> *mut c_char;
    LLVMGetDiagInfoSeverity(Ref) -> c_int;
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

/// An object of LLVM's, and the function that disposes of it.
struct Owned(Ref, unsafe extern "C" fn(Ref));

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: each is made from an object and the function that goes with it.
        unsafe { (self.1)(self.0) }
    }
}

/// Keeps the first diagnostic that spoils a compilation.
struct Diagnostics<'a> {
    llvm: &'a Llvm,
    error: RefCell<Option<Error>>,
}

/// # Safety
/// `info` must be a diagnostic, and `diagnostics` a [`Diagnostics`].
unsafe extern "C" fn on_diagnostic(info: Ref, diagnostics: Ref) {
    // SAFETY: the caller promises it.
    let Diagnostics { llvm, error } = unsafe { &*diagnostics.cast::<Diagnostics<'_>>() };
    // SAFETY: as above.
    let severity = unsafe { (llvm.LLVMGetDiagInfoSeverity)(info) };
    // SAFETY: as above, and the description is ours to dispose of.
    let message = unsafe { llvm.take_message((llvm.LLVMGetDiagInfoDescription)(info)) };
    if recipe::warns_of_frame(&message) {
        error.borrow_mut().get_or_insert(Error::FrameTooLarge);
    } else if severity == SEVERITY_ERROR {
        error.borrow_mut().get_or_insert(Error::Internal(message));
    }
}

impl Llvm {
    /// Loads the library, and starts its back end for the host.
    pub fn load(path: &Path) -> Result<Llvm, Error> {
        let failed = |error: libloading::Error| Error::Unloadable {
            path: path.to_owned(),
            reason: error.to_string(),
        };
        // SAFETY: the user or the system has named this file as a libLLVM; it is never unloaded.
        unsafe {
            let library = Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL).map_err(failed)?;
            let library = ManuallyDrop::new(library);
            let llvm = Llvm::bind(&library).map_err(failed)?;
            let _ = llvm.LLVMPointerTypeInContext;
            for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter"] {
                let name = format!("LLVMInitialize{BACK_END}{part}");
                library.get::<unsafe extern "C" fn()>(name.as_bytes()).map_err(failed)?();
            }
            // This call passes over an option that the library does not know.
            let words: Vec<Text> =
                [c"softwarp"].into_iter().chain(OPTIONS).map(CStr::as_ptr).collect();
            (llvm.LLVMParseCommandLineOptions)(words.len() as c_int, words.as_ptr(), c"".as_ptr());
            Ok(llvm)
        }
    }

    /// Compiles a module's text to an ELF object.
    pub fn compile(&self, text: &str, simd: Simd) -> Result<Vec<u8>, Error> {
        let diagnostics = Diagnostics { llvm: self, error: RefCell::new(None) };
        // SAFETY: the calls follow LLVM's documentation. The context owns the module, and is
        // disposed of before the diagnostics that it points at.
        let object = unsafe {
            let context = Owned((self.LLVMContextCreate)(), self.LLVMContextDispose);
            let listener = (&raw const diagnostics).cast_mut().cast();
            (self.LLVMContextSetDiagnosticHandler)(context.0, on_diagnostic, listener);
            let module = self.parse(&context, text)?;
            let machine = self.target_machine(simd)?;
            self.optimise(module, &machine)?;
            self.emit(module, &machine)?
        };
        diagnostics.error.into_inner().map_or(Ok(object), Err)
    }

    /// Gives a module, which the context owns.
    fn parse(&self, context: &Owned, text: &str) -> Result<Ref, Error> {
        let mut module = null_mut();
        // SAFETY: the length is the text's, and the parser takes the buffer.
        unsafe {
            let buffer = (self.LLVMCreateMemoryBufferWithMemoryRangeCopy)(
                text.as_ptr().cast(),
                text.len(),
                c"kernel".as_ptr(),
            );
            self.attempt(|message| {
                (self.LLVMParseIRInContext)(context.0, buffer, &raw mut module, message)
            })?;
            // The back end would abort over a malformed module, with a worse message.
            self.attempt(|message| (self.LLVMVerifyModule)(module, RETURN_STATUS, message))?;
        }
        Ok(module)
    }

    fn target_machine(&self, simd: Simd) -> Result<Owned, Error> {
        let (processor, features) = recipe::processor(simd);
        let mut backend = null_mut();
        // SAFETY: the strings are C strings, and the numbers are values of LLVM's enums.
        unsafe {
            self.attempt(|message| {
                (self.LLVMGetTargetFromTriple)(TRIPLE.as_ptr(), &raw mut backend, message)
            })?;
            let machine = (self.LLVMCreateTargetMachine)(
                backend,
                TRIPLE.as_ptr(),
                processor.as_ptr(),
                features.as_ptr(),
                OPTIMISATION_LEVEL.into(),
                POSITION_INDEPENDENT,
                SMALL_CODE_MODEL,
            );
            Ok(Owned(machine, self.LLVMDisposeTargetMachine))
        }
    }

    /// # Safety
    /// `module` must be a module, and `machine` a target machine.
    unsafe fn optimise(&self, module: Ref, machine: &Owned) -> Result<(), Error> {
        // SAFETY: the caller promises it.
        unsafe {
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
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Llvm::optimise`].
    unsafe fn emit(&self, module: Ref, machine: &Owned) -> Result<Vec<u8>, Error> {
        let mut buffer = null_mut();
        // SAFETY: the caller promises it, and the buffer outlives the slice of it.
        unsafe {
            self.attempt(|message| {
                let emit = self.LLVMTargetMachineEmitToMemoryBuffer;
                emit(machine.0, module, OBJECT_FILE, message, &raw mut buffer)
            })?;
            let buffer = Owned(buffer, self.LLVMDisposeMemoryBuffer);
            let start = (self.LLVMGetBufferStart)(buffer.0);
            Ok(std::slice::from_raw_parts(start, (self.LLVMGetBufferSize)(buffer.0)).to_vec())
        }
    }

    /// Makes a call that may give a message, and returns that if the call fails.
    fn attempt(&self, call: impl FnOnce(*mut *mut c_char) -> c_int) -> Result<(), Error> {
        let mut message = null_mut();
        let failed = call(&raw mut message) != 0;
        // SAFETY: LLVM has left the pointer null, or made it point at a message.
        let message = unsafe { self.take_message(message) };
        if failed { Err(Error::Internal(message)) } else { Ok(()) }
    }

    /// # Safety
    /// `message` must be null, or a string that LLVM has allocated for its caller.
    unsafe fn take_message(&self, message: *mut c_char) -> String {
        if message.is_null() {
            return String::new();
        }
        // SAFETY: the caller promises it.
        unsafe {
            let text =
                CStr::from_ptr(message).to_string_lossy().chars().take(MAX_MESSAGE).collect();
            (self.LLVMDisposeMessage)(message);
            text
        }
    }
}
