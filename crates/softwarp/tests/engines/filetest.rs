//! Checks that a PTX file does what its comments say, on each runner.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, mpsc};

use softwarp::{Arg, Buffer, Bytes, Device, Kernel, Options};

use crate::canary::{self, HostCanary};
use crate::notation::{self, Argument, Run};
use crate::runner::{Runner, time_limit};

type Result<T> = std::result::Result<T, String>;

/// How a launch ended.
enum Outcome {
    /// With these values in each argument; a scalar has none.
    Values(Vec<Vec<u64>>),
    /// With an error, on a device whose first buffer lay at `base`.
    Failed { message: String, base: u64 },
}

/// Checks all that the comments of `text` ask for. The first runner is the others' reference.
pub fn check(name: &str, text: &str, runners: &[Runner]) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || sender.send(check_comments(name, text, runners)));
        // The device's own time limit does not cover lowering and compiling.
        let outcome = receiver.recv_timeout(4 * time_limit());
        if outcome == Err(mpsc::RecvTimeoutError::Timeout) {
            // A thread that is stuck cannot be stopped.
            eprintln!("{name} hangs");
            std::process::abort();
        }
        match (worker.join(), outcome) {
            (Ok(_), Ok(outcome)) => outcome,
            _ => Err(format!("{name} panics")),
        }
    })
}

fn check_comments(name: &str, text: &str, runners: &[Runner]) -> Result<()> {
    let comments = notation::parse(name, text)?;
    if !comments.errors.is_empty() {
        check_errors(name, text, &comments.errors)?;
    }
    for run in &comments.runs {
        let case = Case::new(name, text, run);
        let mut reference = None;
        for &runner in runners.iter().filter(|&&runner| run.applies_to(runner)) {
            let outcome = case
                .check(runner, reference.as_ref())
                .map_err(|failure| format!("{name}:{}: on {runner:?}: {failure}", run.line))?;
            reference.get_or_insert(outcome);
        }
    }
    Ok(())
}

/// A hash of how the launches of `text` end on the interpreter, to compare with another host's.
pub fn digest(name: &str, text: &str) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    for run in &notation::parse(name, text)?.runs {
        match Case::new(name, text, run).check(Runner::Interpreter, None)? {
            Outcome::Values(values) => values.hash(&mut hasher),
            // The line, the thread and the kind of fault come before the host's own addresses.
            Outcome::Failed { message, .. } => message.split("0x").next().hash(&mut hasher),
        }
    }
    Ok(hasher.finish())
}

/// Loading the file, or else looking up its kernels, must report each of `errors` at its line.
fn check_errors(name: &str, text: &str, errors: &[(usize, &str)]) -> Result<()> {
    let device = Runner::Interpreter.open(Options::new()).map_err(|error| error.to_string())?;
    let refusals: Vec<_> = match device.load_named(name, text) {
        Err(error) => vec![error],
        Ok(module) => {
            module.kernel_names().iter().filter_map(|name| module.kernel(name).err()).collect()
        }
    };
    let reported: String = refusals.iter().map(|error| format!("{error}\n")).collect();
    // Only a message's first line counts, as the excerpt below it repeats the comment.
    let messages: Vec<_> =
        reported.lines().filter(|line| line.contains(&format!("{name}:"))).collect();
    for (line, wanted) in errors {
        let place = format!("{name}:{line}:");
        if !messages.iter().any(|message| message.contains(&place) && message.contains(wanted)) {
            return Err(format!("{place} no error with `{wanted}` here; reported:\n{reported}"));
        }
    }
    if messages.len() > errors.len() {
        return Err(format!("{name}: more errors than are marked:\n{reported}"));
    }
    Ok(())
}

impl Run {
    fn applies_to(&self, runner: Runner) -> bool {
        match runner {
            Runner::Checked => self.finds_nothing,
            // A GPU words its faults differently, and its `printf` passes us by.
            Runner::Gpu => {
                let succeeds = self.fails.is_empty() && self.may_fail.is_none();
                succeeds && self.prints.is_none() && !self.cpu_only && !self.names_edges()
            }
            _ => true,
        }
    }

    fn names_edges(&self) -> bool {
        self.arguments.iter().any(|argument| matches!(argument, Argument::Start | Argument::End))
    }
}

