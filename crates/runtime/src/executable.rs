//! Executable graphs, and turning a launch of one into jobs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;
use softwarp_check::streams::{Callers, Point};

use crate::checked::CheckedGraph;
use crate::event::Record;
use crate::graph_update::{Mismatch, pair};
use crate::scheduler::{GraphNode, SequencePoint};
use crate::work::{Action, Work};
use crate::{
    Condition, Context, Error, Event, Graph, GraphMemory, Native, Node, NodeId, Op, Stream,
    UserObject, lock,
};

/// Positions in a list of nodes or of jobs.
type Positions = SmallVec<[usize; 2]>;

/// A graph's nodes in an order that respects its edges, each with the positions of its
/// dependencies.
#[derive(Clone)]
struct Order(Vec<(NodeId, Positions)>);

impl Order {
    fn of(graph: &Graph) -> Result<Self, Error> {
        let order = graph.order()?;
        let positions: BTreeMap<_, _> = order.iter().copied().zip(0..).collect();
        let mut nodes = Vec::with_capacity(order.len());
        for id in order {
            let dependencies = graph.node(id)?.dependencies();
            nodes.push((id, dependencies.iter().map(|earlier| positions[earlier]).collect()));
        }
        Ok(Self(nodes))
    }
}

/// A snapshot of a graph, ready to launch. Its nodes may change, but not its edges. Clones are
/// versions of one executable, and its launches never overlap, whichever streams they are in.
#[derive(Clone)]
pub struct Executable {
    graph: Graph,
    order: Order,
    /// The conditions of its conditional nodes.
    reset: Arc<[Arc<Condition>]>,
    /// Whether a launch first frees what the one before allocated, and nothing has freed since.
    pub frees_on_launch: bool,
    last_launch: Arc<Mutex<LastLaunch>>,
}

/// The end of an executable's latest launch, for the scheduler and for the checker.
#[derive(Default)]
struct LastLaunch {
    end: Option<SequencePoint>,
    checked: Point,
}

impl Executable {
    /// Takes the snapshot. It fails if the graph has a cycle.
    pub fn new(graph: &Graph) -> Result<Self, Error> {
        Ok(Self {
            order: Order::of(graph)?,
            reset: reset_of(graph)?,
            graph: graph.deep_copy(),
            frees_on_launch: false,
            last_launch: Arc::default(),
        })
    }

    /// One node, to change for later launches.
    pub fn node_mut(&mut self, id: NodeId) -> Result<&mut Node, Error> {
        self.graph.node_mut(id)
    }

    /// Takes the operations of a graph of the same shape.
    pub fn update(&mut self, from: &Graph) -> Result<(), Mismatch> {
        let ours = pair(from, &self.graph)?;
        let copy = from.deep_copy();
        self.reset = reset_of(&copy).map_err(|_| Mismatch::Shape(None))?;
        for (id, new) in copy.nodes() {
            self.graph.node_mut(ours[&id]).expect("the pair's other node").op = new.op.clone();
        }
        self.graph.user_objects.clone_from(&from.user_objects);
        Ok(())
    }
}

/// The conditions that a launch of the graph must first give their defaults.
fn reset_of(graph: &Graph) -> Result<Arc<[Arc<Condition>]>, Error> {
    let mut conditions = Vec::new();
    for (_, node) in graph.nodes() {
        if let Op::Conditional(conditional) = &node.op {
            conditional.gather(&mut conditions)?;
        }
    }
    Ok(conditions.into())
}

impl Stream {
    /// Submits a graph. Its nodes run by their edges, after the stream's earlier work, and the
    /// stream's later work waits for them all. If this fails, none of them runs.
    pub fn launch_graph(&self, executable: &Executable) -> Result<(), Error> {
        self.refuse_capture()?;
        let context = self.context();
        let mut last_launch = lock(&executable.last_launch);
        let mut launch = GraphLaunch::new(context);
        launch.checked = CheckedGraph::new(self, &last_launch.checked);
        let start = launch.add_reset(&executable.reset)?;
        launch.add_graph(&executable.graph, &executable.order, start.as_slice())?;
        let GraphLaunch { jobs, records, allocated, freed, mut kept, checked, .. } = launch;

        if !executable.frees_on_launch && allocated.iter().any(|memory| memory.is_allocated()) {
            return Err(Error::InvalidValue("the graph's last allocation has not been freed"));
        }
        for memory in allocated {
            memory.mark_allocated();
            kept.push(memory);
        }
        for memory in freed {
            memory.mark_freed();
            kept.push(memory);
        }

        let ticket = checked.as_ref().map(CheckedGraph::issue_end);
        if let Some(ticket) = &ticket {
            last_launch.checked = ticket.end();
        }
        let last = Work { context: context.clone(), action: Action::Release(kept), ticket };
        let scheduler = &context.runtime().scheduler;
        let (ends, end) = scheduler.submit_graph(self.key, jobs, last, last_launch.end);
        last_launch.end = Some(end);
        drop(last_launch);
        for EventRecord { event, job, time } in records {
            let point = Some(ends[job]);
            let checked = checked.as_ref().map(|checked| Arc::new(checked.end_of(job)));
            event.set(Record::Queued { context: context.clone(), point, time, checked });
        }
        context.runtime().pace(end, false);
        Ok(())
    }
}

