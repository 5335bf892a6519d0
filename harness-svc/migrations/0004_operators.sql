-- Where other harnesses reach an instance, to pass on what concerns its borrows.
ALTER TABLE instances ADD COLUMN grpc_url TEXT NOT NULL DEFAULT '';
ALTER TABLE instances ADD COLUMN web_url TEXT NOT NULL DEFAULT '';

-- Links to the console and to a login window. Each is sealed under its own secret too.
CREATE TABLE links (
    digest TEXT PRIMARY KEY,
    sealed BYTEA NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE webhooks (
    tenant_id TEXT PRIMARY KEY,
    -- The signing secret and the URL.
    sealed BYTEA NOT NULL
);

-- An id names what the notice is about, so a row that stays after delivery stops a repeat.
CREATE TABLE notices (
    id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL,
    sealed BYTEA NOT NULL,
    created_at BIGINT NOT NULL,
    -- NULL once it has been taken, or given up on.
    due_at BIGINT,
    tries BIGINT NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX notices_by_due ON notices (due_at) WHERE due_at IS NOT NULL;

-- How far the vault's changes have been turned into notices. It has one row.
CREATE TABLE watched (
    only_row BIGINT PRIMARY KEY,
    position BIGINT NOT NULL
);
