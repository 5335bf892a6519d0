-- The fingerprint of the key that seals everything below. It has one row.
CREATE TABLE harness_key (
    only_row BIGINT PRIMARY KEY,
    fingerprint TEXT NOT NULL
);

CREATE TABLE runs (
    sequence BIGSERIAL PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant_id TEXT NOT NULL,
    token_id TEXT NOT NULL,
    request_id TEXT NOT NULL,
    -- A `borrowser.v1.RunState`.
    state BIGINT NOT NULL,
    -- Only the harness that took the latest claim may change a running run.
    claim BIGINT NOT NULL DEFAULT 0,
    instance_id TEXT NOT NULL DEFAULT '',
    claimed_until BIGINT NOT NULL DEFAULT 0,
    cancel_requested BIGINT NOT NULL DEFAULT 0,
    -- While it is parked for a login: the session's name.
    waiting_for TEXT NOT NULL DEFAULT '',
    last_event BIGINT NOT NULL DEFAULT 0,
    ended_at BIGINT,
    sealed_progress BYTEA NOT NULL,
    -- The steps with their env values, and the caller's voucher. NULL once it has ended.
    sealed_input BYTEA,
    UNIQUE (token_id, request_id)
);
CREATE INDEX runs_by_tenant ON runs (tenant_id, sequence);
CREATE INDEX runs_by_state ON runs (state, sequence);
CREATE INDEX runs_by_end ON runs (ended_at);

CREATE TABLE run_events (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    sequence BIGINT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (run_id, sequence)
);

-- A run's folder and its output, as pieces of tar archives. No foreign key: the folder arrives
-- before its run exists.
CREATE TABLE run_archives (
    run_id TEXT NOT NULL,
    name TEXT NOT NULL,
    piece BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (run_id, name, piece)
);
ALTER TABLE run_archives ALTER COLUMN sealed SET STORAGE EXTERNAL;
