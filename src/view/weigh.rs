//! Overrules the share `p`, in either direction and for each stage, where an estimate says that
//! another way saves real time.

use std::collections::BTreeMap;

use super::cost::{Estimate, saves};

pub enum Way {
    /// With the parts that are recomputed even so, each with the reason.
    Maintain(BTreeMap<usize, String>),
    Recompute,
}

fn both(maintain: f64, recompute: f64) -> String {
    format!("an estimated {maintain:.0} ms to maintain and {recompute:.0} ms to recompute")
}

/// The way to take, the reason to report, and the milliseconds that maintaining takes.
/// `too_large` says why `p` would recompute.
pub fn weigh(parts: &[Estimate], too_large: Option<String>) -> (Way, Option<String>, f64) {
    let (mut recomputed, mut mixed) = (BTreeMap::new(), 0.0);
    for (at, part) in parts.iter().enumerate() {
        match part.maintain {
            Some(maintain) if saves(maintain, part.recompute) => {
                recomputed.insert(at, both(maintain, part.recompute));
                mixed += part.recompute;
            }
            maintain => mixed += maintain.unwrap_or(0.0),
        }
    }
    let maintain: f64 = parts.iter().filter_map(|part| part.maintain).sum();
    let whole: f64 = parts.iter().map(|part| part.recompute).sum();
    let (way, reason) = match too_large {
        Some(share) if saves(whole, mixed) => {
            let reason = format!("{share}, but it takes {}", both(mixed, whole));
            (Way::Maintain(recomputed), Some(reason))
        }
        Some(share) => {
            let reason = format!("{share}; it takes {}", both(maintain, whole));
            (Way::Recompute, Some(reason))
        }
        None if !recomputed.is_empty() && saves(maintain, whole) && !saves(whole, mixed) => {
            let reason = format!("it takes {}", both(maintain, whole));
            (Way::Recompute, Some(reason))
        }
        None => (Way::Maintain(recomputed), None),
    };
    (way, reason, mixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The parts that are recomputed, or none if all are. A negative time marks a part not reached.
    fn way(parts: &[(f64, f64)], is_too_large: bool) -> Option<Vec<usize>> {
        let parts = parts.iter().map(|&(maintain, recompute)| Estimate {
            maintain: (maintain >= 0.0).then_some(maintain),
            recompute,
        });
        match weigh(&Vec::from_iter(parts), is_too_large.then(String::new)).0 {
            Way::Maintain(recomputed) => Some(recomputed.into_keys().collect()),
            Way::Recompute => None,
        }
    }

    #[test]
    fn the_share_decides_when_little_is_at_stake() {
        assert_eq!(way(&[(80.0, 5.0)], false), Some(vec![]));
        assert_eq!(way(&[(5.0, 80.0)], true), None);
    }

    #[test]
    fn an_estimate_overrules_it_either_way() {
        assert_eq!(way(&[(900.0, 300.0), (1.0, 1.0)], false), None);
        assert_eq!(way(&[(300.0, 900.0)], true), Some(vec![]));
    }

    #[test]
    fn one_stage_is_recomputed_beside_a_costly_one_that_is_not_reached() {
        for is_too_large in [false, true] {
            let parts = [(-1.0, 2_000.0), (900.0, 300.0), (5.0, 5.0)];
            assert_eq!(way(&parts, is_too_large), Some(vec![1]));
        }
    }
}
