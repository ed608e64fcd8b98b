//! What surrounds the statements: the module, each function's registers and results, and calls.

use super::arithmetic::{FLOATS, PREDICATES, UNIFORMS, VALUES, WIDES};
use super::memory::{INPUT_WORDS, OWN_WORDS};
use super::stray::{self, Region};
use super::{Callee, Generator, Level, Node, Program, Scope, emit};

const POINTERS: [&str; 3] = ["input", "output", "totals"];
const POINTER_PARAMETERS: &str = ".param .b64 input, .param .b64 output, .param .b64 totals";
const NUMBER_PARAMETERS: &str = ".param .b32 a, .param .b32 b";

impl Generator {
    pub(super) fn program(mut self) -> Program {
        let mut functions = Vec::new();
        for number in 0..if self.features.calls { 1 + self.below(3) } else { 0 } {
            functions.push(self.function(format!("function_{number}")));
        }
        functions.push(("main".to_owned(), self.kernel()));

        let header = self.comments() + &self.declarations();
        Program { header, functions }
    }

    /// Whether the shared array `row` takes its size from the launch, or else the stray's `pad`
    /// does.
    fn has_dynamic_shared(&self) -> bool {
        self.seed % 10 < 3
    }

    /// The filetest's comments.
    fn comments(&mut self) -> String {
        let size = |[x, y, z]: [u32; 3]| format!("{x}x{y}x{z}");
        let shared = match self.features.stray {
            _ if !self.has_dynamic_shared() => 0,
            Some(_) => stray::PAD_BYTES as u32,
            None => 4 * self.block_threads(),
        };
        let mut shape = format!("{}, {}, {shared}", size(self.grid), size(self.block));
        if let Some(cluster) = self.cluster {
            shape += &format!(", cluster {}", size(cluster));
        }
        if self.cooperative {
            shape += ", cooperative";
        }
        let results = VALUES + 2 * WIDES + FLOATS + 2 + PREDICATES;
        let outputs = self.grid_threads() * (OWN_WORDS + results);
        let totals = self.signals.total_words();
        let a = self.below(40);
        let b = self.random.u32(..);
        let mut arguments = format!(
            "u32[random*{INPUT_WORDS}], u32[0*{outputs}], u32[0*{totals}], u32 {a}, u32 {b}"
        );
        let expectation = if self.features.stray.is_some() {
            arguments += stray::ARGUMENTS;
            "// may fail: address\n"
        } else if self.features.skips_meetings() {
            ""
        } else {
            "// finds: nothing\n"
        };
        let seed = self.seed;
        format!(
            "// Generated from the seed {seed}.\n\
             // run: main<<<{shape}>>>({arguments})\n\
             {expectation}"
        )
    }

    /// The module's directives and variables.
    fn declarations(&mut self) -> String {
        let target =
            if self.features.mbarriers || self.features.clusters { "sm_90" } else { "sm_80" };
        let table: Vec<_> = (0..16).map(|_| self.constant().to_string()).collect();
        let table = table.join(", ");
        let threads = self.block_threads();
        let records = 16 * threads;
        let signals = self.signals.shared_bytes.max(16);
        let mut text = format!(
            ".version 8.1\n.target {target}\n.address_size 64\n\n\
             .const .align 4 .b32 table[16] = {{{table}}};\n\
             .global .align 4 .b32 noise;\n\
             .shared .align 16 .b8 records[{records}];\n\
             .shared .align 16 .b32 tally[16];\n\
             .shared .align 16 .b8 signals[{signals}];\n\
             .shared .align 8 .b64 full;\n\
             .shared .align 8 .b64 empty;\n\
             .shared .align 4 .b32 mail[{threads}];\n"
        );
        // The last variable ends where shared memory does.
        let static_row = format!(".shared .align 4 .b32 row[{threads}];\n");
        let static_pad = format!(".shared .align 128 .b8 pad[{}];\n", stray::PAD_BYTES);
        text += &match (self.features.stray, self.has_dynamic_shared()) {
            (None, false) => static_row,
            (None, true) => ".extern .shared .align 4 .b32 row[];\n".to_owned(),
            (Some(_), false) => static_row + &static_pad,
            (Some(_), true) => static_row + ".extern .shared .align 128 .b8 pad[];\n",
        };
        text
    }

