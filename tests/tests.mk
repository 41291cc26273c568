# The programs that the tests trace, the Criterion suites, and the goals that run them.

CUDA = .deps/cuda-13.2/nvidia/cu13
NVCC = env -u LIBRARY_PATH $(CUDA)/bin/nvcc -allow-unsupported-compiler -Wno-deprecated-gpu-targets -L$(CUDA)/lib
ifeq ($(shell sh -c "command -v g++"),)
NVCC += -ccbin .deps/g++/bin/$(ARCH)-conda-linux-gnu-g++ -Xcompiler -static-libstdc++,-static-libgcc
NVCC_READY = .deps/g++.ready
endif
NVCC_READY += .deps/demo.ready
# Starts a command that is left out where the system lacks what it names. Its tests are then skipped.
only_with = ! $(PYTHON3) scripts/system.py has $(1) ||
RUNTIME_11 = .deps/cuda-11.8/nvidia/cuda_runtime/lib/libcudart.so.11.0
RUNTIME_12 = .deps/cuda-12.9/nvidia/cuda_runtime/lib/libcudart.so.12
STATIC_11 = .deps/cuda-11-static/libcudart_static.a
NCCL = .deps/nccl/nvidia/nccl
PROGRAMS = build/programs
PYTEST = $(PYTHON) -m pytest -q -p no:cacheprovider

EVERY_GPU = $(foreach arch,75 80 90 100 120,-gencode arch=compute_$(arch),code=sm_$(arch))
ONLY_PTX = -gencode arch=compute_75,code=compute_75
CODE_sum = $(EVERY_GPU)
CODE_sum-ptx = $(ONLY_PTX)
CODE_sum-sm75 = -gencode arch=compute_75,code=sm_75
CODE_sum-sm121 = -gencode arch=compute_121,code=sm_121
CODE_sum-asan = $(EVERY_GPU) -Xcompiler -fsanitize=address
CODE_sum-static-asan = $(CODE_sum-asan) -Xcompiler -static-libasan
CODE_mixed = -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a \
             -gencode arch=compute_100f,code=sm_100f $(ONLY_PTX)
GUARD_sum-asan = $(call only_with,g++ -fsanitize=address)
GUARD_sum-static-asan = $(call only_with,g++ -static-libasan)
SUMS = $(addprefix $(PROGRAMS)/,sum sum-ptx sum-sm75 sum-sm121 sum-asan sum-static-asan)

$(SUMS): $(PROGRAMS)/%: tests/programs/sum.cu | $(NVCC_READY)
	@mkdir -p $(@D)
	$(GUARD_$*) $(NVCC) $(CODE_$*) -o $@ $<

$(PROGRAMS)/%: tests/programs/%.cu | $(NVCC_READY)
	@mkdir -p $(@D)
	$(NVCC) -g $(EVERY_GPU) -o $@ $<

$(PROGRAMS)/%.fatbin: tests/programs/sum.cu | $(NVCC_READY)
	@mkdir -p $(@D)
	$(NVCC) $(CODE_$*) --fatbin -o $@ $<

$(PROGRAMS)/sum.cubin $(PROGRAMS)/sum.ptx: $(PROGRAMS)/sum.%: tests/programs/sum.cu | $(NVCC_READY)
	@mkdir -p $(@D)
	$(NVCC) -arch=sm_90 --$* -o $@ $<

# What `nvcc --concat` does. Only CUDA 13.5's fatbinary is fetched for it, so the cubins come from the usual compiler.
CONCAT_ARCHS = 80 90a 100f 100a 120
$(PROGRAMS)/concat.fatbin: $(CONCAT_ARCHS:%=$(PROGRAMS)/sm_%.cubin) | .deps/test.ready
	.deps/fatbinary-13.5/nvidia/cu13/bin/fatbinary --concat -64 --create=$@ \
	    $(foreach arch,$(CONCAT_ARCHS),--image3=kind=elf,sm=$(arch),file=$(PROGRAMS)/sm_$(arch).cubin)

