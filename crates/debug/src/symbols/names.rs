//! Matches the names that people type with those in the PTX.

use std::path::{Component, Path};

use softwarp_machine::demangle;

/// A C++ name with its namespaces and template arguments, but without its parameters and result.
pub(crate) fn plain(name: &str) -> String {
    if !name.starts_with("_Z") {
        return name.to_owned();
    }
    let signature = demangle(name).replace("(anonymous namespace)::", "");
    let mut depth = 0_usize;
    let mut start = 0;
    let mut end = signature.len();
    for (at, letter) in signature.char_indices() {
        match letter {
            // The brackets in an operator's name need not match.
            _ if signature[..at].ends_with("operator") && depth == 0 => {
                end = signature.rfind('(').filter(|&last| last > at).unwrap_or(end);
                break;
            }
            '<' | '{' => depth += 1,
            '>' | '}' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 => start = at + 1,
            // Unless they are those of the function that this one is local to.
            '(' if depth == 0 && !signature[at..].contains(")::") => {
                end = at;
                break;
            }
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    let name = &signature[start..end];
    // nvcc puts static functions into a namespace of its own.
    match name.split_once("::") {
        Some((namespace, rest)) if namespace.starts_with("_INTERNAL_") => rest.to_owned(),
        _ => name.to_owned(),
    }
}

/// Whether `typed` is a plain name, perhaps less its first namespaces or its template arguments.
pub(crate) fn is_called(name: &str, typed: &str) -> bool {
    let ends_with_typed = |name: &str| {
        name.strip_suffix(typed).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"))
    };
    let mut depth = 0_usize;
    let outside_brackets = |letter: &char| {
        let was_outside = depth == 0;
        match letter {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    ends_with_typed(name)
        || name.contains('<')
            && ends_with_typed(&name.chars().filter(outside_brackets).collect::<String>())
}

/// Whether two paths name one file: one is the end of the other, or both lead to it.
pub(crate) fn is_same_file(a: &str, b: &str) -> bool {
    let parts = |path| {
        let parts = Path::new(path).components().rev();
        parts
            .take_while(|part| *part != Component::ParentDir)
            .filter(|&part| part != Component::CurDir)
    };
    let ends_alike = parts(a).next().is_some() && parts(a).zip(parts(b)).all(|(a, b)| a == b);
    let real = |path| std::fs::canonicalize(path).ok();
    parts(b).next().is_some() && (ends_alike || real(a).is_some_and(|a| Some(a) == real(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_by_any_end_of_its_name() {
        let name = plain("_ZN2ns6reduceIfLi4EEEvPT_");
        assert_eq!(name, "ns::reduce<float, 4>");
        for typed in ["reduce", "ns::reduce", "reduce<float, 4>"] {
            assert!(is_called(&name, typed), "{typed}");
        }
        assert!(!is_called(&name, "duce") && !is_called(&name, "float"));
        assert_eq!(plain("_ZNK3AddclEii"), "Add::operator()");
        assert_eq!(plain("_ZN2ns2g2E"), "ns::g2");
    }

    #[test]
    fn a_file_is_found_by_any_end_of_its_path() {
        assert!(is_same_file("/src/a/k.cu", "k.cu") && is_same_file("./a/k.cu", "/src/a/k.cu"));
        assert!(!is_same_file("/src/a/k.cu", "b/k.cu") && !is_same_file("/src/ak.cu", "k.cu"));
        assert!(!is_same_file("/a/k.cu", "/src/a/k.cu") && !is_same_file("k.cu", ""));
    }
}
