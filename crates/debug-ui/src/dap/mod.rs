//! The Debug Adapter Protocol, on the standard streams.
//!
//! The threads that an editor sees are those of the block in focus. `-exec COMMAND` in its console
//! runs any command of the prompt.

mod breakpoints;
mod looking;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use softwarp_debug::protocol::{Cause, Direction, Motion};

use self::looking::Handles;
use crate::Result;
use crate::console::{Console, describe_exit, describe_warps};
use crate::debugger::{Debugger, Event, Signal, State};
use crate::process::{Program, Streams};

/// Serves one editor until it disconnects.
///
/// # Errors
/// The socket for the program cannot be made, or the standard output fails.
pub fn serve() -> io::Result<()> {
    let debugger = Debugger::new(Streams::Captured)?;
    let signals = debugger.signals.clone();
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        for message in std::iter::from_fn(|| wire::read(&mut input)).map(Some).chain([None]) {
            let _ = signals.send(Signal::Event(Event::Request(message)));
        }
    });
    let mut adapter = Adapter {
        console: Console::new(debugger),
        outbox: Vec::new(),
        first_line: 1,
        first_column: 1,
        is_launched: false,
        is_configured: false,
        is_over: false,
        groups: HashMap::new(),
        handles: Handles::default(),
    };
    let mut sequence = 0;
    while !adapter.is_over {
        let event = adapter.console.debugger.wait();
        adapter.take(event);
        for mut message in adapter.outbox.drain(..) {
            sequence += 1;
            message["seq"] = sequence.into();
            wire::write(io::stdout().lock(), &message)?;
        }
    }
    Ok(())
}

struct Adapter {
    console: Console,
    outbox: Vec<Value>,
    /// The number that the editor gives a file's first line.
    first_line: u32,
    first_column: u32,
    is_launched: bool,
    is_configured: bool,
    is_over: bool,
    /// The breakpoints that one request replaces: those of a source, of functions, or of data.
    groups: HashMap<breakpoints::Group, Vec<u32>>,
    handles: Handles,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Launch {
    /// A command, or a `.ptx` or `.toml` file for `softwarp run`.
    program: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: Option<BTreeMap<String, Option<String>>>,
    /// For `softwarp exec` or `softwarp run`, such as `--check`.
    #[serde(default)]
    flags: Vec<String>,
    #[serde(default)]
    stop_on_entry: bool,
}

fn parse<T: DeserializeOwned>(arguments: &Value) -> Result<T> {
    T::deserialize(arguments).map_err(|error| format!("the arguments are malformed: {error}"))
}

impl Adapter {
    fn debugger(&mut self) -> &mut Debugger {
        &mut self.console.debugger
    }

    fn emit(&mut self, event: &str, body: Value) {
        self.outbox.push(json!({"type": "event", "event": event, "body": body}));
    }

    fn tell(&mut self, text: &str) {
        self.emit("output", json!({"category": "console", "output": format!("{text}\n")}));
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Request(None) => self.is_over = true,
            Event::Request(Some(Err(error))) => self.tell(&format!("error: {error}")),
            Event::Request(Some(Ok(request))) => self.respond(&request),
            Event::Stopped => self.announce_stop(),
            Event::Paused => {
                let thread = self.handles.thread_number(None);
                self.emit(
                    "stopped",
                    json!({"reason": "pause", "threadId": thread, "allThreadsStopped": true}),
                );
            }
            Event::Exited(status) => {
                self.tell(&describe_exit(status));
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                self.emit("exited", json!({"exitCode": code}));
                self.emit("terminated", json!({}));
            }
            Event::Bound(id) if self.groups.values().any(|ids| ids.contains(&id)) => {
                let breakpoint = self.describe_breakpoint(id);
                self.emit("breakpoint", json!({"reason": "changed", "breakpoint": breakpoint}));
            }
            Event::Bound(_) => {}
            Event::Expired(id) => {
                let breakpoint = json!({"id": id, "verified": false});
                self.emit("breakpoint", json!({"reason": "removed", "breakpoint": breakpoint}));
            }
            Event::Note(text) => self.tell(&text),
            Event::Output(stream, text) => {
                self.emit("output", json!({"category": stream, "output": text}))
            }
            Event::Interrupt => self.debugger().interrupt(),
        }
    }

    fn announce_stop(&mut self) {
        self.handles.clear();
        let stop = self.debugger().stop().clone();
        let (reason, id) = match stop.cause {
            // Only `stopOnEntry` sets a breakpoint that has gone once it is hit.
            Cause::Breakpoint(id) if !self.debugger().entries.contains_key(&id) => ("entry", None),
            Cause::Breakpoint(id) => ("breakpoint", Some(id)),
            Cause::Watchpoint(id) => ("data breakpoint", Some(id)),
            Cause::Brkpt => ("breakpoint", None),
            Cause::Step => ("step", None),
            Cause::Fault | Cause::Finding => ("exception", None),
            Cause::Interrupt => ("pause", None),
        };
        if !stop.detail.is_empty() {
            self.tell(&stop.detail);
        }
        if stop.cause == Cause::Interrupt
            && let Ok(warps) = describe_warps(self.debugger())
        {
            self.tell(&warps);
        }
        let mut body = json!({
            "reason": reason,
            "threadId": self.handles.thread_number(stop.thread),
            "allThreadsStopped": true,
            "hitBreakpointIds": Vec::from_iter(id),
        });
        if !stop.detail.is_empty() {
            body["text"] = stop.detail.into();
        }
        self.emit("stopped", body);
    }

