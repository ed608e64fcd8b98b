//! What an image says of its kernels and variables, and how modules link.

use std::sync::Arc;

use softwarp_lower::{Error, Image, Module, Needs, Options, Placement, Source, VariableKind};

fn link(modules: &[&str]) -> Result<Image, Error> {
    let load = |(index, items)| {
        let text = format!(".version 8.0 .target sm_80 .address_size 64\n{items}");
        Module::load(Source::new(format!("{index}.ptx"), text)).map(Arc::new)
    };
    Image::link(modules.iter().enumerate().map(load).collect::<Result<_, _>>()?)
}

#[test]
fn parameters_are_aligned() {
    let image =
        link(&[".entry k(.param .u8 a, .param .u64 .ptr .align 64 b, .param .align 16 .b8 c[20]) .maxntid 8, 4 {}"])
            .unwrap();
    let kernel = &image.kernels()[0];
    let places: Vec<_> = kernel
        .parameters
        .iter()
        .map(|parameter| (parameter.offset, parameter.size, parameter.pointer))
        .collect();
    assert_eq!(places, [(0, 1, false), (8, 8, true), (16, 20, false)]);
    assert_eq!((kernel.parameter_bytes, kernel.max_threads, kernel.line), (36, Some([8, 4, 1]), 2));
}

#[test]
fn a_kernel_needs_only_the_memory_that_it_reaches() {
    let image =
        link(&[".shared .b8 unused[999]; .shared .b8 flag; .extern .shared .align 32 .b8 rest[];
        .func f() { .shared .f64 sum; .local .b8 own[24]; st.shared.f64 [sum], 0.0; }
        .entry k() { st.shared.b8 [flag], 1; st.shared.b8 [rest], 1; call f; }"])
        .unwrap();
    assert_eq!(
        image.needs(0),
        Ok(Needs { shared_bytes: 16, dynamic_shared: true, local_bytes: 24, ..Needs::default() })
    );
    let layout = |padding| {
        let info = image
            .lower(0, Options { observed: true, shared_padding: padding, ..Options::default() })
            .unwrap()
            .info;
        (info.shared.iter().map(|region| region.offset).collect::<Vec<_>>(), info.shared_size)
    };
    assert_eq!([0, 64].map(layout), [(vec![0, 8], 32), (vec![64, 136], 224)]);
}

#[test]
fn a_function_is_listed_with_the_first_kernel_that_reaches_it() {
    let image = link(&[
        ".func f() {} .func g() { call f; } .entry a() { call f; } .entry b() { call g; } .entry c() { call g; }",
    ]);
    let counts: Vec<_> = image.unwrap().listings().map(|program| program.functions.len()).collect();
    assert_eq!(counts, [2, 2, 1]);
}

#[test]
fn the_strongest_definition_is_kept() {
    let image = link(&[
        ".weak .global .u8 w = 1; .common .global .u8 c[2]; .global .u8 own = 3; .extern .global .u8 e; .global .u64 p = e+1;",
        ".visible .global .u8 w = 2; .common .global .u8 c[6]; .global .u8 own = 4; .visible .global .u8 e;",
    ])
    .unwrap();
    let names: Vec<_> =
        image.variables().iter().map(|variable| (&*variable.name, variable.size)).collect();
    assert_eq!(names, [("own", 1), ("p", 8), ("w", 1), ("c", 6), ("own", 1), ("e", 1)]);
    let placement = Placement { addresses: &[10, 20, 30, 40, 50, 60], memory_base: 0 };
    let bytes = |name| image.initial_bytes(image.find_variable(name).unwrap(), placement);
    assert_eq!(["w", "own", "p"].map(bytes), [vec![2], vec![3], 61u64.to_le_bytes().to_vec()]);
}

#[test]
fn calls_cross_modules() {
    let image = link(&[
        ".weak .func f() { multimem.st.b32 [0], 0; } .entry k() { call f; }",
        ".visible .func f() {}",
    ])
    .unwrap();
    let program = image.lower(0, Options::default()).unwrap();
    assert_eq!(program.functions.len(), 2);
    assert_eq!(program.info.locations.files, ["0.ptx", "1.ptx"]);
}

#[test]
fn faults_of_linking_name_the_symbol() {
    let user = ".extern .func f(); .entry k() { call f; }";
    for (modules, message) in [
        (
            [".visible .func f() {}", ".visible .func f() {}"],
            "1.ptx:2:16: `f` is already defined in 0.ptx",
        ),
        ([user, ".func f() {}"], "0.ptx:2:15: `f` is used, but no module defines it"),
        (
            [user, ".visible .func f(.param .b32 x) {}"],
            "0.ptx:2:15: `f` is not declared as it is defined",
        ),
        ([user, ".visible .global .u32 f;"], "0.ptx:2:15: `f` is not declared as it is defined"),
    ] {
        assert_eq!(link(&modules).unwrap_err().to_string().lines().next(), Some(message));
    }
}

#[test]
fn references_keep_their_settings() {
    let image =
        link(&[".global .texref t = { filter_mode = linear, width = 4 }; .global .surfref s;"])
            .unwrap();
    let [texture, surface] = image.variables() else { panic!("two variables are declared") };
    assert_eq!((texture.kind, surface.kind), (VariableKind::Texture, VariableKind::Surface));
    assert_eq!(
        texture.fields,
        [("filter_mode".into(), "linear".into()), ("width".into(), "4".into())]
    );
}

#[test]
fn inlined_code_knows_its_callers() {
    let image = link(&[".entry k() {
        .loc 1 30 1
        .loc 2 20 1, function_name middle, inlined_at 1 30 1
        .loc 2 10 1, function_name inner, inlined_at 2 20 1
        trap; }
        .file 1 \"k.cu\" .file 2 \"helpers.h\""])
    .unwrap();
    let locations = image.lower(0, Options::default()).unwrap().info.locations;
    let trap = locations.places.values().find(|place| place.ptx_line == 6).unwrap();
    let source = |index: u32| locations.sources[index as usize];
    let chain =
        std::iter::successors(trap.source.map(source), |place| place.inlined_at.map(source));
    let chain: Vec<_> =
        chain.map(|place| (&*locations.files[place.file as usize], place.line)).collect();
    assert_eq!(chain, [("helpers.h", 10), ("helpers.h", 20), ("k.cu", 30)]);
}
