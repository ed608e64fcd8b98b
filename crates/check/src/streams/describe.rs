//! Puts what the checks found into words, with the cure.

use std::sync::Arc;

use softwarp_machine::{Role, StreamId, demangle};

use super::callers::Callers;
use super::footprint::{Agent, Use};
use super::history::{Actor, Entry};
use super::order::{Issue, Operation};
use super::{Party, Streams};
use crate::finding::bytes;
use crate::{Finding, Kind};

/// An operation's access to one byte.
pub(super) struct Access {
    pub(super) actor: Arc<Actor>,
    usage: Use,
    pub(super) address: u64,
    site: Option<u32>,
}

impl Access {
    /// That to the byte at `offset` of an entry's page.
    pub(super) fn of(entry: &Entry, offset: u64) -> Self {
        Self {
            actor: Arc::clone(&entry.actor),
            usage: entry.touch.usage,
            address: entry.touch.page + offset,
            site: entry.touch.site_at(offset),
        }
    }

    fn issue(&self) -> &Issue {
        &self.actor.operation.issue
    }

    /// Such as "write by kernel `fill` in stream 3".
    fn words(&self) -> String {
        let agent = match &self.actor.agent {
            Agent::Kernel(program) => format!("kernel `{}`", demangle(&program.kernel().info.name)),
            Agent::Named(name) => name.to_string(),
        };
        let graph = if self.issue().node.is_some() { "a graph in " } else { "" };
        format!("{} by {agent} in {graph}{}", self.usage.noun(), stream_name(self.issue().stream))
    }

    fn kernel(&self) -> Option<&str> {
        match &self.actor.agent {
            Agent::Kernel(program) => Some(&program.kernel().info.name),
            Agent::Named(_) => None,
        }
    }

    /// Adds it to a finding, as its next side.
    fn add_to(&self, finding: &mut Finding) {
        if let (Agent::Kernel(program), Some(site)) = (&self.actor.agent, self.site) {
            finding.locations.extend(program.locations(site, finding.operations.len()));
        }
        add_party(finding, party_of(self.issue(), format!("the {}", self.words())));
    }
}

/// Two accesses that nothing orders.
pub(super) struct Race {
    /// That of the operation that was issued later.
    pub(super) later: Access,
    pub(super) earlier: Access,
    /// Whether the later is a dependent kernel that has not waited for the earlier.
    is_too_early: bool,
}

impl Race {
    pub(super) fn new(one: Access, two: Access, is_too_early: bool) -> Self {
        if one.actor.operation.id > two.actor.operation.id {
            Self { later: one, earlier: two, is_too_early }
        } else {
            Self { later: two, earlier: one, is_too_early }
        }
    }

    pub(super) fn involves(&self, actor: &Arc<Actor>) -> bool {
        Arc::ptr_eq(&self.earlier.actor, actor) || Arc::ptr_eq(&self.later.actor, actor)
    }

    fn cure(&self) -> String {
        let first = self.earlier.issue();
        let second = self.later.issue();
        let launch = |issue: &Issue| issue.node.as_ref().map(|node| node.launch);
        if self.is_too_early {
            return "a programmatic dependent launch starts before the kernel ahead of it has \
                    ended: call `cudaGridDependencySynchronize` (`griddepcontrol.wait`) before \
                    this access"
                .to_owned();
        }
        if launch(first).is_some() && launch(first) == launch(second) {
            return "the graph needs an edge between the two nodes: add it with \
                    `cudaGraphAddDependencies`, or in a capture, have the second one's stream wait \
                    for an event that is recorded after the first (`cudaStreamWaitEvent`)"
                .to_owned();
        }
        let mut cure = format!(
            "record an event in {} after its {}, and have {} wait for it before its {} \
             (`cudaEventRecord` and `cudaStreamWaitEvent`; in PyTorch, `wait_stream`)",
            stream_name(first.stream),
            self.earlier.usage.noun(),
            stream_name(second.stream),
            self.later.usage.noun(),
        );
        if first.stream.context != second.stream.context {
            cure += ". The two are streams of different devices or contexts";
        } else if first.stream.role == Role::Default || second.stream.role == Role::Default {
            cure += ". A non-blocking stream does not take turns with the default stream";
        }
        cure
    }
}

