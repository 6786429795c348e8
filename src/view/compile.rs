//! From a definition to its stages, through each of the compiler's forms. The result is kept for
//! as long as the catalog gives the answers that it was built on.

use serde_json::json;
use std::cell::Cell;
use std::sync::Arc;

use super::definition::{Definition, StrategyOption};
use super::signature::Signature;
use crate::cache::Cache;
use crate::error::{Cause, Result, no_rule, or_no_rule};
use crate::files::is_remote;
use crate::frontend::{Accepted, Assumptions, Catalog, hide_bounds_from_zoned_casts};
use crate::ir::Origin;
use crate::lookup::{Bindings, Builtins, Described, Lookup};
use crate::optimize::{Question, Sizes, optimize};
use crate::session::Settings;
use crate::sql::{Column, digest, list};
use crate::store::Catalogs;
use crate::{delta, ir, physical};

/// DuckDB's parser nests each table of a `FROM` clause one level deeper.
const TRIALS_AT_ONCE: usize = 50;

pub struct Compiled {
    /// The query as the frontend read it.
    pub logical: ir::Plan,
    pub plan: physical::Plan,
    /// The names of the columns that the query makes unique; empty if it makes none.
    pub key: Vec<String>,
    /// Likewise, columns by which to find its rows.
    pub inner_key: Vec<String>,
    /// The first thing that the passes asked about the data and were not told.
    pub question: Option<Question>,
    /// The query as plain DuckDB runs it.
    pub whole: String,
    pub is_as_written: bool,
    /// Whether DuckDB may get `whole` wrong, and not the plan.
    pub has_zoned_cast: bool,
    pub signature: Signature,
    pub builtins: Builtins,
    /// See [`Definition::accepted`].
    pub accepted: String,
    assumptions: Assumptions,
    described: Described,
}

impl Compiled {
    /// What lets a later call compile it with no look into its files, if some of those are remote.
    pub fn bindings(&self, catalogs: &Catalogs) -> Result<Option<Bindings>> {
        let sources = || self.plan.symbols.sources.iter();
        let paths = || {
            sources().filter_map(|it| match &it.origin {
                Origin::Files(files) => Some(&files.paths),
                _ => None,
            })
        };
        let is_unlisted = |it: &ir::Source| it.may_hide_tables() || it.origin == Origin::Lenient;
        if !paths().any(|it| is_remote(it)) || sources().any(is_unlisted) || self.plan.is_volatile()
        {
            return Ok(None);
        }
        Bindings::of(
            catalogs.session,
            &catalogs.listings,
            paths(),
            self.signature.basis(),
            &self.described,
        )
    }
}

/// The database instance, and all of a definition that its plan depends on.
type Key = (
    u64,
    String,
    Settings,
    Option<String>,
    bool,
    Vec<bool>,
    Vec<Vec<String>>,
);

static PLANS: Cache<Key, Arc<Compiled>> = Cache::new(512);

/// Puts the definition's settings in force and returns its plan.
pub fn compiled(catalogs: &Catalogs, definition: &Definition) -> Result<Arc<Compiled>> {
    catalogs.session.apply(&definition.settings)?;
    if let Some(bindings) = &definition.bindings
        && bindings.has_same_files(catalogs.session, &catalogs.listings)?
        && let Ok(found) = cached(catalogs, definition, Some(bindings))
    {
        return Ok(found);
    }
    cached(catalogs, definition, None)
}

/// Fails if `bindings` turn out not to fit.
fn cached(
    catalogs: &Catalogs,
    definition: &Definition,
    bindings: Option<&Bindings>,
) -> Result<Arc<Compiled>> {
    let session = catalogs.session;
    let catalog = Lookup::new(
        catalogs,
        &definition.builtins,
        bindings.map(|it| &it.described),
    );
    let fitting = |it: Arc<Compiled>| match bindings
        .is_none_or(|known| known.basis == it.signature.basis())
    {
        true => Ok(it),
        false => Err(no_rule("its names stand for other things")),
    };
    let as_written = match definition.options.strategy {
        StrategyOption::Full => Some("strategy is 'full'".into()),
        _ => definition.fallback.clone(),
    };
    let key = (
        session.instance(),
        definition.query.clone(),
        session.settings(),
        as_written,
        definition.options.equals_query(),
        definition.sizes.clone(),
        definition.parts.clone(),
    );
    if let Some(known) = PLANS.get(&key)
        && known.assumptions.still_hold(&catalog)?
    {
        return fitting(known);
    }
    let fresh = fitting(compile(&catalog, definition, &key.2, key.3.as_deref())?.into())?;
    PLANS.insert(key, fresh.clone());
    Ok(fresh)
}

