//! Loads, stores and fences, and the hints to caches, which a CPU has no use for.

use softwarp_ir::{Access, Note, Op, Order, Scope, Space, Value, Var};
use softwarp_ptx::StateSpace::{self, Const, Global, Local, Param, Shared, SharedCluster};
use softwarp_ptx::Type::{self, *};
use softwarp_ptx::ast::Operand;

use super::Handler;
use crate::Result;
use crate::body::Cx;
use crate::instruction::{Form, Inst};

const STORABLE: [Type; 15] =
    [B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64];
/// The IR has no scope for a cluster: the next wider one orders all that it would.
pub(super) const SCOPES: [(&str, Scope); 4] = [
    ("cta", Scope::Block),
    ("cluster", Scope::Device),
    ("gpu", Scope::Device),
    ("sys", Scope::System),
];
pub(super) const PREFETCH_SIZES: [&str; 3] = ["L2::64B", "L2::128B", "L2::256B"];
const L1_PRIORITIES: [&str; 5] = [
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
];
const L2_PRIORITIES: [&str; 4] =
    ["L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"];

pub(super) fn handler(form: &Form) -> Option<Handler> {
    Some(match &*form.opcode {
        "ld" | "ldu" => load,
        "st" => store,
        "fence" | "membar" => fence,
        "prefetch" | "prefetchu" => prefetch,
        "applypriority" | "discard" => manage_line,
        "createpolicy" => create_policy,
        _ => return None,
    })
}

/// Takes `.L2::cache_hint` and the last operand, the policy, that goes with it.
pub(super) fn cache_hint(
    cx: &mut Cx<'_>,
    inst: &mut Inst<'_>,
    space: Option<StateSpace>,
) -> Result<()> {
    if matches!(space, None | Some(Global))
        && inst.flag("L2::cache_hint")
        && let Some(policy) = inst.take_last_operand()
    {
        cx.read(policy, B64)?;
    }
    Ok(())
}

/// What the modifiers of a load or a store say.
struct Transfer {
    space: Option<StateSpace>,
    ty: Type,
    count: usize,
    order: Order,
    scope: Scope,
}

