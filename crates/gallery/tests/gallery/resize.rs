//! `resize`.

use std::f64::consts::PI;

use softwarp_formats::{Array, DType, Picture};
use softwarp_gallery::resize::{self, Filter};

use crate::{assert_near, assert_refused, cpu, random};

fn window(filter: Filter, x: f64) -> f64 {
    let lanczos = |lobes: f64| {
        if x < 1e-9 {
            1.0
        } else {
            f64::from(x < lobes) * lobes * (PI * x).sin() * (PI * x / lobes).sin()
                / (PI * x).powi(2)
        }
    };
    let keys = |a: f64| match x {
        ..1.0 => (a + 2.0) * x.powi(3) - (a + 3.0) * x * x + 1.0,
        1.0..2.0 => a * (x - 1.0) * (x - 2.0).powi(2),
        _ => 0.0,
    };
    match filter {
        Filter::Lanczos3 => lanczos(3.0),
        Filter::Lanczos2 => lanczos(2.0),
        Filter::Bicubic => keys(-0.75),
        Filter::CatmullRom => keys(-0.5),
    }
}

/// Resamples the middle axis of an array whose last axis has `inner` values.
fn reference(
    values: &[f64],
    (from, to): (usize, usize),
    inner: usize,
    filter: Filter,
    brightest: f64,
) -> Vec<f64> {
    let scale = from as f64 / to as f64;
    let sample = |index: usize| {
        let outer = index / inner / to;
        let x = index / inner % to;
        let within = index % inner;
        let weight = |n: usize| {
            window(filter, (n as f64 + 0.5 - (x as f64 + 0.5) * scale).abs() / scale.max(1.0))
        };
        let sum: f64 =
            (0..from).map(|n| weight(n) * values[(outer * from + n) * inner + within]).sum();
        (sum / (0..from).map(weight).sum::<f64>()).round().clamp(0.0, brightest)
    };
    (0..values.len() / from * to).map(sample).collect()
}

fn picture(dtype: DType, shape: [usize; 3], values: &[f64]) -> Picture {
    let samples =
        Array::new(DType::F64, shape.to_vec(), bytemuck::cast_slice(values).to_vec()).unwrap();
    Picture { samples: samples.cast(dtype).unwrap(), profile: None }
}

fn resized(picture: Picture, size: &str, filter: Filter) -> Vec<f64> {
    let result = resize::picture(&cpu(), picture, size.parse().unwrap(), filter).unwrap();
    result.samples.numbers().map(|number| number.to_f64()).collect()
}

#[test]
fn matches_the_reference_on_noise() {
    let width = 37;
    let height = 22;
    for (dtype, brightest, channels) in
        [(DType::U8, 255.0, 1), (DType::U8, 255.0, 3), (DType::U16, 65535.0, 3)]
    {
        let values: Vec<f64> =
            random(width * height * channels).map(|x| (x * brightest).round()).collect();
        for (filter, new_width, new_height) in [
            (Filter::Lanczos3, 74, 45),
            (Filter::Lanczos3, 13, 1),
            (Filter::Lanczos2, 37, 9),
            (Filter::Bicubic, 50, 22),
            (Filter::CatmullRom, 1, 30),
        ] {
            let found = resized(
                picture(dtype, [height, width, channels], &values),
                &format!("{new_width}x{new_height}"),
                filter,
            );
            let rows = reference(&values, (width, new_width), channels, filter, brightest);
            let wanted =
                reference(&rows, (height, new_height), new_width * channels, filter, brightest);
            assert_eq!(found.len(), wanted.len());
            for (&found, &wanted) in found.iter().zip(&wanted) {
                assert_near(found, wanted, 1.0);
            }
            assert!(
                found.iter().zip(&wanted).filter(|(a, b)| a != b).count() <= 1 + found.len() / 50
            );
        }
    }
}

#[test]
fn the_colour_of_clear_pixels_does_not_bleed() {
    for (dtype, full) in [(DType::U8, 255.0), (DType::U16, 65535.0)] {
        let values = [[full, 0.0, 0.0, 0.0], [0.0, full, 0.0, full]].repeat(4).concat();
        for pixel in resized(picture(dtype, [1, 8, 4], &values), "3x2", Filter::Lanczos3).chunks(4)
        {
            assert_eq!(pixel[..3], [0.0, full, 0.0]);
        }
    }
}

fn video(mut input: &[u8], size: &str) -> softwarp_gallery::Result<Vec<u8>> {
    let mut output = Vec::new();
    let write = &mut |bytes: &[u8]| {
        output.extend(bytes);
        Ok(())
    };
    resize::video(
        &cpu(),
        (&mut input, None),
        write,
        size.parse().unwrap(),
        Filter::CatmullRom,
        &mut (),
    )?;
    Ok(output)
}

#[test]
fn chroma_stays_where_its_colour_space_puts_it() {
    // A ramp of 16 levels a chroma sample. This filter keeps a ramp straight.
    let ramp: Vec<u8> = (0..8).map(|x| 16 * x).collect();
    for (space, level_of_sixth) in [("420jpeg", 36), ("420mpeg2", 38)] {
        let input = [
            format!("YUV4MPEG2 W16 H2 F25:1 C{space}\nFRAME\n").as_bytes(),
            &[9; 32],
            &ramp,
            &ramp,
        ]
        .concat();
        let output = video(&input, "32x2").unwrap();
        let planes = output
            .strip_prefix(format!("YUV4MPEG2 W32 H2 F25:1 C{space}\nFRAME\n").as_bytes())
            .unwrap();
        assert_eq!(
            (planes.len(), &planes[..64], planes[64 + 5]),
            (96, &[9; 64][..], level_of_sixth)
        );
    }
}

#[test]
fn ten_bit_video_is_clamped_to_ten_bits() {
    let input =
        [&b"YUV4MPEG2 W4 H1 Cmono10\nFRAME\n"[..], bytemuck::cast_slice(&[0u16, 0, 1023, 1023])]
            .concat();
    let output = video(&input, "16x1").unwrap();
    let levels =
        output[output.len() - 32..].as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes));
    assert_eq!(levels.max(), Some(1023));
}

#[test]
fn every_small_size_keeps_a_flat_video_flat() {
    for (from, to) in (1..6usize).flat_map(|from| [1, 2, 3, 5, 21].map(|to| (from, to))) {
        let samples = from * from + 2 * from.div_ceil(4) * from;
        let input =
            [format!("YUV4MPEG2 W{from} H{from} C411\nFRAME\n").into_bytes(), vec![200; samples]]
                .concat();
        let output = video(&input, &format!("{to}x")).unwrap();
        assert!(
            output.rsplit(|&byte| byte == b'\n').next().unwrap().iter().all(|&level| level == 200),
            "{from} to {to}"
        );
    }
}

#[test]
fn bad_video_is_refused() {
    assert_refused(
        video(b"YUV4MPEG2 W2 H2 Cmono\nFRAME\n1234FRAME\n12", "4x4"),
        "cut short in frame 2",
    );
    assert_refused(
        video(b"YUV4MPEG2 W2 H2 Cmono\nFRAME\n123456FRAME\n", "4x4"),
        "frame 2 does not start with FRAME",
    );
    assert_refused(video(b"YUV4MPEG2 W2 H2 It\n", "4x4"), "interlaced");
    assert_refused(video(b"YUV4MPEG2 W0 H2\n", "4x4"), "not a length");
    assert_refused(video(b"YUV4MPEG2 W999999 H999999\n", "4x4"), "over the limit");
}
