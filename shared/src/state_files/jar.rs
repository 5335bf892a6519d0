//! Admits the cookies that Chromium would, so that the count reported is the count it holds.

use std::collections::HashMap;

use borrowser_proto::{Cookie, SameSite};
use url::{Host, Url};

use super::{SkipList, cookie};
use crate::{Result, clock, fail, hosts::registrable_domain};

const COOKIES_MAX: usize = 100_000;
// Past these, Chromium refuses a cookie or evicts others.
const COOKIE_BYTES_MAX: usize = 4096;
const PATH_BYTES_MAX: usize = 1024;
const PER_SITE_MAX: usize = 180;

#[derive(Default)]
pub struct Jar(Vec<Cookie>);

impl Jar {
    pub fn add(&mut self, cookie: Cookie) -> Result<()> {
        if self.0.len() == COOKIES_MAX {
            fail!(PayloadTooLarge, "the file has over {COOKIES_MAX} cookies; export one site's");
        }
        self.0.push(cookie);
        Ok(())
    }

    pub fn finish(self, skipped: &mut SkipList) -> Vec<Cookie> {
        let (mut kept, mut places, mut per_site) = (Vec::new(), HashMap::new(), HashMap::new());
        for mut cookie in self.0 {
            if let Err(why) = admit(&mut cookie) {
                skipped.add(cookie::describe(&cookie), why);
                continue;
            }
            let partition = (cookie.partition_site.clone(), cookie.cross_site_ancestor);
            let site = (registrable_domain(&cookie.domain).to_owned(), partition.clone());
            let place =
                (cookie.name.clone(), cookie.domain.clone(), cookie.path.clone(), partition);
            let count: &mut usize = per_site.entry(site).or_default();
            if let Some(&earlier) = places.get(&place) {
                skipped.add(cookie::describe(&cookie), "a later one in the file replaces it");
                kept[earlier] = cookie;
            } else if *count == PER_SITE_MAX {
                skipped.add(cookie::describe(&cookie), "browsers keep 180 cookies for a site");
            } else {
                *count += 1;
                places.insert(place, kept.len());
                kept.push(cookie);
            }
        }
        kept
    }
}

/// Puts a cookie in the form that a browser holds it in, or says why none would.
fn admit(cookie: &mut Cookie) -> Result<(), &'static str> {
    cookie.name = cookie.name.trim_matches([' ', '\t']).to_owned();
    cookie.value = cookie.value.trim_matches([' ', '\t']).to_owned();
    let has_forbidden = |text: &str| text.contains(|c: char| c.is_ascii_control() || c == ';');
    if cookie.expires.is_some_and(|at| at <= clock::now() as f64 / 1000.0) {
        return Err("it has expired");
    }
    if has_forbidden(&cookie.name) || cookie.name.contains('=') || has_forbidden(&cookie.value) {
        return Err("its name or value has a character that cookies cannot hold");
    }
    if cookie.name.is_empty() && (cookie.value.is_empty() || cookie.value.contains('=')) {
        return Err("it has no name");
    }
    if cookie.name.len() + cookie.value.len() > COOKIE_BYTES_MAX {
        return Err("it is over 4096 bytes");
    }
    if !cookie.path.starts_with('/')
        || cookie.path.len() > PATH_BYTES_MAX
        || has_forbidden(&cookie.path)
    {
        return Err("its path is not valid");
    }
    cookie.domain = canonical_domain(&cookie.domain)?;

    let name = cookie.name.to_ascii_lowercase();
    let prefixed = cookie::has_secure_prefix(&name);
    if name.starts_with("__host-") && (cookie.domain.starts_with('.') || cookie.path != "/") {
        return Err("a __Host- cookie must be host-only, with the path /");
    }
    if (name.starts_with("__http-") || name.starts_with("__host-http-")) && !cookie.http_only {
        return Err("its name's prefix requires HttpOnly");
    }
    if !cookie.secure && (prefixed || !cookie.partition_site.is_empty()) {
        return Err("a prefixed or partitioned cookie must be Secure");
    }
    if !cookie.secure && cookie.same_site() == SameSite::None {
        // Browsers refuse the pair now. Tools wrote it when `None` still meant "not given".
        cookie.set_same_site(SameSite::Unspecified);
    }
    if !cookie.partition_site.is_empty() {
        let top = Url::parse(&cookie.partition_site).ok().filter(Url::has_host);
        let top = top.ok_or("its partition is not a site")?;
        let site = registrable_domain(top.host_str().unwrap_or_default());
        cookie.partition_site = format!("{}://{site}", top.scheme());
        cookie.cross_site_ancestor |= cookie::is_cross_site(cookie);
    }
    Ok(())
}

fn canonical_domain(domain: &str) -> Result<String, &'static str> {
    let domain = domain.trim();
    let host =
        Host::parse(domain.trim_start_matches('.')).map_err(|_| "its domain is not valid")?;
    // An address or a public suffix has no subdomains to share a cookie with.
    let shareable = matches!(&host, Host::Domain(name) if psl::domain_str(name).is_some());
    Ok(cookie::scoped(&host.to_string(), domain.starts_with('.') && shareable))
}