    fn respond(&mut self, request: &Value) {
        let Some(sequence) = request["seq"].as_u64().filter(|_| request["type"] == "request")
        else {
            return self.tell("error: a message is no request, or has no `seq`");
        };
        let command = request["command"].as_str().unwrap_or_default();
        let mut response = json!({"type": "response", "request_seq": sequence, "command": command});
        // The response goes before the events that the request gives rise to.
        let place = self.outbox.len();
        let outcome = self.perform(command, &request["arguments"]);
        response["success"] = outcome.is_ok().into();
        match outcome {
            Ok(body) => response["body"] = body,
            Err(error) => response["message"] = error.into(),
        }
        self.outbox.insert(place, response);
    }

    fn perform(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        match command {
            "initialize" => Ok(self.initialize(arguments)),
            "launch" => self.launch(parse(arguments)?),
            "configurationDone" => {
                let is_first = !std::mem::replace(&mut self.is_configured, true);
                if is_first && self.is_launched {
                    self.debugger().start()?;
                }
                Ok(json!({}))
            }
            "setBreakpoints" => self.set_line_breakpoints(arguments),
            "setFunctionBreakpoints" => self.set_function_breakpoints(arguments),
            "dataBreakpointInfo" => self.data_breakpoint_info(arguments),
            "setDataBreakpoints" => self.set_data_breakpoints(arguments),
            // Faults and findings always stop.
            "setExceptionBreakpoints" => Ok(json!({})),
            "threads" => Ok(self.threads()),
            "stackTrace" => self.stack_trace(arguments),
            "scopes" => self.scopes(arguments),
            "variables" => self.variables(arguments),
            "evaluate" => self.evaluate(arguments),
            "source" => self.source(arguments),
            "exceptionInfo" => self.exception_info(),
            "continue" => self.resume(arguments, Motion::Continue, Direction::Forward),
            "next" => self.resume(arguments, Motion::Next, Direction::Forward),
            "stepIn" => self.resume(arguments, Motion::Step, Direction::Forward),
            "stepOut" => self.resume(arguments, Motion::Finish, Direction::Forward),
            "stepBack" => self.resume(arguments, Motion::Next, Direction::Backward),
            "reverseContinue" => self.resume(arguments, Motion::Continue, Direction::Backward),
            "pause" => {
                self.debugger().interrupt();
                Ok(json!({}))
            }
            "terminate" | "disconnect" => {
                self.debugger().kill();
                self.is_over = command == "disconnect";
                self.emit("terminated", json!({}));
                Ok(json!({}))
            }
            _ => Err(format!("the request `{command:.40}` is not supported")),
        }
    }

    fn initialize(&mut self, arguments: &Value) -> Value {
        self.first_line = (arguments["linesStartAt1"] != false).into();
        self.first_column = (arguments["columnsStartAt1"] != false).into();
        self.emit("initialized", json!({}));
        json!({
            "supportsConfigurationDoneRequest": true,
            "supportsFunctionBreakpoints": true,
            "supportsConditionalBreakpoints": true,
            "supportsHitConditionalBreakpoints": true,
            "supportsDataBreakpoints": true,
            "supportsEvaluateForHovers": true,
            "supportsExceptionInfoRequest": true,
            "supportsStepBack": true,
            "supportsSteppingGranularity": true,
            "supportsTerminateRequest": true,
            "supportsValueFormattingOptions": true,
        })
    }

    fn launch(&mut self, launch: Launch) -> Result<Value> {
        if self.is_launched {
            return Err("a program has been launched already".to_owned());
        }
        let folder = launch.cwd.filter(|folder| !folder.as_os_str().is_empty());
        if let Some(folder) = folder.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(format!("there is no folder {}", folder.display()));
        }
        let file = folder.clone().unwrap_or_default().join(&launch.program);
        let is_job =
            file.extension().is_some_and(|extension| extension == "ptx" || extension == "toml");
        // A bare name is looked for on `PATH`.
        if (is_job || launch.program.components().count() != 1) && !file.is_file() {
            return Err(format!("there is no file {}", file.display()));
        }
        let mut words = vec![if is_job { "run" } else { "exec" }.into()];
        words.extend(launch.flags.into_iter().map(Into::into));
        words.extend((!is_job).then(|| "--".into()));
        words.push(launch.program.into());
        words.extend(launch.args.into_iter().map(Into::into));
        let variables = launch.env.into_iter().flatten().collect();
        self.debugger().load(Program { words, file, folder, variables });

        if launch.stop_on_entry {
            self.debugger().break_on_entry()?;
        }
        self.is_launched = true;
        if self.is_configured {
            self.debugger().start()?;
        }
        Ok(json!({}))
    }

    fn resume(
        &mut self,
        arguments: &Value,
        mut motion: Motion,
        direction: Direction,
    ) -> Result<Value> {
        if self.debugger().state == State::NotStarted {
            return Err("the program is not running".to_owned());
        }
        if motion == Motion::Continue {
            self.debugger().focus.frame = 0;
        } else {
            self.debugger().focus = self.handles.thread(&arguments["threadId"])?;
        }
        if arguments["granularity"] == "instruction"
            && matches!(motion, Motion::Next | Motion::Step)
        {
            motion = Motion::Instruction;
        }
        self.debugger().resume(motion, direction)?;
        Ok(json!({"allThreadsContinued": true}))
    }

    fn exception_info(&mut self) -> Result<Value> {
        self.debugger().stopped()?;
        let stop = self.debugger().stop();
        let id = match stop.cause {
            Cause::Fault => "fault",
            Cause::Finding => "finding",
            _ => return Err("the launch has not stopped at a fault or a finding".to_owned()),
        };
        Ok(json!({"exceptionId": id, "description": stop.detail, "breakMode": "always"}))
    }
}
