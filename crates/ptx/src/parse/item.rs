//! The header of a module, and what stands at module scope.

use super::{Parser, Result};
use crate::ast::{Function, Item, Linkage, Signature, Tuning, architecture_of};
use crate::lex::Kind;
use crate::{ErrorKind, Problem, limits};

/// Each directive that may follow a function's parameters, and the most numbers that it takes.
const TUNING: [(&str, usize); 13] = [
    ("maxntid", 3),
    ("reqntid", 3),
    ("minnctapersm", 1),
    ("maxnctapersm", 1),
    ("maxnreg", 1),
    ("local_maxnreg", 1),
    ("noreturn", 0),
    ("abi_preserve", 1),
    ("abi_preserve_control", 1),
    ("reqnctapercluster", 3),
    ("maxclusterrank", 1),
    ("explicitcluster", 0),
    ("blocksareclusters", 0),
];

/// The directives at which parsing takes up again after an error.
const ITEM_STARTS: [&str; 8] =
    [".visible", ".extern", ".weak", ".entry", ".func", ".global", ".const", ".shared"];

const TARGET_OPTIONS: [&str; 4] =
    ["texmode_unified", "texmode_independent", "debug", "map_f64_to_f32"];

impl Parser<'_> {
    pub(super) fn module(&mut self) {
        // Without a header this is not PTX at all, and more errors would be noise.
        if let Err(problem) = self.header() {
            self.report(problem);
            return;
        }
        while self.token.kind != Kind::End {
            let start = self.token.span;
            if let Err(problem) = self.item() {
                self.report(problem);
                if self.token.span == start {
                    self.advance();
                }
                self.skip_item();
            }
        }
    }

    /// Skips to a directive that starts a line outside all braces and can start an item.
    fn skip_item(&mut self) {
        let mut depth = 0usize;
        while self.token.kind != Kind::End {
            let starts_item = ITEM_STARTS.contains(&self.spelling());
            if depth == 0 && starts_item && self.at_line_start() {
                return;
            }
            match self.advance() {
                "{" => depth += 1,
                "}" => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
    }

    fn header(&mut self) -> Result<()> {
        if !self.eat_word(".version") {
            return Err(self.expected("`.version`, which starts a PTX module"));
        }
        let text = self.take(Kind::Number, "a version such as 8.0")?;
        let version = text
            .split_once('.')
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
        let version = version.filter(|&(major, _)| major > 0);
        self.module.version = version
            .ok_or_else(|| Problem::invalid(self.previous, "expected a version such as 8.0"))?;
        if self.module.version.0 > limits::NEWEST_MAJOR_VERSION {
            let message = format!(
                "PTX {text} is too new: softwarp reads up to {}.x",
                limits::NEWEST_MAJOR_VERSION
            );
            return Err(Problem::new(ErrorKind::Version, self.previous, message));
        }
        let span = self.token.span;
        self.expect_word(".target")?;
        self.target()?;
        if self.module.architecture() == 0 {
            return Err(Problem::invalid(span, "the target names no architecture, such as sm_80"));
        }
        self.module.address_bits = 32;
        if self.eat_word(".address_size") {
            self.module.address_bits = self.literal()?;
            if !matches!(self.module.address_bits, 32 | 64) {
                return Err(Problem::invalid(self.previous, "the address size must be 32 or 64"));
            }
        }
        Ok(())
    }

    pub(super) fn target(&mut self) -> Result<()> {
        let words = self.separated(|parser| {
            let word = parser.take(Kind::Word, "a target such as sm_80")?;
            if architecture_of(word).is_none() && !TARGET_OPTIONS.contains(&word) {
                return Err(Problem::invalid(
                    parser.previous,
                    format!("`{word:.60}` is not a target"),
                ));
            }
            Ok(word.to_owned())
        })?;
        self.module.target.extend(words);
        Ok(())
    }

    fn item(&mut self) -> Result<()> {
        let span = self.token.span;
        let rest: fn(&mut Self) -> Result<()> = match self.spelling() {
            ".file" => Self::file,
            ".pragma" => Self::pragma,
            ".section" => Self::section,
            ".target" => Self::target,
            ".loc" => |parser| parser.loc().map(drop),
            ".alias" => Self::alias,
            ".version" => {
                let message = "this file holds several modules, and another starts here; save \
                               each in a file of its own";
                return Err(Problem::invalid(span, message));
            }
            ".address_size" => {
                return Err(Problem::invalid(span, "`.address_size` belongs once, in the header"));
            }
            _ => return self.symbol(),
        };
        self.advance();
        rest(self)
    }

    fn symbol(&mut self) -> Result<()> {
        let linkage = match self.spelling() {
            ".visible" => Linkage::Visible,
            ".extern" => Linkage::Extern,
            ".weak" => Linkage::Weak,
            ".common" => Linkage::Common,
            _ => Linkage::Internal,
        };
        if linkage != Linkage::Internal {
            self.advance();
        }
        if self.at_declaration() {
            let variables = self.declaration(linkage)?;
            self.module.items.extend(variables.into_iter().map(Item::Variable));
            return Ok(());
        }
        self.function(linkage, true)
    }

    /// A kernel or a function. Within another's body it can only be declared.
    pub(super) fn function(&mut self, linkage: Linkage, may_define: bool) -> Result<()> {
        let is_kernel = self.eat_word(".entry");
        if !is_kernel && !self.eat_word(".func") {
            return Err(self.expected("a kernel, a function or a variable"));
        }
        if self.eat_word(".attribute") {
            self.attributes()?;
        }
        let results = if is_kernel { Vec::new() } else { self.parameters()? };
        let span = self.token.span;
        let line = self.token.line;
        let name = self.name()?;
        let signature = Signature { results, parameters: self.parameters()? };
        let tuning = self.tuning()?;
        // The first compilers ended a function's prototype with nothing, and `ptxas` still lets
        // them.
        let ends_bare = matches!(self.token.kind, Kind::Dotted | Kind::End);
        let body = if may_define && !is_kernel && ends_bare {
            None
        } else if may_define && !self.at(b';') {
            Some(self.body()?)
        } else {
            self.expect(b';')?;
            None
        };
        self.module.items.push(Item::Function(Function {
            name,
            span,
            line,
            linkage,
            is_kernel,
            signature,
            tuning,
            body,
        }));
        Ok(())
    }

    pub(super) fn tuning(&mut self) -> Result<Vec<Tuning>> {
        let mut directives = Vec::new();
        loop {
            if self.eat_word(".pragma") {
                self.pragma()?;
                continue;
            }
            let span = self.token.span;
            let word = self.spelling().strip_prefix('.');
            let Some(&(name, most)) = TUNING.iter().find(|(name, _)| word == Some(name)) else {
                return Ok(directives);
            };
            self.advance();
            let values = if most == 0 { Vec::new() } else { self.separated(Self::literal)? };
            if values.len() > most {
                return Err(Problem::invalid(span, format!("`.{name}` has too many numbers")));
            }
            directives.push(Tuning { name, values, span });
        }
    }

    fn alias(&mut self) -> Result<()> {
        let span = self.token.span;
        let name = self.name()?;
        self.expect(b',')?;
        let target = self.name()?;
        self.module.items.push(Item::Alias { name, target, span });
        self.expect(b';')
    }

    /// Pragmas tune NVIDIA's assembler, and change no result.
    pub(super) fn pragma(&mut self) -> Result<()> {
        self.separated(Self::string)?;
        self.expect(b';')
    }

    pub(super) fn file(&mut self) -> Result<()> {
        let number = self.literal()?;
        let mut path = unescaped_path(self.string()?);
        // LLVM may give the folder and the file apart.
        if self.token.kind == Kind::Text {
            path = format!("{path}/{}", unescaped_path(self.string()?));
        }
        // A timestamp and a size may follow.
        while self.eat(b',') {
            self.literal::<u64>()?;
        }
        self.module.files.push((number, path));
        Ok(())
    }

    /// A section of DWARF data, which is for debuggers.
    fn section(&mut self) -> Result<()> {
        let kind = if self.token.kind == Kind::Word { Kind::Word } else { Kind::Dotted };
        self.take(kind, "the section's name")?;
        self.expect(b'{')?;
        while matches!(
            self.token.kind,
            Kind::Word | Kind::Dotted | Kind::Number | Kind::Mark(b',' | b':' | b'+' | b'-')
        ) {
            self.advance();
        }
        self.expect(b'}')
    }
}

/// A path as compilers write it: with backslashes doubled, and bytes beyond ASCII in octal. Any
/// other backslash is Windows' own, and a line break is no part of the name.
fn unescaped_path(text: &str) -> String {
    let mut path = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        rest = match *rest {
            [] => return String::from_utf8_lossy(&path).into_owned(),
            [b'\r' | b'\n', ..] => &rest[1..],
            [b'\\', b'\\', ..] => {
                path.push(b'\\');
                &rest[2..]
            }
            [b'\\', high @ b'2'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                path.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
                &rest[4..]
            }
            [byte, ..] => {
                path.push(byte);
                &rest[1..]
            }
        };
    }
}
