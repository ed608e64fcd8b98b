//! Lowering one kernel: what it can reach, where its shared variables go, and then each function's
//! body.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use softwarp_ir::{EntityRef, FuncId, Info, Numerics, PrimaryMap, Program, Region};
use softwarp_ptx::{Error, ErrorKind, Problem, StateSpace};

use crate::body::{self, Facts, Places};
use crate::family::call::Builtin;
use crate::image::Id;
use crate::module::Symbol;
use crate::{Image, VariableKind, limits};

/// The widest swizzle of shared memory repeats after so many bytes.
const SWIZZLE_PERIOD: u32 = 1024;

/// The memory that a kernel and the functions that it reaches ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The bytes of static shared memory in a CTA.
    pub shared_bytes: u32,
    /// Whether it names shared memory whose size the launch gives.
    pub dynamic_shared: bool,
    /// The bytes of a thread's local variables, counting each function once.
    pub local_bytes: u32,
    /// The bytes of the constant variables that it names.
    pub const_bytes: u64,
    /// How many PTX registers the kernel's own body uses.
    pub registers: u32,
}

/// How to lower a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whether to add the [`softwarp_ir::Note`]s that a checker or profiler needs.
    pub observed: bool,
    /// Whether to add the [`softwarp_ir::Trace`]s that a debugger needs.
    pub traced: bool,
    /// Unused bytes to leave around each shared variable, so that a checker sees an overrun.
    pub shared_padding: u32,
    /// The same around each local variable.
    pub local_padding: u32,
    /// Whether approximations and matrix sums have an H100's bits.
    pub numerics: Numerics,
}

/// Everything that a kernel can reach.
struct Reach {
    /// The functions with bodies, the kernel first.
    functions: Vec<Id>,
    variables: BTreeSet<Id>,
}

/// Variables placed one after another in shared or local memory.
#[derive(Default)]
pub(crate) struct Arena {
    pub regions: Vec<Region>,
    pub end: u64,
    pub align: u32,
}

impl Arena {
    /// Adds a variable, and returns its offset. The caller checks `end` against its limit.
    pub fn place(&mut self, name: &str, size: u64, align: u32, padding: u32) -> u64 {
        let offset = (self.end + u64::from(padding)).next_multiple_of(align.into());
        self.regions.push(Region {
            name: name.to_owned(),
            offset: offset as u32,
            size: size as u32,
        });
        self.end = offset.saturating_add(size).min(u64::MAX / 2);
        self.align = self.align.max(align);
        offset
    }
}

/// What a function's body needs to know of the kernel that it is lowered for.
pub(crate) struct Plan<'a> {
    pub image: &'a Image,
    pub options: Options,
    functions: FxHashMap<Id, FuncId>,
    /// Where each variable in shared or local memory lies.
    offsets: FxHashMap<Id, u64>,
    /// The bytes of static shared memory, less those that CUDA reserves.
    pub shared_bytes: u64,
    /// Whether the kernel's pointers to shared memory name their CTA, so that peers can use them.
    pub maps_ranks: bool,
    /// Whether it reads both `%smid` and `%warpid`, which must then tell resident warps apart.
    pub names_warp_slots: bool,
}

/// Where a static variable lies.
#[derive(Clone, Copy)]
pub(crate) enum VariablePlace {
    /// At this offset in shared or local memory.
    Offset(u64),
    /// Wherever the host puts this one of [`Image::variables`]. The launch tells.
    Host(u32),
}

/// What a call runs.
#[derive(Clone, Copy)]
pub(crate) enum Callee {
    Defined(FuncId),
    Builtin(Builtin),
}

impl Plan<'_> {
    /// Where a variable lies in its own space.
    pub fn variable(&self, id: Id) -> VariablePlace {
        let id = self.image.resolve_variable(id);
        match self.image.variable_index(id) {
            Some(index) => VariablePlace::Host(index as u32),
            None => VariablePlace::Offset(self.offsets.get(&id).copied().unwrap_or(0)),
        }
    }

    /// The index in [`Image::variables`], and the size, of each variable of a kind.
    pub fn placed(&self, kind: VariableKind) -> impl Iterator<Item = (u32, u64)> {
        let all = (0..).zip(self.image.variables());
        all.filter(move |(_, variable)| variable.kind == kind)
            .map(|(index, variable)| (index, variable.size))
    }

    /// The number in the program of a function that the kernel reaches.
    pub fn function(&self, id: Id) -> FuncId {
        self.functions[&id]
    }

    /// `id` must be resolved.
    pub fn callee(&self, id: Id) -> Option<Callee> {
        let defined = self.functions.get(&id).map(|&function| Callee::Defined(function));
        defined.or_else(|| self.image.builtin(id).map(Callee::Builtin))
    }
}

