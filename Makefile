# The everyday commands; CMake does the work. Each target first installs what it lacks.
#
#   make                        build build/baton
#   make run [MODEL=] [ARGS=]   serve a model, downloading it if need be
#   make ggml                   get ggml from conda-forge, so that the next build can use GPUs
#   make install [PREFIX=]      install the programs, libbaton, the man page and the completions
#   make uninstall              remove what the last install put in place
#   make deb                    build Debian packages in build-deb/
#   make test                   the C tests, then the Python ones
#   make test-c [TESTS=REGEX]   the C tests alone
#   make test-threads           the threaded C tests and a loaded server, under ThreadSanitizer
#   make test-sanitize          the C tests under ASan and UBSan, with Clang
#   make fuzz [FUZZ=NAME FOR=S] each fuzz target briefly, or one for that many seconds
#   make test-emulated          the AVX-512, AVX-VNNI and Arm kernels, emulated (x86-64 Debian only)
#   make lint                   formatting, static analysis and the layering rules

BUILD ?= build
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
TESTS ?= .
FOR ?= 600
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
TEST_JOBS ?= 2
PYTHON ?= python3
CLANG_FORMAT ?= $(shell command -v clang-format-14 || echo clang-format)

TOOLS := .venv/bin
PIP_INSTALL = $(TOOLS)/python -m pip install --quiet --disable-pip-version-check
CONFIGURE = CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
# The compilers and the analyser are quicker with huge pages. The tests keep the usual malloc.
HUGE_PAGES = GLIBC_TUNABLES=glibc.malloc.hugetlb=1
COMPILE = $(HUGE_PAGES) cmake --build $(BUILD) --parallel $(JOBS)
CTEST = cd $(BUILD) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error -R '$(TESTS)'
# NumPy's idle threads would spin on the cores that other tests need.
PYTEST = BATON_BUILD="$(abspath $(BUILD))" OPENBLAS_NUM_THREADS=1 $(TOOLS)/python -m pytest -q
# ggml and its drivers are not built with the sanitizers.
SANITIZED = -DCMAKE_C_COMPILER=clang -DBATON_SANITIZE=address,undefined -DBATON_FUZZ=ON \
    -DBATON_GGML=OFF

.PHONY: all run ggml install uninstall deb test test-c test-programs test-threads
.PHONY: sanitized-programs test-sanitize fuzz test-emulated lint clean
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@$(CONFIGURE)
	@$(COMPILE) --target baton

run: all
	@exec $(BUILD)/baton serve $(MODEL) $(ARGS)

ggml: .ggml/include/ggml-backend.h
	@scripts/install-packages vulkan

.ggml/include/ggml-backend.h:
	@command -v micromamba >/dev/null || { \
	    echo "This needs micromamba on PATH. With conda or mamba, run instead:" >&2; \
	    echo "    conda create -p ./.ggml --override-channels -c conda-forge llama.cpp" >&2; \
	    echo "docs/gpu.md says how to use a ggml from elsewhere." >&2; exit 1; }
	micromamba create -q -y -p "$(CURDIR)/.ggml" --override-channels -c conda-forge llama.cpp

install:
	@scripts/install-packages build
	@$(CONFIGURE) -DCMAKE_INSTALL_PREFIX="$(PREFIX)"
	@$(COMPILE) --target baton libbaton
	cmake --install $(BUILD)
	@[ -n "$(DESTDIR)" ] || [ "$$(id -u)" != 0 ] || ! command -v ldconfig >/dev/null || ldconfig

uninstall:
	sed 's|^|$(DESTDIR)|' $(BUILD)/install_manifest.txt | tr '\n' '\0' | xargs -0 rm -f
	@sed -n 's|/[^/]*$$||; \|/baton\(/.*\)\{0,1\}$$|s|^|$(DESTDIR)|p' $(BUILD)/install_manifest.txt \
	    | sort -ru | while read -r folder; do rmdir "$$folder" 2>/dev/null || true; done

deb: BUILD = build-deb
deb:
	@scripts/install-packages build package
	@$(CONFIGURE) -DCMAKE_INSTALL_PREFIX=/usr
	@$(COMPILE) --target package

test: test-c .venv/installed
	$(PYTEST) -n $(TEST_JOBS) --dist loadfile

test-c: test-programs
	$(CTEST)

test-programs:
	@scripts/install-packages build test package
	@$(CONFIGURE) -DBATON_TESTS=ON
	@$(COMPILE)

test-threads: BUILD = build-thread
test-threads: TESTS = race|thread_pool|parallel_loop|sampler_pool|backend|recurrent|engine
test-threads: .venv/installed
	@scripts/install-packages build test fuzz
	@$(CONFIGURE) -DBATON_TESTS=ON -DBATON_SANITIZE=thread -DBATON_GGML=OFF
	@$(COMPILE) --target baton $$($(CTEST) --show-only | sed -n 's/^ *Test *#[0-9]*: //p')
	$(CTEST)
	$(PYTEST) tests/python/server/test_soak.py

sanitized-programs: BUILD = build-fuzz
sanitized-programs:
	@scripts/install-packages build test package fuzz
	@$(CONFIGURE) -DBATON_TESTS=ON $(SANITIZED)
	@$(COMPILE)

test-sanitize: BUILD = build-fuzz
test-sanitize: sanitized-programs
	$(CTEST)

fuzz: BUILD = build-fuzz
fuzz: sanitized-programs .venv/installed
	PYTHONPATH=tests/fuzz:tests/python $(TOOLS)/python -m seeds $(BUILD)/tests/fuzz/data
	JOBS=$(JOBS) tests/fuzz/run $(BUILD) $(if $(FUZZ),$(FUZZ) $(FOR))

test-emulated: test-programs .venv/installed
	@scripts/install-packages emulation
	scripts/test-emulated $(BUILD) $(PYTEST)

lint: test-programs .venv/installed
	@scripts/install-packages lint
	$(TOOLS)/python scripts/check_layers.py --build $(BUILD) --library $(BUILD)/libbaton.so
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy
	find $(wildcard include src tests bench examples) -name '*.[ch]' \
	    | xargs $(CLANG_FORMAT) --dry-run --Werror
	$(HUGE_PAGES) $(TOOLS)/python scripts/tidy.py $(BUILD) --jobs $(JOBS) $(PASSED:%=--passed %)

# uv is several times quicker, but does not read pip's settings, such as a mirror.
.venv/installed: tests/requirements.txt
	@PYTHON=$(PYTHON) scripts/install-packages test
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) 'uv>=0.13,<0.14' && \
	    $(TOOLS)/uv pip install --quiet --system-certs --python $(TOOLS)/python -r $< || \
	    $(PIP_INSTALL) -r $<
	@touch $@

# BUILD may come from the environment, and name a folder that is no build of ours.
clean:
	@[ ! -e "$(BUILD)" ] || { grep -qs '^CMAKE_PROJECT_NAME:.*=baton$$' "$(BUILD)/CMakeCache.txt" \
	    && [ ! -e "$(BUILD)/CMakeLists.txt" ]; } \
	    || { echo "$(BUILD) is not a build folder of baton's, so it stays." >&2; exit 1; }
	rm -rf "$(BUILD)"
