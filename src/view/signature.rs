//! Digests of all that a view's stored rows and stages depend on, besides its query and its data.
//! Their JSON is part of the stored format.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::Result;
use crate::frontend::{Assumptions, Catalog};
use crate::ir::{Notation, SourceId};
use crate::physical::Plan;
use crate::session::Settings;
use crate::sql::digest;

/// Raise it when the same outline comes to mean something else, or when a release may have stored
/// wrong rows. Every view is then recomputed once.
const STATE_VERSION: u32 = 3;

/// An earlier format has other fields, and only its `state_version` of 0 is looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    state_version: u32,
    duckdb_version: String,
    /// Of the SQL views and macros that the query reaches.
    definitions: String,
    /// Of the sources' columns. It may differ in those that are not read.
    shapes: String,
    reading: String,
    /// Empty when the query names no type of the user's.
    types: String,
    /// Of what the stages compute and store. Empty when they have no tables.
    layout: String,
    /// Those in force. A record keeps them beside its signature.
    #[serde(skip)]
    pub settings: Settings,
}

impl Signature {
    pub fn of(
        plan: &Plan,
        assumptions: &Assumptions,
        catalog: &dyn Catalog,
        settings: Settings,
    ) -> Result<Self> {
        let layout = plan
            .has_state_tables()
            .then(|| digest(&format!("{:?}", plan.outline(Notation::Exact))));
        let types = Some(assumptions.types()).filter(|types| *types != json!([]));
        Ok(Self {
            state_version: STATE_VERSION,
            duckdb_version: catalog.version(),
            definitions: digest(&assumptions.definitions(catalog.parser())?.to_string()),
            shapes: digest(&assumptions.shapes().to_string()),
            reading: reading(plan),
            types: types.map_or(String::new(), |types| digest(&types.to_string())),
            layout: layout.unwrap_or_default(),
            settings,
        })
    }

    /// A digest of what the query's names stand for.
    pub fn basis(&self) -> String {
        let names = [
            &self.duckdb_version,
            &self.definitions,
            &self.shapes,
            &self.types,
        ];
        digest(&json!([names, self.settings.digest_of_values()]).to_string())
    }

    /// Whether it was made by this release.
    pub fn is_current(&self) -> bool {
        self.state_version == STATE_VERSION
    }

    /// What differs from `before`, as a reason to recompute.
    pub fn change_from(&self, before: &Self) -> Option<&'static str> {
        if self.state_version != before.state_version {
            Some("it was last run by an earlier release of duckstring")
        } else if self.duckdb_version != before.duckdb_version {
            Some("it was last run by another version of DuckDB")
        } else if self.settings.disagrees_with(&before.settings) {
            Some("it was defined again under other settings")
        } else if self.definitions != before.definitions {
            Some("an SQL view or macro in its definition changed")
        } else if self.types != before.types {
            Some("a type in its definition changed")
        } else if self.shapes != before.shapes && self.reading != before.reading {
            Some("the schema of a source changed")
        } else {
            (!self.layout.is_empty() && self.layout != before.layout)
                .then_some("its state had to be built afresh")
        }
    }
}

/// A digest of what a plan reads of each source, and of all that it makes of that. Another column
/// can change what a name or a position in the query means.
fn reading(plan: &Plan) -> String {
    let sources = plan.symbols.sources.iter().enumerate().map(|(at, source)| {
        let schema = source.table.as_ref().map(|table| &table.schema);
        let columns = plan.columns_read(SourceId(at));
        json!([schema, source.label, columns, source.key, source.collations])
    });
    let outline = plan.outline(Notation::Exact);
    digest(&json!([Vec::from_iter(sources), plan.columns, outline]).to_string())
}