    fn kernel(&mut self) -> Node {
        let scope =
            Scope { level: Level::Block, depth: 0, jumps: Vec::new(), counters: Vec::new() };
        self.way_out = Some("END");
        self.unplaced_stray = self.features.stray;
        // What follows a fault does not run, so such a kernel is short.
        self.budget = match self.features.stray {
            Some(_) => self.pick(&[2, 6, 12, 25]),
            None => self.pick(&[6, 12, 25, 40, 60]),
        };
        let mut body = Vec::new();
        while self.budget > 0 {
            body.extend(self.statements(&scope, 4));
        }
        if self.unplaced_stray.is_some() {
            let mut last = Node::default();
            self.stray(&scope, &mut last);
            body.push(last);
        }

        let mut node = Node::default();
        let more = if self.features.stray.is_some() { stray::PARAMETERS } else { "" };
        emit!(node, ".visible .entry main({POINTER_PARAMETERS}, {NUMBER_PARAMETERS}{more}) {{");
        self.prologue(&mut node);
        emit!(node, "ld.param.b32 %u0, [a];; ld.param.b32 %u1, [b]");
        self.clear_memory(&mut node);
        if self.features.stray == Some(Region::Local) {
            emit!(node, ".local .align 16 .b8 local_pad[{}]", stray::LOCAL_PAD_BYTES);
        }
        node.body(body);
        emit!(node, "END:");
        node.body(self.results());
        emit!(node, "ret;; }}");
        node
    }

    /// One statement for each register, which stores it after the thread's own slots.
    fn results(&mut self) -> Vec<Node> {
        let each = |count, text: &str| {
            Vec::from_iter((0..count).map(|index: u32| text.replace('#', &index.to_string())))
        };
        let words = [
            each(VALUES, "mov.b32 %x, %v#"),
            each(WIDES, "mov.b64 {%x, %y}, %w#"),
            each(WIDES, "mov.b64 {%y, %x}, %w#"),
            each(FLOATS, "mov.b32 %x, %f#"),
            each(PREDICATES, "selp.b32 %x, 1, 0, %p#"),
            // Which NaN a GPU gives for `f64` depends on how its compiler orders the operands.
            each(
                2,
                "setp.nan.f64 %q, %d, %d;; selp.f64 %e, 0d3ff0000000000000, %d, %q;; mov.b64 \
                 {%x, %y}, %e;; setp.eq.u32 %q, #, 0;; selp.b32 %x, %x, %y, %q",
            ),
        ];
        let plane = 4 * self.grid_threads();
        let store = |(slot, word): (u32, String)| {
            let mut node = Node::default();
            emit!(
                node,
                "{word};; mad.wide.u32 %z, %global, 4, %output;; st.global.b32 [%z+{}], %x",
                slot * plane
            );
            node
        };
        (OWN_WORDS..).zip(words.concat()).map(store).collect()
    }

    fn function(&mut self, name: String) -> (String, Node) {
        let needs_block = (self.features.barriers || self.features.collectives) && self.chance(40);
        let level = if needs_block { Level::Block } else { Level::Thread };
        let scope = Scope { level, depth: 1, jumps: Vec::new(), counters: Vec::new() };
        self.budget = 10;
        self.way_out = (!needs_block).then_some("END");
        let before = self.statements(&scope, 4);
        let after = self.statements(&scope, 3);
        let mut again = Node::default();
        if !needs_block && self.features.recursion {
            let depth = self.fresh("%t");
            let value = self.value();
            emit!(
                again,
                "ld.param.b32 {depth}, [b];; and.b32 {depth}, {depth}, 3;; setp.eq.u32 %q, \
                 {depth}, 0"
            );
            emit!(again, "@%q bra END;; sub.u32 {depth}, {depth}, 1");
            self.call_with(&mut again, &name, "", &value, &depth);
        }
        let mut node = Node::default();
        let parameters = format!("{POINTER_PARAMETERS}, .param .b64 own, {NUMBER_PARAMETERS}");
        emit!(node, ".func (.param .b32 result) {name}({parameters}) {{");
        self.prologue(&mut node);
        emit!(node, "ld.param.b64 %own, [own];; ld.param.b32 %v0, [a];; ld.param.b32 %v1, [b]");
        self.clear_local(&mut node);
        node.body([before, vec![again], after].concat());
        emit!(node, "END:;; mov.b32 %x, %v0");
        for index in 1..VALUES {
            emit!(node, "mad.lo.u32 %x, %x, 31, %v{index}");
        }
        emit!(node, "st.param.b32 [result], %x;; ret;; }}");
        self.callees.push(Callee { name: name.clone(), needs_block });
        (name, node)
    }

