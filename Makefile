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
#   make test-emulated          the AVX-512 and Arm kernels, emulated (x86-64 Debian only)
#   make lint                   formatting, static analysis and the layering rules

BUILD ?= build
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
TESTS ?= .
FOR ?= 600
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
TEST_JOBS ?= 2
CLANG_FORMAT ?= $(shell command -v clang-format-14 || echo clang-format)

TOOLS := .venv/bin
CONFIGURE = CMAKE_GENERATOR=Ninja cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
COMPILE = cmake --build $(BUILD) --parallel $(JOBS)
# ggml and its drivers are not built with the sanitizers.
SANITIZED = -DCMAKE_C_COMPILER=clang -DBATON_SANITIZE=address,undefined -DBATON_FUZZ=ON \
    -DBATON_GGML=OFF

.PHONY: all run ggml install uninstall deb test test-c test-threads
.PHONY: test-sanitize fuzz test-emulated lint clean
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
	BATON_BUILD="$(abspath $(BUILD))" $(TOOLS)/python -m pytest -q -n $(TEST_JOBS) --dist loadfile

test-c:
	@scripts/install-packages build test package
	@$(CONFIGURE) -DBATON_TESTS=ON
	@$(COMPILE)
	cd $(BUILD) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error -R '$(TESTS)'

test-threads: BUILD = build-thread
test-threads: .venv/installed
	$(MAKE) test-c BUILD=$(BUILD) TESTS="thread_pool|backend|recurrent|engine" \
	    CMAKE_FLAGS="$(CMAKE_FLAGS) -DBATON_SANITIZE=thread -DBATON_GGML=OFF"
	BATON_BUILD="$(abspath $(BUILD))" $(TOOLS)/python -m pytest -q tests/python/server/test_soak.py

# These two share one build.
test-sanitize:
	@scripts/install-packages fuzz
	@$(MAKE) --no-print-directory test-c BUILD=build-fuzz CMAKE_FLAGS="$(CMAKE_FLAGS) $(SANITIZED)"

fuzz: BUILD = build-fuzz
fuzz: .venv/installed
	@scripts/install-packages build test fuzz
	@$(CONFIGURE) -DBATON_TESTS=ON $(SANITIZED)
	@$(COMPILE) --target fuzzers
	$(TOOLS)/python tests/fuzz/seeds.py $(BUILD)/tests/fuzz/data
	tests/fuzz/run $(BUILD) $(if $(FUZZ),$(FUZZ) $(FOR))

test-emulated:
	@scripts/install-packages build test emulation
	scripts/test-emulated $(BUILD)

lint: .venv/installed
	@scripts/install-packages build test lint
	@$(CONFIGURE) -DBATON_TESTS=ON
	@$(COMPILE) --target libbaton page_files.c
	$(TOOLS)/python scripts/check_layers.py --library $(BUILD)/libbaton.so
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy
	find $(wildcard include src tests bench examples) -name '*.[ch]' \
	    | xargs $(CLANG_FORMAT) --dry-run --Werror
	run-clang-tidy -p $(BUILD) -j $(JOBS) -quiet

.venv/installed: tests/requirements.txt
	@scripts/install-packages test
	python3 -m venv .venv
	$(TOOLS)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# BUILD may come from the environment, and name a folder that is no build of ours.
clean:
	@[ ! -e "$(BUILD)" ] || { grep -qs '^CMAKE_PROJECT_NAME:.*=baton$$' "$(BUILD)/CMakeCache.txt" \
	    && [ ! -e "$(BUILD)/CMakeLists.txt" ]; } \
	    || { echo "$(BUILD) is not a build folder of baton's, so it stays." >&2; exit 1; }
	rm -rf "$(BUILD)"
