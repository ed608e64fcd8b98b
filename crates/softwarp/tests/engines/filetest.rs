//! A PTX file whose comments say what must happen. `tests/filetests/README.md` gives the notation.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use softwarp::{Arg, Buffer, Bytes, Device, Launch, Module, Options};

use crate::Runner;

type Result<T> = std::result::Result<T, String>;

/// A type such as `u32`.
#[derive(Clone, Copy)]
struct Type {
    class: char,
    bytes: usize,
}

enum Argument {
    Scalar(Type, u64),
    /// `None` among the wanted values stands for any.
    Buffer {
        element: Type,
        initial: Vec<u64>,
        wanted: Option<Vec<Option<u64>>>,
    },
}

struct Run {
    line: usize,
    kernel: String,
    launch: Launch,
    arguments: Vec<Argument>,
    fails: Vec<String>,
    prints: Option<String>,
    cpu_only: bool,
}

/// Checks everything that the comments of `text` ask for. The first runner is the reference for the others.
pub fn check(name: &str, text: &str, runners: &[Runner]) -> Result<()> {
    // The device's own time limit does not cover lowering and compiling, and a thread stuck there cannot be stopped.
    const HUNG: Duration = Duration::from_secs(120);
    let (sender, receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || sender.send(check_comments(name, text, runners)));
        match receiver.recv_timeout(HUNG) {
            Err(mpsc::RecvTimeoutError::Timeout) => {
                eprintln!("{name} hangs");
                std::process::abort()
            }
            outcome => worker
                .join()
                .ok()
                .and(outcome.ok())
                .unwrap_or_else(|| Err(format!("{name} panics"))),
        }
    })
}

fn check_comments(name: &str, text: &str, runners: &[Runner]) -> Result<()> {
    let (mut runs, mut errors) = (Vec::<Run>::new(), Vec::new());
    for (line, content) in (1..).zip(text.lines()) {
        let Some((key, rest)) =
            content.split_once("// ").and_then(|(_, comment)| comment.split_once(": "))
        else {
            continue;
        };
        match (key, runs.last_mut()) {
            ("run", _) => runs.push(
                parse_run(line, rest).ok_or(format!("{name}:{line}: cannot read the launch"))?,
            ),
            ("error", _) => errors.push((line, rest)),
            ("fails", Some(run)) => run.fails.push(rest.to_owned()),
            ("prints", Some(run)) => run.prints.get_or_insert_default().extend([rest, "\n"]),
            ("cpu only", Some(run)) => run.cpu_only = true,
            ("fails" | "prints" | "cpu only", None) => {
                return Err(format!("{name}:{line}: `{key}` needs a `run` before it"));
            }
            _ => {}
        }
    }
    if runs.is_empty() && errors.is_empty() {
        return Err(format!("{name} has neither `// run:` nor `// error:`"));
    }
    if !errors.is_empty() {
        check_errors(name, text, &errors)?;
    }
    for run in &runs {
        let mut reference = None;
        // A GPU words its faults differently, and its `printf` passes us by.
        let is_plain = run.fails.is_empty() && run.prints.is_none() && !run.cpu_only;
        for &runner in runners.iter().filter(|&&runner| runner != Runner::Gpu || is_plain) {
            let buffers = run.check(name, text, runner, reference.as_deref());
            let buffers = buffers
                .map_err(|failure| format!("{name}:{}: on {runner:?}: {failure}", run.line))?;
            reference.get_or_insert(buffers);
        }
    }
    Ok(())
}

/// Loading the file, or else looking up its kernels, must report each of `errors` at its line.
fn check_errors(name: &str, text: &str, errors: &[(usize, &str)]) -> Result<()> {
    let device = Runner::Interpreter.open(Options::new()).map_err(|error| error.to_string())?;
    let refusals = |module: Module| {
        Vec::from_iter(module.kernel_names().iter().filter_map(|name| module.kernel(name).err()))
    };
    let reported = device.load_named(name, text).map_or_else(|error| vec![error], refusals);
    let reported = reported.iter().map(|error| format!("{error}\n")).collect::<String>();
    // Only a message's first line counts, as the excerpt below it repeats the comment.
    let messages: Vec<_> =
        reported.lines().filter(|line| line.contains(&format!("{name}:"))).collect();
    for (line, wanted) in errors {
        if !messages
            .iter()
            .any(|message| message.contains(&format!("{name}:{line}:")) && message.contains(wanted))
        {
            return Err(format!(
                "{name}:{line}: no error with `{wanted}` here; reported:\n{reported}"
            ));
        }
    }
    if messages.len() > errors.len() {
        return Err(format!("{name}: more errors than are marked:\n{reported}"));
    }
    Ok(())
}

