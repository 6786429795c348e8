//! Chooses the windows that are maintained by band: those whose calls all look a bounded way along
//! one column. The others lose their [reach](crate::ir::WindowCall::reach).

use super::sizes::{GroupSize, Sizes};
use crate::ir::{Op, Rel, Resume, WindowCall, unique};

/// Smaller partitions are spread over all of their source, so that a band spares no reading.
const LONG_PARTITION: u64 = 50;
/// So many last rows of each partition cost little to keep.
const SHORT_TAIL: u64 = 8;

pub fn run(root: &Rel, sizes: &mut Sizes) -> Rel {
    root.rewrite(|rel| {
        let Op::Window { keys, calls } = &rel.op else {
            return None;
        };
        let along = calls.iter().find(|(_, call)| call.reach.is_some())?.1.order[0].col;
        let all = |test: &dyn Fn(&WindowCall) -> bool| calls.iter().all(|(_, call)| test(call));
        let mut has_groups = |size| sizes.has_groups(rel.input(), keys, size);
        let has_short_tail = all(&|call| {
            matches!(call.resume, Some(Resume::Lookback(..=SHORT_TAIL)))
                && call.order == calls[0].1.order
                && call.order[0].descending != Some(true)
        });
        let is_banded = all(&|call| call.reach.is_some() && call.order[0].col == along)
            && match has_short_tail {
                true => has_groups(GroupSize::AtLeast(LONG_PARTITION)),
                false => {
                    rel.columns.contains(&along) || !has_groups(GroupSize::Under(LONG_PARTITION))
                }
            };
        let (mut calls, mut columns) = (calls.clone(), rel.columns.clone());
        match is_banded {
            // The stored rows of a band are found by it.
            true => columns = unique(columns.into_iter().chain([along])),
            false => calls.iter_mut().for_each(|(_, call)| call.reach = None),
        }
        let op = Op::Window {
            keys: keys.clone(),
            calls,
        };
        Some(Rel::giving(op, rel.inputs.clone(), columns))
    })
}
