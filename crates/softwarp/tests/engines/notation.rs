//! Reads a filetest's comments. `tests/filetests/README.md` gives the notation.

use softwarp::Launch;

/// What the comments of one file ask for.
#[derive(Default)]
pub struct Comments<'a> {
    pub runs: Vec<Run>,
    /// The lines that must be refused, each with a part of its message.
    pub errors: Vec<(usize, &'a str)>,
}

/// A `// run:` comment, with those that follow it.
pub struct Run {
    pub line: usize,
    pub kernel: String,
    pub launch: Launch,
    pub arguments: Vec<Argument>,
    /// The parts of the message with which the launch must fail.
    pub fails: Vec<String>,
    /// A part of the message with which the reference may fail.
    pub may_fail: Option<String>,
    pub prints: Option<String>,
    pub cpu_only: bool,
    pub exact: bool,
    /// How often a warp must go from compiled code to the interpreter.
    pub handovers: Option<String>,
    /// Whether the checker runs it too.
    pub finds_nothing: bool,
}

pub enum Argument {
    Scalar(Type, u64),
    /// `None` among the wanted values stands for any.
    Buffer {
        element: Type,
        initial: Vec<u64>,
        wanted: Option<Vec<Option<u64>>>,
    },
    /// The first address of device memory.
    Start,
    /// The address after its last.
    End,
    /// An address in the host's own memory.
    Host,
}

/// A type such as `u32`.
#[derive(Clone, Copy)]
pub struct Type {
    class: char,
    bytes: usize,
}

pub fn parse<'a>(name: &str, text: &'a str) -> Result<Comments<'a>, String> {
    let mut comments = Comments::default();
    for (line, content) in (1..).zip(text.lines()) {
        let Some((_, comment)) = content.split_once("// ") else { continue };
        let Some((key, rest)) = comment.split_once(": ") else { continue };
        match (key, comments.runs.last_mut()) {
            ("run", _) => match parse_run(line, rest) {
                Some(run) => comments.runs.push(run),
                None => return Err(format!("{name}:{line}: cannot read the launch")),
            },
            ("error", _) => comments.errors.push((line, rest)),
            ("fails", Some(run)) => run.fails.push(rest.to_owned()),
            ("may fail", Some(run)) => run.may_fail = Some(rest.to_owned()),
            ("prints", Some(run)) => run.prints.get_or_insert_default().extend([rest, "\n"]),
            ("handovers", Some(run)) => run.handovers = Some(rest.to_owned()),
            ("cpu only", Some(run)) => run.cpu_only = true,
            ("mode", Some(run)) if rest == "exact" => run.exact = true,
            ("mode", _) => {
                return Err(format!("{name}:{line}: `mode` takes `exact`, after a `run`"));
            }
            ("finds", Some(run)) if rest == "nothing" => run.finds_nothing = true,
            ("finds", Some(_)) => return Err(format!("{name}:{line}: `finds` takes `nothing`")),
            ("fails" | "may fail" | "prints" | "handovers" | "cpu only" | "finds", None) => {
                return Err(format!("{name}:{line}: `{key}` needs a `run` before it"));
            }
            _ => {}
        }
    }
    if comments.runs.is_empty() && comments.errors.is_empty() {
        return Err(format!("{name} has neither `// run:` nor `// error:`"));
    }
    Ok(comments)
}

/// Reads `kernel<<<GRID, BLOCK[, SHARED][, cluster SIZE][, cooperative]>>>(ARGUMENT, ...)`.
fn parse_run(line: usize, text: &str) -> Option<Run> {
    let (kernel, rest) = text.split_once("<<<")?;
    let (shape, arguments) = rest.trim_end().strip_suffix(')')?.split_once(">>>(")?;
    let mut shape = shape.split(',').map(str::trim);
    let grid = parse_size(shape.next()?)?;
    let block = parse_size(shape.next()?)?;
    let mut launch = Launch::new(grid, block);
    for word in shape {
        launch = match word.split_once(' ') {
            Some(("cluster", size)) => launch.cluster(parse_size(size)?),
            _ if word == "cooperative" => launch.cooperative(),
            _ => launch.shared_bytes(word.parse().ok()?),
        };
    }
    let arguments = arguments.split(',').map(str::trim).filter(|word| !word.is_empty());
    Some(Run {
        line,
        kernel: kernel.trim().to_owned(),
        launch,
        arguments: arguments.map(parse_argument).collect::<Option<_>>()?,
        fails: Vec::new(),
        may_fail: None,
        prints: None,
        cpu_only: false,
        exact: false,
        handovers: None,
        finds_nothing: false,
    })
}

/// Reads `4`, `16x16` or `2x3x4`.
fn parse_size(text: &str) -> Option<[u32; 3]> {
    let mut size = [1; 3];
    for (axis, word) in text.split('x').enumerate() {
        *size.get_mut(axis)? = word.parse().ok()?;
    }
    Some(size)
}

/// Reads `TYPE VALUE`, `TYPE[VALUES]`, `TYPE[VALUES] => [VALUES]`, or the name of an address.
fn parse_argument(text: &str) -> Option<Argument> {
    match text {
        "start" => return Some(Argument::Start),
        "end" => return Some(Argument::End),
        "host" => return Some(Argument::Host),
        _ => {}
    }
    let (name, rest) = text.split_at(text.find([' ', '['])?);
    let class = name.chars().next().filter(|class| "usf".contains(*class))?;
    let element = Type { class, bytes: name[1..].parse::<usize>().ok()? / 8 };
    if !rest.starts_with('[') {
        return Some(Argument::Scalar(element, element.parse(rest.trim())?));
    }
    let mut lists = rest.split("=>");
    let initial = element.parse_list(lists.next()?)?;
    let initial: Vec<u64> = initial.into_iter().collect::<Option<_>>()?;
    let wanted = match lists.next() {
        Some(list) => Some(element.parse_list(list).filter(|list| list.len() == initial.len())?),
        None => None,
    };
    Some(Argument::Buffer { element, initial, wanted })
}

impl Type {
    /// The bytes of one value.
    pub fn size(self) -> usize {
        self.bytes
    }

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
            let range = word.split_once("..");
            for _ in 0..times.parse::<usize>().ok()? {
                match (word, range) {
                    ("_", _) => values.push(None),
                    ("random", _) => values.push(Some(self.truncate(random.u64(..)))),
                    (_, Some((start, end))) => {
                        let range = start.parse::<i64>().ok()?..end.parse().ok()?;
                        for value in range {
                            values.push(Some(self.parse(&value.to_string())?));
                        }
                    }
                    _ => values.push(Some(self.parse(word)?)),
                }
            }
        }
        Some(values)
    }

    pub fn pack(self, values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(self.bytes)).collect()
    }

    pub fn unpack(self, bytes: &[u8]) -> Vec<u64> {
        let value =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        bytes.chunks(self.bytes).map(value).collect()
    }

    pub fn show(self, bits: u64) -> String {
        let unused = 64 - 8 * self.bytes;
        match (self.class, self.bytes) {
            ('f', 4) => format!("{:?} ({bits:#x})", f32::from_bits(bits as u32)),
            ('f', 8) => format!("{:?} ({bits:#x})", f64::from_bits(bits)),
            ('s', _) => format!("{} ({bits:#x})", (bits << unused) as i64 >> unused),
            _ => format!("{bits} ({bits:#x})"),
        }
    }
}
