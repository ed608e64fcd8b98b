//! One access that leaves its memory, or only just stays inside. Every engine must end alike.
//!
//! Which fault comes first must not depend on the order of warps, so only one warp can fault: the
//! *victim*. The generator works out each thread's address as the kernel will, and so knows whether
//! the other warps need a guard and whether a store would change anything that is compared.
//!
//! Positions are in bytes from the start of the *pad*: the memory next to the edge in question.

use std::ops::Range;

use super::{Generator, Node, Scope, emit};

/// The bytes of the shared variable `pad`. Device memory has as many unused ones at each end.
pub const PAD_BYTES: i64 = 4096;
/// The bytes of the local variable `local_pad`.
pub const LOCAL_PAD_BYTES: i64 = 256;
/// The kernel's parameters after the usual five, and their arguments.
pub const PARAMETERS: &str =
    ", .param .b64 start, .param .b64 end, .param .b64 host, .param .b64 null";
pub const ARGUMENTS: &str = ", start, end, host, u64 0";
/// The bytes of all its parameters.
const PARAMETER_BYTES: i64 = 64;
/// No memory is this large.
const FAR: i64 = 1 << 31;

#[derive(Clone, Copy, PartialEq)]
pub enum Region {
    Global,
    Shared,
    Local,
    Param,
}

impl Region {
    /// To draw from.
    pub const ALL: [Self; 9] = {
        use Region::{Global, Local, Param, Shared};
        [Global, Global, Global, Global, Shared, Shared, Shared, Local, Param]
    };

    fn pad_bytes(self) -> i64 {
        match self {
            Self::Global | Self::Shared => PAD_BYTES,
            Self::Local => LOCAL_PAD_BYTES,
            Self::Param => PARAMETER_BYTES,
        }
    }

    fn space(self) -> &'static str {
        match self {
            Self::Global => ".global",
            Self::Shared => ".shared",
            Self::Local => ".local",
            Self::Param => ".param",
        }
    }
}

/// How the lanes' addresses differ.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Uniform,
    Contiguous,
    Reversed,
    Strided(u32),
    /// Each row of the block has a base of its own, this many elements from the last.
    Rows(u32),
    /// Neighbours share elements, as a resampler's lanes do.
    Nearby,
    /// A base and an irregular index of 32 bits.
    Indexed,
    /// The same, but the addresses are unrelated for all that a compiler knows.
    Gathered,
    /// Contiguous, but the stride is one and a half elements.
    Askew,
    /// Contiguous, but the index overflows at this thread, so its extension jumps by 2³².
    Wrapping(u32),
    /// Contiguous, but this thread is so many elements away.
    Outlier(u32, i32),
}

/// A pattern of accesses, before it has a place.
struct Pattern {
    shape: Shape,
    /// The bytes of each access, and of all of a thread's, which follow each other.
    size: i64,
    extent: i64,
    /// Each thread's distance from the base.
    offsets: Vec<i64>,
}

impl Pattern {
    /// Whether these threads touch only the pad, at aligned addresses, if the base is at `base`.
    fn is_inside(&self, threads: impl IntoIterator<Item = usize>, base: i64, pad: i64) -> bool {
        threads.into_iter().all(|thread| {
            let position = base + self.offsets[thread];
            position >= 0 && position + self.extent <= pad && position % self.size == 0
        })
    }
}