impl Run {
    /// Returns each buffer's values. Those with no wanted values must equal `reference`'s.
    fn check(
        &self,
        name: &str,
        text: &str,
        runner: Runner,
        reference: Option<&[Vec<u64>]>,
    ) -> Result<Vec<Vec<u64>>> {
        let printed = Arc::new(Mutex::new(Vec::new()));
        let sink = printed.clone();
        let options =
            Options::new().on_output(move |bytes| sink.lock().unwrap().extend_from_slice(bytes));
        let outcome = runner.open(options).and_then(|device| self.execute(&device, name, text));
        let printed = String::from_utf8_lossy(&printed.lock().unwrap()).into_owned();
        if self.prints.as_ref().is_some_and(|wanted| *wanted != printed) {
            return Err(format!("it printed:\n{printed}"));
        }
        let buffers = match outcome.map_err(|error| error.to_string()) {
            Err(error)
                if !self.fails.is_empty() && self.fails.iter().all(|part| error.contains(part)) =>
            {
                return Ok(Vec::new());
            }
            Ok(_) if !self.fails.is_empty() => return Err("it did not fail".into()),
            outcome => outcome?,
        };
        for (number, (argument, values)) in self.arguments.iter().zip(&buffers).enumerate() {
            let Argument::Buffer { element, wanted, .. } = argument else { continue };
            let wanted = |index: usize| match wanted {
                Some(wanted) => wanted[index],
                None => reference.map(|reference| reference[number][index]),
            };
            let mut wrong = (0..values.len())
                .filter(|&index| wanted(index).is_some_and(|bits| bits != values[index]));
            if let Some(index) = wrong.next() {
                let (count, got, wanted) =
                    (1 + wrong.count(), values[index], wanted(index).unwrap_or_default());
                let (got, wanted, number) = (element.show(got), element.show(wanted), number + 1);
                return Err(format!(
                    "argument {number} has {count} wrong values; [{index}] is {got}, not {wanted}"
                ));
            }
        }
        Ok(buffers)
    }

    fn execute(&self, device: &Device, name: &str, text: &str) -> softwarp::Result<Vec<Vec<u64>>> {
        let kernel = device.load_named(name, text)?.kernel(&self.kernel)?;
        let mut held: Vec<(Type, Vec<u8>, Option<Buffer<u8>>)> = Vec::new();
        for argument in &self.arguments {
            held.push(match argument {
                Argument::Scalar(scalar, bits) => (*scalar, scalar.pack(&[*bits]), None),
                Argument::Buffer { element, initial, .. } => {
                    (*element, Vec::new(), Some(device.upload(&element.pack(initial))?))
                }
            });
        }
        let scalars: Vec<_> = held.iter().map(|(_, bytes, _)| Bytes(bytes)).collect();
        let pairs = held.iter().zip(&scalars);
        let args: Vec<_> =
            pairs.map(|(held, scalar)| held.2.as_ref().map_or(scalar as &dyn Arg, |b| b)).collect();
        kernel.launch(self.launch, &args)?;
        device.synchronize()?;
        let read = |(element, _, buffer): &(Type, _, Option<Buffer<u8>>)| match buffer {
            Some(buffer) => Ok(element.unpack(&buffer.to_vec()?)),
            None => Ok(Vec::new()),
        };
        held.iter().map(read).collect()
    }
}

