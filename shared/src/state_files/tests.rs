use borrowser_proto::{Cookie, OriginStorage, SameSite, SessionStorage, StorageItem};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::Reason;

/// 2100-01-01.
const LATER: f64 = 4_102_444_800.0;

fn cookies_of(text: &str) -> Vec<Cookie> {
    let site = Url::parse("https://app.example.com/home").unwrap();
    read(text.as_bytes(), Some(&site)).unwrap().overlay.cookies
}

fn one(extra: serde_json::Value) -> Cookie {
    let mut cookie = json!({"name": "a", "value": "1", "domain": "example.com", "secure": true});
    cookie.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    cookies_of(&json!([cookie]).to_string()).remove(0)
}

#[test]
fn every_spelling_of_an_expiry_is_the_same_instant() {
    for session in [json!(-1), json!(0), json!(null), json!("")] {
        assert_eq!(one(json!({"expires": session})).expires, None);
    }
    let since_1601 = (LATER + 11_644_473_600.0) * 1e6;
    for number in [LATER, LATER * 1e3, LATER * 1e6, since_1601] {
        for key in ["expires", "expiry", "expirationDate"] {
            assert_eq!(one(json!({key: number})).expires, Some(LATER), "{key} {number}");
        }
    }
    assert_eq!(one(json!({"expiry": LATER, "expires": "Fri, 01 Jan 2100"})).expires, Some(LATER));
}

#[test]
fn scope_and_same_site_keep_their_meaning() {
    assert_eq!(one(json!({"hostOnly": false})).domain, ".example.com");
    assert_eq!(one(json!({"hostOnly": true, "domain": ".example.com"})).domain, "example.com");
    assert_eq!(one(json!({"sameSite": "unspecified"})).same_site(), SameSite::Unspecified);
    assert_eq!(one(json!({"sameSite": "no_restriction"})).same_site(), SameSite::None);
    let top = "https://top.test";
    for key in [
        json!(top),
        json!({"topLevelSite": top}),
        json!({"sourceOrigin": "https://www.top.test:8"}),
    ] {
        let cookie = one(json!({"partitionKey": key}));
        assert_eq!((cookie.partition_site.as_str(), cookie.cross_site_ancestor), (top, true));
    }
}

