use super::*;
use crate::ir::fixture::{aggregate, equal, scan};
use crate::ir::{Op, Symbols};
use crate::physical::Plan;
use crate::physical::tests::planned;

/// `SELECT t.k, min(u.k) FROM t JOIN u USING (id) GROUP BY t.k`.
fn plan() -> Plan {
    let symbols = &mut Symbols::default();
    let ((t, [t_id, key]), (u, [u_id, value])) = (scan(symbols, "t"), scan(symbols, "u"));
    let call = aggregate(symbols, "min", value, "INTEGER");
    let outputs = [key, call.output];
    let op = Op::Aggregate {
        keys: vec![key],
        calls: vec![call],
    };
    planned(
        symbols,
        &t.join(&u, vec![equal(t_id, u_id)]).under(op),
        &outputs,
    )
}

static ADVICE: Hints = Hints {
    changed_rows: 0,
    stage_rows: vec![],
    recomputed: std::collections::BTreeMap::new(),
    is_due_for_upkeep: false,
};

fn tables() -> Tables {
    Tables {
        view: "v".into(),
        sources: vec!["t".into(), "u".into()],
        stages: vec![["state".into(), "tail".into()]],
        temp_prefix: "step_".into(),
    }
}

fn change_to_t(inserts_only: bool) -> Work {
    Work::Maintain(vec![
        Some(Change {
            relation: "dt".into(),
            inserts_only,
            consolidated: true,
            has_updates: !inserts_only,
            tick: None,
        }),
        None,
    ])
}

#[test]
fn no_change_takes_no_step() {
    let work = Work::Maintain(vec![None, None]);
    assert_eq!(Refresh::new(&plan(), &tables(), &work, &ADVICE).steps(), []);
}

#[test]
fn a_change_that_is_found_empty_ends_the_work() {
    let (plan, tables, work) = (plan(), tables(), change_to_t(true));
    let refresh = Refresh::new(&plan, &tables, &work, &ADVICE);
    assert!(matches!(
        refresh.steps().last().map(|step| &step.action),
        Some(Action::WriteChange { .. })
    ));
    let program = refresh.program(&[Found::Rows(0, vec![])]).unwrap();
    assert_eq!((program.steps.len(), program.rest.steps().len()), (1, 0));
}

#[test]
fn findings_change_only_the_steps_after_them() {
    let (plan, tables, work) = (plan(), tables(), change_to_t(false));
    let refresh = Refresh::new(&plan, &tables, &work, &ADVICE);
    let general = refresh.program(&[]).unwrap().steps;
    let found = [
        Found::Rows(5, vec![]),
        Found::Rows(2, vec![]),
        Found::Answers(vec![false]),
    ];
    let special = refresh.program(&found).unwrap().steps;
    assert_eq!(general[..found.len()], special[..found.len()]);
    assert!(
        special.len() < general.len(),
        "no group is in doubt, so none is read again"
    );
}

#[test]
fn only_a_retraction_puts_a_minimum_in_doubt() {
    let asks = |inserts_only| {
        let steps = Refresh::new(&plan(), &tables(), &change_to_t(inserts_only), &ADVICE).steps();
        steps
            .iter()
            .any(|step| matches!(step.action, Action::Ask { .. }))
    };
    assert_eq!([asks(true), asks(false)], [false, true]);
}
