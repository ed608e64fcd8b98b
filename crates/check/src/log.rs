//! The findings of one device: one for each place, written down as soon as it is seen.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use crate::checker::Reach;
use crate::finding::Identity;
use crate::journal::{Entry, Journal};
use crate::profile::Profile;
use crate::{Config, Error, Finding, Kind, Report, Suppressions, lock};

/// A report holds no more findings than this; the rest are only counted.
pub const MAX_FINDINGS: usize = 1000;

/// A finding's number, unless it was suppressed or omitted.
pub(crate) type FindingId = Option<usize>;

#[derive(Default)]
pub(crate) struct Findings {
    list: Vec<Finding>,
    known: HashMap<Identity, FindingId>,
    pub(crate) suppressed: u64,
    pub(crate) omitted: u64,
    pub(crate) failures: u64,
}

impl Findings {
    /// Adds a finding or counts it again, and says whether its place is new.
    pub(crate) fn add(&mut self, finding: Finding) -> (FindingId, bool) {
        if let Some(&id) = self.known.get(&finding.identity()) {
            self.count(id, finding.count);
            return (id, false);
        }
        let id = (self.list.len() < MAX_FINDINGS).then_some(self.list.len());
        self.known.insert(finding.identity(), id);
        if id.is_some() {
            self.list.push(finding)
        } else {
            self.omitted += 1
        }
        (id, true)
    }

    pub(crate) fn set_help(&mut self, id: FindingId, help: String) {
        if let Some(id) = id {
            self.list[id].help = help;
        }
    }

    pub(crate) fn count(&mut self, id: FindingId, count: u64) {
        if let Some(id) = id {
            self.list[id].count = self.list[id].count.saturating_add(count);
        }
    }

    /// The findings from `first` on. A read that races with a write finds nothing there if it
    /// happens to come first, which is no second bug.
    fn shown(&self, first: usize) -> Vec<Finding> {
        let places = |finding: &'_ Finding| {
            let (_, kernel, sides) = finding.identity();
            sides.into_iter().zip(std::iter::repeat(kernel))
        };
        let racing: HashSet<_> = self
            .list
            .iter()
            .filter(|finding| finding.kind == Kind::Race)
            .flat_map(places)
            .collect();
        let echo = |finding: &Finding| {
            finding.kind == Kind::Uninitialised && places(finding).any(|at| racing.contains(&at))
        };
        self.list[first..].iter().filter(|finding| !echo(finding)).cloned().collect()
    }

    pub(crate) fn report(&self, profile: Profile) -> Report {
        Report {
            findings: self.shown(0),
            suppressed: self.suppressed,
            omitted: self.omitted,
            failures: self.failures,
            was_killed: false,
            profile,
        }
    }
}

#[derive(Default)]
struct State {
    findings: Findings,
    hidden: HashSet<Identity>,
    /// For each race, the farthest threads that its cure is for.
    reaches: HashMap<usize, Reach>,
    /// How many findings `take_news` has given out.
    told: usize,
    /// Whether a count has changed since the report was last written.
    stale: bool,
    /// The first failure to write, until it is given out.
    failure: Option<Error>,
}

type Listener = dyn Fn(&Finding) + Send + Sync;

pub(crate) struct Log {
    pub(crate) listener: std::sync::OnceLock<Box<Listener>>,
    state: Mutex<State>,
    suppressions: Suppressions,
    pub(crate) journal: Option<Journal>,
    /// Where a new finding goes at once, if there is no journal.
    report: Option<PathBuf>,
}

impl Log {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self {
            listener: std::sync::OnceLock::new(),
            state: Mutex::default(),
            suppressions: config
                .suppress
                .as_deref()
                .map(Suppressions::load)
                .transpose()?
                .unwrap_or_default(),
            journal: config.journal.as_deref().map(Journal::create).transpose()?,
            report: config.report.clone().filter(|_| config.journal.is_none()),
        })
    }

    pub(crate) fn add(&self, finding: Finding) -> FindingId {
        let mut state = lock(&self.state);
        if self.suppressions.hide(&finding) {
            if state.hidden.insert(finding.identity()) {
                state.findings.suppressed += 1;
                self.write(&mut state, &Entry::Suppressed);
            }
            return None;
        }
        let (id, is_new) = state.findings.add(finding.clone());
        if let Some(listener) = self.listener.get().filter(|_| is_new) {
            listener(&finding);
        }
        match (id, is_new) {
            (Some(_), true) => self.write(&mut state, &Entry::Found(Box::new(finding))),
            (Some(id), false) => self.write(&mut state, &Entry::Again(id, finding.count)),
            (None, true) => self.write(&mut state, &Entry::Omitted),
            (None, false) => {}
        }
        id
    }

    pub(crate) fn count(&self, id: FindingId, count: u64) {
        let mut state = lock(&self.state);
        state.findings.count(id, count);
        if let Some(id) = id {
            self.write(&mut state, &Entry::Again(id, count));
        }
    }

    /// Gives a race the cure for threads of this reach, if it has been seen only among nearer ones.
    pub(crate) fn widen(&self, id: FindingId, reach: Reach, cure: &str) {
        let Some(id) = id else { return };
        let mut state = lock(&self.state);
        let known = state.reaches.entry(id).or_insert(reach);
        if *known < reach {
            *known = reach;
            let between = if reach == Reach::Grid { "blocks" } else { "warps" };
            let help = format!("it is also seen between {between}; {cure}");
            state.findings.set_help(Some(id), help.clone());
            self.write(&mut state, &Entry::Help(id, help));
        }
    }

    /// Notes work that did not run to its end, and so was not checked whole.
    pub(crate) fn count_failure(&self) {
        let mut state = lock(&self.state);
        state.findings.failures += 1;
        self.write(&mut state, &Entry::Failed);
    }

    fn write(&self, state: &mut State, entry: &Entry) {
        state.stale = true;
        let written = match (&self.journal, &self.report, entry) {
            (Some(journal), ..) => journal.append(entry),
            (_, Some(path), Entry::Found(_)) => {
                state.findings.report(Profile::default()).save_json(path)
            }
            _ => Ok(()),
        };
        state.failure = state.failure.take().or(written.err());
    }

    pub(crate) fn report(&self, profile: Profile) -> Report {
        lock(&self.state).findings.report(profile)
    }

    /// Whether anything has changed since the last call.
    pub(crate) fn take_stale(&self) -> bool {
        std::mem::take(&mut lock(&self.state).stale)
    }

    /// The findings that are new since the last call, and any failure to write one.
    pub(crate) fn take_news(&self) -> (Vec<Finding>, Option<Error>) {
        let mut state = lock(&self.state);
        let count = state.findings.list.len();
        let news = if state.told < count { state.findings.shown(state.told) } else { Vec::new() };
        state.told = count;
        (news, state.failure.take())
    }
}
