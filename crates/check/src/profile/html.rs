//! A profile as one web page that needs nothing else. It has no script, and all text from outside
//! is escaped.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use softwarp_machine::demangle;

use super::{Counts, LineCounts, Profile, Row, by_line, coverage};
use crate::sources::Sources;

struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ if character.is_control() && character != '\t' => f.write_char(' '),
            _ => f.write_char(character),
        })
    }
}

/// The remarks on a line's speed, to go under its text.
fn slow_markup<'a>(remarks: impl IntoIterator<Item = &'a str>) -> String {
    let line = |why| format!("<br><small>slow on this processor: {}</small>", Escaped(why));
    remarks.into_iter().map(line).collect()
}

struct Page {
    text: String,
    sources: Sources,
}

impl Profile {
    /// The page: a table of kernels, then each source file and each kernel's PTX beside their
    /// figures.
    pub fn html(&self) -> String {
        let mut page =
            Page { text: include_str!("head.html").to_owned(), sources: Sources::default() };
        // Writing to a string cannot fail.
        let _ = page.body(self);
        page.text
    }
}

impl Page {
    fn body(&mut self, profile: &Profile) -> fmt::Result {
        let kernels = profile.kernels();
        let files = by_line(profile.rows.iter().filter(|row| row.locations[0].has_source()));
        let most = kernels.first().map_or(0, |kernel| kernel.1.instructions);
        self.table("lines run", "kernel")?;
        for (index, (name, sum, rows)) in kernels.iter().enumerate() {
            let (run, all) =
                coverage(by_line(rows.iter().copied()).values().flat_map(|lines| lines.values()));
            let link = format!("<a href=\"#kernel-{index}\">{}</a>", Escaped(&demangle(name)));
            self.row(Some((sum, sum.instructions > 0)), most, &format!("{run} of {all}"), &link)?;
        }
        writeln!(self.text, "</tbody></table></div>")?;
        for (file, lines) in &files {
            self.file(file, lines)?;
        }
        for (index, (name, _, rows)) in kernels.iter().enumerate() {
            self.kernel(index, name, rows)?;
        }
        writeln!(self.text, "</main></body></html>")
    }

    fn file(&mut self, file: &str, lines: &BTreeMap<u32, LineCounts<'_>>) -> fmt::Result {
        let source = self.sources.lines(file).to_vec();
        let (run, all) = coverage(lines.values());
        let missing = if source.is_empty() { "; the file was not found" } else { "" };
        writeln!(self.text, "<h2>{}</h2><p>{run} of {all} lines ran{missing}.</p>", Escaped(file))?;
        self.table("line", "source")?;
        let most = lines.values().map(|line| line.counts.instructions).max().unwrap_or(0);
        let beyond = lines.keys().copied().filter(|&number| number as usize > source.len());
        for number in (1..=source.len() as u32).chain(beyond) {
            let text = Escaped(source.get(number as usize - 1).map_or("", String::as_str));
            let slow = slow_markup(lines.get(&number).into_iter().flat_map(LineCounts::slow));
            let text = format!("{text}{slow}");
            self.row(
                lines.get(&number).map(|line| (&line.counts, line.hits > 0)),
                most,
                &number.to_string(),
                &text,
            )?;
        }
        writeln!(self.text, "</tbody></table></div>")
    }

    fn kernel(&mut self, index: usize, name: &str, rows: &[&Row]) -> fmt::Result {
        writeln!(self.text, "<h2 id=\"kernel-{index}\">PTX of {}</h2>", Escaped(&demangle(name)))?;
        let most = rows.iter().map(|row| row.counts.instructions).max().unwrap_or(0);
        if most == 0 {
            return writeln!(self.text, "<p>It never ran.</p>");
        }
        self.table("line", "instruction")?;
        for row in rows {
            let at = &row.locations[0];
            let origin =
                crate::finding::headline(&row.locations).filter(|frame| frame.has_source());
            let origin = origin.map_or_else(String::new, |frame| {
                format!("{}:{}", frame.file.rsplit('/').next().unwrap_or(""), frame.line)
            });
            let slow = slow_markup(row.slow.iter().map(String::as_str));
            let text = format!("{} <small>{}</small>{slow}", Escaped(&at.ptx), Escaped(&origin));
            self.row(
                Some((&row.counts, row.counts.instructions > 0)),
                most,
                &at.ptx_line.to_string(),
                &text,
            )?;
        }
        writeln!(self.text, "</tbody></table></div>")
    }

    fn table(&mut self, label: &str, text: &str) -> fmt::Result {
        write!(self.text, "<div class=\"scroll\"><table><thead><tr>")?;
        for heading in Counts::HEADINGS.iter().chain([&label, &text]) {
            write!(self.text, "<th scope=\"col\">{heading}</th>")?;
        }
        writeln!(self.text, "</tr></thead><tbody>")
    }

    /// `figures` also says whether the line ran. `markup` is escaped already.
    fn row(
        &mut self,
        figures: Option<(&Counts, bool)>,
        most: u64,
        label: &str,
        markup: &str,
    ) -> fmt::Result {
        // A line that only calls inlined code has no figures of its own.
        let Some((counts, ran)) = figures.filter(|(counts, ran)| !ran || counts.instructions > 0)
        else {
            return writeln!(
                self.text,
                "<tr><td></td><td></td><td></td><td></td><td>{label}</td><td>{markup}</td></tr>"
            );
        };
        let [instructions, lanes, sectors, conflicts] = counts.cells();
        let share = 100.0 * counts.instructions as f64 / most.max(1) as f64;
        let flag = |poor: bool| if poor { " class=\"poor\"" } else { "" };
        // Half of the lanes idle, or half of the worst scatter, is worth a mark.
        let divergent = ran && counts.lanes < 16 * counts.instructions;
        let scattered = counts.global_sectors > 16 * counts.global_requests;
        write!(
            self.text,
            "<tr{}><td class=\"bar\" style=\"--share:{share:.0}%\">",
            if ran { "" } else { " class=\"missed\"" }
        )?;
        write!(
            self.text,
            "{}</td><td{}>{lanes}</td>",
            if ran { &instructions } else { "never" },
            flag(divergent)
        )?;
        write!(
            self.text,
            "<td{}>{sectors}</td><td{}>{conflicts}</td>",
            flag(scattered),
            flag(counts.bank_conflicts > 0)
        )?;
        writeln!(self.text, "<td>{label}</td><td>{markup}</td></tr>")
    }
}