$(PROGRAMS)/sm_%.cubin: $(PROGRAMS)/sum.ptx
	sed 's/^.target .*/.target sm_$*/' $< | $(CUDA)/bin/ptxas -arch=sm_$* -o $@ -

$(PROGRAMS)/cuda12-sm_%.cubin: | .deps/test.ready
	@mkdir -p $(@D)
	printf '.version 8.8\n.target sm_$*\n.entry k() { ret; }\n' | .deps/cuda-12.9/nvidia/cuda_nvcc/bin/ptxas -arch=sm_$* -o $@ -

# New device code on an old runtime, which stands for a CUDA 11 program on a driver older than its toolkit.
OLD_SUM = $(CC) -o $@ tests/programs/old_sum.c -DFATBIN='"$(filter %.fatbin,$^)"'
$(PROGRAMS)/%-shared11: tests/programs/old_sum.c $(PROGRAMS)/%.fatbin | .deps/test.ready
	cp $(RUNTIME_11) $(@D)
	$(OLD_SUM) $(RUNTIME_11) -Wl,-rpath,'$$ORIGIN'
$(PROGRAMS)/%-shared12: tests/programs/old_sum.c $(PROGRAMS)/%.fatbin | .deps/test.ready
	cp $(RUNTIME_12) $(@D)
	$(OLD_SUM) $(RUNTIME_12) -Wl,-rpath,'$$ORIGIN'
$(PROGRAMS)/%-static11: tests/programs/old_sum.c $(PROGRAMS)/%.fatbin | .deps/gpu.ready
	if [ -e $(STATIC_11) ]; then $(OLD_SUM) $(STATIC_11) -ldl -lrt -pthread; fi
$(PROGRAMS)/stub.so: | .deps/test.ready
	@mkdir -p $(@D)
	cp .deps/driver-stub/targets/$(ARCH)-linux/lib/stubs/libcuda.so $@
$(PROGRAMS)/compat/libcuda.so.1: | .deps/test.ready
	mkdir -p $(@D)
	cp -P .deps/driver-575/cuda-compat/libcuda.so.* $(@D)
$(PROGRAMS)/deny-socket: tests/programs/deny_socket.c
	@mkdir -p $(@D)
	$(CC) -o $@ $<
$(PROGRAMS)/ranks: tests/programs/ranks.c $(PROGRAMS)/stub.so | $(NVCC_READY)
	$(CC) -g -D_GNU_SOURCE $(WARNINGS) -isystem $(CUDA)/include -isystem $(NCCL)/include -o $@ $^ $(NCCL)/lib/libnccl.so.2
.PRECIOUS: $(PROGRAMS)/%.fatbin

GPU_PROGRAMS = $(SUMS) $(addprefix $(PROGRAMS)/,sum-ptx-shared11 sum-ptx-shared12 sum-ptx-static11 sum-static11 sum-shared12 misuse streams \
               stub.so pointers ranks deny-socket compat/libcuda.so.1)
TEST_PROGRAMS = $(addprefix $(PROGRAMS)/,sum sum-asan sum-static-asan mixed.fatbin sum.cubin sum.ptx concat.fatbin \
                $(CONCAT_ARCHS:%=sm_%.cubin) $(foreach arch,90 90a 100 100a,cuda12-sm_$(arch).cubin))