/// Reads `kernel<<<GRID, BLOCK[, SHARED][, cooperative]>>>(ARGUMENT, ...)`.
fn parse_run(line: usize, text: &str) -> Option<Run> {
    let (kernel, rest) = text.split_once("<<<")?;
    let (shape, arguments) = rest.trim_end().strip_suffix(')')?.split_once(">>>(")?;
    let mut shape = shape.split(',').map(str::trim);
    let mut size = || {
        let mut axes = shape.next()?.split('x').map(str::parse::<u32>);
        let mut axis = || axes.next().unwrap_or(Ok(1)).ok();
        Some([axis()?, axis()?, axis()?])
    };
    let mut launch = Launch::new(size()?, size()?);
    for word in shape {
        launch = if word == "cooperative" {
            launch.cooperative()
        } else {
            launch.shared_bytes(word.parse().ok()?)
        };
    }
    let arguments =
        arguments.split(',').map(str::trim).filter(|word| !word.is_empty()).map(parse_argument);
    let arguments = arguments.collect::<Option<_>>()?;
    Some(Run {
        line,
        kernel: kernel.trim().to_owned(),
        launch,
        arguments,
        fails: Vec::new(),
        prints: None,
        cpu_only: false,
    })
}

/// Reads `TYPE VALUE`, `TYPE[VALUES]` or `TYPE[VALUES] => [VALUES]`.
fn parse_argument(text: &str) -> Option<Argument> {
    let (name, rest) = text.split_at(text.find([' ', '['])?);
    let class = name.chars().next().filter(|class| "usf".contains(*class))?;
    let element = Type { class, bytes: name[1..].parse::<usize>().ok()? / 8 };
    if !rest.starts_with('[') {
        return Some(Argument::Scalar(element, element.parse(rest.trim())?));
    }
    let (initial, wanted) =
        rest.split_once("=>").map_or((rest, None), |(initial, wanted)| (initial, Some(wanted)));
    let initial: Vec<u64> = element.parse_list(initial)?.into_iter().collect::<Option<_>>()?;
    let wanted = match wanted {
        Some(wanted) => {
            Some(element.parse_list(wanted).filter(|wanted| wanted.len() == initial.len())?)
        }
        None => None,
    };
    Some(Argument::Buffer { element, initial, wanted })
}

impl Type {
    fn truncate(self, bits: u64) -> u64 {
        bits & u64::MAX >> (64 - 8 * self.bytes)
    }

    fn parse(self, word: &str) -> Option<u64> {
        let bits = match (word.strip_prefix("0x"), self.class, self.bytes) {
            (Some(hex), ..) => u64::from_str_radix(hex, 16).ok()?,
            (_, 'f', 4) => word.parse::<f32>().ok()?.to_bits().into(),
            (_, 'f', 8) => word.parse::<f64>().ok()?.to_bits(),
            (_, 'f', _) => return None,
            _ => word.parse::<i128>().ok()? as u64,
        };
        Some(self.truncate(bits))
    }

    fn parse_list(self, text: &str) -> Option<Vec<Option<u64>>> {
        let mut values = Vec::new();
        let mut random = fastrand::Rng::with_seed(0);
        for word in text.trim().strip_prefix('[')?.strip_suffix(']')?.split_whitespace() {
            let (word, times) = word.split_once('*').unwrap_or((word, "1"));
            for _ in 0..times.parse::<usize>().ok()? {
                match (word, word.split_once("..")) {
                    ("_", _) => values.push(None),
                    ("random", _) => values.push(Some(self.truncate(random.u64(..)))),
                    (_, Some((start, end))) => {
                        let range = start.parse::<i64>().ok()?..end.parse().ok()?;
                        values.extend(range.map(|value| self.parse(&value.to_string())));
                    }
                    _ => values.push(Some(self.parse(word)?)),
                }
            }
        }
        Some(values)
    }

    fn pack(self, values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(self.bytes)).collect()
    }

    fn unpack(self, bytes: &[u8]) -> Vec<u64> {
        let value =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        bytes.chunks(self.bytes).map(value).collect()
    }

    fn show(self, bits: u64) -> String {
        let unused = 64 - 8 * self.bytes;
        match (self.class, self.bytes) {
            ('f', 4) => format!("{:?} ({bits:#x})", f32::from_bits(bits as u32)),
            ('f', 8) => format!("{:?} ({bits:#x})", f64::from_bits(bits)),
            ('s', _) => format!("{} ({bits:#x})", (bits << unused) as i64 >> unused),
            _ => format!("{bits} ({bits:#x})"),
        }
    }
}