/// One launch of one file.
struct Case<'a> {
    name: &'a str,
    text: &'a str,
    run: &'a Run,
    host: Option<HostCanary>,
}

impl<'a> Case<'a> {
    fn new(name: &'a str, text: &'a str, run: &'a Run) -> Self {
        let needs_canary = run.arguments.iter().any(|argument| matches!(argument, Argument::Host));
        Self { name, text, run, host: needs_canary.then(HostCanary::new) }
    }

    /// Runs it on a fresh device, and judges how it ends.
    fn check(&self, runner: Runner, reference: Option<&Outcome>) -> Result<Outcome> {
        let printed = Arc::new(Mutex::new(Vec::new()));
        let sink = printed.clone();
        let mut options = Options::new()
            .exact(self.run.exact)
            .on_output(move |bytes| sink.lock().unwrap().extend_from_slice(bytes));
        let handovers = self.run.handovers.as_ref().filter(|_| runner == Runner::Jit);
        let stats = Arc::new(Mutex::new(String::new()));
        if handovers.is_some() {
            let sink = stats.clone();
            options =
                options.stats(true).on_advice(move |text| sink.lock().unwrap().push_str(text));
        }
        let device = runner.open(options).map_err(|error| error.to_string())?;

        let outcome = match self.prepare(&device) {
            Ok((kernel, buffers)) => {
                let mut launches_left = runner.launches();
                loop {
                    let outcome = self.launch(&device, &kernel, &buffers)?;
                    launches_left -= 1;
                    if launches_left == 0 || matches!(outcome, Outcome::Failed { .. }) {
                        break outcome;
                    }
                    self.judge(&outcome, reference)?;
                }
            }
            // `may fail` is of the launch, and must not excuse a kernel that does not load.
            Err(error) if self.run.fails.is_empty() => return Err(error.to_string()),
            Err(error) => Outcome::Failed { message: error.to_string(), base: 0 },
        };

        let printed = String::from_utf8_lossy(&printed.lock().unwrap()).into_owned();
        if self.run.prints.as_ref().is_some_and(|wanted| *wanted != printed) {
            return Err(format!("it printed:\n{printed}"));
        }
        self.judge(&outcome, reference)?;
        if let Some(finding) = device.findings().first() {
            return Err(format!("the checker finds\n{finding}"));
        }

        // The table comes when the device closes. Its last row ends with the count and the kernel.
        drop(device);
        let stats = stats.lock().unwrap();
        if let Some(wanted) = handovers
            && stats.split_whitespace().nth_back(1) != Some(wanted)
        {
            return Err(format!("{wanted} handovers were expected:\n{stats}"));
        }
        Ok(outcome)
    }

    /// Loads the kernel, and allocates each argument that is a buffer.
    fn prepare(&self, device: &Device) -> softwarp::Result<(Kernel, Vec<Option<Buffer<u8>>>)> {
        let kernel = device.load_named(self.name, self.text)?.kernel(&self.run.kernel)?;
        let mut buffers = Vec::new();
        for argument in &self.run.arguments {
            buffers.push(match argument {
                Argument::Buffer { element, initial, .. } => {
                    Some(device.zeros(element.size() * initial.len())?)
                }
                _ => None,
            });
        }
        Ok((kernel, buffers))
    }

    /// Launches once. It is an error if a canary has changed afterwards.
    fn launch(
        &self,
        device: &Device,
        kernel: &Kernel,
        buffers: &[Option<Buffer<u8>>],
    ) -> Result<Outcome> {
        let allocated: Vec<_> = buffers.iter().flatten().collect();
        let memory = self.run.names_edges().then(|| canary::device_memory(&allocated));
        let address = |address: Option<u64>| address.unwrap().to_le_bytes().to_vec();
        let mut contents = Vec::new();
        for argument in &self.run.arguments {
            contents.push(match argument {
                Argument::Scalar(scalar, bits) => scalar.pack(&[*bits]),
                Argument::Buffer { element, initial, .. } => element.pack(initial),
                Argument::Start => address(memory.as_ref().map(|memory| memory.start)),
                Argument::End => address(memory.as_ref().map(|memory| memory.end)),
                Argument::Host => address(self.host.as_ref().map(HostCanary::address)),
            });
        }

        let values = self.execute(device, kernel, buffers, &contents);
        if let Some(host) = &self.host {
            host.check()?;
        }
        if let Some(memory) = &memory {
            // SAFETY: no GPU runs a launch that names the edges, and this launch has ended.
            unsafe { canary::check_slack(memory)? };
        }
        Ok(match values {
            Ok(values) => Outcome::Values(values),
            Err(error) => Outcome::Failed {
                message: error.to_string(),
                base: allocated.first().map_or(0, |buffer| buffer.address()),
            },
        })
    }