impl Transfer {
    fn of(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<Self> {
        let space = inst.space(match inst.opcode {
            "ld" => &[Global, Shared, SharedCluster, Local, Param, Const],
            "st" => &[Global, Shared, SharedCluster, Local, Param],
            _ => &[Global],
        });
        let count = inst.vector();
        let ty = inst.ty(&STORABLE)?;
        let bytes = ty.bytes() as usize * count;
        if (ty == B128 && count > 1)
            || bytes > 32
            || (bytes == 32 && !matches!(space, None | Some(Global)))
        {
            return Err(inst.invalid("moves too wide a vector"));
        }
        let mut transfer = Self { space, ty, count, order: Order::Weak, scope: Scope::System };
        if inst.opcode != "ldu" {
            transfer.qualify(cx, inst)?;
        }
        Ok(transfer)
    }

    /// Takes the ordering, and the hints that may go with it.
    fn qualify(&mut self, cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
        let loads = inst.opcode == "ld";
        let cached = matches!(self.space, None | Some(Global));
        let shareable = matches!(self.space, None | Some(Global | Shared | SharedCluster));
        let non_coherent = loads && self.space == Some(Global) && inst.flag("nc");
        let one_way = if loads { ("acquire", Order::Acquire) } else { ("release", Order::Release) };
        let orders = [
            ("weak", Order::Weak),
            ("volatile", Order::Volatile),
            ("relaxed", Order::Relaxed),
            one_way,
        ];
        // How many of those the access may have. PTX 9.1 lets a local one be volatile.
        let allowed = if non_coherent {
            0
        } else if shareable {
            4
        } else {
            1 + usize::from(self.space == Some(Local) && cx.module.version() > (9, 0))
        };
        self.order = inst.choice(&orders[..allowed]).unwrap_or(Order::Weak);
        if !matches!(self.order, Order::Weak | Order::Volatile) {
            self.scope = inst.one_of(&SCOPES)?;
        }
        // `.mmio` takes no hints.
        if cached
            && (self.order, self.scope) == (Order::Relaxed, Scope::System)
            && inst.flag("mmio")
        {
            return Ok(());
        }
        if cached && loads {
            inst.any(&PREFETCH_SIZES);
        }
        if self.order == Order::Volatile {
            return Ok(());
        }
        let operators: &[&str] = match (self.order, loads) {
            (Order::Weak, true) if non_coherent => &["ca", "cg", "cs"],
            (Order::Weak, true) => &["ca", "cg", "cs", "lu", "cv"],
            (Order::Weak, false) => &["wb", "cg", "cs", "wt"],
            _ => &[],
        };
        match inst.any(operators) {
            // These go past every cache, and code uses them to signal between CTAs.
            Some("cv" | "wt") if shareable => self.order = Order::Volatile,
            // Before `.relaxed` existed, this was the way to pass a value beside its flag.
            Some("cg")
                if cached
                    && self.count > 1
                    && matches!(self.ty, U8 | U16 | U32 | U64)
                    && !non_coherent
                    && cx.module.syntax.architecture() < 70 =>
            {
                self.order = Order::Volatile
            }
            None if cached => {
                inst.any(&L1_PRIORITIES);
                if self.ty.bytes() as usize * self.count == 32 {
                    inst.any(&L2_PRIORITIES[..3]);
                }
            }
            _ => {}
        }
        cache_hint(cx, inst, self.space)
    }

    /// The size and number of the IR's elements.
    fn elements(&self) -> (u32, usize) {
        if self.ty == B128 { (8, 2) } else { (self.ty.bytes(), self.count) }
    }

    fn locate(&self, cx: &mut Cx<'_>, operand: &Operand) -> Result<(Access, Value)> {
        let address = cx.address(operand, self.space)?;
        let (size, count) = self.elements();
        Ok((
            Access { order: self.order, scope: self.scope, ..address.access(size, count) },
            address.base,
        ))
    }

    fn param_in_vars(&self, cx: &Cx<'_>, operand: &Operand) -> Option<(Vec<Var>, u32)> {
        let (size, count) = self.elements();
        (self.space == Some(Param)).then(|| cx.param_in_vars(operand, size, count)).flatten()
    }
}

fn load(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let is_non_coherent = inst.has("nc");
    let transfer = Transfer::of(cx, inst)?;
    let [d, a] = inst.args()?;
    let (size, count) = transfer.elements();
    if cx.is_formal(a, &cx.owner.syntax.signature.results) {
        return Err(cx.misfit(a, "is the function's result, which cannot be read"));
    }
    let values = match transfer.param_in_vars(cx, a) {
        Some((vars, offset)) => (0..count as u32)
            .map(|index| cx.read_bytes(&vars, offset + index * size, size))
            .collect(),
        None => {
            let (access, address) = transfer.locate(cx, a)?;
            if is_non_coherent {
                cx.note(Note::NonCoherent);
            }
            cx.load(access, address)
        }
    };
    if transfer.ty == B128 {
        cx.write_b128(d, &values)
    } else {
        cx.write_vector_wide(d, transfer.ty, &values)
    }
}

fn store(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let transfer = Transfer::of(cx, inst)?;
    let [a, b] = inst.args()?;
    let (size, count) = transfer.elements();
    if size * count as u32 == 32 && cx.elements(b).iter().any(Operand::is_sink) {
        return store_with_gaps(cx, &transfer, a, b);
    }
    let values = match transfer.ty {
        B128 => cx.read_b128(b)?.into_iter().collect(),
        ty => cx.read_vector_wide(b, ty, count)?,
    };
    if cx.is_formal(a, &cx.owner.syntax.signature.parameters) {
        return Err(cx.misfit(a, "is an input parameter, which cannot be written"));
    }
    if let Some((vars, offset)) = transfer.param_in_vars(cx, a) {
        for (index, value) in (0..).zip(values) {
            cx.write_bytes(&vars, offset + index * size, size, value);
        }
        return Ok(());
    }
    let (access, address) = transfer.locate(cx, a)?;
    if access.space == Space::Param && cx.owner.kernel.is_some() {
        return Err(cx.misfit(a, "is a kernel's parameter, which is read-only"));
    }
    cx.store(access, address, &values);
    Ok(())
}

/// A store of 256 bits that leaves out the elements given as `_`.
fn store_with_gaps(
    cx: &mut Cx<'_>,
    transfer: &Transfer,
    address: &Operand,
    list: &Operand,
) -> Result<()> {
    let elements = cx.elements(list);
    if elements.len() != transfer.count {
        let predicate = format!("must have {} elements here", transfer.count);
        return Err(cx.misfit(list, &predicate));
    }
    let (whole, base) = transfer.locate(cx, address)?;
    for (index, element) in (0..).zip(elements) {
        if !element.is_sink() {
            let value = cx.read_vector_wide(element, transfer.ty, 1)?;
            let address = cx.plus(base, index * i64::from(whole.size));
            cx.store(Access { count: 1, ..whole }, address, &value);
        }
    }
    Ok(())
}

fn fence(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.args::<0>()?;
    let (order, scope) = if inst.opcode == "membar" {
        (
            Order::Sequential,
            inst.one_of(&[("cta", Scope::Block), ("gl", Scope::Device), ("sys", Scope::System)])?,
        )
    } else {
        let orders = [
            ("sc", Order::Sequential),
            ("acq_rel", Order::AcquireRelease),
            ("acquire", Order::Acquire),
            ("release", Order::Release),
        ];
        (inst.choice(&orders).unwrap_or(Order::AcquireRelease), inst.one_of(&SCOPES)?)
    };
    cx.effect(Op::Fence(order, scope), &[]);
    Ok(())
}

fn prefetch(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    let uniform = inst.opcode == "prefetchu";
    let space = inst.space(if uniform { &[] } else { &[Global, Local] });
    if uniform || space == Some(Local) || inst.any(&L2_PRIORITIES[..2]).is_none() {
        inst.one_of(&[("L1", ()), ("L2", ())][..2 - usize::from(uniform)])?;
    }
    let [a] = inst.args()?;
    cx.address(a, space).map(drop)
}

/// `discard` leaves the bytes undetermined, and their old values are as good as any.
fn manage_line(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.require(if inst.opcode == "discard" { "L2" } else { "L2::evict_normal" })?;
    let [a, size] = inst.args()?;
    cx.address(a, inst.space(&[Global]))?;
    cx.immediate(size, 128..=128).map(drop)
}

fn create_policy(cx: &mut Cx<'_>, inst: &mut Inst<'_>) -> Result<()> {
    inst.ty(&[B64])?;
    let destination = if inst.flag("cvt") {
        inst.require("L2")?;
        let [d, property] = inst.args()?;
        cx.read(property, B64).map(|_| d)?
    } else {
        inst.any(&L2_PRIORITIES).ok_or_else(|| inst.invalid("needs an eviction priority"))?;
        inst.any(&L2_PRIORITIES[2..]);
        if inst.one_of(&[("range", true), ("fractional", false)])? {
            let [d, a, primary, total] = inst.args()?;
            cx.address(a, inst.space(&[Global]))?;
            cx.read_all([primary, total], U32).map(|_| d)?
        } else {
            let ([d], fraction) = inst.args_and_optional()?;
            fraction.map(|fraction| cx.read(fraction, F32)).transpose().map(|_| d)?
        }
    };
    let policy = cx.b64(0);
    cx.write(destination, B64, policy)
}
