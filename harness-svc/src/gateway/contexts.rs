//! The browser contexts that one client believes it has.
//!
//! A real new context would be blank, and so signed out. Each is instead another name for the
//! default one, with its own set of pages.

use std::collections::{HashMap, HashSet};

use borrowser_shared::secret::random_bytes;
use serde_json::Value;

use super::hub::target_id;

const CONTEXTS_MAX: usize = 1000;

#[derive(Default)]
pub struct Contexts {
    pages: HashMap<String, HashSet<String>>,
}

impl Contexts {
    pub fn create(&mut self) -> Option<String> {
        let id = format!("{:032X}", u128::from_le_bytes(random_bytes()));
        (self.pages.len() < CONTEXTS_MAX).then(|| {
            self.pages.insert(id.clone(), HashSet::new());
            id
        })
    }

    /// Returns the pages to close with it.
    pub fn dispose(&mut self, context: &str) -> HashSet<String> {
        self.pages.remove(context).unwrap_or_default()
    }

    pub fn dispose_all(&mut self) -> HashSet<String> {
        self.pages.drain().flat_map(|(_, pages)| pages).collect()
    }

    pub fn ids(&self) -> Vec<String> {
        self.pages.keys().cloned().collect()
    }

    /// Takes one of these contexts out of a command's parameters, which makes it the default one.
    pub fn take_from(&self, params: &mut Value) -> Option<String> {
        let context = params["browserContextId"]
            .as_str()
            .filter(|id| self.pages.contains_key(*id))?
            .to_owned();
        params.as_object_mut()?.remove("browserContextId");
        Some(context)
    }

    pub fn adopt(&mut self, context: &str, page: &str) {
        if let Some(pages) = self.pages.get_mut(context) {
            pages.insert(page.to_owned());
        }
    }

    pub fn forget(&mut self, page: &str) {
        self.pages.values_mut().for_each(|pages| _ = pages.remove(page));
    }

    /// Puts a target in its own context or its opener's. Returns whether that changed it.
    pub fn relabel(&mut self, target: &mut Value) -> bool {
        let (id, opener) =
            (target_id(target).to_owned(), target["openerId"].as_str().unwrap_or_default());
        let owner =
            self.pages.iter_mut().find(|(_, pages)| pages.contains(&id) || pages.contains(opener));
        let Some((context, pages)) = owner else { return false };
        if target["type"] == "page" {
            pages.insert(id);
        }
        target["browserContextId"] = context.as_str().into();
        true
    }
}