# The suites link the analyzer, and the parts of the recorder that are plain functions.
UNIT_CC = $(call only_with,criterion -fsanitize=address -fsanitize=undefined) gcc
UNIT_FLAGS = $(COMMON) -g -fsanitize=address,undefined -fno-sanitize-recover=all
ANALYZER_UNITS = $(filter-out analyzer/cli/% analyzer/launch/% analyzer/live/% analyzer/output/%,$(CLI_SOURCES))
HEADERS = $(wildcard include/*/*.h analyzer/*/*.h preload/*/*.h preload/arch/*/*.h tests/*/*.h tests/*/*/*.h)

build/recorder-tests: $(wildcard tests/unit/recorder/*.c) $(RECORDER_UNITS) $(HEADERS) | .deps/test.ready
	@echo "  LD $@"
	@$(UNIT_CC) $(UNIT_FLAGS) -Ipreload -Itests -o $@ $(filter %.c,$^) $(JANSSON) -lcriterion

build/analyzer-tests: $(wildcard tests/unit/analyzer/*.c) $(ANALYZER_UNITS) $(HEADERS) | .deps/test.ready
	@echo "  LD $@"
	@$(UNIT_CC) $(UNIT_FLAGS) $(CLI_FLAGS) -Itests -o $@ $(filter %.c,$^) $(CLI_LIBRARIES) -pthread -ldl -lcriterion

FUZZ_FLAGS = $(COMMON) -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Itests
FUZZ_SECONDS = 60

build/fuzz-elf build/fuzz-fatbin build/fuzz-stderr: build/fuzz-%: tests/fuzz/%.c $(RECORDER_UNITS) $(HEADERS) | .deps/fuzz.ready
	clang $(FUZZ_FLAGS) -Ipreload -o $@ $(filter-out %/record.c %/command.c,$(filter %.c,$^))

build/fuzz-trace: tests/fuzz/trace.c $(ANALYZER_UNITS) $(HEADERS) | .deps/fuzz.ready
	clang $(FUZZ_FLAGS) $(CLI_FLAGS) -o $@ $(filter %.c,$^) $(CLI_LIBRARIES) -pthread -ldl

$(PROGRAMS)/bench-calls: scripts/bench/calls.c
	@mkdir -p $(@D)
	$(CC) -O2 -D_GNU_SOURCE $(WARNINGS) -o $@ $< -ldl -pthread

$(PROGRAMS)/bench-startup: scripts/bench/startup.c
	@mkdir -p $(@D)
	$(CC) -O2 -D_GNU_SOURCE $(WARNINGS) -o $@ $<

FAKE_NCCL = $(PROGRAMS)/fake-nccl
$(PROGRAMS)/bench-collectives: scripts/bench/collectives.c $(wildcard tests/programs/fake_nccl/*.[ch])
	@mkdir -p $(FAKE_NCCL)
	$(CC) -O2 -D_GNU_SOURCE -shared -fPIC -Wl,-soname,libcuda.so.1 -o $(FAKE_NCCL)/libcuda.so.1 tests/programs/fake_nccl/driver.c -pthread
	$(CC) -O2 -D_GNU_SOURCE -shared -fPIC -Wl,-soname,libnccl.so.2 -o $(FAKE_NCCL)/libnccl.so.2 \
	    tests/programs/fake_nccl/nccl.c $(FAKE_NCCL)/libcuda.so.1 -pthread
	$(CC) -O2 $(WARNINGS) -shared -fPIC -o $@.so $< $(FAKE_NCCL)/libnccl.so.2 $(FAKE_NCCL)/libcuda.so.1
	$(CC) -O2 $(WARNINGS) -o $@ $< $(FAKE_NCCL)/libnccl.so.2 $(FAKE_NCCL)/libcuda.so.1

FAKE_MEMORY = $(PROGRAMS)/fake-memory
$(PROGRAMS)/bench-allocations: scripts/bench/allocations.c $(wildcard tests/programs/fake_memory/*.c)
	@mkdir -p $(FAKE_MEMORY)
	$(CC) -O2 -shared -fPIC -Wl,-soname,libcuda.so.1 -o $(FAKE_MEMORY)/libcuda.so.1 tests/programs/fake_memory/driver.c -pthread
	$(CC) -O2 -fno-optimize-sibling-calls -shared -fPIC -Wl,-soname,libcudart.so.13 -o $(FAKE_MEMORY)/libcudart.so.13 \
	    tests/programs/fake_memory/runtime.c $(FAKE_MEMORY)/libcuda.so.1
	$(CC) -O2 $(WARNINGS) -shared -fPIC -o $@.so $< $(FAKE_MEMORY)/libcudart.so.13 $(FAKE_MEMORY)/libcuda.so.1
	$(CC) -O2 $(WARNINGS) -o $@ $< $(FAKE_MEMORY)/libcudart.so.13 $(FAKE_MEMORY)/libcuda.so.1

$(PROGRAMS)/bench-waits: scripts/bench/waits.c scripts/bench/fake_runtime.c tests/programs/fake_nccl/driver.c
	@mkdir -p $(@D)/fake-waits
	$(CC) -O2 $(WARNINGS) -shared -fPIC -Wl,-soname,libcuda.so.1 -o $(@D)/fake-waits/libcuda.so.1 $(word 3,$^)
	$(CC) -O2 $(WARNINGS) -shared -fPIC -Wl,-soname,libcudart.so.13,--no-as-needed -o $(@D)/fake-waits/libcudart.so.13 \
	    $(word 2,$^) $(@D)/fake-waits/libcuda.so.1
	$(CC) -O2 -D_GNU_SOURCE $(WARNINGS) -o $@ $< -ldl

$(PROGRAMS)/bench-gpu: scripts/bench/gpu.cu | $(NVCC_READY)
	@mkdir -p $(@D)
	$(NVCC) -O2 $(EVERY_GPU) -o $@ $<
	cp $(CUDA)/lib/libcudart.so.13 $(@D)
	$(NVCC) -O2 $(EVERY_GPU) -o $@-shared $< -cudart none -l:libcudart.so.13 -Xlinker -rpath,'$$ORIGIN'

.PHONY: demo test test-aarch64 test-cluster test-frameworks gpu-programs test-gpu bench-programs bench bench-ranks fuzz lint
.deps/cluster.ready .deps/gpu.ready .deps/fuzz.ready .deps/frameworks.ready .deps/lint.ready: | .deps/test.ready

demo: all $(PROGRAMS)/sum
	@scripts/demo

test: all dist .deps/test.ready $(TEST_PROGRAMS) build/recorder-tests build/analyzer-tests
	@scripts/test

# Builds for aarch64 here, and runs on an emulated machine. ARM_TESTS may name any other scenarios.
ARM_TESTS = tests/aarch64 @tests/aarch64/scenarios.txt
test-aarch64: all all-aarch64 .deps/aarch64/test.ready
	TEST_ARCH=aarch64 $(PYTEST) -n 2 $(ARM_TESTS)

gpu-programs: all $(GPU_PROGRAMS)

test-cluster: all .deps/test.ready .deps/cluster.ready $(PROGRAMS)/sum
	$(PYTEST) tests/cluster

test-frameworks: all .deps/test.ready .deps/frameworks.ready
	$(PYTEST) tests/frameworks

GPU_WORKERS = $(shell echo $$((($$(nproc) + 1) / 2)))
# With CARRIED=1, build/ came from `make gpu-programs` on another machine, and nothing is fetched or built.
ifeq ($(CARRIED),1)
test-gpu: PYTHON = $(PYTHON3)
else
test-gpu: gpu-programs
endif
# Core dumps, and kernels that never end, must not meet other faults: that has stalled a GPU (Xid 109).
test-gpu:
	@status=0; \
	$(PYTEST) -n $(GPU_WORKERS) --dist loadgroup -m "not alone and not job" tests/gpu || status=1; \
	$(PYTEST) -m alone tests/gpu || status=1; \
	JOB_SECONDS=55 $(PYTEST) -n $$(($(GPU_WORKERS) * 3)) -m job tests/gpu || status=1; \
	exit $$status

bench-programs: all $(addprefix $(PROGRAMS)/bench-,allocations calls collectives waits startup gpu)

bench: bench-programs
	$(PYTHON3) scripts/bench/bench.py

bench-ranks: all .deps/test.ready
	$(PYTHON) scripts/bench/many_ranks.py
	$(PYTHON) scripts/bench/many_runs.py

fuzz: build/fuzz-trace build/fuzz-elf build/fuzz-fatbin build/fuzz-stderr $(TEST_PROGRAMS)
	scripts/fuzz $(FUZZ_SECONDS)

lint: all .deps/aarch64/build.ready .deps/lint.ready .deps/test.ready
	@SHIM_FLAGS='$(COMMON) $(SHIM_INCLUDES)' CLI_FLAGS='$(CLI_FLAGS)' scripts/lint
