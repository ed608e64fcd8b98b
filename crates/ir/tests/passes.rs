//! What the passes and analyses make of small programs. That results stay right is tested on whole
//! kernels elsewhere.

use softwarp_ir::analysis::{Flow, Geometry, Indexed, Linear, Shape, Shapes};
use softwarp_ir::*;

fn program(functions: Vec<Function>) -> Program {
    Program {
        info: Info::default(),
        functions: functions.into_iter().collect(),
        entry: FuncId::new(0),
    }
}

fn kernel(build: impl FnOnce(&mut Builder)) -> Kernel {
    let mut b = Builder::new(Loc::new(0));
    build(&mut b);
    let kernel = Kernel::new(program(vec![b.function]), Options::default()).unwrap();
    verify(&kernel.body).unwrap();
    kernel
}

fn param(b: &mut Builder, offset: u32, size: u8) -> Value {
    let at = b.b32(offset);
    b.load(Access::weak(Space::Param, size), at)[0]
}

fn store(b: &mut Builder, value: Value) {
    let at = param(b, 0, 8);
    b.store(Access::weak(Space::Global, (b.ty(value).bits() / 8) as u8), at, &[value]);
}

/// The shape of each stored value.
fn stored_shapes(kernel: &Kernel, block: [u32; 3]) -> Vec<Shape> {
    let geometry = Geometry::new([100, 1, 1], block);
    let kernel = kernel.specialised(geometry).unwrap();
    let shapes = Shapes::new(&kernel, &Flow::new(&kernel.body), Some(geometry));
    let stores = kernel.body.insts().filter(|inst| matches!(inst.op, Op::Store(_)));
    stores.map(|inst| shapes.of(&kernel.body.values, inst.args[1])).collect()
}

/// Counts up to `limit`, storing the counter in the loop and after it.
fn count_to(b: &mut Builder, limit: Value) {
    let counter = b.var(Type::B32);
    let body = b.new_block();
    let after = b.new_block();
    b.fall_into(body);
    let old = b.get(counter);
    let new = b.binary_imm(Binary::Add, old, 1);
    b.set(counter, new);
    store(b, new);
    let again = b.compare(Compare::LtS, new, limit);
    b.branch(again, body, after);
    b.switch_to(after);
    store(b, new);
}

#[test]
fn a_counter_is_uniform_after_its_loop_only_if_lanes_leave_together() {
    let together = kernel(|b| {
        let limit = param(b, 8, 4);
        count_to(b, limit);
    });
    let apart = kernel(|b| {
        let limit = b.special(Special::Thread(0));
        count_to(b, limit);
    });
    let uniform = |kernel| {
        stored_shapes(kernel, [64, 1, 1]).into_iter().map(Shape::is_uniform).collect::<Vec<_>>()
    };
    assert_eq!((uniform(&together), uniform(&apart)), (vec![true, true], vec![true, false]));
}

#[test]
fn a_stride_crosses_an_extension_only_if_it_cannot_wrap() {
    let kernel = kernel(|b| {
        let thread = b.special(Special::Thread(0));
        let unknown = param(b, 8, 4);
        for index in [thread, b.binary(Binary::Add, thread, unknown)] {
            let wide = b.unary(Unary::SignExtend, index);
            let bytes = b.binary_imm(Binary::Mul, wide, 4);
            store(b, bytes);
        }
    });
    let shapes = stored_shapes(&kernel, [64, 1, 1]);
    assert!(matches!(shapes[0], Shape::Linear(Linear { stride: 4, rows: false, .. })));
    assert_eq!(
        shapes[1],
        Shape::Indexed(Indexed { rows: false, stride: Some(1), signed: true, scale: 4 })
    );
}

#[test]
fn the_second_axis_is_as_regular_as_the_block() {
    let kernel = kernel(|b| {
        let y = b.special(Special::Thread(1));
        store(b, y);
    });
    let shapes =
        [[32, 8, 1], [16, 16, 1], [12, 4, 1]].map(|block| stored_shapes(&kernel, block)[0]);
    assert_eq!(shapes, [Shape::UNIFORM, Shape::row_uniform(true), Shape::Varying]);
}

