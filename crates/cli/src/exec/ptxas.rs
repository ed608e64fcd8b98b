//! What the command does when it is called `ptxas`: it runs the real one, and adds the PTX to the
//! cubin. Triton loads only cubins, and is told to assemble with this.
//!
//! So ptxas's errors, its count of registers and the machine code are all as they are for a GPU.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use softwarp_ptx::container;

use super::system;
use crate::error::{Error, Result};

/// One of the names under which Triton knows an assembler.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wrapper {
    pub(super) name: &'static str,
    /// The variable in which the Python package leaves the path of the real program.
    variable: &'static str,
}

pub(super) const WRAPPERS: [Wrapper; 2] = [
    Wrapper { name: "ptxas", variable: "SOFTWARP_PTXAS" },
    Wrapper { name: "ptxas-blackwell", variable: "SOFTWARP_PTXAS_BLACKWELL" },
];

/// Triton's cache keys cover the text of `--version`, so this line keeps our entries and a GPU's
/// apart even in one folder. Its number changes with the form of the cubins.
const VERSION_LINE: &str = "Wrapped by softwarp, which keeps the PTX in each cubin (form 1)";

impl Wrapper {
    /// Gives the exit status.
    pub(crate) fn run(self) -> Result<u8> {
        let Self { name, variable } = self;
        let real = std::env::var_os(variable).ok_or_else(|| {
            Error::input(format!("set {variable} to the path of the real `{name}`"))
        })?;
        let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
        // Without the variable, a "real" program that is this one again fails rather than recurs.
        let status = Command::new(&real).args(&arguments).env_remove(variable).status();
        let status = status
            .map_err(|error| Error::input(format!("cannot run `{}`: {error}", real.display())))?;
        if !status.success() {
            return Ok(system::end_as(status));
        }
        if arguments.iter().any(|argument| argument == "--version" || argument == "-V") {
            writeln!(std::io::stdout(), "{VERSION_LINE}")?;
        } else if let Some((input, output)) = input_and_output(&arguments) {
            keep_ptx(input.as_ref(), output.as_ref())?;
        }
        Ok(0)
    }
}

/// The files of a command line that assembles one PTX file to a named cubin.
fn input_and_output(arguments: &[OsString]) -> Option<(&OsStr, &OsStr)> {
    let is_ptx = |argument: &&OsString| argument.as_encoded_bytes().ends_with(b".ptx");
    let inputs: Vec<_> = arguments.iter().filter(is_ptx).collect();
    let [input] = inputs[..] else { return None };
    let flag = arguments.iter().position(|word| word == "-o" || word == "--output-file")?;
    Some((input, arguments.get(flag + 1)?))
}

fn keep_ptx(input: &Path, output: &Path) -> Result<()> {
    let failed = |path: &Path, error| Error::input(format!("{}: {error}", path.display()));
    let ptx =
        fs::read(input).map(|ptx| with_true_lines(&ptx)).map_err(|error| failed(input, error))?;
    let cubin = fs::read(output).map_err(|error| failed(output, error))?;
    let both = container::with_ptx(&cubin, &ptx)
        .ok_or_else(|| Error::input(format!("ptxas did not make {} a cubin", output.display())))?;
    fs::write(output, both).map_err(|error| failed(output, error))
}

/// Blanks each `.loc` after the first within a piece of inline assembly.
///
/// LLVM counts the source line up for each line of such a piece, as suits a string in C. Triton's
/// loads and stores are such pieces, of one Python line, so findings would name the wrong one.
fn with_true_lines(ptx: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(ptx.len());
    // How many `.loc`s the current piece has had, or `None` outside one.
    let mut locations = None;
    for mut line in ptx.split_inclusive(|&byte| byte == b'\n') {
        match (line.trim_ascii(), &mut locations) {
            (b"// begin inline asm", _) => locations = Some(0),
            (b"// end inline asm", _) => locations = None,
            ([b'.', b'l', b'o', b'c', b' ' | b'\t', ..], Some(count)) => {
                if *count > 0 {
                    line = b"\n";
                }
                *count += 1;
            }
            _ => {}
        }
        text.extend_from_slice(line);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::with_true_lines;

    #[test]
    fn inline_assembly_keeps_its_first_line() {
        let piece = |second_location| {
            format!(
                "// begin inline asm\n\t.loc\t1 25 9\nmov.u32 %r1, 0;\n{second_location}\n\
                 .local .b32 x;\n// end inline asm\n\t.loc\t1 26 5\n"
            )
        };
        assert_eq!(with_true_lines(piece("\t.loc\t1 26 9").as_bytes()), piece("").as_bytes());
    }
}
