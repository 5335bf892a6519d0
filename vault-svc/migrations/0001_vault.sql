-- Times are milliseconds since 1970. Enums hold their protobuf numbers.

CREATE TABLE tenants (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    max_browsers BIGINT NOT NULL,
    max_bytes BIGINT NOT NULL
);
INSERT INTO tenants VALUES ('default', 'default', 0, 0);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    tenant_id TEXT NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    role BIGINT NOT NULL,
    patterns TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT
);
CREATE INDEX tokens_by_tenant ON tokens (tenant_id, id);

-- Fingerprints only. The highest ordinal is the primary key.
CREATE TABLE master_keys (
    id TEXT PRIMARY KEY,
    ordinal BIGINT NOT NULL UNIQUE
);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL REFERENCES tenants (id),
    name TEXT NOT NULL,
    request_id TEXT NOT NULL,
    policy BYTEA NOT NULL,
    -- The upstream proxy's URL with its credentials, sealed under the data key.
    sealed_proxy BYTEA,
    master_key_id TEXT NOT NULL REFERENCES master_keys (id),
    wrapped_key BYTEA NOT NULL,
    status BIGINT NOT NULL,
    active_version BIGINT NOT NULL DEFAULT 0,
    format BIGINT NOT NULL DEFAULT 0,
    stored_bytes BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    last_used_at BIGINT,
    -- The writer lock's latest grant. The holder columns are NULL once it is released.
    generation BIGINT NOT NULL DEFAULT 0,
    holder_digest TEXT,
    holder TEXT,
    held_since BIGINT,
    grace_until BIGINT,
    UNIQUE (tenant_id, name)
);
CREATE INDEX sessions_by_master_key ON sessions (master_key_id);

-- A version is kept, then retired (unlisted, but readers may finish), then pruned (no manifest,
-- but the row still answers a repeat of its request).
CREATE TABLE versions (
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    state TEXT NOT NULL,
    request_id TEXT NOT NULL,
    format BIGINT NOT NULL,
    source BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    borrow_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    copy_of BIGINT NOT NULL,
    size_bytes BIGINT NOT NULL,
    added_bytes BIGINT NOT NULL,
    manifest BYTEA,
    PRIMARY KEY (session_id, number),
    UNIQUE (session_id, request_id)
);
CREATE INDEX versions_by_state ON versions (state, session_id, number);
ALTER TABLE versions ALTER COLUMN manifest SET STORAGE EXTERNAL;

-- No foreign key: an import stages chunks before its session exists.
CREATE TABLE chunks (
    session_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (session_id, id)
);
ALTER TABLE chunks ALTER COLUMN sealed SET STORAGE EXTERNAL;

-- Ranges of chunk ids that no version names: uploads in flight, and all of a removed session.
-- Once a range expires, its chunks are deleted.
CREATE TABLE loose_chunks (
    session_id TEXT NOT NULL,
    first_id BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (session_id, first_id)
);

-- A pin keeps one version from being pruned. A borrow's pin is also its grant.
CREATE TABLE pins (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    version BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    grant_digest TEXT UNIQUE,
    borrower TEXT,
    token_id TEXT,
    run_id TEXT,
    purpose BIGINT,
    holder_digest TEXT,
    stored_version BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX pins_by_version ON pins (session_id, version);

-- `position` is given after the commit, so that it follows the order of commits.
CREATE TABLE changes (
    id BIGSERIAL PRIMARY KEY,
    position BIGINT,
    tenant_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    name TEXT NOT NULL,
    status BIGINT NOT NULL,
    active_version BIGINT NOT NULL,
    removed BIGINT NOT NULL,
    at BIGINT NOT NULL
);
CREATE INDEX changes_by_position ON changes (position);

CREATE TABLE change_positions (
    latest BIGINT NOT NULL,
    forgotten BIGINT NOT NULL
);
INSERT INTO change_positions VALUES (0, 0);

CREATE TABLE audit (
    id BIGSERIAL PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    token_id TEXT NOT NULL,
    action TEXT NOT NULL,
    session TEXT NOT NULL,
    version BIGINT NOT NULL,
    denied BIGINT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_tenant ON audit (tenant_id, id);
CREATE INDEX audit_by_session ON audit (tenant_id, session, id);
CREATE INDEX audit_by_time ON audit (at);
