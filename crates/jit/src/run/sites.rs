//! The places where compiled code calls Rust, and the general way to serve each.

use super::{Binding, Context};
use crate::layout::{ValueLayout, lane_of};
use softwarp_ir::analysis::Shape;
use softwarp_ir::{Binary, Collective, Loc, Op, Space, Type, eval};
use softwarp_machine::texture::DirectTexture;
use softwarp_machine::{
    FaultKind, LaneFault, Lanes, Mask, Simd, StopReason, WARP, Warp, lanes_of, routine,
};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a site asks for.
pub enum Task {
    /// To run an instruction.
    Run(Op, Loc),
    /// To move the data of an access whose address has been replaced by checked offsets and their start.
    PrecheckedAccess(Op),
    /// To renew the [`Binding`] at an offset in the frame, for the handle that is the argument.
    Bind { offset: u32, by_index: bool },
    /// To check the active lanes of loads and stores that share an address. The result is that address, with the
    /// `harmless` base in each row that is idle or at fault.
    Verify { accesses: Vec<(Op, Loc)>, harmless: u32 },
}

impl Task {
    /// Whether the kernel can be at fault here.
    pub fn may_fault(&self) -> bool {
        match *self {
            Task::Run(Op::Routine(routine), _) => routine.effects().reads,
            Task::Run(op, _) => !op.is_pure() && !matches!(op, Op::Collective(_) | Op::Special(_)),
            Task::Verify { .. } => true,
            Task::PrecheckedAccess(_) | Task::Bind { .. } => false,
        }
    }
}

/// Serves a site. The context must be that of the running block, and its operands must hold the site's.
pub(super) type Handler = unsafe extern "C" fn(&mut Context, &Site, Mask);

/// One call in compiled code.
#[repr(C)]
pub struct Site {
    /// First, where the code looks for it.
    handler: Handler,
    pub(super) task: Task,
    pub args: Vec<ValueLayout>,
    pub results: Vec<ValueLayout>,
    /// Whether anything reads the results.
    pub(super) results_used: bool,
}

impl Site {
    pub fn new(
        task: Task,
        args: Vec<ValueLayout>,
        results: Vec<ValueLayout>,
        results_used: bool,
        simd: Simd,
    ) -> Site {
        let special = match task {
            // The machine does better than lane by lane when all lanes update one address.
            Task::Run(Op::Atomic(_, access), _)
                if access.space != Space::Shared && args[0].shape.is_row_uniform() =>
            {
                None
            }
            Task::Run(op, _) | Task::PrecheckedAccess(op) => {
                gather_handler(op, results.first().map(|layout| layout.shape), simd)
            }
            Task::Bind { .. } => Some(bind as Handler),
            Task::Verify { .. } => None,
        };
        #[cfg(target_arch = "x86_64")]
        let special = special.or((simd >= Simd::Avx2).then_some(general_avx2 as Handler));
        Site { handler: special.unwrap_or(general), task, args, results, results_used }
    }
}

#[allow(unused_variables)]
fn gather_handler(op: Op, result: Option<Shape>, simd: Simd) -> Option<Handler> {
    #[cfg(target_arch = "x86_64")]
    if simd >= Simd::Avx2 {
        return super::gather::handler(op, result);
    }
    None
}

/// Whether an access with results of this shape can be a [`Task::PrecheckedAccess`].
pub fn has_gather_handler(op: Op, result: Option<Shape>, simd: Simd) -> bool {
    gather_handler(op, result, simd).is_some()
}

impl Context {
    /// The results and the arguments of a site.
    ///
    /// # Safety
    /// The site must be of the code that is running, and nothing else may refer to the operands meanwhile.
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
    let Task::Bind { offset, by_index } = site.task else { return };
    // SAFETY: this is a `Handler`, and the emitter has made room for the binding in each frame.
    unsafe {
        let handle = (*context.operands).b64()[0];
        let binding = Binding {
            handle,
            texture: DirectTexture::of(&*context.launch, handle, by_index).unwrap_or_default(),
        };
        context
            .frames
            .add(context.warp as usize * context.frame_size + offset as usize)
            .cast::<Binding>()
            .write_unaligned(binding);
    }
}

