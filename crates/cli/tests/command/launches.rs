//! `softwarp run FILE KERNEL ARGS`.

use softwarp_formats::DType;

use crate::Desk;

/// The values of `buffer` after the first four are doubled.
#[track_caller]
fn doubled(desk: &Desk, buffer: &str) -> String {
    desk.run(&format!("run kernels.ptx scale --block 4 {buffer} 2 --print arg1"))
        .ok()
        .replace('\n', " ")
}

#[test]
fn buffers_are_generated() {
    let desk = Desk::new();
    assert_eq!(doubled(&desk, "f32:zeros:4"), "0.0 0.0 0.0 0.0 ");
    assert_eq!(doubled(&desk, "f32:fill:5:value=-1.5"), "-3.0 -3.0 -3.0 -3.0 -1.5 ");
    assert_eq!(doubled(&desk, "float32:range:2x2:start=10:step=-1"), "20.0,18.0 16.0,14.0 ");
    assert_eq!(doubled(&desk, "f32:1,2e1,-3,inf"), "2.0 40.0 -6.0 inf ");
    let random = |seed| doubled(&desk, &format!("f32:random:4:min=5:max=6:seed={seed}"));
    assert!(random(1) == random(1) && random(1) != random(2));
    assert!(
        random(1)
            .split_whitespace()
            .all(|value| (10.0..12.0).contains(&value.parse::<f32>().unwrap()))
    );
}

#[test]
fn what_is_saved_reads_back() {
    let desk = Desk::new();
    let saves = "--save x=x.npy --save x=x.csv --save x=x.bin --save x=x.png";
    assert_eq!(
        desk.run(&format!("run kernels.ptx scale --grid 2 --block 3 x=f32:range:2x3 0.5 {saves}"))
            .ok(),
        ""
    );
    for file in ["x.npy", "f32:x.csv", "f32:x.bin:shape=2x3"] {
        assert_eq!(doubled(&desk, file), "0.0,1.0,2.0 3.0,2.0,2.5 ", "{file}");
    }
    let picture = desk.array("x.png");
    assert_eq!((picture.dtype(), picture.shape()), (DType::U8, &[2, 3, 3][..]));
}

#[test]
fn tables_read_alike_however_they_were_saved() {
    let desk = Desk::new();
    for table in [
        "1.5,2\n3,4\n",
        "\u{feff}a,b\r\n1.5,2\r\n3,4",
        "Results\n\na;b\n1,5;2\n3;4\n",
        "1.5\t2\n3\t4\n",
    ] {
        assert_eq!(
            doubled(desk.write("t.csv", table), "f32:t.csv"),
            "3.0,4.0 6.0,8.0 ",
            "{table:?}"
        );
    }
}

#[test]
fn with_nothing_asked_for_each_buffer_is_previewed() {
    let shown =
        Desk::new().run("run kernels.ptx add --block 4 i32:range:100 y=i32:zeros:4 -1").ok();
    assert_eq!(shown, "arg1: i32[100] = 0 1 2 3 ... 96 97 98 99\ny: i32[4] = 0 2 4 6\n");
}

#[test]
fn a_buffer_is_passed_again_by_name_or_at_an_offset() {
    let shown =
        Desk::new().run("run kernels.ptx add --block 2 x=i32:5,6,0,0 x+2 0x10 --print x").ok();
    assert_eq!(shown, "5\n6\n22\n24\n");
}

#[test]
fn variables_are_set_and_read() {
    let line = "run kernels.ptx add --block 2 x=i32:0,0 x 0 --repeat 5 --set offsets=i32:7 --set \
                launches=u32";
    let shown = Desk::new().run(&format!("{line} --print x --print launches")).ok();
    assert_eq!(shown, "# x: i32[2]\n35\n10\n# launches: u32[1]\n5\n");
}

#[test]
fn structs_shared_memory_and_printf_work() {
    let desk = Desk::new();
    desk.run("run kernels.ptx reverse --block 3 --shared 12 x=i32:1,2,3 --expect x=i32:3,2,1").ok();
    assert_eq!(desk.run("run kernels.ptx greet --block 1 -7").ok(), "hello -7\n");
    let line =
        "run kernels.ptx unpack --block 1 struct:u8:2,f64:0.5,y --buffer y=f32:zeros:1 --print y";
    assert_eq!(desk.run(line).ok(), "2.5\n");
}

