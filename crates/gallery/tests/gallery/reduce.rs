//! `reduce`.

use softwarp_formats::{Array, ByteOrder, DType};
use softwarp_gallery::reduce::{Operation, Operation::*, Wide, reduce};

use crate::{assert_near, cpu, random};

fn of(values: &[f64], operation: Operation) -> Wide {
    let array =
        Array::from_raw(DType::F64, ByteOrder::Little, bytemuck::cast_slice(values).to_vec())
            .unwrap();
    reduce(&cpu(), &mut array.into(), operation, &mut ()).unwrap()
}

#[test]
fn matches_a_plain_loop_at_every_kind_of_length() {
    for count in [1, 31, 257, 8192, 300_001] {
        let values: Vec<f64> = random(count)
            .enumerate()
            .map(|(n, x)| (0.99 + x / 50.0) * [1.0, 1.0, -1.0][n % 3])
            .collect();
        let found = |operation| of(&values, operation).to_f64().unwrap();
        assert_near(found(Product) / values.iter().product::<f64>(), 1.0, 1e-11);
        assert_near(found(Sum) / values.iter().sum::<f64>(), 1.0, 1e-11);
        assert_eq!(found(Min), values.iter().copied().fold(f64::MAX, f64::min));
        assert_eq!(found(Max), values.iter().copied().fold(f64::MIN, f64::max));
    }
}

#[test]
fn products_leave_the_range_of_f64_and_come_back() {
    for (factor, exponent) in [(1e300, 3_000_000), (1e-300, -3_000_000)] {
        let mut values = vec![factor; 10_000];
        values.push(-2.5);
        let (mantissa, power) = of(&values, Product).to_decimal();
        assert_near(mantissa, -2.5, 1e-10);
        assert_eq!(power, exponent);
    }
    let least = f64::from_bits(1);
    assert_eq!(
        of(&[2f64.powi(1023), 2f64.powi(1023), least, least], Product).to_f64(),
        Some(2f64.powi(-102))
    );
    assert_eq!(of(&[1e308, 1e308, 0.0], Product).to_f64(), Some(0.0));
    assert_eq!(of(&[least, 0.75], Product).to_f64(), None);
}

#[test]
fn sums_survive_cancellation_and_overflow() {
    let spread = |values: &[f64]| {
        values.iter().flat_map(|&value| [value].into_iter().chain([0.0; 31])).collect::<Vec<_>>()
    };
    for (values, wanted) in [
        (&[1e16, 1.0, -1e16][..], 1.0),
        (&[1e40, 1e20, -1.5, -1e40, -1e20], -1.5),
        (&[1e308, 1e308, -1e308], 1e308),
        (&[1.0, f64::from_bits(3), -1.0], f64::from_bits(3)),
        (&[1.0, f64::NEG_INFINITY], f64::NEG_INFINITY),
    ] {
        assert_eq!(of(values, Sum).to_f64(), Some(wanted));
        assert_eq!(of(&spread(values), Sum).to_f64(), Some(wanted));
    }
    let (mantissa, exponent) = of(&[1.5e308; 2], Sum).to_decimal();
    assert_near(mantissa, 3.0, 1e-14);
    assert_eq!(exponent, 308);
}

#[test]
fn a_nan_anywhere_is_the_result() {
    for at in [0, 77, 9_999] {
        let mut values = vec![1.0; 10_000];
        values[at] = f64::NAN;
        assert!(
            [Product, Sum, Min, Max]
                .iter()
                .all(|&operation| of(&values, operation).to_f64().unwrap().is_nan())
        );
    }
}