impl Image {
    /// The memory that a kernel asks for.
    ///
    /// # Errors
    /// The kernel can reach something that is not supported, or is past a limit.
    pub fn needs(&self, kernel: usize) -> Result<Needs, Error> {
        let reach = self.reach(kernel)?;
        let variables = || reach.variables.iter().map(|&id| self.variable(id));
        let bytes_in = |space| {
            let sizes = variables().filter(|variable| variable.declaration.space == space);
            sizes.map(|variable| variable.layout.size).fold(0, u64::saturating_add)
        };
        let frames: u64 =
            reach.functions.iter().map(|&id| self.function(id).facts.frame_bytes).sum();
        let mut offsets = FxHashMap::default();
        let shared = self.arrange(&reach, StateSpace::Shared, Arena::default(), 0, &mut offsets)?;
        Ok(Needs {
            shared_bytes: shared.end as u32,
            dynamic_shared: variables().any(|variable| variable.is_dynamic_shared()),
            local_bytes: frames
                .saturating_add(bytes_in(StateSpace::Local))
                .try_into()
                .unwrap_or(u32::MAX),
            const_bytes: bytes_in(StateSpace::Const),
            registers: self.function(reach.functions[0]).facts.registers,
        })
    }

    /// Lowers a kernel, and every function that it can reach.
    ///
    /// # Errors
    /// Those of [`Image::needs`], or the system has too little memory for so large a kernel.
    pub fn lower(&self, kernel: usize, options: Options) -> Result<Program, Error> {
        self.lower_some(kernel, options, |_| true)
    }

    /// Each kernel that can be lowered, with those of its functions that no kernel before it
    /// reaches. These programs cannot run; together they list every instruction once.
    pub fn listings(&self) -> impl Iterator<Item = Program> {
        let options = Options { observed: true, ..Options::default() };
        let mut listed = FxHashSet::default();
        let list = move |kernel| self.lower_some(kernel, options, |id| listed.insert(id)).ok();
        (0..self.kernels().len()).filter_map(list)
    }

    fn lower_some(
        &self,
        kernel: usize,
        options: Options,
        mut wanted: impl FnMut(Id) -> bool,
    ) -> Result<Program, Error> {
        let reach = self.reach(kernel)?;
        self.ensure_memory(&reach)?;
        let mut offsets = FxHashMap::default();
        let any = |fact: fn(&Facts) -> bool| self.any_function(&reach, fact);
        let (shared, reserved_shared_bytes) =
            self.arrange_shared(&reach, options.shared_padding, &mut offsets)?;
        // Local variables at module scope start the kernel's frame, which is at address 0.
        let mut frame = Some(self.arrange(
            &reach,
            StateSpace::Local,
            Arena::default(),
            options.local_padding,
            &mut offsets,
        )?);
        let plan = Plan {
            image: self,
            options,
            functions: reach
                .functions
                .iter()
                .enumerate()
                .map(|(index, &id)| (id, FuncId::new(index)))
                .collect(),
            offsets,
            shared_bytes: shared.end - reserved_shared_bytes,
            maps_ranks: any(|facts| facts.maps_ranks),
            names_warp_slots: any(|facts| facts.reads_smid) && any(|facts| facts.reads_warpid),
        };
        let mut places = Places::default();
        let mut functions = PrimaryMap::new();
        let mut symbols = PrimaryMap::new();
        for &id in reach.functions.iter().filter(|&&id| wanted(id)) {
            let lowered = body::lower(&plan, id, frame.take().unwrap_or_default(), &mut places);
            let (function, names) =
                lowered.map_err(|problem| self.modules()[id.module].error(problem))?;
            functions.push(function);
            if let Some(names) = names {
                symbols.push(names);
            }
        }
        let kernel = &self.kernels()[kernel];
        let info = Info {
            name: kernel.name.clone(),
            param_size: kernel.parameter_bytes,
            shared_size: shared.end as u32,
            shared: shared.regions,
            maps_ranks: plan.maps_ranks,
            target: kernel.target,
            locations: places.finish(),
            symbols,
        };
        Ok(Program { info, functions, entry: FuncId::new(0) })
    }

    fn ensure_memory(&self, reach: &Reach) -> Result<(), Error> {
        let operations: usize =
            reach.functions.iter().map(|&id| self.function(id).facts.operations).sum();
        softwarp_ptx::limits::ensure_memory(operations * limits::BYTES_PER_OPERATION).map_err(
            |need| {
                let entry = reach.functions[0];
                let problem = Problem::limit(
                    self.function(entry).syntax.span,
                    format!("preparing this kernel {need}"),
                );
                self.modules()[entry.module].error(problem)
            },
        )
    }

    fn builtin(&self, id: Id) -> Option<Builtin> {
        Builtin::named(self.modules()[id.module].name(self.function(id).syntax.name))
    }