#[test]
fn textures_come_from_pictures_and_buffers() {
    let desk = Desk::new();
    desk.run(
        "run kernels.ptx greet --block 1 0 --buffer p=u8:0,0,0,255,51,0:shape=1x2x3 --save p=p.png",
    )
    .ok();
    let line = "run kernels.ptx sample --block 1 texture:p.png:normalized=values 1.5 0.5 \
                y=f32:zeros:1x4 --print y";
    assert_eq!(desk.run(line).ok(), "1.0,0.2,0.0,1.0\n");
    assert_eq!(
        desk.run("run reference.ptx --block 2 y=f32:0,0 --bind table=f32:3,4 --print y").ok(),
        "3.5\n4.5\n"
    );
}

#[test]
fn a_kernel_is_found_by_its_name_in_the_source() {
    let desk = Desk::new();
    assert_eq!(
        desk.run("run kernels.ptx store<short> --block 1 y=i16:0, -300 --print y").ok(),
        "-300\n"
    );
    desk.run("run kernels.ptx store --block 1 i16:0, 1").fails(1, "2 kernels could be meant");
    desk.run("run kernels.ptx --block 1").fails(1, "name one: scale, add");
    desk.run("run kernels.ptx scal --block 1")
        .fails(1, "there is no kernel `scal`; the module has scale");
}

#[test]
fn ptx_in_a_c_string_runs_with_one_warning() {
    let desk = Desk::new();
    let quoted: String =
        desk.text("reference.ptx").lines().map(|line| format!("\"{line}\\n\"\n")).collect();
    let ran = desk
        .write("k.h", format!("const char *k =\n{quoted};"))
        .run("run k.h --block 1 y=f32:9, --print y");
    assert_eq!(ran.stderr.matches("warning: k.h: ").count(), 1, "{}", ran.stderr);
    assert_eq!(ran.ok(), "0.5\n");
}

#[test]
fn arguments_that_do_not_suit_the_kernel_are_refused() {
    let desk = Desk::new();
    desk.write("bad.npy", "junk").write("bad.csv", "1,2\n3,x\n");
    for (line, words) in [
        ("scale --block 1 f32:1,", "`scale(u64, f32)` takes 2 arguments, not 1"),
        (
            "scale --block 1 f32:1, u32:2",
            "argument 2 of `scale`: u32:2 does not suit a parameter of type f32",
        ),
        ("scale --block 1 f32:1, f64:2", "f64:2 does not suit"),
        (
            "scale --block 1 f32:1, f32:1,",
            "`arg2` is a buffer or a texture, but the parameter is f32",
        ),
        ("scale --block 1 f32:1, 1e39", "does not fit in f32"),
        ("add --block 1 x=i32:1, x 2.5", "2.5 does not fit in u32"),
        ("add --block 1 x=i32:1, x 4294967296", "does not fit in u32"),
        ("add --block 1 x=i32:1, x x", "argument 3 of `add` is a buffer"),
        ("add --block 1 x=i32:1, x+2 0", "`x+2` is past the end"),
        ("add --block 1 x=i32:1, x 0 --set offsets=i32:zeros:5", "has 16 bytes, too few for 20"),
        ("add --block 1 x=i32:1, x 0 --set absent=i32:1", "`absent`"),
        ("unpack --block 1 5", "a struct of 24 bytes"),
        ("unpack --block 1 struct:u8:1,f64:1", "it has 16 bytes"),
        ("scale --block 0 f32:1, 2", "the block's x size is 0"),
        ("scale --block 33x33 f32:1, 2", "1089 threads"),
        ("scale --block 1 --grid 1,70000 f32:1, 2", "the grid's y size is 70000"),
        ("scale --block 1 --shared 4000000000 f32:1, 2", "shared memory"),
        ("scale --block 1 f32:zeros:99999999999999x99999999999 2", "over the limit"),
        ("scale --block 1 absent.npy 2", "absent.npy: No such file"),
        ("scale --block 1 bad.npy 2", "bad.npy: "),
        ("scale --block 1 f32:bad.csv 2", "bad.csv:2: "),
        ("scale --block 1 table.csv 2", "does not say what type"),
        ("scale --block 1 f32:1,2,3:shape=2x2 2", "3 values, which do not fill"),
        ("scale --block 1 x=f32:1, 2 --save x=absent/x.npy", "does not exist"),
        ("scale --block 1 x=f32:1, 2 --save x=x.png", "needs a buffer of rows and columns"),
        (
            "scale --block 1 x=f32:1, 2 --expect x=f32:1,2",
            "2 values are expected, but the buffer has 1",
        ),
    ] {
        desk.run(&format!("run kernels.ptx {line}")).fails(1, words);
    }
}

