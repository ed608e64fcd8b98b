//! Branches and loops: uniform ones, divergent ones, and divergent ones that keep a mask of their
//! lanes.

use super::{Generator, Level, Node, Scope, emit};

/// No loop runs more often than this.
pub const MAX_TRIPS: u32 = 4;

impl Scope {
    /// The scope inside a statement. A jump may leave it only if the lanes were not being counted
    /// on to stay together.
    pub(super) fn inside(&self, level: Level) -> Self {
        let stays = level == self.level && !matches!(level, Level::Lanes(_));
        let jumps = if stays { self.jumps.clone() } else { Vec::new() };
        Self { level, depth: self.depth + 1, jumps, counters: self.counters.clone() }
    }

    /// The operand that names the lanes of a collective.
    pub(super) fn mask(&self) -> Option<&str> {
        match &self.level {
            Level::Block => Some("0xffffffff"),
            Level::Lanes(mask) => Some(mask),
            Level::Thread => None,
        }
    }
}

impl Generator {
    /// The level of the lanes for which `condition` holds, if this kernel wants to know them.
    fn split(&mut self, scope: &Scope, node: &mut Node, condition: &str) -> Level {
        match scope.mask() {
            Some(outer) if self.features.collectives && self.chance(60) => {
                let mask = self.fresh("%t");
                emit!(node, "vote.sync.ballot.b32 {mask}, {condition}, {outer}");
                Level::Lanes(mask)
            }
            _ => Level::Thread,
        }
    }

    pub(super) fn branch(&mut self, scope: &Scope, node: &mut Node) {
        let [otherwise, end] = self.several("L");
        let (condition, levels) = if scope.level == Level::Block && self.chance(30) {
            (self.uniform_condition(node), [Level::Block, Level::Block])
        } else {
            let condition = self.condition(scope, node);
            let levels = [
                self.split(scope, node, &condition),
                self.split(scope, node, &format!("!{condition}")),
            ];
            (condition, levels)
        };
        let [taken, other] = levels.map(|level| scope.inside(level));
        emit!(
            node,
            "@!{condition} bra{} {otherwise}",
            if taken.level == Level::Block { self.pick(&["", ".uni"]) } else { "" }
        );
        node.body(self.statements(&taken, 4));
        emit!(node, "bra.uni {end};; {otherwise}:");
        if self.chance(50) {
            node.body(self.statements(&other, 3));
        }
        emit!(node, "{end}:");
    }

    /// `if (a && (b || c))`, whose two sides are each reached by two edges.
    pub(super) fn short_circuit(&mut self, scope: &Scope, node: &mut Node) {
        let [then, otherwise, end] = self.several("L");
        let inner = scope.inside(Level::Thread);
        for target in [&otherwise, &then, &otherwise] {
            let condition = self.condition(scope, node);
            emit!(node, "@{condition} bra {target}");
            node.body(self.statements(&inner, 1));
        }
        emit!(node, "{then}:");
        node.body(self.statements(&inner, 2));
        emit!(node, "bra {end};; {otherwise}:");
        node.body(self.statements(&inner, 2));
        emit!(node, "{end}:");
    }

    /// A `switch` whose cases may fall through.
    pub(super) fn switch(&mut self, scope: &Scope, node: &mut Node) {
        let [table, end] = self.several("L");
        let cases: [String; 4] = self.several("L");
        emit!(
            node,
            "and.b32 %x, {}, 3;; {table}: .branchtargets {};; brx.idx %x, {table}",
            self.source(scope),
            cases.join(", ")
        );
        for case in cases {
            emit!(node, "{case}:");
            node.body(self.statements(&scope.inside(Level::Thread), 2));
            if self.chance(70) {
                emit!(node, "bra {end}");
            }
        }
        emit!(node, "{end}:");
    }

