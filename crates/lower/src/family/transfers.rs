//! `cp.async` and `ldmatrix` as plain loads and stores, which is how observers see them.
//!
//! Each is lowered to a routine, which is far quicker to run and to compile. The routines are
//! spelled out only after products have been fused, since that goes by basic blocks and must come
//! out the same with and without observers.

use softwarp_ir::{
    self as ir, Access, AsyncCopy, Binary, Compare, Inst, Op, Order, Routine, Space, Terminator,
    Value, Values,
};

use super::matrix::load_rows;
use crate::body::{Address, Cx};

/// Replaces each [`Routine::AsyncCopy`] and [`Routine::LoadTiles`] of a whole function.
pub(crate) fn spell_out(cx: &mut Cx<'_>) {
    for block in cx.function.blocks.keys() {
        let data = &mut cx.function.blocks[block];
        let insts = std::mem::take(&mut data.insts);
        let terminator = std::mem::replace(&mut data.terminator, Terminator::Exit);
        let terminator_loc = data.loc;
        cx.switch_to(block);
        for inst in insts {
            append(cx, inst);
        }
        // The block may have become several.
        let last = cx.current();
        let data = &mut cx.function.blocks[last];
        data.terminator = terminator;
        data.loc = terminator_loc;
    }
}

fn append(cx: &mut Cx<'_>, mut inst: Inst) {
    cx.loc = inst.loc;
    match inst.op {
        Op::Routine(Routine::AsyncCopy(form)) => return copy(cx, form, &inst.args),
        Op::Routine(Routine::LoadTiles(tiles, offset)) => {
            let address = Address { space: Space::Shared, base: inst.args[0], offset };
            inst.args = load_rows(cx, tiles, address);
            inst.op = Op::Routine(Routine::RowsToFragments(tiles));
        }
        _ => {}
    }
    let block = cx.current();
    cx.function.blocks[block].insts.push(inst);
}

fn access(address: Address, size: u32, count: usize) -> Access {
    Access { order: Order::Async, ..address.access(size, count) }
}

fn copy(cx: &mut Cx<'_>, form: AsyncCopy, args: &[Value]) {
    let to = Address { space: Space::Shared, base: args[0], offset: form.shared_offset };
    let from = Address { space: Space::Global, base: args[1], offset: form.global_offset };
    let length = args[2];
    let words = usize::from(form.bytes / 4);
    let whole = cx.b32(form.bytes.into());
    if length == whole {
        let values = cx.load(access(from, 4, words), from.base);
        return cx.store(access(to, 4, words), to.base, &values);
    }

    // Lanes that read less than the whole store zeros first.
    let zero = cx.b32(0);
    let vars: Vec<_> = (0..words).map(|_| cx.holding(zero)).collect();
    let is_whole = cx.compare(Compare::LeU, whole, length);
    cx.only_if(is_whole, |cx| {
        let values = cx.load(access(from, 4, words), from.base);
        for (&var, value) in vars.iter().zip(values) {
            cx.set(var, value);
        }
    });
    let values: Values = vars.iter().map(|&var| cx.get(var)).collect();
    cx.store(access(to, 4, words), to.base, &values);

    // A length of 0 wraps round.
    let last = cx.plus(length, -1);
    let is_partial = cx.compare_imm(Compare::LtU, last, u64::from(form.bytes) - 1);
    cx.only_if(is_partial, |cx| copy_bytes(cx, to, from, length));
}

/// Copies `length` bytes, at least one, singly: those after them may be outside the allocation.
fn copy_bytes(cx: &mut Cx<'_>, to: Address, from: Address, length: Value) {
    let zero = cx.b32(0);
    let counter = cx.holding(zero);
    let again = cx.new_block();
    let done = cx.new_block();
    cx.fall_into(again);
    let index = cx.get(counter);
    let wide_index = cx.resize(index, ir::Type::B64, false);
    let source = cx.binary(Binary::Add, from.base, wide_index);
    let destination = cx.binary(Binary::Add, to.base, index);
    let byte = cx.load(access(from, 1, 1), source);
    cx.store(access(to, 1, 1), destination, &byte);
    let next = cx.plus(index, 1);
    cx.set(counter, next);
    let more = cx.compare(Compare::LtU, next, length);
    cx.branch(more, again, done);
    cx.switch_to(done);
}
