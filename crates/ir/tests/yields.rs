//! Which loops yield, and how soon.

use softwarp_ir::analysis::{Flow, YieldPoints};
use softwarp_ir::*;

/// The budgets of the loops that may wait, in a kernel that runs `body` until it gives true.
/// `body` gets the number of turns so far.
fn budgets(body: impl FnOnce(&mut Builder, Value) -> Value) -> Vec<u32> {
    let mut info = Info::default();
    let mut b = Builder::new(info.locations.places.push(Location::default()));
    let turns = b.var(Type::B32);
    let again = b.new_block();
    let after = b.new_block();
    b.fall_into(again);
    let turn = b.get(turns);
    let next = b.binary_imm(Binary::Add, turn, 1);
    b.set(turns, next);
    let done = body(&mut b, turn);
    b.branch(done, after, again);
    b.switch_to(after);

    let mut functions = PrimaryMap::new();
    let entry = functions.push(b.function);
    let kernel = Kernel::new(Program { info, functions, entry }, Options::default()).unwrap();
    let points = YieldPoints::new(&kernel.body, &Flow::new(&kernel.body));
    points.wait_loops().iter().map(|wait_loop| wait_loop.budget).collect()
}

fn shared(order: Order) -> Access {
    Access { order, ..Access::weak(Space::Shared, 4) }
}

fn is_set(b: &mut Builder, order: Order) -> Value {
    let address = b.b32(0);
    let word = b.load(shared(order), address)[0];
    b.compare_imm(Compare::Ne, word, 0)
}

#[test]
fn a_counted_loop_never_yields_whatever_it_reads() {
    let counted = budgets(|b, turn| {
        let set = is_set(b, Order::Volatile);
        let after = b.begin_if(set);
        b.store(shared(Order::Weak), turn, &[turn]);
        b.fall_into(after);
        b.compare_imm(Compare::Eq, turn, 1000)
    });
    assert_eq!(counted, []);
}

#[test]
fn a_guess_chooses_only_the_size_of_the_budget() {
    let polling = budgets(|b, _| is_set(b, Order::Acquire));
    let fenced = budgets(|b, _| {
        b.effect(Op::Fence(Order::Sequential, Scope::Device), &[]);
        is_set(b, Order::Weak)
    });
    let searching = budgets(|b, _| is_set(b, Order::Weak));
    assert!(polling[0] < fenced[0] && fenced[0] < searching[0]);

    let taking_tickets = budgets(|b, _| {
        let operands = [b.b32(0), b.b32(1)];
        let add = Op::Atomic(Atomic::Integer(Binary::Add), shared(Order::Relaxed));
        let ticket = b.value(add, &operands, Type::B32);
        b.compare_imm(Compare::Eq, ticket, 0)
    });
    assert_eq!(taking_tickets, polling);
}

#[test]
fn a_poll_that_only_steers_lanes_still_counts() {
    let by_active_mask = budgets(|b, _| {
        let lanes = b.var(Type::B32);
        let set = is_set(b, Order::Volatile);
        let after = b.begin_if(set);
        let here = b.value(Op::ActiveMask, &[], Type::B32);
        b.set(lanes, here);
        b.fall_into(after);
        let lanes = b.get(lanes);
        b.compare_imm(Compare::Eq, lanes, u32::MAX.into())
    });
    assert_eq!(by_active_mask.len(), 1);
}

#[test]
fn a_loop_with_no_way_out_yields_if_it_reads() {
    let serving = budgets(|b, _| {
        is_set(b, Order::Acquire);
        b.pred(false)
    });
    assert_eq!(serving.len(), 1);
}

#[test]
fn only_what_a_loop_reads_itself_counts() {
    // The inner loop's count comes from what the outer one read in its last turn.
    let nested = budgets(|b, _| {
        let count = b.var(Type::B32);
        let inner = b.new_block();
        let after = b.new_block();
        b.fall_into(inner);
        is_set(b, Order::Weak);
        let left = b.get(count);
        let fewer = b.binary_imm(Binary::Sub, left, 1);
        b.set(count, fewer);
        let done = b.compare_imm(Compare::Eq, left, 0);
        b.branch(done, after, inner);
        b.switch_to(after);
        let address = b.b32(4);
        let word = b.load(shared(Order::Weak), address)[0];
        b.set(count, word);
        b.compare_imm(Compare::Eq, word, 7)
    });
    assert_eq!(nested.len(), 1);
}
