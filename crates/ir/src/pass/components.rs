//! Strongly connected components, by Tarjan's algorithm with a stack of its own, as graphs may be deep.

/// The components of the graph on `0..count` that `roots` reach, each before any that leads to it.
pub(super) fn components<I: Iterator<Item = usize>>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    successors: impl Fn(usize) -> I,
) -> Vec<Vec<usize>> {
    const UNSEEN: usize = 0;
    const DONE: usize = usize::MAX;
    let mut low = vec![UNSEEN; count];
    let (mut found, mut open, mut path) = (Vec::new(), Vec::new(), Vec::new());
    for root in roots {
        let mut next = Some(root).filter(|&root| low[root] == UNSEEN);
        loop {
            if let Some(node) = next.take() {
                open.push(node);
                low[node] = open.len();
                path.push((node, open.len(), successors(node)));
            }
            let Some((node, depth, edges)) = path.last_mut() else { break };
            let (node, depth) = (*node, *depth);
            match edges.next() {
                Some(to) if low[to] == UNSEEN => next = Some(to),
                Some(to) => low[node] = low[node].min(low[to]),
                None => {
                    path.pop();
                    if low[node] == depth {
                        let members = open.split_off(depth - 1);
                        members.iter().for_each(|&member| low[member] = DONE);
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
