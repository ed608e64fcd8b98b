//! What each instruction did, summed over all launches, and the views of that by source line.

mod count;
mod html;
mod text;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use softwarp_ir::{self as ir, Loc, Note, Op, SecondaryMap};

pub(crate) use self::count::{Counter, interest};
use crate::finding::headline;
use crate::frames::frames;
use crate::{Location, PtxText};

/// The figures of an instruction, or their sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// How many times a warp ran it.
    pub instructions: u64,
    /// The lanes that were active, over all those times.
    pub lanes: u64,
    /// The accesses by a warp to global memory.
    pub global_requests: u64,
    /// The 32-byte sectors that they touched.
    pub global_sectors: u64,
    /// The accesses by a warp to shared memory.
    pub shared_requests: u64,
    /// The passes over the banks that they took.
    pub shared_wavefronts: u64,
    /// How many of those passes were for bank conflicts.
    pub bank_conflicts: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.lanes += other.lanes;
        self.global_requests += other.global_requests;
        self.global_sectors += other.global_sectors;
        self.shared_requests += other.shared_requests;
        self.shared_wavefronts += other.shared_wavefronts;
        self.bank_conflicts += other.bank_conflicts;
    }
}

impl Counts {
    const HEADINGS: [&str; 4] =
        ["instructions", "active lanes", "sectors/request", "bank conflicts"];

    /// The figures under `HEADINGS`; empty where there is nothing to count.
    fn cells(&self) -> [String; 4] {
        let mean = |sum: u64, count: u64| {
            if count == 0 { String::new() } else { format!("{:.1}", sum as f64 / count as f64) }
        };
        let conflicts =
            if self.shared_requests == 0 { String::new() } else { self.bank_conflicts.to_string() };
        [
            self.instructions.to_string(),
            mean(self.lanes, self.instructions),
            mean(self.global_sectors, self.global_requests),
            conflicts,
        ]
    }
}

/// One line of PTX in one kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The kernel's name in the PTX.
    pub kernel: String,
    /// Its frames, innermost first.
    pub locations: Vec<Location>,
    /// Its figures.
    #[serde(flatten)]
    pub counts: Counts,
    /// Why it is slow in softwarp's compiled code, if it is.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub slow: BTreeSet<String>,
}

/// A kernel, and a line of PTX by its file, number and text. The text tells apart modules that have
/// one name.
type RowKey = (String, String, u32, String);

fn row_key(kernel: &str, locations: &[Location]) -> Option<RowKey> {
    let at = locations.first()?;
    Some((kernel.to_owned(), at.ptx_file.clone(), at.ptx_line, at.ptx.clone()))
}

/// The figures of every instruction of every kernel that was loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Profile {
    rows: Vec<Row>,
    #[serde(skip)]
    index: HashMap<RowKey, usize>,
}

/// The figures of one line of a source file, or of PTX that has none.
#[derive(Clone, Default)]
struct LineCounts<'a> {
    /// Of the instructions whose headline it is.
    counts: Counts,
    /// The most threads that ran one of its instructions, those of inlined calls included.
    hits: u64,
    rows: Vec<&'a Row>,
}

impl<'a> LineCounts<'a> {
    /// Why those of its instructions that ran are slow in compiled code.
    fn slow(&self) -> BTreeSet<&'a str> {
        let ran = self.rows.iter().filter(|row| row.counts.instructions > 0);
        ran.flat_map(|row| &row.slow).map(String::as_str).collect()
    }
}

/// Lines by file and number.
type Files<'a> = BTreeMap<&'a str, BTreeMap<u32, LineCounts<'a>>>;

fn by_line<'a>(rows: impl Iterator<Item = &'a Row>) -> Files<'a> {
    let mut files = Files::new();
    for row in rows {
        let Some(shown) = headline(&row.locations) else { continue };
        for frame in row.locations.iter().skip_while(|frame| *frame != shown) {
            let line = files.entry(&frame.file).or_default().entry(frame.line).or_default();
            line.hits = line.hits.max(row.counts.lanes);
            if std::ptr::eq(frame, shown) {
                line.counts += row.counts;
                line.rows.push(row);
            }
        }
    }
    files
}

/// How many lines were run, and how many there are.
fn coverage<'a>(lines: impl Iterator<Item = &'a LineCounts<'a>>) -> (usize, usize) {
    lines.fold((0, 0), |(run, all), line| (run + usize::from(line.hits > 0), all + 1))
}

impl Profile {
    /// Whether it knows no kernel.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Its rows, each kernel's in the order of the PTX.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    fn add(&mut self, row: Row) -> Option<usize> {
        let key = row_key(&row.kernel, &row.locations)?;
        let index = *self.index.entry(key).or_insert(self.rows.len());
        match self.rows.get_mut(index) {
            Some(known) => {
                known.counts += row.counts;
                known.slow.extend(row.slow);
            }
            None => self.rows.push(row),
        }
        Some(index)
    }

    /// Adds a row for each instruction of a program, and gives the row of each place.
    pub(crate) fn declare(
        &mut self,
        program: &ir::Program,
        texts: &[Arc<PtxText>],
    ) -> SecondaryMap<Loc, Option<usize>> {
        let insts = program
            .functions
            .values()
            .flat_map(|function| function.blocks.values())
            .flat_map(|block| &block.insts);
        let mut places: Vec<Loc> = insts
            .filter(|inst| inst.op == Op::Note(Note::Instruction))
            .map(|inst| inst.loc)
            .collect();
        places.sort_unstable();
        let mut rows = SecondaryMap::new();
        for loc in places {
            let locations = frames(&program.info.locations, texts, loc, 0);
            rows[loc] = self.add(Row {
                kernel: program.info.name.clone(),
                locations,
                counts: Counts::default(),
                slow: BTreeSet::new(),
            });
        }
        rows
    }

    /// Adds remarks to the rows of a kernel that has been declared.
    pub(crate) fn note_slow_places(
        &mut self,
        kernel: &ir::Kernel,
        texts: &[Arc<PtxText>],
        remarks: Vec<(Loc, String)>,
    ) {
        for (loc, remark) in remarks {
            let locations = frames(&kernel.info.locations, texts, loc, 0);
            let key = row_key(&kernel.info.name, &locations);
            if let Some(&index) = key.and_then(|key| self.index.get(&key)) {
                self.rows[index].slow.insert(remark);
            }
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for row in other.rows {
            self.add(row);
        }
    }

    /// Each kernel's rows and their sum, the busiest kernel first.
    fn kernels(&self) -> Vec<(&str, Counts, Vec<&Row>)> {
        let mut kernels = BTreeMap::<&str, (Counts, Vec<&Row>)>::new();
        for row in &self.rows {
            let (sum, rows) = kernels.entry(&row.kernel).or_default();
            *sum += row.counts;
            rows.push(row);
        }
        let mut kernels: Vec<_> =
            kernels.into_iter().map(|(name, (sum, rows))| (name, sum, rows)).collect();
        kernels.sort_by_key(|(_, sum, _)| std::cmp::Reverse(sum.instructions));
        kernels
    }
}
