//! Small kernels for the tests of the plan and of the emitter.

use softwarp_ir::analysis::Geometry;
use softwarp_ir::{self as ir, Kernel};
use softwarp_lower::{Image, Options, Source};

/// A block whose warps are one row each.
pub const WIDE: [u32; 3] = [256, 1, 1];

/// A module's first kernel, for launches with this block.
pub fn specialised(ptx: &str, block: [u32; 3]) -> (Kernel, Geometry) {
    let image = Image::load(Source::new("k.ptx", ptx)).unwrap_or_else(|error| panic!("{error}"));
    let program = image.lower(0, Options::default()).unwrap();
    let geometry = Geometry::new([100, 100, 1], block);
    let kernel = Kernel::new(program, ir::Options::default()).unwrap();
    (kernel.specialised(geometry).unwrap(), geometry)
}

/// A kernel with this body. `%data` is a global pointer, `%n` a parameter, `%x` and `%y` the
/// thread's index, and `%own` the address of word `%x`. `%loaded` is that word, whose load comes
/// first.
pub fn kernel(body: &str) -> String {
    format!(
        ".version 8.0
        .target sm_80
        .address_size 64
        .entry k(.param .u64 data, .param .u32 n) {{
            .shared .align 16 .b8 tile[4096];
            .local .align 16 .b8 stack[64];
            .reg .pred %p;
            .reg .b32 %x, %y, %n, %loaded, %i, %s, %r<4>;
            .reg .f32 %f<4>;
            .reg .b64 %data, %own, %a, %d;
            ld.param.u64 %data, [data];
            ld.param.u32 %n, [n];
            mov.u32 %x, %tid.x;
            mov.u32 %y, %tid.y;
            mad.wide.u32 %own, %x, 4, %data;
            ld.volatile.global.u32 %loaded, [%own];
            {body}
            ret;
        }}"
    )
}
