//! The places where compiled code calls Rust, and the general way to serve each.

use super::{Binding, Context, tensor};
use crate::layout::ValueLayout;
use crate::target::Target;
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Binary, Loc, Op, Space, Type, eval};
use softwarp_machine::access::ValidRange;
use softwarp_machine::routine::steps::Step;
use softwarp_machine::texture::DirectTexture;
use softwarp_machine::{
    Fault, FaultKind, LaneFault, Lanes, Level, Mask, StopReason, Warp, collective, lanes_of,
    routine,
};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a site asks for.
pub enum Task {
    /// To run an instruction.
    Run(Op, Loc),
    /// To renew the [`Binding`] at an offset in the frame, for the handle that is the argument.
    Bind { offset: u32, by_index: bool },
    /// To check the active lanes of loads and stores that share an address. The result is that
    /// address, with the `idle_base` in each row that has no active lane.
    Verify { accesses: Vec<(Op, Loc)>, idle_base: u32 },
    /// To run tensor-core instructions on the frame.
    Tensor(Vec<Step>),
}

impl Task {
    /// Whether the kernel can be at fault here.
    pub fn may_fault(&self) -> bool {
        match *self {
            Task::Run(Op::Routine(routine), _) => routine.effects().reads,
            Task::Run(op, _) => !op.is_pure() && !matches!(op, Op::Collective(_) | Op::Special(_)),
            Task::Verify { .. } => true,
            Task::Tensor(ref steps) => steps.iter().any(Step::may_fault),
            Task::Bind { .. } => false,
        }
    }
}

/// Serves a site. The context must be that of the running CTA, and its operands must hold the
/// site's.
pub(super) type Handler = unsafe extern "C" fn(&mut Context, &Site, Mask);

/// One call in compiled code.
#[repr(C)]
pub struct Site {
    /// First, where the code looks for it.
    handler: Handler,
    /// The vector instructions to serve it with.
    level: Level,
    pub(super) task: Task,
    pub args: Vec<ValueLayout>,
    pub results: Vec<ValueLayout>,
}

impl Site {
    pub fn new(
        task: Task,
        args: Vec<ValueLayout>,
        results: Vec<ValueLayout>,
        target: Target,
    ) -> Site {
        let level = Level::at_most(target.simd);
        let result = results.first().map(|layout| layout.shape);
        let handler = match task {
            Task::Run(op, _)
                if has_gather_handler(op, result, target) && !is_contended(op, args[0].shape) =>
            {
                gather_handler(op, level).unwrap_or(general)
            }
            Task::Bind { .. } => bind,
            Task::Tensor(_) => tensor::serve,
            _ => general,
        };
        Site { handler, level, task, args, results }
    }
}

/// Whether a target has a handler for an access, given the shape of its results.
pub fn has_gather_handler(op: Op, result: Option<Shape>, target: Target) -> bool {
    let Some(access) = op.access() else { return false };
    let has_form = match op {
        Op::Atomic(..) => access.size >= 4 && access.count == 1,
        // The handlers give a value for each lane, and have no time to pick bases out of those.
        Op::Load(_) if result != Some(Shape::Varying) => false,
        _ => access.count <= 4 && access.bytes() <= 16 && !access.is_indivisible(),
    };
    target.has_gather_handlers && has_form && access.space != Space::Param
}

/// Whether this is an atomic on one global address for each row. The machine makes one of the
/// host's atomic operations serve all those lanes, which is better than any handler.
pub fn is_contended(op: Op, address: Shape) -> bool {
    matches!(op, Op::Atomic(_, access) if access.space != Space::Shared) && address.is_row_uniform()
}

/// That handler, if this processor can run it.
#[cfg(target_arch = "x86_64")]
fn gather_handler(op: Op, level: Level) -> Option<Handler> {
    level.has_avx2().then(|| super::gather::handler(op))
}

#[cfg(not(target_arch = "x86_64"))]
fn gather_handler(_: Op, _: Level) -> Option<Handler> {
    None
}

