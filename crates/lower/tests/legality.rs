//! What is legal, what each fault is called, and that no damage to a module makes loading or
//! lowering panic.

use fastrand::Rng;
use softwarp_lower::{Error, ErrorKind, Image, Options, Source};

const VERDICTS: &str = include_str!("verdicts.txt");

/// The items go on line 2, and the statements on line 5.
fn module(items: &str, statements: &str) -> String {
    format!(
        ".version 8.0 .target sm_80 .address_size 64 .global .u32 table[4]; .func helper(.param .b32 x) {{}}
        {items}
        .entry k(.param .u32 n) {{
        .reg .b32 %r<4>; .reg .u32 %u<4>; .reg .f32 %f<4>; .reg .b64 %a<4>; .reg .pred %p<4>;
        {statements}
        }} .func later() {{}}"
    )
}

fn lower_all(text: &str) -> Result<(), Error> {
    let image = Image::load(Source::new("k.ptx", text))?;
    for kernel in 0..image.kernels().len() {
        let program = image.lower(kernel, Options::default())?;
        let kernel = softwarp_ir::Kernel::new(program, softwarp_ir::Options::default()).unwrap();
        softwarp_ir::verify(&kernel.body).unwrap();
    }
    Ok(())
}

#[test]
fn each_line_gets_its_verdict() {
    let (statements, items) = VERDICTS.split_once("# Items").unwrap();
    for (section, line) in [(statements, 5), (items, 2)] {
        for (code, verdict) in section.lines().filter_map(|line| line.split_once(" => ")) {
            let text = if line == 2 { module(code, "") } else { module("", code) };
            let found = lower_all(&text)
                .err()
                .map(|error| (error.diagnostics[0].line, error.diagnostics[0].message.clone()));
            assert_eq!(found, (verdict != "ok").then(|| (line, verdict.to_owned())), "{code}");
        }
    }
}

#[test]
fn several_faults_are_shown_with_carets() {
    let error =
        lower_all(&module("", "add.u32 %r0, %r1, %f0;\nmul.wide.u64 %a0, %a1, 2;")).unwrap_err();
    let expected = "\
k.ptx:5:27: `%f0` is a `.f32` register, where `.u32` is needed
  5 | add.u32 %r0, %r1, %f0;
    |                   ^^^
k.ptx:6:1: `mul.wide.u64` cannot have the type `.u64` here: it takes .u16, .u32, .s16 or .s32
  6 | mul.wide.u64 %a0, %a1, 2;
    | ^^^^^^^^^^^^";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn what_is_unsupported_fails_only_the_kernels_that_reach_it() {
    let items =
        ".func later_on() { multimem.st.b32 [0], 0; } .extern .func cudaDeviceSynchronize();
        .entry direct() { call later_on; } .entry device_side() { call cudaDeviceSynchronize; }";
    let image = Image::load(Source::new("k.ptx", module(items, ""))).unwrap();
    let verdict = |name| {
        image
            .needs(image.find_kernel(name).unwrap())
            .err()
            .map(|error| (error.kind(), error.diagnostics[0].line))
    };
    let refused = Some((ErrorKind::Unsupported, 2));
    assert_eq!(["direct", "device_side", "k"].map(verdict), [refused, refused, None]);
}

#[test]
fn a_newer_version_may_have_new_instructions() {
    let kind =
        |statement| lower_all(&module("", statement).replace("8.0", "10.0")).unwrap_err().kind();
    let kinds =
        ["frobnicate %r0;", "add.novel.u32 %r0, %r1, 1;", "add.u32 %r0, %nothing, 1;"].map(kind);
    assert_eq!(kinds, [ErrorKind::Unsupported, ErrorKind::Unsupported, ErrorKind::Invalid]);
}

#[test]
fn spliced_statements_are_lowered_or_refused_at_their_line() {
    let (statements, _) = VERDICTS.split_once("# Items").unwrap();
    let lines: Vec<Vec<&str>> = statements
        .lines()
        .filter_map(|line| Some(line.split_once(" => ")?.0.split_inclusive([' ', '.']).collect()))
        .collect();
    let mut random = Rng::with_seed(1);
    let mut lowered = 0;
    for _ in 0..20_000 {
        let [mut words, other] = [(); 2].map(|()| lines[random.usize(..lines.len())].clone());
        let at = random.usize(..words.len());
        words.splice(at..at + random.usize(..2), [other[random.usize(..other.len())]]);
        match lower_all(&module("", &words.concat())) {
            Ok(()) => lowered += 1,
            Err(error) => assert!(error.diagnostics[0].line >= 3, "{error}"),
        }
    }
    assert!(lowered > 100, "only {lowered} were legal");
}