/// A stream's number is that which `cudaStreamGetId` gives.
fn stream_name(stream: StreamId) -> String {
    match stream.role {
        Role::Default => "the default stream".to_owned(),
        Role::Blocking | Role::NonBlocking => format!("stream {}", stream.id),
    }
}

fn party_of(issue: &Issue, label: String) -> Party {
    let added_by = issue.node.as_ref().and_then(|node| node.added_by.as_ref());
    Party {
        added: added_by.map(|callers| callers.frames().to_vec()).unwrap_or_default(),
        ..host_party(&issue.callers, label)
    }
}

fn host_party(callers: &Callers, label: String) -> Party {
    Party { label, issued: callers.frames().to_vec(), added: Vec::new() }
}

fn add_party(finding: &mut Finding, party: Party) {
    finding.locations.extend(party.locations(finding.operations.len()));
    finding.operations.push(party);
}

impl Streams {
    /// Ends a finding's message with the place of `address`, and logs it.
    fn report_at(&self, mut finding: Finding, address: u64, what: &str, help: String) {
        let place = self.buffers.place(address);
        finding.message = format!("{what}, {place}");
        finding.memory = Some(place);
        finding.help = help;
        self.log.add(finding);
    }

    pub(super) fn report_race(&self, race: &Race) {
        let Race { later, earlier, .. } = race;
        let kernel = later.kernel().or(earlier.kernel()).unwrap_or_default();
        let mut finding = Finding::new(Kind::Race, kernel);
        later.add_to(&mut finding);
        earlier.add_to(&mut finding);
        let what = format!("nothing orders this {} with the {}", later.words(), earlier.words());
        self.report_at(finding, later.address, &what, race.cure());
    }

    pub(super) fn report_host_race(&self, usage: Use, callers: &Callers, other: &Access) {
        let noun = usage.noun();
        let mut finding = Finding::new(Kind::Race, other.kernel().unwrap_or_default());
        add_party(&mut finding, host_party(callers, format!("the {noun} by the host")));
        other.add_to(&mut finding);
        let what = format!("nothing orders this {noun} by the host with the {}", other.words());
        let help = format!(
            "wait for {} before this {noun} (`cudaStreamSynchronize`), or for an event that is \
             recorded there after its {} (`cudaEventSynchronize`)",
            stream_name(other.issue().stream),
            other.usage.noun(),
        );
        self.report_at(finding, other.address, &what, help);
    }

    pub(super) fn report_host_access(&self, usage: Use, callers: &Callers, address: u64) {
        let noun = usage.noun();
        let is_freed = self.buffers.is_freed(address);
        let (kind, memory, help) = if is_freed {
            (Kind::UseAfterFree, "memory that was freed", "free it after its last use")
        } else {
            let help = "on a GPU this is a segmentation fault: copy the bytes with `cudaMemcpy`, \
                        or allocate them with `cudaMallocManaged` or `cudaMallocHost`";
            (Kind::HostAccess, "device memory", help)
        };
        let mut finding = Finding::new(kind, "");
        add_party(&mut finding, host_party(callers, format!("the {noun} by the host")));
        self.report_at(finding, address, &format!("{noun} by the host of {memory}"), help.into());
    }

    pub(super) fn report_unwritten(&self, copy: &Operation, address: u64, count: u64, total: u64) {
        let mut finding = Finding::new(Kind::Uninitialised, "");
        let label = format!("the copy in {}", stream_name(copy.issue.stream));
        add_party(&mut finding, party_of(&copy.issue, label));
        let what =
            format!("nothing wrote {count} of the {} that this copy gives the host", bytes(total));
        let help = "see that the kernels write all of their output, or copy only what they wrote, \
                    or set the rest first with `cudaMemset`";
        self.report_at(finding, address, &what, help.to_owned());
    }

    /// Reports that the current call, of the function `name`, has failed because it was misused.
    pub fn report_failed_call(&self, name: &str, failure: &str, help: &str) {
        let mut finding = Finding::new(Kind::FailedCall, name);
        add_party(&mut finding, host_party(&Callers::here(), format!("the call of `{name}`")));
        finding.message = format!("`{name}` failed with {failure}");
        finding.help = help.to_owned();
        self.log.add(finding);
    }
}