impl Context {
    /// The results and the arguments of a site.
    ///
    /// # Safety
    /// The site must be of the code that is running, and nothing else may refer to the operands
    /// meanwhile.
    #[inline(always)]
    pub(super) unsafe fn operands<'a>(&self, site: &Site) -> (&'a mut [Lanes], &'a mut [Lanes]) {
        // SAFETY: there is room for the operands of the largest site.
        let all = unsafe {
            std::slice::from_raw_parts_mut(self.operands, site.results.len() + site.args.len())
        };
        all.split_at_mut(site.results.len())
    }
}

unsafe extern "C" fn bind(context: &mut Context, site: &Site, _: Mask) {
    let Task::Bind { offset, by_index } = site.task else { unreachable!("it binds no texture") };
    // SAFETY: this is a `Handler`, and the emitter has made room for the binding in each frame.
    unsafe {
        let handle = (*context.operands).b64()[0];
        // The default has no channels, which tells the code that the texture is not direct.
        let texture = DirectTexture::of(&*context.launch, handle, by_index).unwrap_or_default();
        let frame = context.frames.add(context.warp as usize * context.frame_size);
        frame.add(offset as usize).cast::<Binding>().write_unaligned(Binding { handle, texture });
    }
}

unsafe extern "C" fn general(context: &mut Context, site: &Site, mask: Mask) {
    // SAFETY: passed on from the caller.
    unsafe { serve(context, site, mask, 0) }
}

/// Serves a site that runs or verifies. The first `expanded` arguments already have a value for
/// each lane.
///
/// # Safety
/// As for a [`Handler`].
#[inline]
pub(super) unsafe fn serve(context: &mut Context, site: &Site, mask: Mask, expanded: usize) {
    // SAFETY: passed on from the caller.
    site.level.run(
        #[inline(always)]
        || unsafe { serve_at_level(context, site, mask, expanded) },
    )
}

#[inline(always)]
unsafe fn serve_at_level(context: &mut Context, site: &Site, mask: Mask, expanded: usize) {
    // SAFETY: the caller's promise.
    let (results, args) = unsafe { context.operands(site) };
    // SAFETY: the context points to things that outlive the call of the compiled code.
    let (launch, cta) = unsafe { (&*context.launch, &*context.cta) };
    let warp = Warp { launch, cta, number: context.warp as usize };

    if let Task::Verify { idle_base, .. } = site.task {
        results[0] = with_idle_rows_at(idle_base, &args[0], site.args[0], mask);
    }
    for (layout, arg) in site.args[expanded..].iter().zip(&mut args[expanded..]) {
        layout.expand(arg);
    }

    // A panic must not unwind into compiled code.
    let outcome = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || match &site.task {
            &Task::Run(op, loc) => {
                run(op, site, warp, mask, args, results).map_err(|fault| (fault, loc))?;
                for (layout, result) in site.results.iter().zip(&mut *results) {
                    layout.compress(result, mask);
                }
                Ok(())
            }
            Task::Verify { accesses, .. } => accesses.iter().try_for_each(|&(op, loc)| {
                verify(op, warp, mask, &args[0]).map_err(|fault| (fault, loc))
            }),
            _ => unreachable!("it has a handler of its own"),
        },
    ));
    match outcome {
        Ok(Ok(())) => return,
        Ok(Err(fault)) => record_failure(context, warp, Some(fault)),
        Err(_) => record_failure(context, warp, None),
    }
    // After a panic where no fault was expected, the code runs on to its next test of the stop
    // flag.
    results.fill(Lanes::ZERO);
}

/// Stops the launch for a lane's fault, or with `None` for a panic.
#[cold]
pub(super) fn record_failure(context: &mut Context, warp: Warp, fault: Option<(LaneFault, Loc)>) {
    // SAFETY: the kernel outlives the call of the compiled code.
    let info = unsafe { &(*context.kernel).info };
    context.fault.get_or_insert(match fault {
        Some((fault, loc)) => warp.locate(fault, info, loc),
        None => Fault::of_launch(&info.name, FaultKind::Internal("a routine panicked".into())),
    });
    warp.launch.stop.raise(StopReason::Fault);
}

