//! Compiled plans, kept for as long as the catalog still gives the answers they were built on.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use super::catalogs::Catalogs;
use super::definition::Definition;
use crate::error::Result;
use crate::query::{Goal, Plan, compile};
use crate::session::{Settings, lock};
use crate::sql::TableName;
use crate::store::Mode;

const MAX_PLANS: usize = 512;

type Key = (u64, String, Settings, Goal);

static PLANS: LazyLock<Mutex<HashMap<Key, Arc<Plan>>>> = LazyLock::new(Mutex::default);

impl Catalogs<'_> {
    /// Puts the definition's settings in force and returns its plan.
    pub fn plan(&self, definition: &Definition) -> Result<Arc<Plan>> {
        self.session.apply(&definition.settings)?;
        let known = lock(&PLANS).get(&self.key(definition)).cloned();
        match known {
            Some(plan)
                if plan
                    .assumptions
                    .still_hold(self.session, &|table| self.facts(table)) =>
            {
                Ok(plan)
            }
            _ => self.fresh_plan(definition),
        }
    }

    pub fn fresh_plan(&self, definition: &Definition) -> Result<Arc<Plan>> {
        let plan = Arc::new(compile(
            self.session,
            &|table| self.facts(table),
            &definition.query,
            definition.goal(),
        )?);
        let mut plans = lock(&PLANS);
        if plans.len() >= MAX_PLANS {
            plans.clear();
        }
        plans.insert(self.key(definition), plan.clone());
        Ok(plan)
    }

    fn key(&self, definition: &Definition) -> Key {
        (
            self.session.instance(),
            definition.query.clone(),
            definition.settings.clone(),
            definition.goal(),
        )
    }

    fn facts(&self, table: &TableName) -> Result<(Vec<String>, bool)> {
        Ok(match self.intact(table)? {
            Some(trickle) => (trickle.key, trickle.mode == Mode::Append),
            None => (vec![], false),
        })
    }
}
