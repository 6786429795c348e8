//! The listings of one call, so that its views ask for each only once and see the same files.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_128;

use super::is_glob;
use super::list::{Listed, list};
use crate::error::Result;
use crate::session::{Session, Settings};

/// None if the paths name no file, or a directory, which only the reader expands.
type Listing = Option<Rc<[Listed]>>;

/// By their paths, and the settings that those were listed under.
#[derive(Default)]
pub struct Listings(RefCell<HashMap<(String, Settings), Listing>>);

impl Listings {
    pub fn of(&self, session: &Session, paths: &str) -> Result<Listing> {
        let key = (paths.to_string(), session.settings());
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let listed = list(session, paths)?;
        let given = match paths.starts_with('\'') {
            true => vec![],
            false => session.texts(&sql!(
                "SELECT unnest(json_extract_string(to_json({paths}), '$[*]'))"
            ))?,
        };
        let names = HashSet::<_>::from_iter(listed.iter().map(|it| &it.name));
        let are_files = given.iter().all(|it| is_glob(it) || names.contains(it));
        let listing: Listing = (are_files && !listed.is_empty()).then(|| listed.into());
        self.0.borrow_mut().insert(key, listing.clone());
        Ok(listing)
    }
}

pub(super) fn hashed(value: impl serde::Serialize) -> u128 {
    xxh3_128(&serde_json::to_vec(&value).unwrap_or_default())
}

/// A text that is another after any change to `files`, if their versions can tell.
pub fn digest_of(files: &[Listed]) -> Option<String> {
    let versions = files.iter().map(|it| Some((&it.name, it.version?)));
    let versions: Vec<_> = versions.collect::<Option<_>>()?;
    Some(format!("{:032x}", hashed(versions)))
}
