use xxhash_rust::xxh3::xxh3_64;

use super::accumulator::Accumulator;
use super::total::Total;

fn random(seed: u64) -> u64 {
    xxh3_64(&seed.to_le_bytes())
}

/// Any finite double; every other pair of seeds gives everyday magnitudes.
fn double(seed: u64) -> f64 {
    let x = f64::from_bits(random(seed));
    if seed & 2 == 0 && x.is_finite() {
        x
    } else {
        (random(seed) % 2_000_000) as f64 / 100.0 - 1e4
    }
}

fn sum(values: &[(f64, i64)]) -> Total {
    let mut accumulator = Accumulator::<1>::default();
    values
        .iter()
        .for_each(|&(x, weight)| accumulator.add(x, weight));
    accumulator.total()
}

fn bytes(total: &Total) -> Vec<u8> {
    total.encode(&mut Vec::new()).to_vec()
}

#[test]
fn one_operation_rounds_as_ieee_does() {
    for seed in 0..20_000 {
        let (x, y, z) = (double(2 * seed), double(2 * seed + 1), double(random(seed)));
        assert_eq!(sum(&[(x, 1), (y, 1)]).value(), x + y);
        assert_eq!(sum(&[(x, 1)]).finite.rounded_over(-7), x / -7.0);
        let mut dot = Accumulator::<2>::default();
        dot.add_product(x, y, 1);
        assert_eq!(dot.total().value(), x * y);
        dot.add_product(z, 1.0, 1);
        assert_eq!(
            Total::decode(&bytes(&dot.total())).unwrap().value(),
            x.mul_add(y, z)
        );
    }
}

#[test]
fn a_distant_bit_breaks_a_tie() {
    let tie = [(1.0, 1), (f64::EPSILON / 2.0, 1)];
    assert_eq!(sum(&tie).value(), 1.0);
    assert_eq!(
        sum(&[tie[0], tie[1], (5e-324, 1)]).value(),
        1.0 + f64::EPSILON
    );
}

#[test]
fn retraction_leaves_no_trace() {
    let mut noise: Vec<_> = (0..500)
        .map(|seed| (double(seed), random(!seed) as i64))
        .collect();
    noise.extend([
        (f64::NAN, 2),
        (f64::INFINITY, 1),
        (f64::NEG_INFINITY, 3),
        (f64::MAX, i64::MAX),
    ]);
    let (mut added, mut retracted) = (Accumulator::<1>::default(), Accumulator::<1>::default());
    added.add(0.1, 3);
    noise.iter().for_each(|&(x, weight)| added.add(x, weight));
    noise
        .iter()
        .rev()
        .for_each(|&(x, weight)| retracted.add(x, -weight));
    let expected = bytes(&sum(&[(0.1, 3)]));
    let stored = |side: &Accumulator<1>| Total::decode(&bytes(&side.total())).unwrap();
    assert_eq!(bytes(&stored(&added).plus(stored(&retracted))), expected);
    added.merge(&retracted);
    assert_eq!(bytes(&added.total()), expected);
}

#[test]
fn the_encoding_is_fixed() {
    assert_eq!(bytes(&sum(&[(-0.0, 1)])), [0u8; 0]);
    assert_eq!(bytes(&sum(&[(12.0, 1)])), [2, 0, 3]);
    assert_eq!(bytes(&sum(&[(-0.5, 1)])), [0xff, 0xff, 0xff]);
    assert_eq!(bytes(&sum(&[(255.0, 1)])), [0, 0, 0xff, 0]);
    let infinite = bytes(&sum(&[(f64::INFINITY, 2), (1.0, 1)]));
    assert_eq!(
        (&infinite[..2], infinite[10], &infinite[26..]),
        (&[0xff, 0x7f][..], 2, &[0, 0, 1][..])
    );
}

#[test]
fn only_canonical_bytes_decode() {
    for seed in 0..50_000 {
        let length = seed % 40;
        let pick = |i: u64| [0, 1, 0x7f, 0x80, 0xff][(random(seed * 64 + i) % 5) as usize];
        let input: Vec<u8> = (0..length).map(pick).collect();
        if let Ok(total) = Total::decode(&input) {
            assert_eq!(bytes(&total), input);
        }
    }
    assert!(Total::decode(&[0, 0]).is_err());
}
