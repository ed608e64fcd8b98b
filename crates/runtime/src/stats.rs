//! `--stats`: what ran, for how long, and on which engine.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use softwarp_machine::{demangle, lock};

/// Something that has happened to a kernel on its way to compiled code.
pub(crate) enum Event {
    FoundInCache,
    /// It is worth compiling, but LLVM's queue is full.
    CompilerBusy,
    Submitted,
    Compiled(Duration),
    /// It will stay on the interpreter, for this reason.
    NotCompiled(String),
    /// A warp whose lanes wait for each other has left compiled code for the interpreter.
    Deoptimised,
}

/// The engines that have run some part of a launch, or of a kernel's launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EnginesUsed {
    pub interpreter: bool,
    pub jit: bool,
}

impl EnginesUsed {
    pub const INTERPRETER: Self = Self { interpreter: true, jit: false };
    pub const JIT: Self = Self { interpreter: false, jit: true };
}

/// The figures of all kernels of one name.
#[derive(Default)]
pub(crate) struct KernelStats(Mutex<Row>);

#[derive(Clone, Default)]
struct Row {
    launches: u64,
    time: Duration,
    engines: EnginesUsed,
    /// LLVM's time, for all shapes of block together.
    compile_time: Option<Duration>,
    found_in_cache: bool,
    /// How many compilations have been asked for and have not ended.
    pending: u32,
    was_refused_as_busy: bool,
    failure: Option<String>,
    handovers: u64,
}

impl KernelStats {
    pub fn record(&self, event: Event) {
        let mut row = lock(&self.0);
        match event {
            Event::FoundInCache => row.found_in_cache = true,
            Event::CompilerBusy => row.was_refused_as_busy = true,
            Event::Submitted => row.pending += 1,
            Event::Compiled(time) => {
                row.pending -= 1;
                *row.compile_time.get_or_insert_default() += time;
            }
            Event::NotCompiled(reason) => row.failure = Some(reason),
            Event::Deoptimised => row.handovers += 1,
        }
    }

    /// Counts a launch that began at `start` and has just ended.
    pub fn record_launch(&self, start: Instant, engines: EnginesUsed) {
        let mut row = lock(&self.0);
        row.launches += 1;
        row.time += start.elapsed();
        row.engines.interpreter |= engines.interpreter;
        row.engines.jit |= engines.jit;
    }
}

/// A column of the table, but for the kernel's name, which comes last as it may be very long.
struct Column {
    heading: &'static str,
    cell: fn(&Row) -> String,
}

const COLUMNS: &[Column] = &[
    Column { heading: "launches", cell: |row| row.launches.to_string() },
    Column { heading: "time", cell: |row| milliseconds(row.time) },
    Column { heading: "engine", cell: |row| row.engine().to_owned() },
    Column { heading: "compile time", cell: Row::compile_cell },
    Column { heading: "handovers", cell: |row| row.handovers.to_string() },
];

fn milliseconds(time: Duration) -> String {
    let microseconds = time.as_micros();
    format!("{}.{:03} ms", microseconds / 1000, microseconds % 1000)
}

impl Row {
    fn engine(&self) -> &'static str {
        match self.engines {
            EnginesUsed::JIT => "jit",
            EnginesUsed { interpreter: true, jit: true } => "interp+jit",
            _ => "interp",
        }
    }

    fn compile_cell(&self) -> String {
        match self.compile_time {
            Some(time) => milliseconds(time),
            None if self.found_in_cache => "cached".to_owned(),
            None => "-".to_owned(),
        }
    }

    fn why_not_compiled(&self) -> Option<&str> {
        if let Some(failure) = &self.failure {
            Some(failure)
        } else if self.compile_time.is_some() || self.found_in_cache {
            None
        } else if self.pending > 0 {
            Some("LLVM was still at work when its last launch ended")
        } else if self.was_refused_as_busy {
            Some("LLVM was busy with other kernels")
        } else {
            Some("too little work to pay for it")
        }
    }
}

/// The figures of a runtime's kernels, which outlast their modules.
#[derive(Default)]
pub(crate) struct Stats(Mutex<BTreeMap<String, Arc<KernelStats>>>);

impl Stats {
    pub fn of_kernel(&self, name: &str) -> Arc<KernelStats> {
        lock(&self.0).entry(name.to_owned()).or_default().clone()
    }

    /// The table, longest time first, unless nothing has been launched since it was last taken.
    pub fn take_table(&self) -> Option<String> {
        let kernels = std::mem::take(&mut *lock(&self.0));
        let mut rows: Vec<(String, Row)> =
            kernels.into_iter().map(|(name, stats)| (name, lock(&stats.0).clone())).collect();
        rows.retain(|(_, row)| row.launches > 0);
        rows.sort_by_key(|(_, row)| Reverse(row.time));
        (!rows.is_empty()).then(|| table(&rows))
    }
}

fn table(rows: &[(String, Row)]) -> String {
    let mut lines = vec![String::new(); 1 + rows.len()];
    for column in COLUMNS {
        let mut cells = vec![column.heading.to_owned()];
        cells.extend(rows.iter().map(|(_, row)| (column.cell)(row)));
        let width = cells.iter().map(String::len).fold(0, usize::max);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!("{cell:>width$}  ");
        }
    }
    lines[0] += "kernel";
    for (line, (name, row)) in lines[1..].iter_mut().zip(rows) {
        *line += &demangle(name);
        if let Some(reason) = row.why_not_compiled() {
            *line += &format!("  (not compiled: {reason})");
        }
    }
    format!("the kernels that ran\n{}", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_a_row_for_each_kernel_that_ran() {
        let stats = Stats::default();
        let add = |name, microseconds, engines, events: Vec<Event>| {
            let kernel = stats.of_kernel(name);
            for event in events {
                kernel.record(event);
            }
            kernel.record_launch(Instant::now(), engines);
            lock(&kernel.0).time = Duration::from_micros(microseconds);
        };
        let compiled = Event::Compiled(Duration::from_millis(31));
        add("_Z4stepPf", 1, EnginesUsed::INTERPRETER, vec![Event::Submitted]);
        add("_Z4stepPf", 120_500, EnginesUsed::JIT, vec![compiled, Event::Deoptimised]);
        add("tiny", 12, EnginesUsed::INTERPRETER, vec![]);
        add("warm", 3_000, EnginesUsed::JIT, vec![Event::FoundInCache]);
        add("late", 2_000, EnginesUsed::INTERPRETER, vec![Event::Submitted]);
        stats.of_kernel("never launched");
        let expected = "the kernels that ran
launches        time      engine  compile time  handovers  kernel
       2  120.500 ms  interp+jit     31.000 ms          1  step(float*)
       1    3.000 ms         jit        cached          0  warm
       1    2.000 ms      interp             -          0  late  \
           (not compiled: LLVM was still at work when its last launch ended)
       1    0.012 ms      interp             -          0  tiny  \
           (not compiled: too little work to pay for it)";
        assert_eq!(stats.take_table().unwrap(), expected);
        assert_eq!(stats.take_table(), None);
    }
}
