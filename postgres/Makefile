# make PG_CONFIG=/usr/lib/postgresql/18/bin/pg_config install

MODULE_big = ringtune
OBJS = agent.o attention.o bitmap_index.o bitmap_scan.o btree_search.o btree_walk.o counts.o device.o \
	index_ahead.o index_scan.o insert.o knee.o loop.o loop_rules.o pace.o prefetch.o queue.o \
	ringtune.o route.o watch.o window.o
EXTENSION = ringtune
DATA = ringtune--1.0.sql
PGFILEDESC = "ringtune - reads ahead of index and bitmap scans"

source := $(dir $(realpath $(firstword $(MAKEFILE_LIST))))
PG_CPPFLAGS = -idirafter $(source)compat '-DPGDLLEXPORT=__attribute__((visibility("default")))'
PG_CFLAGS = -Wall -Wno-declaration-after-statement -fvisibility=hidden
VPATH = $(source)
override with_llvm = no

PG_CONFIG ?= pg_config

# A server that was built elsewhere names that machine's compiler, and options that only it knows.
ifeq ($(shell command -v $(firstword $(shell $(PG_CONFIG) --cc))),)
override CC = cc
override CFLAGS = -O2 -fno-strict-aliasing -fwrapv $(COPT)
endif

PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# The extension reads the server's private structures, which any major version may change.
ifeq ($(filter 15 16 17 18,$(MAJORVERSION)),)
$(error ringtune is tested with PostgreSQL 15 to 18, and $(PG_CONFIG) belongs to "$(MAJORVERSION)". Set PG_CONFIG to one of those)
endif

$(OBJS): $(wildcard $(source)*.h)