/// An event that a launch records, which moves once the launch is submitted.
struct EventRecord {
    event: Event,
    job: usize,
    time: Arc<OnceLock<Instant>>,
}

/// One launch of a graph, with its child graphs flattened.
struct GraphLaunch<'a> {
    context: &'a Arc<Context>,
    jobs: Vec<GraphNode<Work>>,
    records: Vec<EventRecord>,
    allocated: Vec<Arc<GraphMemory>>,
    freed: Vec<Arc<GraphMemory>>,
    /// What must outlast the launch, as the graph may be destroyed before it has run.
    kept: Vec<UserObject>,
    checked: Option<CheckedGraph<'a>>,
}

impl<'a> GraphLaunch<'a> {
    fn new(context: &'a Arc<Context>) -> Self {
        Self {
            context,
            jobs: Vec::new(),
            records: Vec::new(),
            allocated: Vec::new(),
            freed: Vec::new(),
            kept: Vec::new(),
            checked: None,
        }
    }

    /// Adds a job that resets the conditions, if there are any, and returns it.
    fn add_reset(&mut self, conditions: &Arc<[Arc<Condition>]>) -> Result<Option<usize>, Error> {
        if conditions.is_empty() {
            return Ok(None);
        }
        let conditions = conditions.clone();
        let reset = move |_: &_| {
            for condition in conditions.iter() {
                condition.reset();
            }
            Ok(())
        };
        let native = Native::new(self.context.runtime(), "a graph's start", &[], &[], reset)?;
        self.add_node(&Op::Native(native), Positions::new(), None)?;
        Ok(Some(self.jobs.len() - 1))
    }

    /// Adds a graph whose roots follow the jobs `after`, and returns the job that ends each node.
    fn add_graph(
        &mut self,
        graph: &Graph,
        order: &Order,
        after: &[usize],
    ) -> Result<Vec<usize>, Error> {
        self.kept.extend(graph.user_objects.iter().cloned());
        let mut ends = Vec::with_capacity(order.0.len());
        for (id, dependencies) in &order.0 {
            let after = match dependencies.as_slice() {
                [] => Positions::from_slice(after),
                earlier => earlier.iter().map(|&position| ends[position]).collect(),
            };
            let node = graph.node(*id)?;
            let op = if node.enabled { &node.op } else { &Op::Nothing };
            self.add_node(op, after, node.added_by.as_ref())?;
            ends.push(self.jobs.len() - 1);
        }
        Ok(ends)
    }

    /// Adds a node's jobs, of which the last ends it.
    fn add_node(
        &mut self,
        op: &Op,
        mut after_nodes: Positions,
        added_by: Option<&Callers>,
    ) -> Result<(), Error> {
        op.check(self.context.runtime())?;
        let mut after = None;
        let action = match op {
            Op::Graph(child) => {
                let child = child.lock();
                let ends = self.add_graph(&child, &Order::of(&child)?, &after_nodes)?;
                after_nodes.extend(ends);
                Action::Join
            }
            Op::Record(event) => {
                let time = Arc::new(OnceLock::new());
                let job = self.jobs.len();
                self.records.push(EventRecord { event: event.clone(), job, time: time.clone() });
                Action::Timestamp(time)
            }
            Op::Wait(event) => {
                match self.records.iter().rfind(|record| record.event.is(event)) {
                    // Taking the event as it stood before the launch would skip this record.
                    Some(record) => after_nodes.push(record.job),
                    None => after = event.point()?,
                }
                Action::Join
            }
            Op::Alloc(memory) => {
                self.allocated.push(memory.clone());
                Action::Join
            }
            Op::Free(memory) => {
                self.freed.push(memory.clone());
                Action::Join
            }
            Op::Nothing => Action::Join,
            op => Action::Op(op.clone().with_current_textures()),
        };
        let issue = |checked: &mut CheckedGraph<'_>| {
            checked.issue_node(op, &action, &after_nodes, added_by)
        };
        let ticket = self.checked.as_mut().map(issue);
        let task = Work { context: self.context.clone(), action, ticket };
        self.jobs.push(GraphNode { task, after_nodes, after });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_needs_the_same_shape() {
        let mut graph = Graph::default();
        let a = graph.add(Op::Nothing, &[]).unwrap();
        let b = graph.add(Op::Nothing, &[]).unwrap();
        let mut executable = Executable::new(&graph).unwrap();
        assert_eq!(executable.update(&graph), Ok(()));
        graph.connect(a, b).unwrap();
        assert_eq!(executable.update(&graph), Err(Mismatch::Shape(None)));
    }

    #[test]
    fn an_update_pairs_nodes_by_their_edges_and_not_by_age() {
        let record = || Op::Record(Event::new());
        let mut old = Graph::default();
        let first = old.add(Op::Nothing, &[]).unwrap();
        let second = old.add(record(), &[]).unwrap();
        old.add(Op::Nothing, &[first, second]).unwrap();

        let mut new = Graph::default();
        let second = new.add(record(), &[]).unwrap();
        let first = new.add(Op::Nothing, &[]).unwrap();
        let last = new.add(Op::Nothing, &[first, second]).unwrap();
        let mut executable = Executable::new(&old).unwrap();
        assert_eq!(executable.update(&new), Ok(()));

        new.disconnect(first, last).unwrap();
        new.connect(first, last).unwrap();
        assert!(matches!(executable.update(&new), Err(Mismatch::Kind(_))));
    }
}
