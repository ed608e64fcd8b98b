//! The tests of the public API as it was first released. They must go on compiling and passing as
//! they are, so new tests belong in `api.rs`.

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
    let (data, copy) = (device.upload(&[1.0f32; 6])?, device.zeros(6)?);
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
    let (scale, data, one) =
        (module.kernel("scale")?, device.upload(&[1.0f32])?, Launch::new(1, 1));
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
    let (step, total) = (module.variable::<u32>("step")?, module.variable::<u32>("total")?);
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

#[test]
fn a_stream_waits_for_another() -> Result<()> {
    let (device, module) = open();
    let (first, second, scale) = (device.stream()?, device.stream()?, module.kernel("scale")?);
    let data = device.upload(&[1.0f32; 256])?;
    for _ in 0..10 {
        first.launch(&scale, Launch::new(1, 256), &[&data, &2.0f32])?;
    }
    second.wait_for(&first)?;
    second.launch(&scale, Launch::new(1, 256), &[&data, &3.0f32])?;
    second.synchronize()?;
    assert_eq!(data.to_vec()?, [3072.0; 256]);
    Ok(())
}

#[test]
fn textures_filter_normalise_and_wrap() -> Result<()> {
    let (device, module) = open();
    let (sample, out) = (module.kernel("sample")?, device.zeros::<f32>(1)?);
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
fn a_kernel_cannot_reach_the_host_s_memory() -> Result<()> {
    let (device, secret) = (Device::cpu()?, std::hint::black_box(Box::new(1.0f32)));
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
        .entry set(.param .u32 out) { .reg .u32 %p; ld.param.u32 %p, [out]; st.global.u32 [%p], 7; }";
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
    let (count, stream) = (module.kernel("count")?, device.stream()?);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..25).for_each(|_| stream.launch(&count, Launch::new(2, 1), &[]).unwrap())
            });
        }
    });
    assert_eq!(module.variable::<u32>("total")?.to_vec()?, [3 * 200]);
    Ok(())
}