    /// Passes each of `contents` in its buffer or by value, and reads the buffers back.
    fn execute(
        &self,
        device: &Device,
        kernel: &Kernel,
        buffers: &[Option<Buffer<u8>>],
        contents: &[Vec<u8>],
    ) -> softwarp::Result<Vec<Vec<u64>>> {
        let contents: Vec<_> = contents.iter().map(|bytes| Bytes(bytes)).collect();
        let mut args: Vec<&dyn Arg> = Vec::new();
        for (buffer, bytes) in buffers.iter().zip(&contents) {
            match buffer {
                Some(buffer) => {
                    buffer.write(bytes.0)?;
                    args.push(buffer);
                }
                None => args.push(bytes),
            }
        }
        kernel.launch(self.run.launch, &args)?;
        device.synchronize()?;

        let mut values = Vec::new();
        for (argument, buffer) in self.run.arguments.iter().zip(buffers) {
            values.push(match (argument, buffer) {
                (Argument::Buffer { element, .. }, Some(buffer)) => {
                    element.unpack(&buffer.to_vec()?)
                }
                _ => Vec::new(),
            });
        }
        Ok(values)
    }

    /// Compares an outcome with what the comments say, and with the reference where they are
    /// silent.
    fn judge(&self, outcome: &Outcome, reference: Option<&Outcome>) -> Result<()> {
        use Outcome::{Failed, Values};
        let Run { fails, may_fail, .. } = self.run;
        match (outcome, reference) {
            (Values(_), _) if !fails.is_empty() => Err("it did not fail".into()),
            (Values(_), Some(Failed { message, .. })) => Err(format!("it missed: {message}")),
            (Values(values), Some(Values(reference))) => self.compare(values, Some(reference)),
            (Values(values), None) => self.compare(values, None),
            (Failed { message, .. }, _) if !fails.is_empty() => {
                let is_wanted = fails.iter().all(|part| message.contains(part));
                if is_wanted { Ok(()) } else { Err(message.clone()) }
            }
            (Failed { message, base }, Some(Failed { message: wanted, base: wanted_base })) => {
                let is_same = message == wanted
                    || relative_to(message, *base) == relative_to(wanted, *wanted_base);
                if is_same { Ok(()) } else { Err(format!("{message}\nin place of {wanted}")) }
            }
            (Failed { message, .. }, None)
                if may_fail.as_ref().is_some_and(|part| message.contains(part)) =>
            {
                Ok(())
            }
            (Failed { message, .. }, _) => Err(message.clone()),
        }
    }

    fn compare(&self, buffers: &[Vec<u64>], reference: Option<&[Vec<u64>]>) -> Result<()> {
        for (number, (argument, values)) in self.run.arguments.iter().zip(buffers).enumerate() {
            let Argument::Buffer { element, wanted, .. } = argument else { continue };
            let mut wrong = values.iter().enumerate().filter_map(|(index, &got)| {
                let wanted = match wanted {
                    Some(wanted) => wanted[index]?,
                    None => reference?[number][index],
                };
                (got != wanted).then_some((index, got, wanted))
            });
            if let Some((index, got, wanted)) = wrong.next() {
                return Err(format!(
                    "argument {} has {} wrong values; [{index}] is {}, not {}",
                    number + 1,
                    1 + wrong.count(),
                    element.show(got),
                    element.show(wanted)
                ));
            }
        }
        Ok(())
    }
}

/// A fault's message, with its global address as an offset: two devices' memory may lie apart.
fn relative_to(message: &str, base: u64) -> String {
    let Some((before, after)) = message.split_once("global address 0x") else {
        return message.to_owned();
    };
    let digits = after.find(|digit: char| !digit.is_ascii_hexdigit()).unwrap_or(after.len());
    let address = u64::from_str_radix(&after[..digits], 16).unwrap();
    format!("{before}offset {:#x}{}", address.wrapping_sub(base), &after[digits..])
}
