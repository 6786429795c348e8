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

/// Raise it when the same outline comes to mean something else. Views then rebuild their state.
const STATE_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    definitions: String,
    /// Tells when two definitions trade names. Absent from older records.
    #[serde(default)]
    bindings: Option<String>,
    /// Overrules the two above, whose texts DuckDB may have reprinted. Absent from older records.
    #[serde(default)]
    meanings: Option<String>,
    shapes: String,
    /// Overrules `shapes`, which also covers the columns that are not read. Absent from older records.
    #[serde(default)]
    reading: Option<String>,
    /// Empty when the query names no type of the user's.
    #[serde(default)]
    types: String,
    /// The DuckDB version, and a digest of what the stages compute and store, which is empty when
    /// they have no tables.
    #[serde(default)]
    exact_layout: (String, String),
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
        let has_tables = plan
            .stages
            .iter()
            .any(|stage| !stage.state.is_in_view || stage.state.tail.is_some());
        let layout = match has_tables {
            true => digest(&format!(
                "{STATE_VERSION} {:?}",
                plan.outline(Notation::Exact)
            )),
            false => String::new(),
        };
        let types = Some(assumptions.types()).filter(|types| *types != json!([]));
        let meanings = assumptions.meanings(catalog.parser())?;
        Ok(Self {
            meanings: Some(digest(&meanings.to_string())),
            types: types.map_or(String::new(), |types| digest(&types.to_string())),
            definitions: digest(&assumptions.definitions().to_string()),
            bindings: Some(digest(&assumptions.bindings().to_string())),
            shapes: digest(&assumptions.shapes().to_string()),
            reading: Some(reading(plan)),
            exact_layout: (catalog.version(), layout),
            settings,
        })
    }

    /// What differs from `before`, as a reason to recompute.
    pub fn change_from(&self, before: &Self) -> Option<&'static str> {
        let ((version, layout), (old_version, old_layout)) =
            (&self.exact_layout, &before.exact_layout);
        let is_rebound = before.bindings.is_some() && self.bindings != before.bindings;
        if version != old_version {
            Some("it was last run by another version of DuckDB")
        } else if self.settings.disagrees_with(&before.settings) {
            Some("it was defined again under other settings")
        } else if (self.definitions != before.definitions || is_rebound)
            && self.meanings != before.meanings
        {
            Some("an SQL view or macro in its definition changed")
        } else if self.types != before.types {
            Some("a type in its definition changed")
        } else if self.shapes != before.shapes && self.reading != before.reading {
            Some("the schema of a source changed")
        } else {
            (!layout.is_empty() && layout != old_layout)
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
