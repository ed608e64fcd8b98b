//! The requests for threads, frames, variables and sources, and the numbers that stand for those.

use serde_json::{Value, json};
use softwarp_debug::protocol::{Focus, Frame, Group, Line, Query, ThreadId, Variable, WarpView};

use super::{Adapter, parse};
use crate::Result;
use crate::console::Flow;
use crate::threads::{is_in, unflatten};

/// The prefix that makes a line of the editor's console a command of the prompt.
const COMMAND: &str = "-exec ";

/// What has variables in it.
#[derive(Clone, PartialEq)]
enum Container {
    Group(Group),
    /// The thread's indices and the launch's shape.
    Builtins,
    /// A struct, an array or a pointer.
    Expression(String),
}

/// Each number is an index plus 1. Those of frames and containers last until the next stop.
#[derive(Default)]
pub(super) struct Handles {
    threads: Vec<Option<ThreadId>>,
    frames: Vec<Focus>,
    containers: Vec<(Focus, Container)>,
    modules: Vec<String>,
}

fn number_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    1 + list.iter().rposition(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn look_up<T: Clone>(list: &[T], number: &Value, what: &str) -> Result<T> {
    let index = number.as_u64().and_then(|number| number.checked_sub(1));
    let item = index.and_then(|index| list.get(index as usize));
    item.cloned().ok_or_else(|| format!("there is no {what} {number}"))
}

impl Handles {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.containers.clear();
    }

    /// No thread stands for the host, and for a launch that has ended.
    pub fn thread_number(&mut self, thread: Option<ThreadId>) -> usize {
        number_of(&mut self.threads, thread)
    }

    /// A thread's innermost frame.
    pub fn thread(&self, number: &Value) -> Result<Focus> {
        Ok(Focus { thread: look_up(&self.threads, number, "thread")?, frame: 0 })
    }

    /// The file or the module that a `Source` names.
    pub fn file(&self, source: &Value) -> Result<String> {
        match (source["sourceReference"].as_u64(), source["path"].as_str()) {
            (Some(1..), _) => look_up(&self.modules, &source["sourceReference"], "source"),
            (_, Some(path)) => Ok(path.to_owned()),
            _ => Err("the source has no path".to_owned()),
        }
    }

    /// The frame and the expression of what a container calls `name`.
    pub fn child(&self, container: &Value, name: &str) -> Result<(Focus, String)> {
        let (focus, container) = look_up(&self.containers, container, "variable")?;
        let text = match container {
            Container::Expression(parent) if !name.starts_with('*') => {
                let is_plain = !parent.contains([' ', '*', '(', '@', '+', '-', '&']);
                let parent = if is_plain { parent } else { format!("({parent})") };
                format!("{parent}{}{name}", if name.starts_with('[') { "" } else { "." })
            }
            _ => name.to_owned(),
        };
        Ok((focus, text))
    }
}

impl Adapter {
    /// The frame that a request names, or else the one in focus.
    pub(super) fn frame(&mut self, number: &Value) -> Result<Focus> {
        match number {
            Value::Null => Ok(self.debugger().focus),
            number => look_up(&self.handles.frames, number, "frame"),
        }
    }

    pub(super) fn threads(&mut self) -> Value {
        let debugger = self.debugger();
        let focus = debugger.focus.thread.filter(|_| debugger.stopped().is_ok());
        let mut threads = Vec::new();
        if let Some(focus) = focus {
            let shape = debugger.stop().block;
            let warps: Vec<WarpView> = debugger.ask(Query::Warps).unwrap_or_default();
            for number in 0..shape.iter().product() {
                let id = ThreadId { block: focus.block, thread: unflatten(number, shape) };
                if id == focus || warps.iter().any(|warp| is_in(warp, id.block, number)) {
                    threads.push(
                        json!({"id": self.handles.thread_number(Some(id)), "name": id.to_string()}),
                    );
                }
            }
        } else {
            threads.push(json!({"id": self.handles.thread_number(None), "name": "program"}));
        }
        json!({"threads": threads})
    }

    pub(super) fn stack_trace(&mut self, arguments: &Value) -> Result<Value> {
        let thread = self.handles.thread(&arguments["threadId"])?;
        let frames: Vec<Frame> = match self.debugger().stopped() {
            Ok(_) => self.debugger().ask_about(thread, Query::Frames)?,
            Err(_) => Vec::new(),
        };
        let first = arguments["startFrame"].as_u64().unwrap_or(0) as usize;
        let count = arguments["levels"].as_u64().filter(|&levels| levels > 0).unwrap_or(u64::MAX);
        let mut described = Vec::new();
        for (index, frame) in frames.iter().enumerate().skip(first).take(count as usize) {
            let inlined = if frame.is_inlined { " [inlined]" } else { "" };
            described.push(json!({
                "id": number_of(&mut self.handles.frames, Focus { frame: index, ..thread }),
                "name": format!("{}{inlined}", frame.function),
                "source": self.describe_source(frame),
                "line": (frame.line.line + self.first_line).saturating_sub(1),
                "column": self.first_column,
            }));
        }
        Ok(json!({"stackFrames": described, "totalFrames": frames.len()}))
    }

