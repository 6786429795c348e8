# Needs only Rust, a C++ compiler, make and Python. docs/contributing/development.md has each target.

DUCKDB_VERSIONS ?= 1.5.6 2.0.1
PROFILE ?= release
PYTHON ?= python3
VENVS ?= build/venv
DIST ?= build/dist
WHEELS ?= build/wheel
JOBS ?= 2

EXTENSION := $(CURDIR)/build/$(PROFILE)/duckstring.duckdb_extension
export DUCKSTRING_EXTENSION := $(EXTENSION)

VENV := $(abspath $(VENVS))
LATEST := $(lastword $(DUCKDB_VERSIONS))
BIN := $(VENV)/$(LATEST)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
CARGO_PROFILE := $(if $(filter release,$(PROFILE)),--release)
SQL_RUNNER := cargo run --quiet --package duckstring-test-runner --
IN_PARALLEL := --no-print-directory -k -j$(JOBS) $(if $(filter output-sync,$(.FEATURES)),-O)

# DuckDB's community CI cross-compiles for macOS by setting OSX_BUILD_ARCH.
RUST_TARGET ?= $(if $(OSX_BUILD_ARCH),$(subst arm64,aarch64,$(OSX_BUILD_ARCH))-apple-darwin)

# On Linux it builds as root in a container, which may have no wheel of DuckDB, and then tests on
# the host, which can neither build that binary again nor write to target/.
IS_BUILD_ONLY := $(filter 1,$(LINUX_CI_IN_DOCKER) $(SKIP_TESTS))
IS_TEST_ONLY := $(filter 0,$(LINUX_CI_IN_DOCKER))
ifdef IS_TEST_ONLY
test_debug test_release: export CARGO_TARGET_DIR = $(CURDIR)/build/runner
endif

# $(call each,prefix-) names one target per DuckDB version.
each = $(addprefix $(1),$(DUCKDB_VERSIONS))

.PHONY: all debug release configure configure_ci set_duckdb_version set_duckdb_tag \
	set_duckdb_repository install dist signed_dist wheel demo demo_flights test test_debug test_release test_unit \
	test_sql test_python test_dbt test_s3 test_databases test_plans sql_runner environments soak \
	bench lint clean
.SECONDARY:

all: release

# Building

debug release:
ifndef SKIP_BUILD
	$(PYTHON) scripts/build_extension.py $@ $(if $(RUST_TARGET),--target $(RUST_TARGET))
endif

configure: $(if $(IS_BUILD_ONLY),,$(DUCKDB_VERSIONS:%=$(VENV)/%/.duckdb))

environments: $(DUCKDB_VERSIONS:%=$(VENV)/%/.test) $(DUCKDB_VERSIONS:%=$(VENV)/dbt-%/.dbt) \
	$(VENV)/s3/.s3 $(VENV)/lint/.lint

# The host must make build/ before the container does, or it could not write there.
configure_ci:
	@mkdir -p build

# One binary on the stable C API serves every DuckDB version, so there is nothing to select.
set_duckdb_version set_duckdb_tag set_duckdb_repository:
	@:

install: $(PROFILE) configure
	@for duckdb in $(DUCKDB_VERSIONS:%=$(VENV)/%/bin/duckdb); do \
		"$$duckdb" -unsigned -c "FORCE INSTALL '$(EXTENSION)'; LOAD duckstring" || exit 1; \
		echo "Installed for DuckDB $$("$$duckdb" -version)"; \
	done

dist: $(PROFILE)
	$(PYTHON) scripts/build_repository.py $(EXTENSION) $(DIST) $(DUCKDB_VERSIONS)

signed_dist: $(PROFILE)
	$(if $(SIGNING_KEY),,$(error Give SIGNING_KEY, the path of a private key; it is generated if absent))
	$(PYTHON) scripts/build_repository.py $(EXTENSION) $(DIST) $(DUCKDB_VERSIONS) --key '$(SIGNING_KEY)'

wheel: release
	SKIP_BUILD=1 $(PYTHON) -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(WHEELS) .

clean:
	cargo clean
	rm -rf build

# Examples and benchmarks

demo: $(PROFILE) $(VENV)/$(LATEST)/.duckdb
	$(BIN)/duckdb -unsigned -bail -cmd "LOAD '$(EXTENSION)'" -echo < examples/demo.sql

demo_flights: $(PROFILE) $(VENV)/$(LATEST)/.flights
	$(BIN)/python examples/flights/run.py $(EXTENSION)

bench: $(PROFILE) $(VENV)/bench/.bench $(VENV)/s3/.s3 \
		$(if $(findstring tpcds,$(ARGS)),$(VENV)/tpcds/.tpcds)
	programs=$$(scripts/provide_postgres.sh $(VENV)/postgres) && POSTGRES_BIN=$$programs \
		SYSTEMS_PYTHON=$(VENV)/s3/bin/python TPCDS_PYTHON=$(VENV)/tpcds/bin/python \
		$(VENV)/bench/bin/python -m bench $(ARGS)

