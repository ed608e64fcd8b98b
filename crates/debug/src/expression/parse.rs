//! A precedence-climbing parser.

use super::Value;
use crate::Result;
use crate::symbols::types::Type;

/// With the limit on nesting, this bounds the depth of the tree, which is walked by recursion.
const MAX_BYTES: usize = 1024;
const MAX_NESTING: usize = 48;

/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 11] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<=", ">=", "<", ">"],
    &["<<", ">>"],
    &["@"],
    &["+", "-"],
    &["*", "/", "%"],
];
const TYPE_WORDS: [&str; 14] = [
    "const", "volatile", "struct", "signed", "unsigned", "char", "short", "int", "long", "float",
    "double", "bool", "void", "size_t",
];

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Literal(Value),
    Name(String),
    Member(Box<Expr>, String),
    Index(Box<Expr>, Box<Expr>),
    /// One of `- + ! ~ * &`.
    Unary(char, Box<Expr>),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    Conditional(Box<[Expr; 3]>),
    Cast(TypeName, Box<Expr>),
    SizeOf(Box<Expr>),
    SizeOfType(TypeName),
}

#[derive(Clone, Debug)]
pub(crate) struct TypeName {
    pub base: String,
    pub pointers: usize,
}

pub(crate) fn parse(text: &str) -> Result<Expr> {
    if text.len() > MAX_BYTES {
        return Err(format!("an expression may have {MAX_BYTES} bytes"));
    }
    let mut parser = Parser { rest: text.trim_start(), depth: 0 };
    let expr = parser.conditional()?;
    if parser.rest.starts_with('=') {
        return Err("variables cannot be changed; to compare, write `==`".to_owned());
    }
    if parser.rest.is_empty() { Ok(expr) } else { Err(parser.expected("an operator")) }
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    /// It starts with no space.
    rest: &'a str,
    depth: usize,
}

fn starts_name(letter: char) -> bool {
    letter.is_ascii_alphabetic() || "_$%".contains(letter)
}

