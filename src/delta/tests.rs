use super::*;
use crate::collection::{Change, Checks, Collection, Recorder, StoredChange};
use crate::error::Result;
use crate::ir::fixture::{aggregate, equal, scan};
use crate::ir::{Op, Symbols};
use crate::physical::Plan;
use crate::physical::tests::planned;
use crate::sql::{Query, TableName};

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

struct View<'a>(&'a Recorder, Collection, Vec<String>);

impl Output for View<'_> {
    fn store(&mut self, change: &Query, _: bool, _: bool) -> Result<StoredChange> {
        self.1.store(self.0, change, Checks::default())
    }

    fn apply(&mut self, _: &StoredChange) -> Result<()> {
        Ok(())
    }

    fn replace(&mut self, _: &Query) -> Result<u64> {
        Ok(1)
    }

    fn did(&mut self, _: usize, what: &str, _: Option<u64>) -> Result<()> {
        self.2.push(what.into());
        Ok(())
    }
}

/// What is done for a change to `t`, if there is one.
fn steps(inserts_only: Option<bool>) -> Vec<String> {
    let change = inserts_only.map(|inserts_only| Change {
        identity: None,
        rows: Query::relation("dt"),
        inserts_only,
        consolidated: true,
        has_updates: !inserts_only,
        touched: 1,
        out_of: 1,
    });
    let tables = Tables {
        sources: ["t", "u"].map(Query::relation).into(),
        stages: vec![[1, 2].map(TableName::temp)],
        ..Tables::default()
    };
    let plan = plan();
    let work = Work::Maintain(Changes {
        sources: vec![change, None],
        ..Changes::default()
    });
    let recorder = Recorder::default();
    let mut view = View(
        &recorder,
        Collection::new(&TableName::temp(3), &plan.columns, &[]),
        vec![],
    );
    refresh(
        &plan,
        &tables,
        &work,
        &Hints::default(),
        &recorder,
        &mut view,
    )
    .unwrap();
    view.2
}

#[test]
fn only_a_change_takes_steps() {
    assert!(steps(None).is_empty());
    assert_eq!(steps(Some(true)).last().unwrap(), "write it to the view");
}

#[test]
fn only_a_retraction_puts_a_minimum_in_doubt() {
    let asks =
        |inserts_only| steps(Some(inserts_only)).contains(&"look for groups in doubt".into());
    assert_eq!([asks(true), asks(false)], [false, true]);
}
