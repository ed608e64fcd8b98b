//! What the command does when it is called `ld`: it runs the real linker, with shared libraries in
//! place of NVIDIA's static ones, which work only on NVIDIA's driver.
//!
//! GCC and Clang look for their linker in `COMPILER_PATH` first. So this sees every link under
//! `exec`, however the build system names the runtime. The program needs only NVIDIA's sonames.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::NamedTempFile;

use super::folder::{LINKERS, STUBS};
use super::libraries::{Library, Release};
use super::system;
use super::toolkit::Toolkit;
use crate::error::{Error, Result};

/// The names under which a compiler may look for its linker.
pub(super) const NAMES: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];
/// The source of the advice that a program gives when it is started outside `exec`.
const ADVICE: &str = include_str!("outside.c");
/// Response files may name each other, and so themselves.
const MAX_RESPONSE_DEPTH: u32 = 16;

/// Gives the exit status.
pub(super) fn run(name: &str) -> Result<u8> {
    let real = real_linker(name)?;
    let cannot_run = |error| Error::input(format!("cannot run `{}`: {error}", real.display()));
    let given: Vec<OsString> = env::args_os().skip(1).collect();
    let folder = env::var_os("SOFTWARP_LIBRARIES").map(PathBuf::from);
    let words = expand(given.clone(), 0);
    let Some(mut link) = folder.and_then(|folder| Link::redirect(&words, &folder)) else {
        return Err(cannot_run(Command::new(&real).args(given).exec()));
    };

    let advice = link.wants_advice.then(compile_advice).flatten();
    if let Some(object) = &advice {
        // The C library is further on, and a linker looks only there for what an object needs.
        link.words.splice(0..0, [object.path().into(), "-ldl".into()]);
    }
    let mut command = Command::new(&real);
    // A line that came in a file may be too long for any other way.
    let response = if words == given { None } else { Some(response_file(&link.words)?) };
    match &response {
        Some(file) => command.arg([OsStr::new("@"), file.path().as_os_str()].join(OsStr::new(""))),
        None => command.args(&link.words),
    };
    let status = command.status().map_err(cannot_run)?;
    drop((advice, response));
    Ok(system::end_as(status))
}

/// The linker that the compiler would have run.
fn real_linker(name: &str) -> Result<PathBuf> {
    let mut folders = Vec::new();
    for variable in ["COMPILER_PATH", "PATH"] {
        folders.extend(env::split_paths(&env::var_os(variable).unwrap_or_default()));
    }
    // Another installation's wrapper would lead back to this one.
    let others = folders.into_iter().filter(|folder| !folder.ends_with(LINKERS));
    let found = others.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.ok_or_else(|| Error::input(format!("cannot find the linker `{name}`")))
}

/// The arguments of a link that involves CUDA.
#[derive(Debug)]
struct Link {
    words: Vec<OsString>,
    /// Whether it makes a program that would have had the static runtime.
    wants_advice: bool,
}

impl Link {
    /// `None` if the link is to stay as it is.
    fn redirect(words: &[OsString], folder: &Path) -> Option<Self> {
        let has = |flags: &[&str]| words.iter().any(|word| flags.iter().any(|flag| word == flag));
        // These cannot take shared libraries.
        let is_static = has(&["-static"]) && !has(&["-dynamic-linker", "--dynamic-linker"]);
        if is_static || has(&["-r", "--relocatable"]) {
            return None;
        }
        let words = join_values(words);
        if !words.iter().any(|word| Request::of(word).is_some()) {
            return None;
        }
        let toolkit = toolkit_of(&words);
        let release = match toolkit.as_ref().map(|toolkit| toolkit.major) {
            Some(12) => Release::Cuda12,
            Some(13) | None => Release::Cuda13,
            Some(_) => return None,
        };

        let mut link = Self { words: Vec::new(), wants_advice: false };
        let mut replaced_archive = false;
        for word in words {
            let request = Request::of(&word);
            let ours = request.map(|request| request.file(folder, release));
            let (Some(request), Some(ours)) = (request, ours.filter(|file| file.exists())) else {
                link.words.push(word);
                continue;
            };
            if request.is_archive {
                // Like an archive, it is to leave no trace in a program that does not use it.
                link.words.extend(["--push-state", "-Bdynamic", "--as-needed"].map(Into::into));
                link.words.extend([ours.into(), "--pop-state".into()]);
                replaced_archive = true;
            } else {
                link.words.push(ours.into());
            }
        }
        if let Some(toolkit) = toolkit {
            link.words.extend(["-L".into(), toolkit.libraries.clone().into()]);
            if replaced_archive {
                // On a GPU, the program then starts with no variable set, as a static one would.
                link.words.extend(["-rpath".into(), toolkit.libraries.into()]);
            }
        }
        link.wants_advice = replaced_archive && !has(&["-shared"]);
        Some(link)
    }
}