impl Generator {
    pub(super) fn stray(&mut self, scope: &Scope, node: &mut Node) {
        let region = self.unplaced_stray.take().unwrap();
        let pad = region.pad_bytes();
        let threads = self.block_threads() as usize;
        let at_end = self.chance(60);
        // The last warp meets the end first, and the first warp the start.
        let nearest = if at_end { self.warps() - 1 } else { 0 };
        let victim = if self.chance(70) { nearest } else { self.below(self.warps()) };
        let victims = 32 * victim as usize..threads.min(32 * victim as usize + 32);
        let pattern = self.pattern(victims.clone());
        let base = self.place(&pattern, victims.clone(), at_end, pad);
        let wild =
            (region == Region::Global && self.chance(20)).then(|| self.pick(&["host", "null"]));

        if self.features.spins() {
            emit!(node, "bar.warp.sync 0xffffffff");
        }
        let is_generic = self.chance(30);
        let start = self.fresh("%a");
        self.pad_address(node, &start, region, at_end, is_generic);
        let base_register = self.fresh("%a");
        match wild {
            Some(name) => emit!(node, "ld.param.b64 {base_register}, [{name}]"),
            None => emit!(node, "add.s64 {base_register}, {start}, {base}"),
        }

        // The other warps stay inside by themselves, or get a base that keeps them so, or are idle.
        let active = self.fresh("%q");
        let block = self.below(self.blocks());
        emit!(node, "mov.u32 %x, %warpid;; setp.eq.u32 %q, %x, {victim}");
        emit!(node, "setp.eq.and.u32 {active}, %block, {block}, %q");
        let others = (0..threads).filter(|thread| !victims.contains(thread));
        let is_alone = self.blocks() == 1
            && (self.warps() == 1 || (wild.is_none() && pattern.is_inside(others, base, pad)));
        let mut is_guarded = !is_alone;
        if is_guarded && pattern.is_inside(0..threads, 0, pad) && self.chance(60) {
            emit!(node, "selp.b64 {base_register}, {base_register}, {start}, {active}");
            is_guarded = false;
        }
        let is_narrow = !is_generic && region != Region::Global && self.chance(60);
        let address = self.pattern_address(node, &pattern, &base_register, is_narrow);
        if self.chance(25) {
            // Some of the victim's lanes are idle, perhaps just those that would fault.
            let condition = self.lane_condition(scope, node, &pattern, victims.clone(), base, pad);
            let outer = if is_guarded { &active } else { &condition };
            emit!(node, "and.pred {active}, {outer}, {condition}");
            is_guarded = true;
        }

        // The start of shared and local memory holds variables, and a wrapped generic address may
        // lie in another space's window. Elsewhere a store is harmless unless it is past the pad.
        let spares_data = |thread: usize| {
            let position = base + pattern.offsets[thread];
            let clears_data = if at_end { position >= 0 } else { position + pattern.extent <= pad };
            clears_data || position.abs() > FAR
        };
        let wraps = matches!(pattern.shape, Shape::Wrapping(_));
        let may_store = match region {
            Region::Global => victims.clone().all(spares_data),
            Region::Param => is_generic && !wraps,
            _ => at_end && !wraps && victims.clone().all(spares_data),
        };
        // Every warp would fault at a store to the parameters, or at an atomic there or in local
        // memory.
        let may_store = may_store && (region != Region::Param || self.grid_threads() <= 32);
        let may_update = matches!(region, Region::Global | Region::Shared);

        let end = self.fresh("L");
        let guard = match is_guarded {
            true if self.chance(60) => format!("@{active} "),
            true => {
                emit!(node, "@!{active} bra {end}");
                String::new()
            }
            false => String::new(),
        };
        let space = if is_generic { "" } else { region.space() };
        for offset in (0..pattern.extent).step_by(pattern.size as usize) {
            let access = Access { guard: &guard, space, address: format!("{address}+{offset}") };
            self.stray_access(node, &access, pattern.size, may_store, may_update);
        }
        emit!(node, "{end}:");
    }

