//! The public API, as a user meets it. With `API_GPU=1` the tests that call `open` use a GPU.

use std::num::NonZeroUsize;
use std::time::Duration;

use softwarp::{
    AddressMode, Bytes, Device, ErrorKind, Filter, Launch, Module, Options, ParameterKind, Result,
};
use softwarp::{TexelFormat, TextureOptions};

const PTX: &str = include_str!("api.ptx");

fn open() -> (Device, Module) {
    let device =
        if std::env::var_os("API_GPU").is_some() { Device::gpu() } else { Device::cpu() }.unwrap();
    let module = device.load_named("api.ptx", PTX).unwrap();
    (device, module)
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn buffers_start_as_zeros_even_in_reused_memory() -> Result<()> {
    let (device, _) = open();
    drop(device.upload(&[7u32; 1000])?);
    assert_eq!(device.zeros::<u32>(1000)?.to_vec()?, [0; 1000]);
    Ok(())
}

#[test]
fn parts_of_a_buffer_are_written_read_and_pointed_at() -> Result<()> {
    let (device, module) = open();
    let data = device.upload(&[1.0f32; 6])?;
    let copy = device.zeros(6)?;
    data.write_at(3, &[2.0, 3.0])?;
    module.kernel("scale")?.launch(Launch::new(1, 3), &[&data.at(2)?, &10.0f32])?;
    copy.copy_from(&data)?;
    let mut tail = [0.0; 5];
    copy.read_at(1, &mut tail)?;
    assert_eq!(tail, [1.0, 10.0, 20.0, 30.0, 1.0]);

    refused(data.write(&[0.0; 5]), ErrorKind::InvalidArgument, "holds 6 values, but 5");
    refused(data.write_at(5, &[0.0; 2]), ErrorKind::InvalidArgument, "2 values at index 5");
    refused(data.at(usize::MAX), ErrorKind::InvalidArgument, "do not fit");
    refused(device.zeros::<u64>(usize::MAX), ErrorKind::OutOfMemory, "do not fit");
    assert_eq!(device.zeros::<u8>(1 << 50).unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn an_empty_buffer_works_like_any_other() -> Result<()> {
    let (device, _) = open();
    let empty = device.upload::<f64>(&[])?;
    empty.copy_from(&device.zeros(0)?)?;
    assert!(empty.is_empty() && empty.to_vec()?.is_empty());
    Ok(())
}

#[test]
fn arguments_are_checked_before_the_launch() -> Result<()> {
    let (device, module) = open();
    let scale = module.kernel("scale")?;
    let data = device.upload(&[1.0f32])?;
    let one = Launch::new(1, 1);
    let kinds: Vec<_> = scale.parameters().iter().map(|p| (p.name(), p.kind(), p.size())).collect();
    assert_eq!(kinds, [("data", ParameterKind::Integer, 8), ("factor", ParameterKind::Float, 4)]);

    let invalid = ErrorKind::InvalidArgument;
    refused(scale.launch(one, &[&data]), invalid, "`scale` takes 2 arguments (u64, f32), not 1");
    refused(
        scale.launch(one, &[&data, &2.0f64]),
        invalid,
        "argument 2 of `scale` is a float of 64 bits",
    );
    refused(
        scale.launch(one, &[&data, &2]),
        invalid,
        "an integer of 32 bits, but the parameter is f32",
    );
    refused(scale.launch(one, &[&data, &data]), invalid, "is a buffer");
    refused(
        scale.launch(one, &[&open().0.zeros::<f32>(1)?, &2.0f32]),
        invalid,
        "belongs to another device",
    );
    refused(scale.launch(Launch::new(0, 1), &[&data, &2.0f32]), invalid, "the grid's x size is 0");
    refused(scale.launch(Launch::new(1, (64, 32)), &[&data, &2.0f32]), invalid, "2048 threads");
    assert_eq!(
        scale.launch(one.shared_bytes(1 << 30), &[&data, &2.0f32]).unwrap_err().kind(),
        invalid
    );

    scale.launch(one.shared_bytes(90_000), &[&data, &Bytes(&3.0f32.to_le_bytes())])?;
    assert_eq!(data.to_vec()?, [3.0]);
    Ok(())
}

#[test]
fn a_struct_is_passed_by_value() -> Result<()> {
    let (device, module) = open();
    let out = device.zeros::<u64>(1)?;
    module.kernel("unpack")?.launch(Launch::new(1, 1), &[&[out.address(), 42]])?;
    assert_eq!(out.to_vec()?, [42]);
    Ok(())
}

#[test]
fn variables_are_buffers_that_outlive_their_module() -> Result<()> {
    let (_, module) = open();
    let step = module.variable::<u32>("step")?;
    let total = module.variable::<u32>("total")?;
    assert_eq!(step.to_vec()?, [3]);
    step.write(&[5])?;
    module.kernel("count")?.launch(Launch::covering(100, 32), &[])?;
    refused(module.variable::<u64>("step"), ErrorKind::InvalidArgument, "has 4 bytes");
    refused(module.variable::<u32>("absent"), ErrorKind::NotFound, "`absent`");
    refused(module.kernel("absent"), ErrorKind::NotFound, "the module has scale, unpack");
    drop(module);
    assert_eq!(total.to_vec()?, [5 * 128]);
    Ok(())
}

/// Spins until the flag is 0, and then adds 1 to the data.
const GATED_ADD: &str = "
    .version 7.0
    .target sm_70
    .address_size 64
    .entry gated_add(.param .u64 flag, .param .u64 data) {
        .reg .pred %closed;
        .reg .b32 %word;
        .reg .b64 %address;
        ld.param.u64 %address, [flag];
    AGAIN:
        ld.volatile.global.u32 %word, [%address];
        setp.ne.u32 %closed, %word, 0;
        @%closed bra AGAIN;
        ld.param.u64 %address, [data];
        red.global.add.f32 [%address], 1.0;
    }";

#[test]
fn a_stream_waits_for_another() -> Result<()> {
    let (device, module) = open();
    let scale = module.kernel("scale")?;
    let gated_add = device.load(GATED_ADD)?.kernel("gated_add")?;
    let first = device.stream()?;
    let second = device.stream()?;
    let opener = device.stream()?;
    let flag = device.upload(&[1.0f32])?;
    let data = device.upload(&[1.0f32])?;
    let one = Launch::new(1, 1);

    // Without the wait, `second` would overtake while `first` spins, and the result would be 4.
    first.launch(&gated_add, one, &[&flag, &data])?;
    second.wait_for(&first)?;
    second.launch(&scale, one, &[&data, &3.0f32])?;
    // This leaves it the time to overtake.
    std::thread::sleep(Duration::from_millis(50));
    opener.launch(&scale, one, &[&flag, &0.0f32])?;
    second.synchronize()?;
    assert_eq!(data.to_vec()?, [6.0]);
    Ok(())
}

#[test]
fn an_event_holds_back_a_copy_while_other_streams_copy_on() -> Result<()> {
    let (device, _) = open();
    let gated_add = device.load(GATED_ADD)?.kernel("gated_add")?;
    let [first, second, opener] = [device.stream()?, device.stream()?, device.stream()?];
    let flag = device.upload(&[1u32])?;
    let data = device.upload(&[1.0f32])?;
    let copy = device.zeros::<f32>(1)?;

    let start = first.record()?;
    first.launch(&gated_add, Launch::new(1, 1), &[&flag, &data])?;
    let added = first.record()?;
    second.wait(&added)?;
    second.copy(&copy, &data)?;

    // Neither of these may wait for the spinning kernel, which only the second can end.
    let mut values = [9.0];
    opener.read(&copy, &mut values)?;
    assert_eq!(values, [0.0]);
    assert!(!added.is_reached()?);
    opener.write(&flag, &[0])?;

    second.read(&copy, &mut values)?;
    assert_eq!(values, [2.0]);
    assert!(added.is_reached()?);
    assert!(added.duration_since(&start)? > Duration::ZERO);
    assert_eq!(start.duration_since(&added)?, Duration::ZERO);

    let invalid = ErrorKind::InvalidArgument;
    refused(opener.write(&flag, &[0, 0]), invalid, "holds 1 values, but 2");
    refused(Device::cpu()?.stream()?.wait(&added), invalid, "the event belongs to another");
    refused(opener.copy(&Device::cpu()?.zeros(1)?, &data), invalid, "belongs to another");
    Ok(())
}

#[test]
fn views_share_their_buffer_and_keep_it_alive() -> Result<()> {
    let (device, module) = open();
    let data = device.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let middle = data.slice(1..5)?;
    module.kernel("scale")?.launch(Launch::new(1, 2), &[&middle.slice(2..)?, &10.0f32])?;
    data.slice(..2)?.copy_from(&data.slice(4..=5)?)?;
    assert_eq!(data.to_vec()?, [50.0, 6.0, 3.0, 40.0, 50.0, 6.0]);
    assert!(data.slice(6..)?.is_empty());

    let invalid = ErrorKind::InvalidArgument;
    refused(middle.slice(..5), invalid, "0..5 is no range within a buffer of 4");
    refused(data.slice(..=usize::MAX), invalid, "is no range");
    refused(middle.write_at(4, &[0.0]), invalid, "do not fit");
    refused(data.slice(..4)?.copy_from(&middle), invalid, "overlaps");
    refused(middle.cast::<u64>(), invalid, "no multiple of 8");
    refused(middle.cast::<[u8; 3]>(), invalid, "16 bytes are no whole number");
    refused(middle.texture(&TextureOptions::new(TexelFormat::F32, &[4])), invalid, "of 512");

    let bits = middle.cast::<u32>()?;
    drop((data, middle));
    let _would_reuse_freed_memory = device.zeros::<f32>(6)?;
    assert_eq!(bits.to_vec()?, [6.0f32, 3.0, 40.0, 50.0].map(f32::to_bits));
    Ok(())
}

#[test]
fn a_fatbin_loads_as_its_ptx_does() -> Result<()> {
    // Made by `nvcc -fatbin -arch=compute_75 api.ptx`.
    const FATBIN: &[u8] = include_bytes!("api.fatbin");
    let (device, module) = open();
    for bytes in [FATBIN, PTX.as_bytes()] {
        let loaded = device.load_bytes("api", bytes)?;
        assert_eq!(loaded.kernel_names(), module.kernel_names());
        let data = device.upload(&[3.0f32])?;
        loaded.kernel("scale")?.launch(Launch::new(1, 1), &[&data, &2.0f32])?;
        assert_eq!(data.to_vec()?, [6.0]);
    }
    refused(device.load_bytes("cut", &FATBIN[..100]), ErrorKind::InvalidPtx, "cut short");
    Ok(())
}

#[test]
fn a_gpu_is_chosen_by_its_number() {
    let count = Device::gpu_count();
    assert!((0..count).all(|ordinal| Device::gpu_at(ordinal).unwrap().is_gpu()));
    assert_eq!(Device::gpu_at(count).unwrap_err().kind(), ErrorKind::NoGpu);
    assert_eq!(open().0.is_gpu(), std::env::var_os("API_GPU").is_some());
}

#[test]
fn textures_filter_normalise_and_wrap() -> Result<()> {
    let (device, module) = open();
    let sample = module.kernel("sample")?;
    let out = device.zeros::<f32>(1)?;
    let read = |texture: &softwarp::Texture, x: f32, y: f32| {
        sample
            .launch(Launch::new(1, 1), &[texture, &x, &y, &out])
            .and_then(|()| Ok(out.to_vec()?[0]))
    };
    let floats = TextureOptions::new(TexelFormat::F32, &[3, 2]);
    let texels = [0.0f32, 1.0, 2.0, 10.0, 11.0, 12.0];
    let plain = device.texture(&floats, &texels)?;
    assert_eq!([read(&plain, 1.5, 1.5)?, read(&plain, 9.0, -9.0)?], [11.0, 2.0]);
    plain.write(&[4.0f32; 6])?;
    assert_eq!(read(&plain, 0.0, 0.0)?, 4.0);
    assert_eq!(read(&device.texture(&floats.filter(Filter::Linear), &texels)?, 1.0, 1.0)?, 5.5);
    let wrapping = floats.normalized_coordinates().address_mode(AddressMode::Wrap);
    assert_eq!(read(&device.texture(&wrapping, &texels)?, 1.5, -0.25)?, 11.0);
    assert_eq!(
        read(&device.texture(&floats.address_mode(AddressMode::Border), &texels)?, 3.5, 1.5)?,
        0.0
    );

    let bytes = device.upload(&[[0u8; 32], [255; 32]])?;
    let in_place =
        bytes.texture(&TextureOptions::new(TexelFormat::U8, &[32, 2]).normalized_values())?;
    drop(bytes);
    assert_eq!(read(&in_place, 5.0, 1.0)?, 1.0);

    let invalid = ErrorKind::InvalidArgument;
    refused(device.texture(&floats, &texels[1..]), invalid, "holds 24 bytes, but 20");
    refused(device.texture(&floats.channels(3), &texels), invalid, "1, 2 or 4 channels");
    refused(
        device.texture(&floats.address_mode(AddressMode::Wrap), &texels),
        invalid,
        "normalised coordinates",
    );
    refused(device.upload(&texels)?.texture(&floats), invalid, "multiple of 32 bytes");
    Ok(())
}

#[test]
fn a_reference_keeps_its_texture_alive() -> Result<()> {
    let (device, module) = open();
    let options = TextureOptions::new(TexelFormat::F32, &[2]).channels(2);
    module.bind_texture("table", &device.upload(&[1.0f32, 2.0, 3.0, 4.0])?.texture(&options)?)?;
    let out = device.upload(&[9.0f32; 4])?;
    module.kernel("fetch")?.launch(Launch::new(1, 2), &[&out])?;
    assert_eq!(out.to_vec()?, [2.0, 4.0, 9.0, 9.0]);
    Ok(())
}

#[test]
fn a_fault_shows_at_the_next_wait_and_stays() -> Result<()> {
    let device = Device::cpu()?;
    device.load(PTX)?.kernel("scale")?.launch(Launch::new(1, 1), &[&16u64, &2.0f32])?;
    refused(device.synchronize(), ErrorKind::Fault, "0x10");
    refused(device.zeros::<u8>(1), ErrorKind::Fault, "scale");
    Device::cpu()?.synchronize()
}

#[test]
fn a_fault_gives_its_thread_and_its_lines() -> Result<()> {
    const STRAY: &str = r#".version 8.0 .target sm_80 .address_size 64
        .file 1 "stray.cu"
        .entry stray() {
            .reg .pred %p; .reg .b32 %t, %b; .reg .b64 %a;
            mov.u64 %a, 64; mov.u32 %t, %tid.y; mov.u32 %b, %ctaid.x;
            setp.eq.u32 %p, %t, 3; setp.eq.and.u32 %p, %b, 2, %p;
            .loc 1 41 5
            @%p st.global.u32 [%a], %t;
        }"#;
    let device = Device::cpu()?;
    let module = device.load(STRAY)?;
    assert!(module.kernel("absent").unwrap_err().fault().is_none());
    module.kernel("stray")?.launch(Launch::new(4, (1, 8)), &[])?;
    let error = device.synchronize().unwrap_err();
    let fault = error.fault().unwrap();
    assert_eq!((fault.kernel(), fault.ptx_line(), fault.address()), ("stray", Some(8), Some(64)));
    assert_eq!((fault.block(), fault.thread()), (Some([2, 0, 0]), Some([0, 3, 0])));
    assert_eq!(Vec::from_iter(fault.source_lines()), [("stray.cu", 41)]);
    Ok(())
}

#[test]
fn asserting_no_findings_passes_only_after_a_clean_run_under_the_checker() {
    let complaint = |options: Options, threads: u32| {
        let device = Device::cpu_with(&options).unwrap();
        let data = device.upload(&[1.0f32; 4]).unwrap();
        let scale = device.load(PTX).unwrap().kernel("scale").unwrap();
        scale.launch(Launch::new(1, threads), &[&data, &2.0f32]).unwrap();
        let assertion = std::panic::AssertUnwindSafe(|| device.assert_no_findings());
        let panic = std::panic::catch_unwind(assertion).err()?;
        let fixed = panic.downcast_ref::<&str>().map(|&text| text.to_owned());
        fixed.or_else(|| panic.downcast_ref::<String>().cloned())
    };
    assert_eq!(complaint(Options::new().check(true), 4), None);
    assert!(complaint(Options::new().check(true), 5).unwrap().contains("error[out-of-bounds]"));
    for unchecked in [Options::new().check(false), Options::new().check(false).profile(true)] {
        assert!(complaint(unchecked, 4).unwrap().contains("checking is off"));
    }
}

#[test]
fn a_kernel_cannot_reach_the_host_s_memory() -> Result<()> {
    let device = Device::cpu()?;
    let secret = std::hint::black_box(Box::new(1.0f32));
    device
        .load(PTX)?
        .kernel("scale")?
        .launch(Launch::new(1, 1), &[&(&raw const *secret as u64), &2.0f32])?;
    refused(device.synchronize(), ErrorKind::Fault, "scale");
    assert_eq!(*std::hint::black_box(secret), 1.0);
    Ok(())
}

#[test]
fn an_endless_kernel_is_stopped_at_the_time_limit() -> Result<()> {
    let device = Device::cpu_with(
        &Options::new().threads(NonZeroUsize::MIN).timeout(Duration::from_millis(50)),
    )?;
    device.load(PTX)?.kernel("spin")?.launch(Launch::new(4, 64), &[])?;
    refused(device.synchronize(), ErrorKind::TimedOut, "spin");
    Ok(())
}

#[test]
fn a_module_with_short_pointers_takes_buffers() -> Result<()> {
    let device = Device::cpu()?;
    let ptx = ".version 3.0 .target sm_20 .address_size 32
        .entry set(.param .u32 out) \
               { .reg .u32 %p; ld.param.u32 %p, [out]; st.global.u32 [%p], 7; }";
    let out = device.zeros::<u32>(2)?;
    device.load(ptx)?.kernel("set")?.launch(Launch::new(1, 1), &[&out.at(1)?])?;
    assert_eq!(out.to_vec()?, [0, 7]);
    Ok(())
}

#[test]
fn invalid_ptx_names_its_file_and_line() {
    let broken = PTX.replacen("mul.f32", "mul.q32", 1);
    let line = 1 + PTX.lines().position(|line| line.contains("mul.f32")).unwrap();
    refused(
        open().0.load_named("mine.ptx", &broken),
        ErrorKind::InvalidPtx,
        &format!("mine.ptx:{line}:"),
    );
}

#[test]
fn everything_can_be_shared_between_threads() -> Result<()> {
    let (device, module) = open();
    let count = module.kernel("count")?;
    let stream = device.stream()?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..25 {
                    stream.launch(&count, Launch::new(2, 1), &[]).unwrap();
                }
            });
        }
    });
    assert_eq!(module.variable::<u32>("total")?.to_vec()?, [3 * 200]);
    Ok(())
}