# Tests. A target that ends in a version, such as test_sql-2.0.1, runs against that DuckDB.

# glibc then overwrites freed memory, so that a use of it fails at once.
test% soak%: export MALLOC_PERTURB_ = 165
test% soak%: export DUCKSTRING_VALIDATE = 1

test: $(PROFILE) sql_runner
	@$(MAKE) $(IN_PARALLEL) -o $(PROFILE) -o sql_runner \
		$(call each,test_python-) test_databases $(call each,test_dbt-) test_s3 test_unit \
		test_plans $(call each,test_sql-)

test_debug test_release:
ifdef IS_BUILD_ONLY
	@echo "Skipping the tests"
else
	@$(MAKE) --no-print-directory test_sql PROFILE=$(@:test_%=%) $(if $(IS_TEST_ONLY),SKIP_BUILD=1)
endif

test_sql: sql_runner
test_sql test_python test_dbt soak: $(PROFILE)
	@$(MAKE) $(IN_PARALLEL) -o $(PROFILE) -o sql_runner $(call each,$@-)

# Optimising the crate again would take far longer than its tests do.
test_unit:
	cargo test --quiet --lib $(CARGO_PROFILE) --config profile.release.package.duckstring.opt-level=0

sql_runner:
	cargo test --quiet --package duckstring-test-runner

test_plans: $(PROFILE) $(VENV)/$(LATEST)/.duckdb
	DUCKDB_PYTHON=$(BIN)/python cargo test --quiet --package duckstring-test-runner --test plans

test_sql-%: $(PROFILE) $(VENV)/%/.duckdb
	$(SQL_RUNNER) $(VENV)/$*/bin/python $(EXTENSION) $(or $(ARGS),test/sql)

test_python-%: $(PROFILE) $(VENV)/%/.test
	$(VENV)/$*/bin/python -m pytest $(or $(ARGS),test/python)

test_dbt-%: $(PROFILE) $(VENV)/dbt-%/.dbt
	$(VENV)/dbt-$*/bin/python -m pytest test/dbt $(ARGS)

test_s3: $(PROFILE) $(VENV)/s3/.s3
	$(VENV)/s3/bin/python -m pytest test/s3 $(ARGS)

test_databases: $(PROFILE) $(VENV)/s3/.s3
	programs=$$(scripts/provide_postgres.sh $(VENV)/postgres) && \
		POSTGRES_BIN=$$programs $(VENV)/s3/bin/python -m pytest $(or $(ARGS),test/databases)

soak-%: $(PROFILE) $(VENV)/%/.test
	$(VENV)/$*/bin/python -m pytest $(or $(ARGS),test/python) --soak

lint: $(VENV)/lint/.lint
	cargo fmt --all --check
	cargo fmt --manifest-path bench/dbsp-peer/Cargo.toml --check
	cargo clippy --workspace --all-targets $(CARGO_PROFILE) -- -D warnings
	$(VENV)/lint/bin/ruff check
	$(VENV)/lint/bin/ruff format --check
	$(VENV)/lint/bin/mypy

# Python environments. Each stamp is a copy of the requirements that were installed, so that
# checkouts which share $(VENVS) reinstall only when those differ.

# $(call provide,requirements file,more pip arguments)
define provide
	@cmp -s $(1) $@ || { echo "Installing $(1) into $(@D)" \
		&& { test -d $(@D) || $(PYTHON) -m venv $(@D); } \
		&& $(@D)/bin/python $(PIP_INSTALL) -r $(1) $(2) && cp $(1) $@; }
endef

$(VENV)/%/.duckdb: requirements/duckdb.txt
	$(call provide,$<,duckdb==$* duckdb-cli==$*)

# Only the package's data files are used, so its dependency on pandas is left out.
$(VENV)/%/.flights: requirements/flights.txt $(VENV)/%/.duckdb
	$(call provide,$<,--no-deps --use-pep517)

$(VENV)/%/.test: requirements/test.txt $(VENV)/%/.flights
	$(call provide,$<)

$(VENV)/dbt-%/.dbt: requirements/dbt.txt
	$(call provide,$<,duckdb==$*)

$(VENV)/s3/.s3: requirements/s3.txt
	$(call provide,$<)

$(VENV)/tpcds/.tpcds: requirements/tpcds.txt
	$(call provide,$<)

$(VENV)/bench/.bench: bench/requirements.txt
	$(call provide,$<,-r requirements/duckdb.txt duckdb==$(LATEST))

$(VENV)/lint/.lint: requirements/lint.txt
	$(call provide,$<,duckdb==$(LATEST))
