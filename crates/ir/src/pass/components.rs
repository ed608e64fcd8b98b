//! Strongly connected components, by Tarjan's algorithm with a stack of its own, as graphs may be
//! deep.

/// The components of the graph on `0..count` that `roots` reach, each before any that leads to it.
pub(super) fn components<I: Iterator<Item = usize>>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    successors: impl Fn(usize) -> I,
) -> Vec<Vec<usize>> {
    const UNSEEN: usize = 0;
    const DONE: usize = usize::MAX;
    // For each open node, the least depth in `open` that it is known to reach: its lowlink.
    let mut low = vec![UNSEEN; count];
    // The nodes whose component is not complete yet. A node's depth is its place here, from 1.
    let mut open = Vec::new();
    // The depth-first search: each node on the way, with its depth and the edges still to follow.
    let mut path = Vec::new();
    let mut found = Vec::new();
    for root in roots {
        let mut next = Some(root).filter(|&root| low[root] == UNSEEN);
        loop {
            if let Some(node) = next.take() {
                open.push(node);
                low[node] = open.len();
                path.push((node, open.len(), successors(node)));
            }
            let Some(&mut (node, depth, ref mut edges)) = path.last_mut() else { break };
            match edges.next() {
                Some(to) if low[to] == UNSEEN => next = Some(to),
                Some(to) => low[node] = low[node].min(low[to]),
                None => {
                    path.pop();
                    if low[node] == depth {
                        // It reaches nothing older, so it and all that was opened since are one.
                        let members = open.split_off(depth - 1);
                        for &member in members.iter() {
                            low[member] = DONE;
                        }
                        found.push(members);
                    } else if let Some(&(parent, ..)) = path.last() {
                        low[parent] = low[parent].min(low[node]);
                    }
                }
            }
        }
    }
    found
}
