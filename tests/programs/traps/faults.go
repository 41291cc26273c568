// Go recovers from a fault in Go code, and forwards one in C code to any handler that it found at start-up.
package main

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// static int start(void) { return ((int (*)(int))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0); }
// static void fault(void) { *(volatile int *)8 = 0; }
import "C"

import "fmt"

func main() {
	fmt.Println(C.start())
	defer func() {
		fmt.Println(recover())
		C.fault()
	}()
	var nowhere *int
	fmt.Println(*nowhere)
}