    fn pattern(&mut self, victims: Range<usize>) -> Pattern {
        let size = self.pick(&[1, 2, 4, 4, 4, 4, 8, 16]);
        let chosen = self.random.usize(victims) as u32;
        let shapes = [
            Shape::Uniform,
            Shape::Contiguous,
            Shape::Contiguous,
            Shape::Reversed,
            Shape::Strided(self.pick(&[2, 3, 4, 33])),
            Shape::Rows(self.block[0] + self.pick(&[1, 16, 100])),
            Shape::Nearby,
            Shape::Indexed,
            Shape::Gathered,
            if size > 1 { Shape::Askew } else { Shape::Contiguous },
            Shape::Wrapping(chosen),
            Shape::Outlier(chosen, self.pick(&[1 << 26, -(1 << 26)])),
        ];
        let shape = self.pick(&shapes);
        let threads = i64::from(self.block_threads());
        let [width, height, _] = self.block.map(i64::from);
        let offset = |thread: i64| match shape {
            Shape::Uniform => 0,
            Shape::Contiguous => size * thread,
            Shape::Reversed => size * (threads - 1 - thread),
            Shape::Strided(stride) => size * thread * i64::from(stride),
            Shape::Rows(pitch) => {
                size * (thread / width % height * i64::from(pitch) + thread % width)
            }
            Shape::Nearby => size * (thread * 3 / 4),
            Shape::Indexed | Shape::Gathered => size * ((thread * 37) & 127),
            Shape::Askew => size / 2 * 3 * thread,
            Shape::Wrapping(first) if thread >= i64::from(first) => size * (thread - (1 << 32)),
            Shape::Outlier(odd, distance) if thread == i64::from(odd) => size * i64::from(distance),
            Shape::Wrapping(_) | Shape::Outlier(..) => size * thread,
        };
        let offsets = (0..threads).map(offset).collect();
        Pattern { shape, size, extent: size * self.pick(&[1, 1, 1, 2, 3]), offsets }
    }

    /// The position of the base: at the edge, a little over it, far away, or out of line.
    fn place(&mut self, pattern: &Pattern, victims: Range<usize>, at_end: bool, pad: i64) -> i64 {
        let size = pattern.size;
        let strays_anyway =
            matches!(pattern.shape, Shape::Askew | Shape::Wrapping(_) | Shape::Outlier(..));
        if strays_anyway {
            return 0;
        }
        let offsets = &pattern.offsets[victims];
        let beyond = match self.below(10) {
            0 => 0,
            1 if size > 1 => -self.random.i64(1..size),
            1..6 => size,
            6..9 => size * self.random.i64(2..40),
            _ => self.pick(&[PAD_BYTES, 1 << 20, 1 << 30]),
        };
        match at_end {
            true => pad - pattern.extent - offsets.iter().max().unwrap() + beyond,
            false => -offsets.iter().min().unwrap() - beyond,
        }
    }

    /// Puts the address of the pad's first byte in `to`.
    fn pad_address(
        &mut self,
        node: &mut Node,
        to: &str,
        region: Region,
        at_end: bool,
        is_generic: bool,
    ) {
        match region {
            Region::Global if at_end => {
                emit!(node, "ld.param.b64 {to}, [end];; sub.s64 {to}, {to}, {PAD_BYTES}");
            }
            Region::Global => emit!(node, "ld.param.b64 {to}, [start]"),
            Region::Shared => emit!(node, "mov.u64 {to}, pad"),
            Region::Local => emit!(
                node,
                "mov.u64 {to}, local_pad;; mad.wide.u32 %z, %lane, 4, {to};; st.local.b32 [%z], 0"
            ),
            Region::Param => emit!(node, "mov.u64 {to}, input"),
        }
        if !at_end && matches!(region, Region::Shared | Region::Local) {
            emit!(node, "mov.u64 {to}, 0");
        }
        if is_generic && region != Region::Global {
            emit!(node, "cvta{}.u64 {to}, {to}", region.space());
        }
    }

