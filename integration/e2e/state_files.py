"""One file for each tool that exports cookies, packed with that tool's quirks."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

from testkit.site import Site

HOST = Site.HOST
DOMAIN = f".{HOST}"
TOP_LEVEL_SITE = f"http://{HOST}"

# Chromium caps a cookie's life at 400 days, so a fixed date would not do.
EXPIRY = int(time.time()) + 30 * 86400
EXPIRY_MILLISECONDS = EXPIRY * 1000
EXPIRY_SINCE_1601 = (EXPIRY + 11_644_473_600) * 1_000_000
LONG_AGO = 1_000_000_000

# What CDP should say of a cookie. None stands for an absent attribute.
SESSION = {"session": True}
LASTING = {"session": False, "expires": EXPIRY}
HTTP_ONLY = {"httpOnly": True}
NO_SAME_SITE = {"sameSite": None}

Expected = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class StateFile:
    """A file, and the cookies that it should give, grouped by where they may be sent."""

    text: str
    host_only: Expected
    with_subdomains: Expected = field(default_factory=dict)
    partitioned: Expected = field(default_factory=dict)
    skipped: tuple[str, ...] = ()


def cookie(name: str, domain: str = HOST, **fields: object) -> dict[str, object]:
    return {"name": name, "value": "v", "domain": domain, "path": "/", **fields}


def embedded(name: str, **fields: object) -> dict[str, object]:
    return cookie(name, Site.EMBEDDED_HOST, secure=True, sameSite="None", **fields)


def columns(*values: object) -> str:
    return "\t".join(map(str, values))


PLAYWRIGHT = StateFile(
    json.dumps(
        {
            "cookies": [
                cookie("session", expires=-1, httpOnly=True, secure=False, sameSite="Strict"),
                cookie("float", expires=EXPIRY + 0.25, sameSite="Lax"),
                cookie("zero", expires=0),
                cookie("no_expiry"),
                cookie("__Host-id", secure=True),
                {"name": "by_url", "value": "v", "url": f"{TOP_LEVEL_SITE}/"},
                cookie("wide", DOMAIN),
                embedded("chips", partitionKey=TOP_LEVEL_SITE, _crHasCrossSiteAncestor=True),
                embedded("chips_no_flag", partitionKey=TOP_LEVEL_SITE),
                cookie("expired", expires=LONG_AGO),
                cookie("invalid", value="semi;colon"),
                cookie("__Host-wide", DOMAIN, secure=True),
            ],
            "origins": [],
        }
    ),
    host_only={
        "session": SESSION | HTTP_ONLY | {"sameSite": "Strict"},
        "float": LASTING | {"sameSite": "Lax"},
        "zero": SESSION,
        "no_expiry": SESSION,
        "__Host-id": {"secure": True},
        "by_url": {},
    },
    with_subdomains={"wide": {}},
    partitioned={"chips": {}, "chips_no_flag": {}},
    skipped=("expired", "invalid", "__Host-wide"),
)

PUPPETEER = StateFile(
    json.dumps(
        [
            cookie("null_expiry", expires=None, session=True, size=12, sameParty=False),
            cookie("full", expires=EXPIRY, priority="High", sourceScheme="Unset", sourcePort=-1),
            cookie("milliseconds", expires=EXPIRY_MILLISECONDS),
            cookie("wide", DOMAIN, expires=-1),
            embedded("key_string", partitionKey=TOP_LEVEL_SITE),
            embedded("key_origin", partitionKey={"sourceOrigin": TOP_LEVEL_SITE}),
            embedded(
                "key_site",
                partitionKey={"topLevelSite": TOP_LEVEL_SITE, "hasCrossSiteAncestor": True},
            ),
        ]
    ),
    host_only={"null_expiry": SESSION | NO_SAME_SITE, "full": LASTING, "milliseconds": LASTING},
    with_subdomains={"wide": SESSION},
    partitioned={"key_string": {}, "key_origin": {}, "key_site": {}},
)

SELENIUM = StateFile(
    json.dumps(
        [
            cookie("session", httpOnly=True, secure=False, sameSite="Lax"),
            cookie("lasting", expiry=EXPIRY),
            cookie("float", expiry=EXPIRY + 0.5),
            cookie("old", httponly=True, expiry=EXPIRY, expires="Thu, 01 Jan 2099 00:00:00 GMT"),
            cookie("wide", DOMAIN),
        ]
    ),
    host_only={
        "session": SESSION | HTTP_ONLY,
        "lasting": LASTING,
        "float": LASTING,
        "old": LASTING | HTTP_ONLY,
    },
    with_subdomains={"wide": {}},
)

COOKIE_EDITOR = StateFile(
    json.dumps(
        [
            cookie("null", hostOnly=True, sameSite=None, session=True, storeId=None),
            cookie("unspecified", hostOnly=True, sameSite="unspecified", firstPartyDomain=""),
            cookie("open", hostOnly=True, sameSite="no_restriction", secure=True),
            cookie("strict", hostOnly=True, sameSite="strict", expirationDate=EXPIRY + 0.5),
            cookie("wide", DOMAIN, hostOnly=False, sameSite="lax", httpOnly=True),
        ]
    ),
    host_only={
        "null": SESSION | NO_SAME_SITE,
        "unspecified": NO_SAME_SITE,
        "open": {"sameSite": "None", "secure": True},
        "strict": LASTING | {"sameSite": "Strict"},
    },
    with_subdomains={"wide": HTTP_ONLY | {"sameSite": "Lax"}},
)

EDIT_THIS_COOKIE = StateFile(
    json.dumps(
        [
            cookie("plain", hostOnly=True, sameSite="unspecified", storeId="0", id=1),
            cookie("since_1601", hostOnly=True, expirationDate=EXPIRY_SINCE_1601, id="2"),
            cookie("open_insecure", hostOnly=True, sameSite="no_restriction", secure=False, id=3),
            cookie("wide_no_dot", hostOnly=False, id=4),
        ]
    ),
    host_only={"plain": NO_SAME_SITE, "since_1601": LASTING, "open_insecure": {"secure": False}},
    with_subdomains={"wide_no_dot": {}},
)

COOKIES_TXT = StateFile(
    "\n".join(
        [
            "# Netscape HTTP Cookie File",
            "",
            columns(HOST, "FALSE", "/", "FALSE", 0, "zero", "v"),
            columns(HOST, "FALSE", "/", "FALSE", "", "blank_expiry", "v"),
            columns(f"#HttpOnly_{HOST}", "FALSE", "/", "TRUE", EXPIRY, "http_only", "v"),
            columns(HOST, "FALSE", "/", "FALSE", f"{EXPIRY}.5", "fraction", "v"),
            columns(HOST, "FALSE", "/", "FALSE", EXPIRY_MILLISECONDS, "milliseconds", "v"),
            columns(HOST, "FALSE", "/", "FALSE", EXPIRY_SINCE_1601, "since_1601", "v"),
            columns(HOST, "FALSE", "/", "FALSE", 0, "empty_value", ""),
            columns(HOST, "FALSE", "/", "FALSE", 0, "", "nameless"),
            columns(HOST, "FALSE", "/", "FALSE", "six_columns", "v"),
            f"{HOST}  FALSE  /  FALSE  0  spaces  v",
            columns(HOST, "FALSE", "/", "FALSE", LONG_AGO, "expired", "v"),
            columns(HOST, "TRUE", "/", "FALSE", 0, "flag_no_dot", "v"),
            columns(DOMAIN, "TRUE", "/", "FALSE", 0, "no_final_newline", "v"),
        ]
    ),
    host_only={
        "zero": SESSION | NO_SAME_SITE,
        "blank_expiry": SESSION,
        "http_only": LASTING | HTTP_ONLY | {"secure": True},
        "fraction": LASTING,
        "milliseconds": LASTING,
        "since_1601": LASTING,
        "empty_value": {"value": ""},
        "": {"value": "nameless"},
        "six_columns": SESSION,
        "spaces": {},
    },
    with_subdomains={"flag_no_dot": {}, "no_final_newline": {}},
    skipped=("expired",),
)

LWP = StateFile(
    "#LWP-Cookies-2.0\n"
    f'Set-Cookie3: host=v; path="/"; domain={HOST}; path_spec; discard; version=0\n'
    f'Set-Cookie3: wide=v; path="/"; domain="{DOMAIN}"; path_spec; domain_dot; version=0; '
    f'expires="{time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(EXPIRY))}"\n',
    host_only={"host": SESSION},
    with_subdomains={"wide": LASTING},
)

STEEL = StateFile(
    json.dumps(
        {
            "cookies": [
                {"name": "by_url", "value": "v", "url": TOP_LEVEL_SITE},
                {"name": "no_path", "value": "v", "domain": DOMAIN},
                embedded(
                    "chips",
                    partitionKey={"topLevelSite": TOP_LEVEL_SITE, "hasCrossSiteAncestor": True},
                ),
            ],
            "localStorage": {},
        }
    ),
    host_only={"by_url": SESSION},
    with_subdomains={"no_path": {"path": "/"}},
    partitioned={"chips": {}},
)

COOKIE_HEADER = StateFile(
    "Cookie: first=v; padded=YQ==; __Host-id=v\n",
    host_only={"first": SESSION, "padded": {"value": "YQ=="}, "__Host-id": {"secure": True}},
)

PAIRS_UNDER_COMMENTS = StateFile(
    "// Semicolon separated Cookie File\n// Written by an extension\nfirst=v;second=v;",
    host_only={"first": SESSION, "second": SESSION},
)

STATE_FILES = {
    "playwright": PLAYWRIGHT,
    "puppeteer": PUPPETEER,
    "selenium": SELENIUM,
    "cookie-editor": COOKIE_EDITOR,
    "edit-this-cookie": EDIT_THIS_COOKIE,
    "cookies-txt": COOKIES_TXT,
    "lwp": LWP,
    "steel": STEEL,
    "cookie-header": COOKIE_HEADER,
    "pairs-under-comments": PAIRS_UNDER_COMMENTS,
}
