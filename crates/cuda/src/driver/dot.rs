//! Drawing a graph in Graphviz's DOT language.

use std::os::unix::ffi::OsStrExt;

use rt::Op;

use super::graph::GRAPHS;
use crate::abi::prelude::*;

struct Drawing {
    /// Which details to show: `CUgraphDebugDot_flags`.
    flags: u32,
    lines: Vec<String>,
    graphs: usize,
}

impl Drawing {
    /// Draws a graph and those within it, each in a box, and gives its own number.
    fn graph(&mut self, graph: &rt::Graph) -> usize {
        self.graphs += 1;
        let number = self.graphs;
        let ids: Vec<_> = graph.nodes().map(|(id, _)| id).collect();
        let name = |id| {
            let index = ids.binary_search(&id).expect("the node is in this graph");
            format!("\"graph_{number}_node_{index}\"")
        };

        let mut lines = vec![format!("subgraph cluster_{number} {{\nlabel=\"graph_{number}\";")];
        for (index, (id, node)) in graph.nodes().enumerate() {
            let mut label = format!("{index}\\n{}", self.label(&node.op));
            for inner in node.op.graphs() {
                label += &format!("\\ngraph_{}", self.graph(&inner.lock()));
            }
            lines.push(format!("{}[shape=\"box\" label=\"{label}\"];", name(id)));
        }
        lines.extend(graph.edges().map(|(from, to)| format!("{} -> {};", name(from), name(to))));
        lines.push("}".to_owned());
        self.lines.extend(lines);
        number
    }

    fn label(&self, op: &Op) -> String {
        let detail = |flag: u32, text: String| {
            let is_shown = self.flags & (flag | CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE) != 0;
            if is_shown { format!("\\n{text}") } else { String::new() }
        };
        let (kind, detail) = match op {
            Op::Launch(launch) => {
                let rt::Shape { grid, block, shared, .. } = launch.shape();
                let shape = format!("grid {grid:?}, block {block:?}, {shared} bytes shared");
                let shape = detail(CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS, shape);
                ("KERNEL", format!("\\n{}{shape}", launch.kernel().entry().name))
            }
            Op::Native(native) => ("KERNEL", format!("\\n{}", native.name())),
            Op::Copy(transfer) => {
                let (to, from, rt::Extent { width, height, depth }) = transfer.parts();
                let size = width * height * depth;
                let text = format!("{size} bytes from {:#x} to {:#x}", from.address, to.address);
                ("MEMCPY", detail(CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS, text))
            }
            Op::Fill(rt::Fill { address, value, width, height, .. }) => {
                let text = format!("{width} by {height} of {value:#x} at {address:#x}");
                ("MEMSET", detail(CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS, text))
            }
            Op::Alloc(memory) => {
                let text = format!("{} bytes at {:#x}", memory.size(), memory.address());
                ("MEM_ALLOC", detail(CU_GRAPH_DEBUG_DOT_FLAGS_MEM_ALLOC_NODE_PARAMS, text))
            }
            Op::Free(memory) => {
                let text = format!("{:#x}", memory.address());
                ("MEM_FREE", detail(CU_GRAPH_DEBUG_DOT_FLAGS_MEM_FREE_NODE_PARAMS, text))
            }
            Op::Conditional(conditional) => {
                ("CONDITIONAL", format!("\\n{:?}", conditional.control))
            }
            Op::Host(_) => ("HOST", String::new()),
            Op::Record(_) => ("EVENT_RECORD", String::new()),
            Op::Wait(_) => ("EVENT_WAIT", String::new()),
            Op::Graph(_) => ("GRAPH", String::new()),
            Op::WriteWord(_) | Op::WaitWord(..) => ("BATCH_MEM_OP", String::new()),
            Op::Nothing => ("EMPTY", String::new()),
        };
        format!("{kind}{detail}")
    }
}

api!(
    const FAMILY: Family = Family::Driver;

    #[runtime(cudaGraphDebugDotPrint)]
    fn cuGraphDebugDotPrint(graph: Handle, path: Text, flags: u32) -> Status {
        let mut drawing = Drawing { flags, lines: Vec::new(), graphs: 0 };
        drawing.graph(&GRAPHS.get(graph)?.shared.lock());
        let text = format!("digraph dot {{\n{}\n}}\n", drawing.lines.join("\n"));
        let path = std::ffi::OsStr::from_bytes(path.c_str()?.to_bytes());
        std::fs::write(path, text).map_err(|error| {
            OPERATING_SYSTEM.hint(format!("cannot write {}: {error}", path.display()))
        })
    }
);
