//! What a C program would have: calls by name, a kernel, and a context to run it in.

/// `scale(data, factor)` multiplies a word for each thread, and `await_flag(flag)` spins until the
/// word is not 0.
pub const PTX: &std::ffi::CStr = c"
.version 7.0
.target sm_80
.address_size 64
.visible .global .align 4 .u32 counter = 41;
.visible .entry scale(.param .u64 data, .param .u32 factor) {
    .reg .b32 %r<4>;
    .reg .b64 %d;
    ld.param.u64 %d, [data];
    ld.param.u32 %r1, [factor];
    mov.u32 %r2, %tid.x;
    mad.wide.u32 %d, %r2, 4, %d;
    ld.global.u32 %r3, [%d];
    mul.lo.u32 %r3, %r3, %r1;
    st.global.u32 [%d], %r3;
    ret;
}
.visible .entry await_flag(.param .u64 flag) {
    .reg .pred %p;
    .reg .b32 %r;
    .reg .b64 %d;
    ld.param.u64 %d, [flag];
AGAIN:
    ld.volatile.global.u32 %r, [%d];
    setp.eq.u32 %p, %r, 0;
    @%p bra AGAIN;
    ret;
}
";

/// Calls a function whose arguments are all integers or pointers, and returns its code.
macro_rules! code {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::client::call(stringify!($name), &[$($argument as u64),*])
    };
}

/// Calls a function that must succeed.
macro_rules! ok {
    ($name:ident $arguments:tt) => {
        assert_eq!($crate::client::code!($name $arguments), 0, stringify!($name))
    };
}

/// What a function stores through its first argument.
macro_rules! made {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let mut value = 0_u64;
        $crate::client::ok!($name(&raw mut value, $($argument),*));
        value
    }};
}

pub(crate) use {code, made, ok};

pub fn call(name: &str, arguments: &[u64]) -> u32 {
    type Function =
        unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    let [a, b, c, d, e, f, g, h, i, j, k] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: on Linux each integer argument takes a register or a stack slot of its own, whatever
    // its width, and a function ignores those beyond its last. The tests pass pointers that are
    // valid, or that the library checks.
    unsafe {
        std::mem::transmute::<usize, Function>(cuda::address(name).expect(name))(
            a, b, c, d, e, f, g, h, i, j, k,
        )
    }
}

/// A context of the test's own, current on its thread, with the module loaded.
pub struct Fixture {
    pub context: u64,
    pub module: u64,
    pub scale: u64,
}

impl Fixture {
    pub fn new() -> Self {
        ok!(cuInit(0));
        let context = made!(cuCtxCreate_v2(0, 0));
        let module = made!(cuModuleLoadData(PTX.as_ptr()));
        Self { context, module, scale: made!(cuModuleGetFunction(module, c"scale".as_ptr())) }
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        code!(cuCtxDestroy_v2(self.context));
    }
}

pub fn upload(words: &[u32]) -> u64 {
    let address = made!(cuMemAlloc_v2(size_of_val(words)));
    ok!(cuMemcpyHtoD_v2(address, words.as_ptr(), size_of_val(words)));
    address
}

pub fn download<const N: usize>(address: u64) -> [u32; N] {
    let mut words = [0; N];
    ok!(cuMemcpyDtoH_v2(words.as_mut_ptr(), address, 4 * N));
    words
}

/// Launches four threads, and returns the code.
pub fn launch(function: u64, data: u64, factor: u32, stream: u64) -> u32 {
    let arguments = [&raw const data as u64, &raw const factor as u64];
    code!(cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, stream, arguments.as_ptr(), 0))
}