    /// Sets up a counter at 0 and a bound below `MAX_TRIPS`.
    fn counter(&mut self, node: &mut Node, bound_from: &str) -> (String, String) {
        let [counter, bound] = self.several("%t");
        emit!(node, "mov.u32 {counter}, 0;; and.b32 {bound}, {bound_from}, {}", MAX_TRIPS - 1);
        (counter, bound)
    }

    pub(super) fn counted_loop(&mut self, scope: &Scope, node: &mut Node) {
        let [head, next, end] = self.several("L");
        let goes_on = self.fresh("%q");
        let is_uniform = self.chance(40);
        let bound = match is_uniform {
            true if self.chance(50) => self.uniform_value(),
            true => "3".to_owned(),
            false => self.source(scope),
        };
        let (counter, bound) = self.counter(node, &bound);
        let level = match scope.mask() {
            _ if is_uniform && scope.level == Level::Block && self.chance(70) => Level::Block,
            Some(outer) if self.features.collectives && self.chance(50) => {
                let mask = self.fresh("%t");
                emit!(node, "mov.b32 {mask}, {outer}");
                Level::Lanes(mask)
            }
            _ => Level::Thread,
        };
        let mut inner = scope.inside(level);
        inner.counters.push(counter.clone());
        let mut test = format!("setp.lt.u32 {goes_on}, {counter}, {bound}");
        match &inner.level {
            Level::Lanes(mask) => {
                test += &format!(";; vote.sync.ballot.b32 {mask}, {goes_on}, {mask}")
            }
            _ => inner.jumps.extend([next.clone(), end.clone()]),
        }
        let tests_first = self.chance(50);
        emit!(node, "{head}:");
        if tests_first {
            emit!(node, "{test};; @!{goes_on} bra {end}");
        }
        node.body(self.statements(&inner, 5));
        emit!(node, "{next}:;; add.u32 {counter}, {counter}, 1");
        if tests_first {
            emit!(node, "bra {head}")
        } else {
            emit!(node, "{test};; @{goes_on} bra {head}")
        }
        // Inside the loop all lanes have the same count; after it they do not.
        emit!(
            node,
            "{end}:;; mad.lo.u32 {0}, {0}, {1}, {counter}",
            self.value(),
            self.pick(&[0, 1, 5])
        );
    }

    /// A loop that some lanes enter in its middle.
    pub(super) fn two_entry_loop(&mut self, scope: &Scope, node: &mut Node) {
        let [head, middle, end] = self.several("L");
        let bound = self.source(scope);
        let condition = self.condition(scope, node);
        let (counter, bound) = self.counter(node, &bound);
        let mut inner = scope.inside(Level::Thread);
        inner.counters.push(counter.clone());
        inner.jumps.push(end.clone());
        emit!(node, "@{condition} bra {middle};; {head}:");
        node.body(self.statements(&inner, 3));
        emit!(node, "{middle}:");
        node.body(self.statements(&inner, 3));
        emit!(
            node,
            "add.u32 {counter}, {counter}, 1;; setp.le.u32 %q, {counter}, {bound};; @%q bra \
             {head};; {end}:"
        );
    }

    /// A `break` or a `continue`, of any loop around.
    pub(super) fn jump(&mut self, scope: &Scope, node: &mut Node) {
        let condition = if scope.level == Level::Block {
            self.uniform_condition(node)
        } else {
            self.condition(scope, node)
        };
        emit!(node, "@{condition} bra {}", self.pick(&scope.jumps));
    }

    /// An early exit or return. It takes two conditions, so that most threads are left for the
    /// rest.
    pub(super) fn leave(&mut self, scope: &Scope, node: &mut Node) {
        let first = self.condition(scope, node);
        let second = self.condition(scope, node);
        emit!(node, "and.pred %q, {first}, {second}");
        let returns = self.chance(70);
        let may_return = self.features.returns || !self.features.meets();
        match self.way_out {
            Some(label) if returns && may_return => emit!(node, "@%q bra {label}"),
            _ => emit!(node, "@%q exit"),
        }
    }
}