#[test]
fn cookies_txt_is_read_as_it_is_found_in_the_wild() {
    let text = "# comment\n\n#HttpOnly_.a.test\tTRUE\t/\tTRUE\t0\tone\tv\n\
        a.test FALSE / FALSE 4102444800 two has spaces\n\
        a.test\tTRUE\t/\tFALSE\tthree\tno-expiry\n\
        a.test\tFALSE\t/\tFALSE\t\tfour\t\n\
        a.test\tFALSE\t/\tFALSE\t0\tfive";
    let found = cookies_of(text);
    let found: Vec<_> =
        found.iter().map(|c| (&*c.domain, &*c.name, &*c.value, c.http_only, c.expires)).collect();
    let expected = [
        (".a.test", "one", "v", true, None),
        ("a.test", "two", "has spaces", false, Some(LATER)),
        (".a.test", "three", "no-expiry", false, None),
        ("a.test", "four", "", false, None),
        ("a.test", "five", "", false, None),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_header_belongs_to_the_site_and_needs_one() {
    for text in [
        "Cookie: a=1; b=x=y",
        "a=1;b=x=y;",
        "'Cookie: a=1; b=x=y'",
        "cookie\na=1; b=x=y\nreferer\nhttp://h/?c=3",
        "Host: h\ncookie: a=1; b=x=y\nAccept: a;q=1",
    ] {
        let found = cookies_of(text);
        let found: Vec<_> = found.iter().map(|c| (&*c.domain, &*c.name, &*c.value)).collect();
        assert_eq!(found, [("app.example.com", "a", "1"), ("app.example.com", "b", "x=y")]);
        assert!(read(text.as_bytes(), None).unwrap_err().message.contains("--site"));
    }
}

#[test]
fn a_bad_cookie_is_named_without_its_value_and_the_rest_are_kept() {
    let cookie = |name: &str, value: &str, expires| json!({"name": name, "value": value, "domain": "a.test", "expires": expires});
    let file = json!([
        cookie("old", "SECRET", 5),
        cookie("bad", "SEC;RET", -1),
        7,
        cookie("good", "1", -1)
    ]);
    let imported = read(file.to_string().as_bytes(), None).unwrap();
    assert_eq!(imported.overlay.cookies.len(), 1);
    let skipped = format!("{:?}", imported.skipped.into_vec());
    assert!(["old", "bad", "cookie 3"].iter().all(|name| skipped.contains(name)), "{skipped}");
    assert!(!skipped.contains("RET"));
}

#[test]
fn a_file_with_nothing_usable_is_refused_without_quoting_it() {
    let files: [&[u8]; 9] = [
        b"sid=SECRET; Path=/; Max-Age=60",
        "sid=SECRET\u{2026}".as_bytes(),
        b"",
        br#"{"cookies": [], "origins": []}"#,
        br#"{"cookies": "SECRET"}"#,
        br#"{"cookies": [{"name": "SECRET"#,
        b"\x80\x04\x95SECRET",
        b"some SECRET prose",
        b"\xc3\x28SECRET",
    ];
    for file in files {
        let error = read(file, None).unwrap_err();
        assert_eq!(error.reason, Reason::MalformedState, "{error}");
        assert!(!error.message.contains("SECRET"), "{error}");
    }
}

#[test]
fn storage_that_no_browser_would_hold_is_skipped() {
    let origin = |host: &str, chars| json!({"origin": format!("https://{host}"), "localStorage": [{"name": "k", "value": "x".repeat(chars)}]});
    let file = json!({"origins": [origin("fits.test", 5 << 19), origin("over.test", 6 << 20)]});
    let imported = read(file.to_string().as_bytes(), None).unwrap();
    assert_eq!(imported.overlay.origins.len(), 1);
    assert!(imported.skipped.into_vec()[0].why.contains("quota"));
}

#[test]
fn storage_that_is_not_unicode_survives() {
    let file = r#"{"origins":[{"origin":"https://a.test","localStorage":[{"name":"k","value":"\ud800"}]}]}"#;
    let overlay = read(file.as_bytes(), None).unwrap().overlay;
    assert!(write::storage_state(&overlay).unwrap().contains(r#""value":"\ud800""#));
}

prop_compose! {
    fn any_cookie()(
        value in "[!-:<-~]{0,40}",
        domain in r"\.?[a-z]{1,8}\.example\.com",
        path in "(/[a-z]{1,5}){1,3}",
        lasting in proptest::option::of(0u32..1_000_000),
        (http_only, secure) in any::<(bool, bool)>(),
    ) -> Cookie {
        let expires = lasting.map(|seconds| LATER + f64::from(seconds));
        Cookie { value, domain, path, expires, http_only, secure, ..Cookie::default() }
    }
}

prop_compose! {
    fn any_overlay()(
        mut cookies in proptest::collection::vec(any_cookie(), 1..20),
        (name, value) in any::<(String, String)>(),
    ) -> Overlay {
        cookies.iter_mut().enumerate().for_each(|(at, cookie)| cookie.name = format!("c{at}"));
        let items = vec![StorageItem { name_json: json!(name).to_string(), value_json: json!(value).to_string() }];
        let origin = "https://a.test".to_owned();
        let origins = vec![OriginStorage { origin: origin.clone(), local_storage: items.clone(), ..Default::default() }];
        Overlay { cookies, origins, session_storage: vec![SessionStorage { origin, items, ..Default::default() }] }
    }
}

/// The same text as editors and PowerShell save it.
fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
    let spaced_out = format!("\n\n{}", text.replace('\n', "\r\n\r\n"));
    [text.into(), format!("\u{feff}{text}").into(), utf16.collect(), spaced_out.into()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back_however_it_is_saved(overlay in any_overlay()) {
        for file in as_saved(&write::lossless(&overlay).unwrap()) {
            prop_assert_eq!(&read(&file, None).unwrap().overlay, &overlay);
        }
        for file in as_saved(&write::cookies_txt(&overlay.cookies)) {
            prop_assert_eq!(&read(&file, None).unwrap().overlay.cookies, &overlay.cookies);
        }
    }

    #[test]
    fn a_damaged_file_gives_state_or_a_typed_refusal(
        overlay in any_overlay(),
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        for text in [write::lossless(&overlay).unwrap(), write::cookies_txt(&overlay.cookies)] {
            let mut file = text.into_bytes();
            let at = at.index(file.len());
            file[at] = byte;
            for file in [&file[..], &file[..at]] {
                match read(file, None) {
                    Ok(imported) => prop_assert_ne!(imported.overlay, Overlay::default()),
                    Err(error) => prop_assert!(matches!(error.reason, Reason::MalformedState | Reason::InvalidArgument)),
                }
            }
        }
    }
}