#[test]
fn nothing_is_stored_after_a_fault() -> Result<()> {
    const COPY: &str = ".version 8.0 .target sm_80 .address_size 64
        .entry copy(.param .u64 to, .param .u64 from) {
            .reg .b32 %word; .reg .b64 %to, %from;
            ld.param.u64 %to, [to]; ld.param.u64 %from, [from];
            ld.global.u32 %word, [%from]; st.global.u32 [%to], %word;
        }";
    for engine in [softwarp::Engine::Interpreter, softwarp::Engine::Jit] {
        let device = Device::cpu_with(&Options::new().engine(engine))?;
        let to = device.upload(&[7u32])?;
        let launched = device.load(COPY)?.kernel("copy")?.launch(Launch::new(1, 1), &[&to, &8u64]);
        let error = launched.and_then(|()| device.synchronize()).unwrap_err();
        if engine == softwarp::Engine::Jit && error.kind() == ErrorKind::Unsupported {
            eprintln!("skipped the JIT: {error}");
            continue;
        }
        assert_eq!(error.kind(), ErrorKind::Fault);
        // SAFETY: a CPU device's addresses are the host's, and nothing runs. No copy works by now.
        assert_eq!(unsafe { (to.address() as *const u32).read() }, 7, "{engine:?}");
    }
    Ok(())
}
