//! The browser contexts that one client believes it has.
//!
//! A real new context would be blank, and so signed out. Each is instead another name for the
//! default one, with its own set of pages.

use std::collections::HashSet;

use borrowser_shared::secret::random_bytes;
use serde_json::Value;

use super::hub::target_id;

const CONTEXTS_MAX: usize = 1000;

/// With their ids, oldest first.
#[derive(Default)]
pub struct Contexts(Vec<(String, Context)>);

/// What has to be undone when a context is disposed of.
#[derive(Default)]
pub struct Context {
    pub pages: HashSet<String>,
    pub has_permissions: bool,
}

impl Contexts {
    pub fn create(&mut self) -> Option<String> {
        let id = format!("{:032X}", u128::from_le_bytes(random_bytes()));
        (self.0.len() < CONTEXTS_MAX).then(|| {
            self.0.push((id.clone(), Context::default()));
            id
        })
    }

    pub fn dispose(&mut self, id: &str) -> Context {
        self.0.extract_if(.., |(other, _)| other == id).next().unwrap_or_default().1
    }

    /// Returns the pages to close.
    pub fn dispose_all(&mut self) -> HashSet<String> {
        self.0.drain(..).flat_map(|(_, context)| context.pages).collect()
    }

    pub fn ids(&self) -> Vec<String> {
        self.0.iter().map(|(id, _)| id.clone()).collect()
    }

    /// Takes one of these contexts out of a command's parameters, which makes it the default one.
    pub fn take_from(&mut self, params: &mut Value) -> Option<String> {
        let id = params["browserContextId"].as_str()?.to_owned();
        self.find(&id)?;
        params.as_object_mut()?.remove("browserContextId");
        Some(id)
    }

    pub fn adopt(&mut self, id: &str, page: &str) {
        if let Some(context) = self.find(id) {
            context.pages.insert(page.to_owned());
        }
    }

    pub fn note_permission(&mut self, id: &str) {
        if let Some(context) = self.find(id) {
            context.has_permissions = true;
        }
    }

    pub fn forget(&mut self, page: &str) {
        self.0.iter_mut().for_each(|(_, context)| _ = context.pages.remove(page));
    }

    /// Puts a target in its own context or its opener's, and a service worker, which all share,
    /// in the newest. Returns whether that changed it.
    pub fn relabel(&mut self, target: &mut Value) -> bool {
        let (own, opener) =
            (target_id(target).to_owned(), target["openerId"].as_str().unwrap_or_default());
        let owner = self.0.iter_mut().rfind(|(_, Context { pages, .. })| {
            target["type"] == "service_worker" || pages.contains(&own) || pages.contains(opener)
        });
        let Some((id, context)) = owner else { return false };
        if target["type"] == "page" {
            context.pages.insert(own);
        }
        target["browserContextId"] = id.as_str().into();
        true
    }

    fn find(&mut self, id: &str) -> Option<&mut Context> {
        self.0.iter_mut().find(|(other, _)| other == id).map(|(_, context)| context)
    }
}
