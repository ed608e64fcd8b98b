//! PTX text, through the parser, the printer, lowering and the IR's passes.
#![no_main]

use softwarp_lower::{Image, Options, Placement};
use softwarp_ptx::{Source, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = Source::new("fuzz.ptx", String::from_utf8_lossy(bytes));
    if let Ok(module) = parse(&source) {
        let printed = module.to_string();
        assert_eq!(parse(&Source::new("printed.ptx", &printed)).unwrap().to_string(), printed);
    }
    let image = match Image::load(source) {
        Ok(image) => image,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let addresses: Vec<_> =
        (0..image.variables().len() as u64).map(|index| (1 << 40) + (index << 16)).collect();
    let placement = Placement { addresses: &addresses, memory_base: 1 << 40 };
    for (index, variable) in image.variables().iter().enumerate() {
        assert!(image.initial_bytes(index, placement).len() as u64 <= variable.size);
    }
    let observed = bytes.len() % 4 == 0;
    for kernel in (0..image.kernels().len()).filter(|&kernel| image.needs(kernel).is_ok()) {
        let program =
            image.lower(kernel, Options { observed, ..Options::default() }).unwrap();
        if let Ok(kernel) = softwarp_ir::Kernel::new(program, softwarp_ir::Options { observed }) {
            softwarp_ir::verify(&kernel.body).unwrap();
        }
    }
});
