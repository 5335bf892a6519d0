-- Names the machine and folder in which an instance's own folder lives, so that a harness which
-- shares them can prove it dead.
ALTER TABLE instances ADD COLUMN runtime TEXT NOT NULL DEFAULT '';

CREATE TABLE cloud_records (
    key TEXT PRIMARY KEY,
    -- The checksummed line, of version 1 or 2.
    record TEXT NOT NULL,
    -- A `borrowser.v1.Provider`.
    provider BIGINT NOT NULL,
    tenant_id TEXT NOT NULL,
    borrow_id TEXT NOT NULL,
    credential TEXT NOT NULL,
    -- The API key and base URL that it was made with.
    sealed_credential BYTEA NOT NULL,
    -- Empty once its owner has given it up.
    instance_id TEXT NOT NULL,
    -- When a browser that has not appeared never will. NULL while its owner may still create one.
    settles_at BIGINT,
    created_at BIGINT NOT NULL,
    failures BIGINT NOT NULL DEFAULT 0,
    retry_at BIGINT NOT NULL DEFAULT 0,
    -- From the provider's Retry-After. Not even a sweep asks sooner.
    paused_until BIGINT NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT ''
);

CREATE TABLE provider_keys (
    tenant_id TEXT NOT NULL,
    provider BIGINT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, provider)
);
