# Run it in the folder that export_mnist.py wrote to: make -f .../Makefile
here := $(dir $(lastword $(MAKEFILE_LIST)))
VPATH := $(here) $(here)../common

TCC := $(shell pkg-config --variable=tcc tcc)
ARCH ?= sm_80,sm_90,cpu
CPPFLAGS += -MMD -I. -I$(here)../common $(shell pkg-config --cflags tcc)
LDLIBS += $(shell pkg-config --libs tcc) -lz

mnist: main.o idx.o example.o flags.o training.o trainer.o predictor.o
	$(CC) $(LDFLAGS) -o $@ $^ $(LDLIBS)

trainer.o: TCCFLAGS += --mode=train --optimizer=adamw
%.o: %.pt2 $(TCC)
	$(TCC) $< -o $@ -MD --arch=$(ARCH) $(TCCFLAGS)

# tcc writes each header with its object, and leaves one alone that has not changed.
trainer.h predictor.h: %.h: %.o ;
main.o: | trainer.h predictor.h

-include $(wildcard *.d)
