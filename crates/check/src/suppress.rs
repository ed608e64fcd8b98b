//! Suppression files: one rule a line, `KIND [KERNEL [FILE[:LINE]]]`, in which `*` stands for any
//! text.

use std::path::Path;

use crate::{Error, Finding, Kind};

const MAX_FILE_BYTES: u64 = 16 << 20;

struct Rule {
    kind: Option<Kind>,
    kernel: String,
    place: Option<(String, Option<u32>)>,
}

/// The rules of one file.
#[derive(Default)]
pub struct Suppressions(Vec<Rule>);

impl Suppressions {
    /// Reads a file.
    pub fn load(path: &Path) -> Result<Self, Error> {
        use std::io::Read;
        let mut text = String::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        let refuse = |cause: String| Error::Read { path: path.to_owned(), cause };
        if read.map_err(|error| refuse(error.to_string()))? as u64 > MAX_FILE_BYTES {
            return Err(refuse(format!(
                "it is larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            )));
        }
        Self::parse(&text).map_err(|(line, cause)| Error::Rule {
            path: path.to_owned(),
            line,
            cause,
        })
    }

    fn parse(text: &str) -> Result<Self, (usize, String)> {
        let mut rules = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let rule = line.split_once('#').map_or(line, |(rule, _comment)| rule).trim();
            if !rule.is_empty() {
                rules.push(Rule::parse(rule).map_err(|cause| (number, cause))?);
            }
        }
        Ok(Self(rules))
    }

    pub(crate) fn hide(&self, finding: &Finding) -> bool {
        self.0.iter().any(|rule| rule.matches(finding))
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

impl Rule {
    fn parse(line: &str) -> Result<Self, String> {
        let (kind, rest) = first_word(line);
        let (kernel, place) = first_word(rest);
        let known = Kind::NAMES.iter().find(|(_, name)| *name == kind).map(|(kind, _)| *kind);
        if known.is_none() && kind != "*" {
            return Err(format!(
                "`{kind:.60}` is no kind of finding; expected `*` or one of {}",
                Kind::NAMES.map(|(_, name)| name).join(", ")
            ));
        }
        let place = match place.rsplit_once(':') {
            _ if place.is_empty() => None,
            // A colon may also be part of a path.
            Some((file, line)) if !line.contains(['/', '\\', '.']) => {
                let line = line.parse().map_err(|_| format!("`{line:.60}` is no line number"))?;
                Some((file.to_owned(), Some(line)))
            }
            _ => Some((place.to_owned(), None)),
        };
        Ok(Self {
            kind: known,
            kernel: if kernel.is_empty() { "*" } else { kernel }.to_owned(),
            place,
        })
    }

    fn matches(&self, finding: &Finding) -> bool {
        // `void ns::scan<int>(int*)` may be named `ns::scan`.
        let short = finding
            .function
            .split(['(', '<'])
            .next()
            .and_then(|head| head.rsplit(' ').next())
            .unwrap_or("");
        let at = |(file, line): &(String, Option<u32>)| {
            let mut places = finding
                .locations
                .iter()
                .flat_map(|at| [(&at.file, at.line), (&at.ptx_file, at.ptx_line)]);
            places.any(|(name, number)| {
                line.is_none_or(|line| line == number)
                    && (glob(file, name) || glob(&format!("*/{file}"), name))
            })
        };
        self.kind.is_none_or(|kind| kind == finding.kind)
            && [&finding.kernel, &finding.function, short]
                .into_iter()
                .any(|name| glob(&self.kernel, name))
            && self.place.as_ref().is_none_or(at)
    }
}

/// Whether `text` matches `pattern`. The earliest match of each middle part leaves the most room.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    #[test]
    fn rules_match_by_kind_kernel_and_place() {
        let at = Location {
            file: "/my src/scan.cu".into(),
            line: 7,
            ptx_file: "a.ptx".into(),
            ptx_line: 90,
            ..Location::default()
        };
        let finding =
            Finding { locations: vec![at], ..Finding::new(Kind::Race, "_ZN2ns4scanIiEEvPT_") };
        let hides = |rule: &str| Suppressions::parse(rule).unwrap().hide(&finding);
        for rule in [
            "race",
            "\u{feff}* ns::scan # why\r\n",
            "race _ZN*scan* scan.cu:7",
            "race * my src/*.cu",
            "race * a.ptx:90",
        ] {
            assert!(hides(rule), "{rule}");
        }
        for rule in ["", "leak", "race scan", "race * can.cu", "race * scan.cu:8"] {
            assert!(!hides(rule), "{rule}");
        }
    }

    #[test]
    fn a_bad_rule_is_named_by_its_line() {
        let (line, cause) = Suppressions::parse("\nraces *").err().unwrap();
        assert_eq!(line, 2);
        assert!(cause.starts_with("`races` is no kind"));
        assert!(matches!(Suppressions::parse("race * a.cu:x"), Err((1, _))));
    }
}