/// `as_written` is a reason to leave the query whole.
fn compile(
    catalog: &Lookup,
    definition: &Definition,
    settings: &Settings,
    as_written: Option<&str>,
) -> Result<Compiled> {
    let (text, sizes) = (&definition.query, &definition.sizes);
    let equals_query = definition.options.equals_query();
    let has_zoned_cast = Cell::new(false);
    let cut = |plan, columns: &[Column], answers: &[bool]| {
        let mut sizes = Sizes::new(answers);
        let mut plan = optimize(plan, &mut sizes)?;
        if hide_bounds_from_zoned_casts(catalog, &mut plan)? {
            has_zoned_cast.set(true);
        }
        let stages = physical::Plan::cut(plan, columns.into(), equals_query);
        Ok((stages, sizes.open))
    };
    let bound = |plan: &ir::Plan, columns: &[Column], answers: &[bool]| {
        let (stages, question) = cut(plan.clone(), columns, answers)?;
        if trials_digest(catalog, &stages) != definition.accepted {
            try_binding(catalog, &stages)?;
        }
        Ok((stages, question))
    };
    let tried = |plan: ir::Plan, columns: &[Column]| -> Result<_> {
        let mut divided = plan.clone();
        for (source, parts) in divided.symbols.sources.iter_mut().zip(&definition.parts) {
            source.parts.clone_from(parts);
        }
        let stages = match or_no_rule(bound(&divided, columns, sizes))? {
            Some(stages) => stages,
            None => (bound(&plan, columns, &[])?.0, None),
        };
        Ok((plan, stages))
    };
    let check_part = |part: ir::Plan| {
        let columns = part.symbols.typed(&part.outputs);
        bound(&part, &columns, &[]).map(drop)
    };
    let mut query = Accepted::new(catalog, text)?;
    let columns = query.columns.clone();
    let rewritten = query
        .lower(None)
        .and_then(|plan| match tried(plan, &columns) {
            // Trying each part costs far more, and is needed only to find the one at fault.
            Err(error) if error.cause == Cause::NoRule => {
                tried(query.lower(Some(&check_part))?, &columns)
            }
            result => result,
        });
    // The key that users see must not depend on the data.
    let (key, inner_key) = match &rewritten {
        Ok((logical, _)) => {
            let (plan, _) = cut(logical.clone(), &columns, &[])?;
            (plan.implied_key(), plan.inner_key())
        }
        Err(_) => Default::default(),
    };
    let rewritten =
        rewritten.and_then(|plans| as_written.map_or(Ok(plans), |reason| Err(no_rule(reason))));
    let is_as_written = rewritten.is_err();
    let (logical, (plan, question)) = match rewritten {
        Err(error) if error.cause == Cause::NoRule => {
            let plan = query.as_written(&error.message)?;
            (plan.clone(), cut(plan, &columns, &[])?)
        }
        result => result?,
    };
    let assumptions = query.assumptions();
    Ok(Compiled {
        signature: Signature::of(&plan, &assumptions, catalog, settings.clone())?,
        accepted: match is_as_written {
            true => String::new(),
            false => trials_digest(catalog, &plan),
        },
        logical,
        plan,
        key,
        inner_key,
        question,
        whole: query.whole.clone(),
        is_as_written,
        has_zoned_cast: has_zoned_cast.get() && !is_as_written,
        builtins: catalog.builtins_used(),
        described: catalog.described(),
        assumptions,
    })
}

fn trials_digest(catalog: &dyn Catalog, plan: &physical::Plan) -> String {
    let trials = delta::trials(plan)
        .into_iter()
        .map(|(rows, columns)| (rows.sql(), columns));
    digest(&json!([catalog.version(), Vec::from_iter(trials)]).to_string())
}

/// Has DuckDB bind our rewriting, which must give the types that the plan expects.
fn try_binding(catalog: &dyn Catalog, plan: &physical::Plan) -> Result<()> {
    for trials in delta::trials(plan).chunks(TRIALS_AT_ONCE) {
        let relations = list(trials.iter().map(|(sql, _)| sql));
        let Some(found) = catalog.probe(&format!("SELECT * FROM {relations}"))? else {
            bail_no_rule!("DuckDB does not accept the form in which it would be maintained");
        };
        let stored = |column: &Column| Column::new("", ir::stored_type(&column.ty));
        let expected = Vec::from_iter(trials.iter().flat_map(|(_, columns)| *columns));
        let is_alike = |(a, b): (&&Column, &Column)| stored(a).has_type_of(&stored(b));
        if expected.len() != found.len() || !expected.iter().zip(&found).all(is_alike) {
            bail_no_rule!("the form in which it would be maintained has other types");
        }
    }
    Ok(())
}
