-- The highest version number given, if that is not the active one's: a state that fails its check
-- is kept without moving the pointer.
ALTER TABLE sessions ADD COLUMN last_inactive_version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN check_result BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN checked_at BIGINT;
ALTER TABLE versions ADD COLUMN check_result BIGINT NOT NULL DEFAULT 0;
ALTER TABLE versions ADD COLUMN set_aside BIGINT NOT NULL DEFAULT 0;

-- What the policy asks of harnesses, where an index can find it. NULL for no schedule.
ALTER TABLE sessions ADD COLUMN next_check_at BIGINT;
ALTER TABLE sessions ADD COLUMN standby BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_next_check ON sessions (next_check_at) WHERE next_check_at IS NOT NULL;
CREATE INDEX sessions_with_standbys ON sessions (id) WHERE standby > 0;
CREATE INDEX sessions_not_ready ON sessions (tenant_id, name) WHERE status <> 2;

-- Only harnesses hear of a change of policy.
ALTER TABLE changes ADD COLUMN policy_only BIGINT NOT NULL DEFAULT 0;