/// A stored linear value, with another base in each row that has no active lane.
fn with_idle_rows_at(base: u32, stored: &Lanes, layout: ValueLayout, mask: Mask) -> Lanes {
    let mut moved = *stored;
    for row in (0..layout.bases()).filter(|&row| mask & layout.lanes_of_base(row) == 0) {
        moved.b64_mut()[row as usize] = base.into();
    }
    moved
}

/// Finds the fault, if any, that a shared load or store would have.
fn verify(op: Op, warp: Warp, mask: Mask, addresses: &Lanes) -> Result<(), LaneFault> {
    let access = op.access().expect("a group has only accesses");
    let shared = ValidRange::of_size(warp.cta.shared_size().into());
    let is_at_fault = |&lane: &usize| {
        let address = addresses.b32()[lane].wrapping_add_signed(access.offset);
        !shared.admits(address.into(), access.bytes())
    };
    let Some(lane) = lanes_of(mask).find(is_at_fault) else { return Ok(()) };
    // Make that lane's access, which touches nothing, so that the machine builds the fault.
    let mut values = vec![Lanes::ZERO; access.count.into()];
    match op {
        Op::Load(_) => warp.load(access, 1 << lane, addresses, &mut values),
        _ => warp.store(access, 1 << lane, addresses, &values),
    }
}

#[inline(always)]
fn run(
    op: Op,
    site: &Site,
    warp: Warp,
    mask: Mask,
    args: &[Lanes],
    results: &mut [Lanes],
) -> Result<(), LaneFault> {
    match op {
        Op::Load(access) => warp.load(access, mask, &args[0], results)?,
        Op::Store(access) => warp.store(access, mask, &args[0], &args[1..])?,
        Op::Atomic(op, access) => warp.atomic(op, access, mask, &args[0], &args[1..], results)?,
        Op::Routine(routine) => routine::run(routine, warp, mask, args, results)?,
        Op::Trap(trap) => {
            let lane = mask.trailing_zeros() as usize;
            return Err(LaneFault { lane, kind: FaultKind::Trap(trap) });
        }
        Op::Special(special) => results[0] = Lanes::from_b64(|_| warp.special(special, 0)),
        Op::Collective(collective) => {
            let operands = [&args[0], &args[1], &args[args.len() - 1]];
            results[0] = collective::evaluate(collective, site.args[1].ty, mask, &operands)
        }
        // Hashes and divisions by a constant are made of this one, so it gets a loop of its own.
        Op::Binary(Binary::MulHighU) if site.args[0].ty == Type::B64 => {
            results[0] = wide(Binary::MulHighU, mask, args)
        }
        Op::Binary(op) if site.args[0].ty == Type::B64 => results[0] = wide(op, mask, args),
        _ => arithmetic(op, site, mask, args, &mut results[0]),
    }
    Ok(())
}

/// The 64-bit arithmetic that vector units lack.
#[inline(always)]
fn wide(op: Binary, mask: Mask, args: &[Lanes]) -> Lanes {
    let mut result = Lanes::ZERO;
    for lane in lanes_of(mask) {
        result.b64_mut()[lane] =
            eval::binary(op, Type::B64, args[0].b64()[lane], args[1].b64()[lane]);
    }
    result
}

/// Any other arithmetic that the target lacks.
#[inline(never)]
fn arithmetic(op: Op, site: &Site, mask: Mask, args: &[Lanes], result: &mut Lanes) {
    let mut operands = [0; 3];
    for lane in lanes_of(mask) {
        for ((operand, arg), layout) in operands.iter_mut().zip(args).zip(&site.args) {
            *operand = arg.get(layout.ty, lane);
        }
        let bits = eval::arithmetic(op, site.args[0].ty, &operands[..args.len()]);
        match (bits, site.results[0].ty) {
            (Some(bits), Type::B32) => result.b32_mut()[lane] = bits as u32,
            (Some(bits), Type::B64) => result.b64_mut()[lane] = bits,
            _ => unreachable!("compiled code asked for {op:?}"),
        }
    }
}