    fn describe_source(&mut self, frame: &Frame) -> Value {
        let Line { file, path, .. } = &frame.line;
        let name = file.rsplit('/').next();
        match path {
            None if *file == frame.module => {
                json!({"name": name, "sourceReference": number_of(&mut self.handles.modules, file.clone())})
            }
            _ => json!({"name": name, "path": path.as_ref().unwrap_or(file)}),
        }
    }

    pub(super) fn source(&mut self, arguments: &Value) -> Result<Value> {
        let module = look_up(&self.handles.modules, &arguments["sourceReference"], "source")?;
        Ok(json!({"content": self.debugger().ask::<String>(Query::Ptx(module))?}))
    }

    pub(super) fn scopes(&mut self, arguments: &Value) -> Result<Value> {
        let focus = look_up(&self.handles.frames, &arguments["frameId"], "frame")?;
        let scopes = [
            ("Locals", "locals", Container::Group(Group::Locals)),
            ("Arguments", "arguments", Container::Group(Group::Arguments)),
            ("Thread", "locals", Container::Builtins),
            ("Registers", "registers", Container::Group(Group::Registers)),
        ];
        let describe = |(name, hint, container)| {
            let number = number_of(&mut self.handles.containers, (focus, container));
            json!({"name": name, "presentationHint": hint, "variablesReference": number, "expensive": false})
        };
        Ok(json!({"scopes": scopes.map(describe)}))
    }

    pub(super) fn variables(&mut self, arguments: &Value) -> Result<Value> {
        let (focus, container) =
            look_up(&self.handles.containers, &arguments["variablesReference"], "variable")?;
        let debugger = self.debugger();
        let mut variables: Vec<Variable> = match container {
            Container::Group(group) => debugger.ask_about(focus, Query::Variables(group))?,
            Container::Builtins => {
                let names = ["threadIdx", "blockIdx", "blockDim", "gridDim", "$warp", "$lane"];
                let ask =
                    |name: &str| debugger.ask_about(focus, Query::Evaluate(name.to_owned(), None));
                names.into_iter().map(ask).collect::<Result<_>>()?
            }
            Container::Expression(text) => {
                let first = arguments["start"].as_u64().unwrap_or(0);
                let count =
                    arguments["count"].as_u64().filter(|&count| count > 0).unwrap_or(u64::MAX);
                debugger
                    .ask_about(focus, Query::Children(text, first..first.saturating_add(count)))?
            }
        };
        if let Some(filter) = arguments["filter"].as_str() {
            variables.retain(|variable| variable.name.starts_with('[') == (filter == "indexed"));
        }
        if arguments["format"]["hex"] == true {
            for variable in &mut variables {
                let query = Query::Evaluate(variable.expression.clone(), Some('x'));
                if let Ok(Variable { value, .. }) = debugger.ask_about(focus, query) {
                    variable.value = value;
                }
            }
        }
        let described =
            variables.into_iter().map(|variable| self.describe_variable(focus, variable));
        Ok(json!({"variables": Vec::from_iter(described)}))
    }

    fn describe_variable(&mut self, focus: Focus, variable: Variable) -> Value {
        let mut described = json!({
            "name": variable.name,
            "value": variable.value,
            "type": variable.ty,
            "evaluateName": variable.expression,
            "variablesReference": 0,
        });
        if variable.children > 0 {
            self.handles.containers.push((focus, Container::Expression(variable.expression)));
            described["variablesReference"] = self.handles.containers.len().into();
        }
        if variable.is_array {
            described["indexedVariables"] = variable.children.min(i32::MAX as u64).into();
        }
        described
    }

    pub(super) fn evaluate(&mut self, arguments: &Value) -> Result<Value> {
        let text: String = parse(&arguments["expression"])?;
        let focus = self.frame(&arguments["frameId"])?;
        if let Some(line) = text.strip_prefix(COMMAND) {
            return self.execute(focus, line);
        }
        let letter = (arguments["format"]["hex"] == true).then_some('x');
        let variable = self.debugger().ask_about(focus, Query::Evaluate(text, letter))?;
        let mut described = self.describe_variable(focus, variable);
        described["result"] = described["value"].clone();
        Ok(described)
    }

    /// Runs a command of the prompt, and tells the editor what that has changed.
    fn execute(&mut self, focus: Focus, line: &str) -> Result<Value> {
        self.debugger().focus = focus;
        let flow = self.console.execute(line);
        let output = self.console.take_output();
        let thread = self.debugger().focus.thread;
        let number = self.handles.thread_number(thread);
        match flow? {
            Flow::Running => {
                self.emit("continued", json!({"threadId": number, "allThreadsContinued": true}))
            }
            Flow::Quit => self.emit("terminated", json!({})),
            Flow::Done if thread != focus.thread => {
                self.emit(
                    "stopped",
                    json!({"reason": "goto", "threadId": number, "allThreadsStopped": true}),
                );
            }
            Flow::Done => {}
        }
        Ok(json!({"result": output.trim_end(), "variablesReference": 0}))
    }
}
