//! The order in which streams and graphs run their work, and that work which waits always ends.

mod graphs;
mod native;
mod progress;

use std::sync::Arc;

use softwarp_lower::Module as PtxModule;
use softwarp_runtime::{
    Blocking, Context, Engine, Fill, Image, Launch, MemoryKind, Module, Op, Runtime, Settings,
    Shape, Source, Stream, Word, WordTest,
};

/// A context with the kernels loaded.
struct Device {
    context: Arc<Context>,
    module: Arc<Module>,
}

impl Device {
    fn with(settings: Settings) -> Self {
        Self::on(&Runtime::new(settings, |_| {}).unwrap())
    }

    fn on(runtime: &Arc<Runtime>) -> Self {
        let context = Context::new(runtime);
        let ptx = PtxModule::load(Source::new("kernels.ptx", include_str!("kernels.ptx"))).unwrap();
        let module = context.load(Arc::new(Image::link(vec![Arc::new(ptx)]).unwrap())).unwrap();
        Self { context, module }
    }

    fn new() -> Self {
        Self::with(Settings { engine: Engine::Interp, threads: Some(1), ..Settings::default() })
    }

    /// One for each engine, with one thread and with several. The JIT is left out without LLVM.
    fn all() -> impl Iterator<Item = Self> {
        let choices = [Engine::Interp, Engine::Jit].map(|engine| [(engine, 1), (engine, 3)]);
        choices.into_iter().flatten().filter_map(|(engine, threads)| {
            let device =
                Self::with(Settings { engine, threads: Some(threads), ..Settings::default() });
            if engine == Engine::Jit
                && let Err(error) = device.context.runtime().jit().load_llvm()
            {
                eprintln!("skipped the JIT: {error}");
                return None;
            }
            Some(device)
        })
    }

    fn stream(&self) -> Arc<Stream> {
        Stream::new(&self.context, Blocking::No)
    }

    /// A word that holds 0.
    fn word(&self) -> u64 {
        let address = self.context.alloc(4, MemoryKind::Device).unwrap();
        self.poke(address, 0);
        address
    }

    /// Writes a word at once, as the host can.
    fn poke(&self, address: u64, value: u32) {
        self.context.runtime().memory().write(address, &value.to_le_bytes()).unwrap();
    }

    fn peek(&self, address: u64) -> u32 {
        let mut bytes = [0; 4];
        self.context.runtime().memory().read(address, &mut bytes).unwrap();
        u32::from_le_bytes(bytes)
    }

    fn launch(&self, name: &str, blocks: u32, from: u64, to: u64, value: u32) -> Op {
        let arguments = [&from.to_le_bytes()[..], &to.to_le_bytes(), &value.to_le_bytes()].concat();
        let shape = Shape::plain([blocks, 1, 1], [1; 3], 0);
        Op::Launch(Launch::new(&self.module.kernel(name).unwrap(), shape, arguments).unwrap())
    }

    /// A kernel that spins until `flag` holds `value`, and then stores one more to `next`.
    fn relay(&self, flag: u64, value: u32, next: u64) -> Op {
        self.launch("relay", 1, flag, next, value)
    }

    /// A kernel that appends a decimal digit to a word.
    fn append(&self, word: u64, digit: u32) -> Op {
        self.launch("append", 1, word, word, digit)
    }
}

fn fill(address: u64, value: u32) -> Op {
    Op::Fill(Fill { address, pitch: 0, value, element: 4, width: 1, height: 1 })
}

fn write(address: u64, value: u32) -> Op {
    Op::WriteWord(Word { address, bytes: 4, value: value.into() })
}

fn wait_until(address: u64, value: u32) -> Op {
    Op::WaitWord(Word { address, bytes: 4, value: value.into() }, WordTest::Equal)
}
