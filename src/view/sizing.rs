//! Measures the data for the passes that go by it. That is done only when all of a view is about
//! to be computed, and its answers are then part of its definition.

use std::sync::Arc;

use super::compile::{Compiled, compiled};
use super::definition::Definition;
use crate::delta;
use crate::error::{Result, unless_refused};
use crate::optimize::{GroupSize, Question};
use crate::session::Session;
use crate::sql::{digest, is_all_large};
use crate::store::Catalogs;

/// No rewrite saves much on fewer rows.
pub const LARGE_ROWS: u64 = 100_000;
/// Groups that are large among these first rows are at least as large among all.
const SAMPLE_ROWS: u64 = 2_000_000;

/// Answers each question afresh, and returns the plan for those answers.
pub fn resize(catalogs: &Catalogs, definition: &mut Definition) -> Result<Arc<Compiled>> {
    definition.sizes.clear();
    loop {
        let plan = compiled(catalogs, definition)?;
        let Some(question) = &plan.question else {
            return Ok(plan);
        };
        let answer = measure(catalogs.session, &plan, question)?;
        definition.sizes.push(answer);
    }
}

fn measure(session: &Session, compiled: &Compiled, question: &Question) -> Result<bool> {
    let sql = delta::sample(&compiled.plan, &question.rel, &question.keys, SAMPLE_ROWS).sql();
    // It may fail on a row that the query leaves out, and that must not end the transaction.
    let Some(found) = unless_refused(session.probe_query(&sql))? else {
        return Ok(false);
    };
    let (rows, groups) = (found[0].count(0), found[0].count(1));
    let is_so = match question.size {
        GroupSize::AtLeast(size) => rows >= size * groups,
        GroupSize::Under(size) => rows < size * groups,
    };
    Ok(match is_all_large() {
        // Tests must meet both answers.
        true => digest(&sql).as_str() > "5",
        false => is_so && rows >= LARGE_ROWS,
    })
}
