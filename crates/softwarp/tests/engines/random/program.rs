//! A generated kernel as a tree of statements, which can be printed and shrunk.

use std::fmt::Write;

/// A statement, which may hold others.
#[derive(Clone, Default)]
pub struct Node(Vec<Part>);

#[derive(Clone)]
enum Part {
    Line(String),
    Body(Vec<Node>),
}

/// Adds formatted lines to a node. In the text, `;;` ends a line as a line break does.
macro_rules! emit {
    ($node:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $node.lines(&text)
    }};
}

pub(crate) use emit;

impl Node {
    pub fn lines(&mut self, text: &str) {
        for line in text.lines().flat_map(|line| line.split(";;")).map(str::trim) {
            if !line.is_empty() {
                self.0.push(Part::Line(line.to_owned()));
            }
        }
    }

    /// Adds statements, any of which shrinking may delete.
    pub fn body(&mut self, body: Vec<Node>) {
        self.0.push(Part::Body(body));
    }

    fn print(&self, depth: usize, text: &mut String) {
        for part in &self.0 {
            match part {
                Part::Line(line) => {
                    let end = if line.ends_with([':', '{']) || line == "}" { "" } else { ";" };
                    writeln!(text, "{}{line}{end}", "    ".repeat(depth)).unwrap();
                }
                Part::Body(body) => {
                    for node in body {
                        node.print(depth + 1, text);
                    }
                }
            }
        }
    }

    /// Deletes the statement that is `skip` places into a pre-order walk, if there are that many.
    fn delete(&mut self, skip: &mut usize) -> bool {
        for part in &mut self.0 {
            let Part::Body(body) = part else { continue };
            for index in 0..body.len() {
                if *skip == 0 {
                    body.remove(index);
                    return true;
                }
                *skip -= 1;
                if body[index].delete(skip) {
                    return true;
                }
            }
        }
        false
    }
}

#[derive(Clone)]
pub struct Program {
    pub header: String,
    /// Named functions, each after those that it calls; the kernel is last.
    pub functions: Vec<(String, Node)>,
}

impl Program {
    /// The filetest, without the functions that nothing calls.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for (name, function) in self.functions.iter().rev() {
            if text.is_empty() || text.contains(name) {
                let mut own = String::from("\n");
                function.print(0, &mut own);
                text.insert_str(0, &own);
            }
        }
        self.header.clone() + &text
    }

    /// Deletes statements until the failure needs every one that is left.
    pub fn shrink(&mut self, mut still_fails: impl FnMut(&Self) -> bool) {
        let mut progress = true;
        while std::mem::take(&mut progress) {
            let mut place = 0;
            while let Some(smaller) = self.without(place) {
                if smaller.text() == self.text() || still_fails(&smaller) {
                    *self = smaller;
                    progress = true;
                } else {
                    place += 1;
                }
            }
        }
    }

    fn without(&self, mut place: usize) -> Option<Self> {
        let mut smaller = self.clone();
        let mut functions = smaller.functions.iter_mut().rev();
        functions.any(|(_, function)| function.delete(&mut place)).then_some(smaller)
    }
}