    /// Declares the registers and gives each a value.
    ///
    /// `%x`, `%y`, `%z`, `%e`, `%h` and `%q` are scratch. `%spins` and `%lost` hold what may differ
    /// from run to run, and so reach no result.
    fn prologue(&mut self, node: &mut Node) {
        let names = self.names + 1;
        emit!(
            node,
            ".reg .b32 %v<{VALUES}>, %u<{UNIFORMS}>, %t<{names}>, %x, %y, %spins, %lost
             .reg .b32 %thread, %block, %global, %lane
             .reg .b64 %w<{WIDES}>, %a<{names}>, %z, %input, %output, %totals, %own
             .reg .pred %p<{PREDICATES}>, %q<{names}>, %q
             .reg .b16 %h;; .reg .f32 %f<{FLOATS}>;; .reg .f64 %d, %e
             mov.b32 %spins, 0"
        );
        for name in POINTERS {
            emit!(node, "ld.param.b64 %{name}, [{name}]");
        }
        for (linear, index, size) in [("%thread", "%tid", "%ntid"), ("%block", "%ctaid", "%nctaid")]
        {
            emit!(node, "mov.u32 {linear}, {index}.z");
            for axis in ["y", "x"] {
                emit!(
                    node,
                    "mov.u32 %x, {size}.{axis};; mov.u32 %y, {index}.{axis};; mad.lo.s32 {linear}, \
                     {linear}, %x, %y"
                );
            }
        }
        emit!(
            node,
            "mad.lo.s32 %global, %block, {}, %thread;; mov.u32 %lane, %laneid",
            self.block_threads()
        );
        for index in 0..UNIFORMS {
            emit!(node, "mad.lo.u32 %u{index}, %block, {}, {}", self.below(4), self.constant());
        }
        emit!(
            node,
            "mad.lo.u32 %v0, %global, 0x9e3779b1, 7;; shr.u32 %x, %v0, 13;; xor.b32 %v0, %v0, %x"
        );
        for index in 1..VALUES {
            let source = self.pick(&[
                "%v0", "%global", "%thread", "%tid.x", "%tid.y", "%tid.z", "%ctaid.x", "%lane", "5",
            ]);
            emit!(node, "mov.u32 %v{index}, {source}");
        }
        for index in 0..WIDES {
            emit!(node, "mul.wide.s32 %w{index}, %v{index}, {}", self.constant());
        }
        for index in 0..FLOATS {
            emit!(node, "cvt.rn.f32.s32 %f{index}, %v{}", index + 1);
        }
        for index in 0..PREDICATES {
            emit!(node, "setp.lt.s32 %p{index}, %v{index}, 9");
        }
        emit!(node, "cvt.rn.f64.u32 %d, %thread");
    }

    pub(super) fn call(&mut self, scope: &Scope, node: &mut Node) {
        let usable =
            self.callees.iter().filter(|callee| !callee.needs_block || scope.level == Level::Block);
        let usable: Vec<_> =
            usable.map(|callee| (callee.name.clone(), callee.needs_block)).collect();
        if usable.is_empty() {
            return self.integer(scope, node);
        }
        let (first, first_waits) = self.pick(&usable);
        let (second, second_waits) = self.pick(&usable);
        let a = self.operand(scope);
        let b = self.operand(scope);
        if first_waits || second_waits || self.chance(75) {
            return self.call_with(node, &first, "", &a, &b);
        }
        let condition = self.condition(scope, node);
        let target = self.fresh("%a");
        let prototype = self.fresh("L");
        emit!(node, "mov.u64 {target}, {first};; @{condition} mov.u64 {target}, {second}");
        emit!(
            node,
            "{prototype}: .callprototype (.param .b32 _) _ ({})",
            [64, 64, 64, 64, 32, 32].map(|bits| format!(".param .b{bits} _")).join(", ")
        );
        self.call_with(node, &target, &format!(", {prototype}"), &a, &b);
    }

    fn call_with(&mut self, node: &mut Node, target: &str, prototype: &str, a: &str, b: &str) {
        emit!(node, "{{");
        let arguments =
            [(64, "%input"), (64, "%output"), (64, "%totals"), (64, "%own"), (32, a), (32, b)];
        for (index, (bits, value)) in arguments.into_iter().enumerate() {
            emit!(node, ".param .b{bits} p{index};; st.param.b{bits} [p{index}], {value}");
        }
        emit!(node, ".param .b32 r;; call (r), {target}, (p0, p1, p2, p3, p4, p5){prototype}");
        emit!(node, "ld.param.b32 {}, [r];; }}", self.value());
    }
}