#[test]
fn a_sum_in_a_loop_is_made_canonical_once_after_it() {
    let kernel = kernel(|b| {
        let sum = b.var(Type::B32);
        let body = b.new_block();
        let after = b.new_block();
        b.fall_into(body);
        let old = b.get(sum);
        let term = param(b, 8, 4);
        let limit = param(b, 12, 4);
        let raw = b.float(Float::Add, false, &[old, term]);
        let new = b.unary(Unary::Canonical, raw);
        b.set(sum, new);
        let again = b.compare(Compare::FLt, new, limit);
        b.branch(again, body, after);
        b.switch_to(after);
        store(b, new);
    });
    let flow = Flow::new(&kernel.body);
    let fixes = |(block, data): (Block, &BlockData)| {
        let count = data.insts.iter().filter(|inst| inst.op == Op::Unary(Unary::Canonical)).count();
        vec![flow.innermost(block).is_some(); count]
    };
    assert_eq!(kernel.body.blocks.iter().flat_map(fixes).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_variable_that_nothing_wrote_is_zero() {
    let kernel = kernel(|b| {
        let unwritten = b.var(Type::B32);
        let value = b.get(unwritten);
        store(b, value);
    });
    assert_eq!(kernel.body.values.constant(kernel.body.insts().last().unwrap().args[1]), Some(0));
}

#[test]
fn calls_that_double_at_each_level_do_not_make_the_kernel_explode() {
    let function = |level: usize| {
        let mut b = Builder::new(Loc::new(0));
        let one = b.b32(1);
        store(&mut b, one);
        (0..if level < 40 { 2 } else { 0 })
            .for_each(|_| b.effect(Op::Call(FuncId::new(level + 1)), &[]));
        b.terminate(Terminator::Return(Vec::new()));
        b.function
    };
    let kernel =
        Kernel::new(program((0..=40).map(function).collect()), Options::default()).unwrap();
    verify(&kernel.body).unwrap();
    assert!(kernel.body.size() < 200_000 && !kernel.uses_stack);
}

#[test]
fn loops_may_nest_only_so_deep() {
    let nested = |depth: usize| {
        let mut b = Builder::new(Loc::new(0));
        let thread = b.special(Special::Thread(0));
        let mut headers = Vec::new();
        let again = b.compare_imm(Compare::Eq, thread, 99);
        for _ in 0..depth {
            let header = b.new_block();
            b.fall_into(header);
            headers.push(header);
            store(&mut b, thread);
        }
        for header in headers.into_iter().rev() {
            let after = b.new_block();
            b.branch(again, header, after);
            b.switch_to(after);
        }
        Kernel::new(program(vec![b.function]), Options::default())
            .map(drop)
            .map_err(|error| error.limit)
    };
    assert_eq!((nested(200), nested(300)), (Ok(()), Err(256)));
}

#[test]
fn a_variable_needs_a_parameter_only_where_ways_disagree() {
    let kernel = kernel(|b| {
        let thread = b.special(Special::Thread(0));
        let vars: Vec<Var> = (0..100).map(|_| b.var(Type::B32)).collect();
        vars.iter().for_each(|&var| b.set(var, thread));
        for (number, &var) in (0..).zip(&vars[..10]) {
            let here = b.compare_imm(Compare::Eq, thread, number);
            let after = b.begin_if(here);
            let other = b.special(Special::Clock);
            let other = b.unary(Unary::Truncate, other);
            b.set(var, other);
            b.fall_into(after);
        }
        for var in vars {
            let value = b.get(var);
            store(b, value);
        }
    });
    assert_eq!(kernel.body.blocks.values().map(|block| block.params.len()).sum::<usize>(), 10);
}

#[test]
fn recursive_calls_may_keep_only_so_many_variables() {
    let keeping = |count: usize| {
        let mut b = Builder::new(Loc::new(0));
        let vars: Vec<Var> = (0..count).map(|_| b.var(Type::B32)).collect();
        (0..count).for_each(|_| b.effect(Op::Call(FuncId::new(0)), &[]));
        for var in vars {
            let value = b.get(var);
            store(&mut b, value);
        }
        Kernel::new(program(vec![b.function]), Options::default())
            .map(drop)
            .map_err(|error| error.limit)
    };
    assert_eq!((keeping(20), keeping(1100)), (Ok(()), Err(1 << 20)));
}

#[test]
fn the_verifier_refuses_a_value_of_the_wrong_width() {
    let mut b = Builder::new(Loc::new(0));
    let narrow = b.special(Special::Lane);
    let wide = b.b64(1);
    b.binary(Binary::Add, narrow, wide);
    assert!(verify(&b.function).unwrap_err().problem.contains("takes [B32, B64]"));
}