    /// The register with each thread's address, which has 32 bits if `is_narrow`.
    fn pattern_address(
        &mut self,
        node: &mut Node,
        pattern: &Pattern,
        base: &str,
        is_narrow: bool,
    ) -> String {
        let index = self.fresh("%t");
        let mut unit = pattern.size;
        let mut sign = self.pick(&["s", "u"]);
        match pattern.shape {
            Shape::Uniform => emit!(node, "mov.u32 {index}, 0"),
            Shape::Contiguous => emit!(node, "mov.u32 {index}, %thread"),
            Shape::Reversed => {
                emit!(node, "sub.u32 {index}, {}, %thread", self.block_threads() - 1)
            }
            Shape::Strided(stride) => emit!(node, "mul.lo.u32 {index}, %thread, {stride}"),
            Shape::Rows(pitch) => emit!(
                node,
                "mov.u32 %x, %tid.x;; mov.u32 %y, %tid.y;; mad.lo.u32 {index}, %y, {pitch}, %x"
            ),
            Shape::Nearby => emit!(node, "mul.lo.u32 %x, %thread, 3;; shr.u32 {index}, %x, 2"),
            Shape::Indexed | Shape::Gathered => {
                emit!(node, "mul.lo.u32 %x, %thread, 37;; and.b32 {index}, %x, 127");
            }
            Shape::Askew => {
                emit!(node, "mul.lo.u32 {index}, %thread, 3");
                unit /= 2;
            }
            Shape::Wrapping(first) => {
                let bias = if sign == "s" { 1 << 31 } else { 1 << 32 } - i64::from(first);
                emit!(node, "add.s32 {index}, %thread, {}", bias as i32);
                emit!(node, "sub.s64 {base}, {base}, {}", bias * unit);
            }
            Shape::Outlier(odd, distance) => {
                emit!(
                    node,
                    "setp.eq.u32 %q, %thread, {odd};; selp.b32 {index}, {distance}, %thread, %q"
                );
                sign = "s";
            }
        }
        let address = self.fresh(if is_narrow { "%t" } else { "%a" });
        if is_narrow {
            emit!(node, "cvt.u32.u64 %x, {base};; mad.lo.s32 {address}, {index}, {unit}, %x");
        } else {
            emit!(node, "mad.wide.{sign}32 {address}, {index}, {unit}, {base}");
            if pattern.shape == Shape::Gathered {
                // This changes no address, and hides the base.
                emit!(node, "max.s64 {address}, {address}, {}", i64::MIN / 2);
            }
        }
        address
    }

    /// Any condition, or one that holds for just those of the victim's lanes that stay inside.
    fn lane_condition(
        &mut self,
        scope: &Scope,
        node: &mut Node,
        pattern: &Pattern,
        victims: Range<usize>,
        base: i64,
        pad: i64,
    ) -> String {
        if self.chance(50) {
            return self.condition(scope, node);
        }
        let mut inside = 0_u32;
        for thread in victims.filter(|&thread| pattern.is_inside([thread], base, pad)) {
            inside |= 1 << (thread % 32);
        }
        let result = self.fresh("%q");
        emit!(
            node,
            "shr.u32 %x, {inside:#x}, %lane;; and.b32 %x, %x, 1;; setp.ne.u32 {result}, %x, 0"
        );
        result
    }

    fn stray_access(
        &mut self,
        node: &mut Node,
        access: &Access,
        size: i64,
        may_store: bool,
        may_update: bool,
    ) {
        let Access { guard, space, address } = access;
        let (kind, registers) = match size {
            8 => (".v2.b32".to_owned(), "{%x, %y}"),
            16 => (".v4.b32".to_owned(), "{%x, %y, %spins, %lost}"),
            _ => (format!(".u{}", 8 * size), "%x"),
        };
        let order = if may_update { self.pick(&["", "", "", ".volatile"]) } else { "" };
        emit!(node, "or.b32 %x, %lane, 0x40;; mov.b32 %y, %x");
        match self.below(10) {
            0..4 if may_store => {
                return emit!(node, "{guard}st{order}{space}{kind} [{address}], {registers}");
            }
            4 | 5 if may_update && size == 4 => {
                let operation = self.pick(&["add.u32", "or.b32"]);
                let value = u32::from(may_store);
                if self.chance(50) {
                    return emit!(node, "{guard}red{space}.{operation} [{address}], {value}");
                }
                emit!(node, "{guard}atom{space}.{operation} %x, [{address}], {value}");
            }
            6 if *space == ".global" => {
                let space = self.pick(&[".global.nc", ".const"]);
                emit!(node, "{guard}ld{space}{kind} {registers}, [{address}]");
            }
            _ => emit!(node, "{guard}ld{order}{space}{kind} {registers}, [{address}]"),
        }
        // What was read may be anything, so it must be used, and yet make no difference.
        emit!(node, "add.u32 %x, %x, %u0;; setp.eq.u32 %q, %x, 0x5eed1e55;; @%q not.b32 %v0, %v0");
    }
}

struct Access<'a> {
    guard: &'a str,
    /// Empty if generic.
    space: &'static str,
    address: String,
}
