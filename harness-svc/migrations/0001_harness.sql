-- Times are milliseconds since 1970.

-- One row for each life of a harness. `seen_at` is 0 once it is known to be dead.
CREATE TABLE instances (
    id TEXT PRIMARY KEY,
    seen_at BIGINT NOT NULL
);

CREATE TABLE borrows (
    sequence BIGSERIAL PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant_id TEXT NOT NULL,
    session TEXT NOT NULL,
    token_id TEXT NOT NULL,
    request_id TEXT NOT NULL,
    instance_id TEXT NOT NULL,
    -- Which of its tenant's `max_browsers` it uses, while it does.
    seat BIGINT,
    ended_at BIGINT,
    -- A `borrowser.v1.Borrow` message.
    record BYTEA NOT NULL,
    UNIQUE (token_id, request_id),
    UNIQUE (tenant_id, seat)
);
CREATE INDEX borrows_by_tenant ON borrows (tenant_id, sequence);
CREATE INDEX borrows_by_session ON borrows (tenant_id, session, sequence);
CREATE INDEX borrows_by_end ON borrows (ended_at);
