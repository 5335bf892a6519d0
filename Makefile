VENV := $(CURDIR)/.venv/bin

.PHONY: timings test lint e2e cloud-soak demo deps

# Everything that CI runs.
test: lint
	scripts/with-servers.sh cargo test --workspace --locked
	$(MAKE) e2e

lint: deps
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/buf lint proto
	$(VENV)/buf format --diff --exit-code proto
	$(VENV)/ruff check --config integration/pyproject.toml .
	$(VENV)/ruff format --check --config integration/pyproject.toml .
	cd integration && $(VENV)/mypy testkit cloud_soak.py demo.py timings.py ../examples

# ARGS goes to pytest: make e2e ARGS='-x e2e/test_gateway.py'
e2e: deps
	cargo build --workspace --locked
	cd integration && ../scripts/with-servers.sh $(VENV)/pytest $(ARGS)

# ARGS goes to the script: make cloud-soak ARGS='--creates 200 --seed 7'
cloud-soak: deps
	cargo build --workspace --locked
	$(VENV)/python integration/cloud_soak.py $(ARGS)

timings: deps
	cargo build --release --locked -p borrowser
	BORROWSER_TEST_BIN_DIR=$(or $(CARGO_TARGET_DIR),target)/release $(VENV)/python integration/timings.py

demo:
	scripts/install-deps.sh demo
	cargo build --release --locked -p borrowser
	$(VENV)/python integration/demo.py $(or $(CARGO_TARGET_DIR),target)/release/borrowser

deps:
	scripts/install-deps.sh test