unsafe extern "C" fn general(context: &mut Context, site: &Site, mask: Mask) {
    // SAFETY: passed on from the caller.
    unsafe { serve(context, site, mask, false) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe extern "C" fn general_avx2(context: &mut Context, site: &Site, mask: Mask) {
    // SAFETY: passed on from the caller.
    unsafe { serve(context, site, mask, false) }
}

/// Serves any site. `expanded` says that the first argument already has a value for each lane.
///
/// # Safety
/// As for a [`Handler`].
#[inline(always)]
pub(super) unsafe fn serve(context: &mut Context, site: &Site, mask: Mask, expanded: bool) {
    // SAFETY: `run_block` has set these to things that outlive the call of the compiled code.
    let ((results, args), launch, block, kernel) =
        unsafe { (context.operands(site), &*context.launch, &*context.block, &*context.kernel) };
    let warp = Warp { launch, block, number: context.warp as usize };
    if let Task::Verify { .. } = site.task {
        results[0] = args[0];
    }
    let first = usize::from(expanded);
    for (layout, arg) in site.args[first..].iter().zip(&mut args[first..]) {
        layout.expand(arg);
    }
    if context.fault.is_none() {
        let work = AssertUnwindSafe(|| match &site.task {
            &Task::Run(op, loc) => {
                run(op, site, warp, mask, args, results).map_err(|fault| (fault, loc))
            }
            Task::PrecheckedAccess(_) | Task::Bind { .. } => {
                unreachable!("it has a handler of its own")
            }
            Task::Verify { accesses, .. } => accesses.iter().try_for_each(|&(op, loc)| {
                verify(op, warp, mask, &args[0]).map_err(|fault| (fault, loc))
            }),
        });
        context.fault = match catch_unwind(work) {
            Ok(done) => done.err().map(|(fault, loc)| warp.locate(fault, &kernel.info, loc)),
            Err(_) => Some(softwarp_machine::Fault::of_launch(
                &kernel.info.name,
                FaultKind::Internal("a routine panicked".into()),
            )),
        };
    }
    if context.fault.is_some() {
        launch.stop.raise(StopReason::Fault);
    }
    let served = if context.fault.is_some() { 0 } else { mask };
    match site.task {
        Task::Verify { harmless, .. } => {
            for base in (0..site.args[0].bases())
                .filter(|&base| served & site.args[0].lanes_of_base(base) == 0)
            {
                results[0].b64_mut()[base as usize] = harmless.into();
            }
        }
        // Zero is within the bounds that the code assumes of any result.
        _ if served == 0 => results.fill(Lanes::ZERO),
        _ => site
            .results
            .iter()
            .zip(results)
            .for_each(|(layout, result)| layout.compress(result, mask)),
    }
}

fn verify(op: Op, warp: Warp, mask: Mask, address: &Lanes) -> Result<(), LaneFault> {
    let Some(access) = op.access() else { return Ok(()) };
    let size = u64::from(warp.block.shared_size());
    let bad = |&lane: &usize| {
        let at = address.b32()[lane].wrapping_add_signed(access.offset);
        !at.is_multiple_of(access.bytes()) || u64::from(at) + u64::from(access.bytes()) > size
    };
    // The machine has the words for it.
    let (Some(lane), mut values) = (lanes_of(mask).find(bad), [Lanes::ZERO; 8]) else {
        return Ok(());
    };
    match op {
        Op::Load(_) => warp.load(access, 1 << lane, address, &mut values),
        _ => warp.store(access, 1 << lane, address, &values),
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
    let fail = |kind| Err(LaneFault { lane: mask.trailing_zeros() as usize, kind });
    match op {
        Op::Load(access) => return warp.load(access, mask, &args[0], results),
        Op::Store(access) => return warp.store(access, mask, &args[0], &args[1..]),
        Op::Atomic(op, access) => {
            return warp.atomic(op, access, mask, &args[0], &args[1..], results);
        }
        Op::Routine(routine) => return routine::run(routine, warp, mask, args, results),
        Op::Trap(trap) => return fail(FaultKind::Trap(trap)),
        Op::Special(special) => results[0] = Lanes::from_b64(|_| warp.special(special, 0)),
        Op::Collective(collective) => {
            results[0] = together(collective, site.args[1].ty, mask, args)
        }
        Op::Binary(Binary::MulHighU) if site.args[0].ty == Type::B64 => {
            results[0] = wide(Binary::MulHighU, mask, args)
        }
        Op::Binary(op) if site.args[0].ty == Type::B64 => results[0] = wide(op, mask, args),
        _ => {
            for lane in lanes_of(mask) {
                let operands: [u64; 3] = std::array::from_fn(|index| {
                    site.args.get(index).map_or(0, |layout| lane_of(&args[index], layout.ty, lane))
                });
                match (
                    eval::arithmetic(op, site.args[0].ty, &operands[..args.len()]),
                    site.results[0].ty,
                ) {
                    (Some(bits), Type::B32) => results[0].b32_mut()[lane] = bits as u32,
                    (Some(bits), Type::B64) => results[0].b64_mut()[lane] = bits,
                    _ => {
                        return fail(FaultKind::Internal(format!(
                            "compiled code asked for {op:?}"
                        )));
                    }
                }
            }
        }
    }
    Ok(())
}

/// The 64-bit arithmetic that vector units lack.
#[inline(always)]
fn wide(op: Binary, mask: Mask, args: &[Lanes]) -> Lanes {
    let mut result = Lanes::ZERO;
    lanes_of(mask).for_each(|lane| {
        result.b64_mut()[lane] =
            eval::binary(op, Type::B64, args[0].b64()[lane], args[1].b64()[lane])
    });
    result
}

/// A collective whose members are all among the active lanes.
#[inline(always)]
fn together(collective: Collective, ty: Type, mask: Mask, args: &[Lanes]) -> Lanes {
    let (members, values) = (|lane: usize| args[0].b32()[lane] & mask, &args[1]);
    match collective {
        Collective::Sync => Lanes::ZERO,
        Collective::Ballot => Lanes::from_b32(|lane| values.pred() & members(lane)),
        Collective::Shuffle => Lanes::from_b32(|lane| {
            let source = args[2].b32()[lane] as usize % WARP;
            values.b32()[source] & (members(lane) >> source & 1).wrapping_neg()
        }),
        Collective::Match => {
            let keys = Lanes::from_b64(|lane| lane_of(values, ty, lane));
            let keys = keys.b64();
            Lanes::from_b32(|lane| {
                members(lane)
                    & (0..WARP)
                        .fold(0, |same, other| same | u32::from(keys[other] == keys[lane]) << other)
            })
        }
        Collective::Reduce(op) => Lanes::from_b32(|lane| {
            let own = lanes_of(members(lane)).map(|member| u64::from(values.b32()[member]));
            own.reduce(|a, b| eval::binary(op, Type::B32, a, b)).unwrap_or(0) as u32
        }),
    }
}
