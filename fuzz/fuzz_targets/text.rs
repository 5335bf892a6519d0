//! The one-line parsers. What each accepts must read the same once it has been written out.

#![no_main]

use borrowser_shared::{
    cloud_record::RecordLine,
    hosts::{HostRule, parse_proxy, parse_site, registrable_domain},
    paging::Page,
    screen,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rule) = HostRule::parse(text) {
        assert_eq!(HostRule::parse(&rule.to_string()).unwrap(), rule);
    }
    if let Ok(site) = parse_site(text) {
        assert_eq!(parse_site(site.as_str()).unwrap(), site);
    }
    if let Ok(proxy) = parse_proxy(text) {
        assert_eq!(parse_proxy(proxy.as_str()).unwrap(), proxy);
    }
    if let Ok(line) = RecordLine::parse(text) {
        assert_eq!(RecordLine::parse(&line.to_text()).unwrap(), line);
    }
    let _ = (registrable_domain(text), screen::parse(text), Page::<i64>::new(1, text));
});