impl<'a> Parser<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, mark: &str) -> bool {
        let found = self.rest.starts_with(mark);
        if found {
            self.take(mark.len());
        }
        found
    }

    fn expect(&mut self, mark: &str) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("expected {what} at the end of the expression"),
            rest => format!("expected {what} at `{rest:.20}`"),
        }
    }

    /// An identifier with its namespaces, a PTX register such as `%r1`, or `$lane`.
    fn name(&mut self) -> Option<&'a str> {
        let mut after = self.rest.strip_prefix(starts_name)?;
        loop {
            after =
                after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_$".contains(c));
            match after.strip_prefix("::") {
                Some(inner) => after = inner,
                None => return Some(self.take(self.rest.len() - after.len())),
            }
        }
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Result<Expr>) -> Result<Box<Expr>> {
        if self.depth == MAX_NESTING {
            return Err("the expression is nested too deeply".to_owned());
        }
        self.depth += 1;
        let expr = inner(self)?;
        self.depth -= 1;
        Ok(Box::new(expr))
    }

    fn conditional(&mut self) -> Result<Expr> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let if_true = self.nested(Self::conditional)?;
        self.expect(":")?;
        let if_false = self.nested(Self::conditional)?;
        Ok(Expr::Conditional(Box::new([condition, *if_true, *if_false])))
    }

    /// The operator that comes next, and its level. The longest wins, so that `<<` is not `<`.
    fn operator(&self) -> Option<(usize, &'static str)> {
        let levels = LEVELS.iter().enumerate();
        let all = levels.flat_map(|(level, marks)| marks.iter().map(move |&mark| (level, mark)));
        all.filter(|(_, mark)| self.rest.starts_with(mark)).max_by_key(|(_, mark)| mark.len())
    }

    fn binary(&mut self, loosest: usize) -> Result<Expr> {
        let mut left = self.unary()?;
        while let Some((level, mark)) = self.operator().filter(|&(level, _)| level >= loosest) {
            self.take(mark.len());
            left = Expr::Binary(mark, Box::new(left), Box::new(self.binary(level + 1)?));
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expr> {
        if self.rest.starts_with("++") || self.rest.starts_with("--") {
            return Err("variables cannot be changed".to_owned());
        }
        if let Some(mark) = self.rest.chars().next().filter(|&mark| "-+!~*&".contains(mark)) {
            self.take(1);
            return Ok(Expr::Unary(mark, self.nested(Self::unary)?));
        }
        let mut ahead = *self;
        if ahead.name() == Some("sizeof") {
            *self = ahead;
            return Ok(match self.type_in_brackets() {
                Some(name) => Expr::SizeOfType(name),
                None => Expr::SizeOf(self.nested(Self::unary)?),
            });
        }
        match self.type_in_brackets() {
            Some(name) => Ok(Expr::Cast(name, self.nested(Self::unary)?)),
            None => self.postfix(),
        }
    }

    /// Takes `(type)`, if that is what comes. Types are not known yet, so one plain name counts as
    /// a type only where an operand follows it.
    fn type_in_brackets(&mut self) -> Option<TypeName> {
        let mut ahead = *self;
        if !ahead.eat("(") {
            return None;
        }
        let words: Vec<&str> = std::iter::from_fn(|| ahead.name()).collect();
        let pointers = std::iter::from_fn(|| ahead.eat("*").then_some(())).count();
        let own: Vec<&str> =
            words.iter().copied().filter(|word| !TYPE_WORDS.contains(word)).collect();
        if words.is_empty() || own.len() > 1 || own.iter().any(|name| name.starts_with('%')) {
            return None;
        }
        if !ahead.eat(")") {
            return None;
        }
        let precedes_operand =
            ahead.rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "_$(".contains(c));
        if own.len() == words.len() && pointers == 0 && !precedes_operand {
            return None;
        }
        *self = ahead;
        let base = own.first().map_or_else(|| builtin_name(&words), |&name| name.to_owned());
        Some(TypeName { base, pointers })
    }

    fn postfix(&mut self) -> Result<Expr> {
        let mut expr = self.primary()?;
        loop {
            if self.eat("[") {
                expr = Expr::Index(Box::new(expr), self.nested(Self::conditional)?);
                self.expect("]")?;
            } else if self.eat(".") || self.eat("->") {
                let name = self.name().ok_or_else(|| self.expected("a member's name"))?;
                expr = Expr::Member(Box::new(expr), name.to_owned());
            } else if self.rest.starts_with('(') {
                return Err("functions cannot be called".to_owned());
            } else {
                return Ok(expr);
            }
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        if self.eat("(") {
            let inner = self.nested(Self::conditional)?;
            self.expect(")")?;
            return Ok(*inner);
        }
        if let [b'\'', letter @ ..=127, b'\'', ..] = *self.rest.as_bytes() {
            self.take(3);
            return Ok(Expr::Literal(Value::from_bits(&Type::builtin("char"), letter.into())));
        }
        if self.rest.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit()) {
            return self.number().map(Expr::Literal);
        }
        Ok(match self.name().ok_or_else(|| self.expected("a value"))? {
            "true" => Expr::Literal(Value::from_bool(true)),
            "false" => Expr::Literal(Value::from_bool(false)),
            "nullptr" | "NULL" => Expr::Literal(Value::from_bits(&Type::builtin("long"), 0)),
            name => Expr::Name(name.to_owned()),
        })
    }

    fn number(&mut self) -> Result<Value> {
        let is_hex = self.rest.starts_with("0x") || self.rest.starts_with("0X");
        let mut previous = ' ';
        let is_past = |letter: char| {
            let is_exponents_sign = "+-".contains(letter) && "eE".contains(previous) && !is_hex;
            previous = letter;
            !(letter.is_ascii_alphanumeric() || letter == '.' || is_exponents_sign)
        };
        let length = self.rest.find(is_past).unwrap_or(self.rest.len());
        let text = self.take(length).to_ascii_lowercase();
        let value =
            if !is_hex && text.contains(['.', 'e']) { float(&text) } else { integer(&text) };
        value.ok_or_else(|| format!("`{text:.40}` is not a number"))
    }
}

/// The one name of a type that C spells in several ways, such as `long unsigned int`.
fn builtin_name(words: &[&str]) -> String {
    let has = |word| words.contains(&word);
    if has("size_t") {
        return "unsigned long".to_owned();
    }
    let bases = ["char", "short", "double", "long", "float", "bool", "void"];
    let base = bases.into_iter().find(|&base| has(base)).unwrap_or("int");
    if has("unsigned") { format!("unsigned {base}") } else { base.to_owned() }
}

fn float(text: &str) -> Option<Value> {
    Some(match text.strip_suffix('f') {
        Some(digits) => {
            let bits = digits.parse::<f32>().ok()?.to_bits();
            Value::from_bits(&Type::builtin("float"), bits.into())
        }
        None => {
            let bits = text.parse::<f64>().ok()?.to_bits();
            Value::from_bits(&Type::builtin("double"), bits.into())
        }
    })
}

/// A literal has the first of C's types that it fits.
fn integer(text: &str) -> Option<Value> {
    let digits = text.trim_end_matches(['u', 'l']);
    let suffix = &text[digits.len()..];
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, digits),
        _ => (10, digits),
    };
    let number = u64::from_str_radix(digits, radix).ok()?;
    let may_be_signed = !suffix.contains('u');
    let may_be_unsigned = suffix.contains('u') || radix != 10;
    let may_be_narrow = !suffix.contains('l');
    let name = match number {
        ..=0x7FFF_FFFF if may_be_signed && may_be_narrow => "int",
        ..=0xFFFF_FFFF if may_be_unsigned && may_be_narrow => "unsigned int",
        ..=0x7FFF_FFFF_FFFF_FFFF if may_be_signed => "long",
        _ => "unsigned long",
    };
    Some(Value::from_bits(&Type::builtin(name), number.into()))
}