    fn reach(&self, kernel: usize) -> Result<Reach, Error> {
        let entry = self.kernel_id(kernel);
        let mut reach = Reach { functions: vec![entry], variables: BTreeSet::new() };
        let mut seen = FxHashSet::from_iter([entry]);
        let mut shapes = FxHashSet::default();
        let mut next = 0;
        while let Some(&id) = reach.functions.get(next) {
            next += 1;
            let module = &self.modules()[id.module];
            let facts = &self.function(id).facts;
            if let Some((problem, line)) = &facts.unsupported {
                return Err(module.source.locate_on_line(problem.clone(), *line).into());
            }
            reach.variables.extend(facts.addressed.iter().filter_map(|&symbol| match symbol {
                Symbol::Variable(index) => Some(self.resolve_variable(Id { index, ..id })),
                Symbol::Function(_) => None,
            }));
            let direct =
                facts.callees.iter().map(|&index| self.resolve_function(Id { index, ..id }));
            let indirect = facts
                .indirect
                .iter()
                .filter(|&shape| shapes.insert(shape))
                .flat_map(|shape| self.pointed_at(shape));
            for callee in direct.chain(indirect.copied()).filter(|&callee| seen.insert(callee)) {
                let syntax = &self.function(callee).syntax;
                if syntax.body.is_some() {
                    reach.functions.push(callee);
                } else if self.builtin(callee) == Some(Builtin::DeviceRuntime) {
                    let module = &self.modules()[callee.module];
                    let name = module.name(syntax.name);
                    let message = format!(
                        "`{name:.200}` is not supported here: kernels can call most of the CUDA \
                         runtime, but only in a program under `softwarp exec`"
                    );
                    let problem = Problem::new(ErrorKind::Unsupported, syntax.span, message);
                    return Err(module.source.locate_on_line(problem, syntax.line).into());
                }
            }
        }
        Ok(reach)
    }

    fn any_function(&self, reach: &Reach, fact: fn(&Facts) -> bool) -> bool {
        reach.functions.iter().any(|&id| fact(&self.function(id).facts))
    }

    /// Lays out all of a CTA's shared memory, and says how many of its first bytes CUDA reserves.
    fn arrange_shared(
        &self,
        reach: &Reach,
        padding: u32,
        offsets: &mut FxHashMap<Id, u64>,
    ) -> Result<(Arena, u64), Error> {
        let mut shared = Arena::default();
        if self.any_function(reach, |facts| facts.uses_reserved_shared) {
            shared.place("reserved shared memory", limits::RESERVED_SHARED_BYTES, 1, 0);
        }
        let reserved_bytes = shared.end;
        // Padding must not move a tile within its swizzle's pattern.
        let padding_unit =
            if self.any_function(reach, |facts| facts.swizzles) { SWIZZLE_PERIOD } else { 1 };
        let padding = padding.next_multiple_of(padding_unit);
        shared = self.arrange(reach, StateSpace::Shared, shared, padding, offsets)?;
        if shared.end > 0 {
            shared.end += u64::from(padding);
        }
        // All the arrays whose size the launch gives start at one address, after the rest.
        let dynamic =
            || reach.variables.iter().filter(|&&id| self.variable(id).is_dynamic_shared());
        if let Some(align) = dynamic().map(|&id| self.variable(id).layout.align).max() {
            shared.end = shared.end.next_multiple_of(align.max(16).into());
            offsets.extend(dynamic().map(|&id| (id, shared.end)));
        }
        Ok((shared, reserved_bytes))
    }

    /// Places the reached variables of shared or local memory after those of `arena`, in the order
    /// of the text.
    fn arrange(
        &self,
        reach: &Reach,
        space: StateSpace,
        mut arena: Arena,
        padding: u32,
        offsets: &mut FxHashMap<Id, u64>,
    ) -> Result<Arena, Error> {
        let target = self.modules()[reach.functions[0].module].target();
        let limit = match space {
            StateSpace::Shared if target.iter().any(|word| word.ends_with('a')) => {
                limits::SPECIFIC_SHARED_BYTES
            }
            StateSpace::Shared => limits::SHARED_BYTES,
            _ => limits::FRAME_BYTES,
        };
        // The gaps between variables do not count, as NVIDIA's assembler may choose an order with
        // fewer.
        let mut bytes = 0;
        for &id in &reach.variables {
            let module = &self.modules()[id.module];
            let variable = self.variable(id);
            if variable.declaration.space != space || variable.is_dynamic_shared() {
                continue;
            }
            let name = module.name(variable.declaration.name);
            offsets.insert(
                id,
                arena.place(name, variable.layout.size, variable.layout.align, padding),
            );
            bytes += variable.layout.size;
            if bytes > limit || arena.end > i32::MAX as u64 {
                let message = format!(
                    "with `{name:.200}`, the kernel's {} memory is past the limit of {limit} bytes",
                    space.name()
                );
                return Err(module.error(Problem::limit(variable.declaration.span, message)));
            }
        }
        Ok(arena)
    }
}
