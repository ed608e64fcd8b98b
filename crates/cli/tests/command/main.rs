//! The command, run as a user runs it: in an empty folder, judged by its status, its output and its
//! files.

mod compiler;
mod debugging;
mod jobs;
mod launches;
mod stopping;
mod stored;
mod surroundings;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use softwarp_formats::{Array, LoadOptions};

/// A fresh folder with a copy of the fixtures.
struct Desk(tempfile::TempDir);

/// A finished command.
struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for name in
            ["kernels.ptx", "reference.ptx", "table.csv", "big-endian.bin", "version-1.toml"]
        {
            fs::copy(Path::new("tests/fixtures").join(name), desk.path(name)).unwrap();
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn array(&self, name: &str) -> Array {
        softwarp_formats::load(&self.path(name), &LoadOptions::default()).unwrap()
    }

    /// `softwarp` with the words of `line`, and a cache of its own.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_softwarp"));
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .env("SOFTWARP_CACHE", self.path("cache"));
        command
    }

    fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    /// The standard output of a success.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn fails(self, status: i32, words: &str) -> Self {
        assert!(self.stderr.contains(words), "`{words}` is not in: {}", self.stderr);
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