/// An argument that asks for one of the libraries that softwarp stands in for.
#[derive(Clone, Copy, Debug)]
struct Request {
    /// `None` is the driver.
    library: Option<&'static Library>,
    is_archive: bool,
}

impl Request {
    fn of(word: &OsStr) -> Option<Self> {
        let name = match word.as_bytes() {
            [b'-', b'l', b':', file @ ..] => name_of_library(OsStr::from_bytes(file))?,
            [b'-', b'l', name @ ..] => str::from_utf8(name).ok()?,
            [b'-', ..] => return None,
            _ => name_of_library(Path::new(word).file_name()?)?,
        };
        let plain_name = name.strip_suffix("_static");
        let library = match plain_name.unwrap_or(name) {
            "cuda" => None,
            name => Some(Library::for_linking(name)?),
        };
        Some(Self { library, is_archive: plain_name.is_some() })
    }

    fn file(self, folder: &Path, release: Release) -> PathBuf {
        match self.library {
            Some(library) => folder.join(library.soname(release)),
            None => folder.join(STUBS).join("libcuda.so"),
        }
    }
}

/// `NAME` of `libNAME.a` or `libNAME.so`. A file with a number says itself which release it is.
fn name_of_library(file_name: &OsStr) -> Option<&str> {
    let rest = file_name.to_str()?.strip_prefix("lib")?;
    rest.strip_suffix(".a").or_else(|| rest.strip_suffix(".so"))
}

/// Writes `-l NAME`, `-L FOLDER` and `-o FILE` as one word each, so that no value passes for an
/// input.
fn join_values(words: &[OsString]) -> Vec<OsString> {
    let mut joined = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let prefix = match word.to_str() {
            Some(flag @ ("-l" | "-L")) => flag,
            Some("-o") => "--output=",
            Some("-soname" | "--soname" | "-h") => "--soname=",
            _ => {
                joined.push(word.clone());
                continue;
            }
        };
        let mut both = OsString::from(prefix);
        both.extend(words.next().map(OsString::as_os_str));
        joined.push(both);
    }
    joined
}

/// The toolkit that the link's own paths lead to, or else the environment's.
fn toolkit_of(words: &[OsString]) -> Option<Toolkit> {
    let is_named_library = |word: &&OsString| Request::of(word).is_some();
    let of_files = words.iter().filter(is_named_library).filter_map(|it| Path::new(it).parent());
    let searched = words.iter().filter_map(|word| word.as_bytes().strip_prefix(b"-L"));
    let mut folders = of_files.chain(searched.map(|folder| Path::new(OsStr::from_bytes(folder))));
    folders.find_map(Toolkit::with_libraries_in).or_else(Toolkit::of_environment)
}

/// The object file of [`ADVICE`], from the compiler that is linking. A program does without if that
/// is not GCC, which alone says who it is.
fn compile_advice() -> Option<NamedTempFile> {
    let compiler = env::var_os("COLLECT_GCC")?;
    let source = tempfile::Builder::new().suffix(".c").tempfile().ok()?;
    fs::write(source.path(), ADVICE).ok()?;
    let object = tempfile::Builder::new().suffix(".o").tempfile().ok()?;
    let mut command = Command::new(compiler);
    command.args(["-x", "c", "-fPIC", "-c"]).arg(source.path()).arg("-o").arg(object.path());
    command.output().ok()?.status.success().then_some(object)
}

/// Puts the words of each response file in the place of its `@FILE`.
fn expand(words: Vec<OsString>, depth: u32) -> Vec<OsString> {
    let mut expanded = Vec::new();
    for word in words {
        let path = word.as_bytes().strip_prefix(b"@").filter(|_| depth < MAX_RESPONSE_DEPTH);
        match path.and_then(|path| fs::read(OsStr::from_bytes(path)).ok()) {
            Some(text) => expanded.extend(expand(split_response(&text), depth + 1)),
            None => expanded.push(word),
        }
    }
    expanded
}

/// White space parts words, except within quotes or after a backslash.
fn split_response(text: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

fn response_file(words: &[OsString]) -> std::io::Result<NamedTempFile> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for &byte in word.as_bytes() {
            if matches!(byte, b'"' | b'\\') {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    let mut file = NamedTempFile::new()?;
    file.write_all(&text)?;
    Ok(file)
}
