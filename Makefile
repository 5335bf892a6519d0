VENV := $(CURDIR)/.venv/bin

.PHONY: test lint e2e demo deps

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
	cd integration && $(VENV)/mypy testkit demo.py ../examples

# ARGS goes to pytest: make e2e ARGS='-x e2e/test_gateway.py'
e2e: deps
	cargo build --workspace --locked
	cd integration && ../scripts/with-servers.sh $(VENV)/pytest $(ARGS)

demo:
	scripts/install-deps.sh demo
	cargo build --release --locked -p borrowser
	$(VENV)/python integration/demo.py $(or $(CARGO_TARGET_DIR),target)/release/borrowser

deps:
	scripts/install-deps.sh test