#[test]
fn a_command_line_that_makes_no_sense_is_bad_usage() {
    let desk = Desk::new();
    for (line, words) in [
        ("scale f32:1, 2", "needs --block"),
        ("scale --block wide f32:1, 2", "`wide` is not a size"),
        ("scale --block 1,1,1,1 f32:1, 2", "one to three sizes"),
        ("scale --block 1 f33:zeros:4 2", "`f33` is not a type"),
        ("scale --block 1 zeros:4 2", "put a type first, as in f32:zeros:4"),
        ("scale --block 1 f32:zeros 2", "add the number of values"),
        ("scale --block 1 f32:range:4:stride=2 2", "`stride` is not an option"),
        ("scale --block 1 f32:1,two 2", "`two` is not a number"),
        ("scale --block 1 f32:1, 2,5", "`2,5`"),
        ("scale --block 1 f32:1, two", "there is no buffer or texture `two`"),
        ("add --block 1 x=i32:1, x=i32:1, 0", "`x` is used twice"),
        ("scale --block 1 x=f32:1, 2 --print y", "there is no buffer `y`; there are: x"),
        ("scale --block 1 x=f32:1, 2 --save x.npy", "expected a name, `=` and a value"),
        ("scale --block 1 f32:1, 2 --timeout -1", "seconds above 0"),
        ("scale --block 1 f32:1, 2 --threads 0", "--threads"),
    ] {
        desk.run(&format!("run kernels.ptx {line}")).fails(2, words);
    }
    desk.run("run version-1.toml --block 4").fails(2, "describes its own launches");
    desk.run("run absent.ptx").fails(1, "absent.ptx: No such file");
}

#[test]
fn a_stray_access_names_its_place_and_leaves_the_old_output() {
    let desk = Desk::new();
    let code = desk.text("kernels.ptx");
    let line = 1 + code.lines().position(|line| line.contains("ld.global.f32")).unwrap();
    let ran = desk
        .write("y.csv", "old")
        .run("run kernels.ptx scale --block 1 4096 2 --buffer y=f32:1, --save y=y.csv");
    ran.fails(1, "`scale`")
        .fails(1, &format!("line {line}"))
        .fails(1, "thread (0, 0, 0)")
        .fails(1, "0x1000");
    assert_eq!(desk.text("y.csv"), "old");
}

#[test]
fn an_unmet_expectation_says_where_and_by_how_much() {
    let desk = Desk::new();
    let line = "run kernels.ptx scale --block 2 x=f32:1,2 2 --expect x=f32:2,4.000001";
    desk.run(line)
        .fails(1, "not as expected in 1 of 2 values\n  at [1]: 4.0 against 4.000001 (2 ulps)");
    for tolerance in ["--ulps 2", "--abs 1e-6", "--rel 3e-7"] {
        desk.run(&format!("{line} {tolerance}")).ok();
    }
    desk.run(&format!("{line} --ulps 1 --abs 1e-7")).fails(1, "not as expected");
}

#[test]
fn blocks_are_grouped_into_clusters() {
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64
        .entry ranks(.param .u64 sum) {
            .reg .b32 %rank; .reg .b64 %sum;
            ld.param.u64 %sum, [sum]; mov.u32 %rank, %cluster_ctarank; red.add.u32 [%sum], %rank;
        }";
    let job = "version = 1\nmodule = 'ranks.ptx'\n[buffers]\nsum = { type = 'u32', shape = 1 }
        [[steps]]\nkernel = 'ranks'\ngrid = 6\ncluster = 3\nblock = 1\nargs = ['sum']
        [[expect]]\nbuffer = 'sum'\nvalues = [6]";
    let desk = Desk::new();
    desk.write("ranks.ptx", ptx).write("ranks.toml", job).run("run ranks.toml").ok();
    let run = |shape| desk.run(&format!("run ranks.ptx --block 1 {shape} x=u32:zeros:1 --print x"));
    assert_eq!(run("--cluster 4").ok().trim(), "6");
    assert_eq!(run("--cluster 4 --cover 5").ok().trim(), "12");
    run("--cluster 4 --grid 6").fails(1, "a multiple of the cluster's, 4");
}
