//! The requests that set breakpoints. Each replaces all those of its group.

use serde::Deserialize;
use serde_json::{Value, json};
use softwarp_debug::protocol::{Focus, Query, Target, Variable};

use super::{Adapter, parse};
use crate::Result;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Group {
    File(String),
    Functions,
    Data,
}

/// One breakpoint of any of the requests.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wanted {
    line: Option<u32>,
    name: Option<String>,
    data_id: Option<String>,
    condition: Option<String>,
    hit_condition: Option<String>,
}

impl Adapter {
    pub(super) fn set_line_breakpoints(&mut self, arguments: &Value) -> Result<Value> {
        let file = self.handles.file(&arguments["source"])?;
        let mut wanted = parse::<Option<Vec<Wanted>>>(&arguments["breakpoints"])?;
        if wanted.is_none() {
            let lines = parse::<Option<Vec<u32>>>(&arguments["lines"])?.into_iter().flatten();
            wanted =
                Some(lines.map(|line| Wanted { line: Some(line), ..Wanted::default() }).collect());
        }
        let shift = 1 - self.first_line;
        Ok(self.replace(Group::File(file.clone()), wanted.unwrap_or_default(), |wanted| {
            Some((Target::Line(Some(file.clone()), wanted.line?.checked_add(shift)?), None))
        }))
    }

    pub(super) fn set_function_breakpoints(&mut self, arguments: &Value) -> Result<Value> {
        let wanted = parse(&arguments["breakpoints"])?;
        Ok(self.replace(Group::Functions, wanted, |it| {
            Some((Target::Function(it.name.clone()?), None))
        }))
    }

    /// A watchpoint's `dataId` is its expression, with the frame that it was asked for in.
    pub(super) fn data_breakpoint_info(&mut self, arguments: &Value) -> Result<Value> {
        let name: String = parse(&arguments["name"])?;
        let (focus, text) = match arguments["variablesReference"].as_u64().filter(|&it| it > 0) {
            Some(_) => self.handles.child(&arguments["variablesReference"], &name)?,
            None => (self.frame(&arguments["frameId"])?, name),
        };
        Ok(
            match self.debugger().ask_about::<Variable>(focus, Query::Evaluate(text.clone(), None))
            {
                Ok(variable) if variable.is_in_memory => json!({
                    "dataId": json!([text, focus]).to_string(),
                    "description": text,
                    "accessTypes": ["write"],
                }),
                Ok(_) => {
                    json!({"dataId": null, "description": format!("`{text}` is not in memory")})
                }
                Err(error) => json!({"dataId": null, "description": error}),
            },
        )
    }

    pub(super) fn set_data_breakpoints(&mut self, arguments: &Value) -> Result<Value> {
        Ok(self.replace(Group::Data, parse(&arguments["breakpoints"])?, |wanted| {
            let (text, focus) = serde_json::from_str(wanted.data_id.as_ref()?).ok()?;
            Some((Target::Write(text), Some(focus)))
        }))
    }

    /// `target` gives what a wanted breakpoint stands at, and the frame that a watchpoint is set in.
    fn replace(
        &mut self,
        group: Group,
        wanted: Vec<Wanted>,
        target: impl Fn(&Wanted) -> Option<(Target, Option<Focus>)>,
    ) -> Value {
        let mut old = self.groups.remove(&group).unwrap_or_default();
        let mut ids = Vec::new();
        let mut answers = Vec::new();
        for wanted in wanted {
            let set = target(&wanted).ok_or_else(|| "the breakpoint names no place".to_owned());
            match set.and_then(|(target, focus)| self.set(&wanted, target, focus, &mut old)) {
                Ok(id) => {
                    ids.push(id);
                    answers.push(self.describe_breakpoint(id));
                }
                Err(error) => {
                    answers.push(json!({"verified": false, "reason": "failed", "message": error}))
                }
            }
        }
        for id in old {
            self.debugger().remove(id);
        }
        self.groups.insert(group, ids);
        json!({"breakpoints": answers})
    }

    /// Sets a breakpoint. One of the `old` at the same place is kept, so that a watchpoint stays on
    /// the memory that it was set on.
    fn set(
        &mut self,
        wanted: &Wanted,
        target: Target,
        focus: Option<Focus>,
        old: &mut Vec<u32>,
    ) -> Result<u32> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        let condition = given(&wanted.condition);
        condition.as_deref().map(softwarp_debug::check_expression).transpose()?;
        let first_hit =
            given(&wanted.hit_condition).map(|text| text.trim().parse::<u64>()).transpose();
        let first_hit =
            first_hit.map_err(|_| "a hit count is the number of the first hit to stop at")?;

        let debugger = self.debugger();
        let is_it =
            |id: &u32| debugger.entries.get(id).is_some_and(|it| it.breakpoint.target == target);
        let id = match old.iter().position(is_it) {
            Some(index) => old.remove(index),
            None => {
                let own = debugger.focus;
                debugger.focus = focus.unwrap_or(own);
                let added = debugger.add(target, condition.clone());
                debugger.focus = own;
                added?.0
            }
        };
        debugger.change(id, |entry| {
            entry.breakpoint.condition = condition;
            entry.breakpoint.ignore = first_hit.unwrap_or(0).saturating_sub(1);
        })?;
        Ok(id)
    }

    pub(super) fn describe_breakpoint(&self, id: u32) -> Value {
        let Some(entry) = self.console.debugger.entries.get(&id) else {
            return json!({"id": id, "verified": false});
        };
        match (&entry.breakpoint.target, &entry.line) {
            (Target::Write(_), _) => json!({"id": id, "verified": true}),
            // One in the PTX is bound to a line of the source, which is not the editor's.
            (Target::Line(Some(file), line), Some(bound))
                if !file.ends_with(bound.file.rsplit('/').next().unwrap_or_default()) =>
            {
                json!({"id": id, "verified": true, "line": line + self.first_line - 1})
            }
            (_, Some(bound)) => {
                json!({"id": id, "verified": true, "line": bound.line + self.first_line - 1})
            }
            (_, None) => json!({
                "id": id,
                "verified": false,
                "reason": "pending",
                "message": "not bound: no module so far has code there",
            }),
        }
    }
}
