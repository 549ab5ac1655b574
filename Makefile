# Entry points that install what they need into .deps. See docs/building.md.

MODEL = HuggingFaceTB/SmolLM2-360M-Instruct
PROMPT = Explain in two sentences why the sky is blue.
PYTHON = python3
JOBS = $(shell nproc)
CMAKE_FLAGS =
FILES =
SYCL =
ARCHITECTURES =
ifeq ($(origin CXX),default)
CXX = c++
endif

# The prompt reaches the program through the environment, so that neither make nor the shell reads it.
override PROMPT := $(value PROMPT)
export PROMPT

INSTALL = $(PYTHON) scripts/install_deps.py
CMAKE = .deps/env/bin/cmake
CONFIGURE = $(CMAKE) --preset pinned \
  $(if $(SYCL),-DWAYRA_SYCL=ON -DWAYRA_SYCL_TARGET=$(SYCL) '-DWAYRA_SYCL_ARCHITECTURES=$(ARCHITECTURES)')
LINT = $(PYTHON) scripts/lint.py --jobs $(JOBS)

.PHONY: build chat build-tests test test-aarch64 lint tidy format clean configure-tests compiler libraries
.NOTPARALLEL:

build: libraries
	$(CONFIGURE) -DWAYRA_TESTS=OFF $(CMAKE_FLAGS)
	$(CMAKE) --build --preset pinned -j $(JOBS)

chat: build
	build/bin/wayra run -hf $(MODEL) --no-escape -p "$$PROMPT"

# The SYCL compiler exists for x86-64 alone. `make test SYCL=` does without it.
build-tests: SYCL = $(if $(filter x86_64,$(shell uname -m)),INTEL)
build-tests: configure-tests
	@$(INSTALL) oracles pocl lavapipe
	$(CMAKE) --build --preset pinned -j $(JOBS)

test: build-tests
	.deps/env/bin/ctest --preset pinned -j $(JOBS)
	PATH="$$PWD/.deps/oracles/bin:$$PATH" .deps/oracles/bin/python -m pytest

test-aarch64:
	@$(INSTALL) env
	$(CMAKE) -S tests/aarch64 -B build/aarch64
	$(CMAKE) --build build/aarch64 -j $(JOBS)
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/check_ops

lint: configure-tests
	@$(INSTALL) lint oracles
	$(LINT) check

tidy: configure-tests
	@$(INSTALL) lint
	$(LINT) tidy $(FILES)

format:
	@$(INSTALL) lint
	$(LINT) format $(FILES)

clean:
	rm -rf build

configure-tests: libraries
	$(CONFIGURE) -DWAYRA_TESTS=ON $(CMAKE_FLAGS)

# A wrong SYCL target is named before its compiler is downloaded.
libraries: compiler
	@$(INSTALL) env
	@$(if $(SYCL),$(CMAKE) -DWAYRA_SYCL_TARGET=$(SYCL) '-DWAYRA_SYCL_ARCHITECTURES=$(ARCHITECTURES)' \
	  -P cmake/sycl_target.cmake && $(INSTALL) sycl)

# Before any download.
compiler:
	@$(CXX) -std=c++20 -fsyntax-only cmake/compiler_check.cpp || { \
	  echo "error: Wayra needs GCC 12, Clang 16 or later, and '$(CXX)' is not; name one with CXX=..." >&2; exit 1; }
